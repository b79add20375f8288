//! cuDNN's classic API: a descriptor per operation, destroyed by `Drop`.
//!
//! Descriptors can be made and queried without a GPU. Launches check their tensors and supply
//! their own workspace.
//!
//! ```no_run
//! use cudnnxx::descriptor::{ConvolutionDescriptor, FilterDescriptor, TensorDescriptor};
//! use cudnnxx::{Blend, Convolution, Cudnn, Layout, Tensor, f16};
//!
//! let dnn = Cudnn::new(0)?;
//! let xd = TensorDescriptor::<f16>::new(&Layout::nhwc([8, 16, 32, 32])?)?;
//! let wd = FilterDescriptor::new(&Layout::nhwc([32, 16, 3, 3])?)?;
//! let cd = ConvolutionDescriptor::new(&Convolution::new().padding([1, 1]))?;
//! let yd = TensorDescriptor::new(&cd.output_layout(&xd, &wd)?)?;
//! let forward = cd.forward(&dnn, &xd, &wd, &yd)?;
//!
//! let (x, w) = (Tensor::zeros(&dnn, *xd.layout())?, Tensor::zeros(&dnn, *wd.layout())?);
//! let mut y = Tensor::zeros(&dnn, *yd.layout())?;
//! forward.launch(Blend::REPLACE, &x, &w, &mut y)?;
//! # Ok::<(), cudnnxx::Error>(())
//! ```

mod activation;
pub(crate) mod batch_norm;
pub(crate) mod convolution;
mod ctc;
mod dropout;
mod filter;
mod lrn;
mod op_tensor;
mod owned;
mod pooling;
pub(crate) mod reduce;
pub mod rnn;
pub(crate) mod route;
mod softmax;
mod spatial;
mod tensor;
mod transform;

pub use activation::ActivationDescriptor;
pub use batch_norm::{Affine, BatchNorm, BatchNormMode, NormGradients, Saved, Statistics};
pub use convolution::{
    Algorithm, Candidate, ConvolutionDescriptor, MathType, PreparedConvolution,
    convolution_backward_bias,
};
pub use ctc::{CtcLossDescriptor, CtcTargets};
pub use dropout::{DropoutDescriptor, DropoutMask};
pub use filter::FilterDescriptor;
pub use lrn::LrnDescriptor;
pub use op_tensor::{OpTensorDescriptor, TensorOp};
pub use pooling::PoolingDescriptor;
pub use reduce::ReduceDescriptor;
pub use softmax::{softmax_backward, softmax_forward};
pub use spatial::SpatialTransformerDescriptor;
pub use tensor::TensorDescriptor;
pub use transform::{scale_tensor, set_tensor, transform_tensor};
