//! [`Cudnn`] and its one-call operations.
//!
//! Each takes NCHW, NHWC and strided views, and is compiled like a small [`Graph`](crate::Graph).
//! The result is cached, so the next call on tensors of the same layouts costs a lookup.
//!
//! Beside the errors that it lists, each fails if a tensor belongs to another stream, if an output
//! overlaps another tensor, or if memory runs out. An error in the arguments changes no tensor.
//!
//! ```no_run
//! use cudnnxx::{Activation, Cudnn, Epilogue, Layout, Tensor, f16};
//!
//! let dnn = Cudnn::new(0)?;
//! let x = Tensor::<f16>::zeros(&dnn, Layout::packed([32, 512])?)?;
//! let w = Tensor::zeros(&dnn, Layout::packed([1000, 512])?)?;
//! let bias = Tensor::zeros(&dnn, Layout::packed([1000])?)?;
//! let mut y = Tensor::uninit(&dnn, Layout::packed([32, 1000])?)?;
//! dnn.linear(&x, &w, &Epilogue::new().bias(&bias).activation(Activation::Relu), &mut y)?;
//! # Ok::<(), cudnnxx::Error>(())
//! ```

mod attention;
mod attention_inputs;
mod attention_plans;
mod convolution;
mod cudnn;
mod deferred;
mod elementwise;
mod epilogue;
mod indexing;
mod linear;
mod loss;
mod moves;
mod norm;
mod planning;
mod pooling;
mod random;
mod recipe;
mod reduce;
mod replay;
mod resize;
mod rotary;
mod softmax;

pub use attention::AttentionGradients;
pub use attention_inputs::AttentionInputs;
pub use cudnn::Cudnn;
pub use epilogue::Epilogue;
pub use linear::LinearGradients;
pub use loss::Targets;
pub use norm::{FusedNormGradients, NormFusion};
pub use replay::Replay;
pub use resize::GridGradients;
pub use rotary::Angles;

pub use crate::descriptor::{Affine, NormGradients, Saved, Statistics};
