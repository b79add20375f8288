//! Each operation in plain `f64`, from its definition. Nothing here calls cuDNN.

pub mod activation;
pub mod convolution;
pub mod convolution_cases;
pub mod pooling;
