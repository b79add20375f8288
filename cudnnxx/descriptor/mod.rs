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

pub(crate) mod activation;
pub(crate) mod convolution;
pub mod ctc;
pub mod dropout;
mod filter;
mod owned;
pub(crate) mod pooling;
pub mod rnn;
pub(crate) mod route;
mod tensor;
pub(crate) mod transform;

pub use convolution::{
    Algorithm, Candidate, ConvolutionDescriptor, MathType, PreparedConvolution,
    convolution_backward_bias,
};
pub use filter::FilterDescriptor;
pub use tensor::TensorDescriptor;
