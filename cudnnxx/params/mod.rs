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
mod elementwise;
mod indexing;
mod indices;
mod loss;
mod matmul;
mod norm;
mod padding;
mod pooling;
mod random;
mod real;
mod reduction;
mod resize;
mod rotary;
mod softmax;
mod window;

pub use activation::Activation;
pub use attention::{Attention, Diagonal};
pub(crate) use attention::{AttentionShape, Extent};
pub use blend::Blend;
pub use convolution::{Convolution, ConvolutionMode};
pub(crate) use convolution::{Direction, result_format};
pub use elementwise::{BinaryOp, Comparison, UnaryOp};
pub use indexing::gather_output_layout;
pub(crate) use indices::PoolSpec;
pub use indices::{LengthsSpec, PagesSpec};
pub use loss::{CrossEntropy, LossReduction};
pub(crate) use matmul::product_dims;
pub use matmul::{linear_output_layout, matmul_output_layout};
pub use norm::Norm;
pub(crate) use norm::NormKind;
pub use padding::{Padding, PaddingMode};
pub use pooling::{Pooling, PoolingMode};
pub use random::Distribution;
pub(crate) use random::Law;
pub use real::Real;
pub use reduction::Reduction;
pub use resize::{GridSampling, Interpolation, Outside, Resize};
pub use rotary::Rotary;
pub use softmax::Softmax;
