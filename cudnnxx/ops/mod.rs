//! [`Cudnn`] and its one-call operations.
//!
//! Each takes NCHW, NHWC and strided views, and finds a route that works: one fused plan, else
//! copies to a layout that cuDNN takes, else separate launches. The route is cached, so the next
//! call on tensors of the same layouts costs a lookup.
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
mod convolution;
mod convolve;
mod cudnn;
mod elementwise;
mod epilogue;
mod fusion;
mod linear;
mod matmul;
mod norm;
mod parts;
mod planning;
mod pointwise;
mod pooling;
mod reduce;
mod softmax;

pub use attention::{AttentionGradients, AttentionInputs};
pub use cudnn::Cudnn;
pub use epilogue::Epilogue;
pub use linear::LinearGradients;

pub use crate::descriptor::{Affine, NormGradients, Saved, Statistics};
