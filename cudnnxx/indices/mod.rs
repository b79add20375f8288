//! Tensors whose contents cuDNN uses as addresses.
