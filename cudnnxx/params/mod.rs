//! The parameters of operations: plain data, shared by every API.
//!
//! ```
//! use cudnnxx::{Convolution, Layout};
//! let conv = Convolution::new().padding([1, 1]).stride([2, 2]);
//! let y = conv.output_layout(&Layout::nhwc([8, 3, 32, 32])?, &Layout::nhwc([16, 3, 3, 3])?)?;
//! assert_eq!(y, Layout::nhwc([8, 16, 16, 16])?);
//! # Ok::<(), cudnnxx::Error>(())
//! ```

mod activation;
mod attention;
mod blend;
mod convolution;
mod norm;
mod pooling;
mod real;
mod window;

pub use activation::Activation;
pub use attention::*;
pub use blend::Blend;
pub(crate) use convolution::Direction;
pub use convolution::{Convolution, ConvolutionMode};
pub use norm::*;
pub use pooling::{Pooling, PoolingMode};
pub use real::Real;
