//! Safe bindings to NVIDIA cuDNN 9, for authors of deep-learning frameworks.
//!
//! There are three ways in, on the same tensors:
//!
//! - [`Cudnn`]'s one-call operations, which take any layout, and cache what they prepare.
//! - A [`Graph`] of your own, compiled into a [`Plan`] over cuDNN, cuBLASLt and generated kernels.
//! - cuDNN's classic [`descriptor`]s, each destroyed by `Drop`.
//!
//! ```no_run
//! use cudnnxx::{Convolution, Cudnn, Layout, Tensor, f16};
//!
//! let dnn = Cudnn::new(0)?;
//! let x = Tensor::<f16>::zeros(&dnn, Layout::nhwc([32, 64, 56, 56])?)?;
//! let w = Tensor::<f16>::zeros(&dnn, Layout::nhwc([128, 64, 3, 3])?)?;
//! let conv = Convolution::new().padding([1, 1]);
//! let mut y = Tensor::zeros(&dnn, conv.output_layout(x.layout(), w.layout())?)?;
//! dnn.conv(&conv, &x, &w, &mut y)?;
//! # Ok::<(), cudnnxx::Error>(())
//! ```
//!
//! Element types must agree:
//!
//! ```compile_fail,E0277
//! # use cudnnxx::*;
//! # fn f(dnn: &Cudnn, x: &Tensor<f16>, w: &Tensor<f32>, y: &mut Tensor<f16>) -> Result<()> {
//! dnn.conv(&Convolution::new(), x, w, y)
//! # }
//! ```
//!
//! And an output cannot also be an input:
//!
//! ```compile_fail,E0502
//! # use cudnnxx::*;
//! # fn f(dnn: &Cudnn, mut x: Tensor<f16>, w: &Tensor<f16>) -> Result<()> {
//! dnn.conv(&Convolution::new(), &x, w, &mut x)
//! # }
//! ```
//!
//! A setting gives a new value, and the compiler warns if that is dropped:
//!
//! ```compile_fail
//! #![deny(unused_must_use)]
//! let conv = cudnnxx::Convolution::new();
//! conv.padding([1, 1]);
//! ```

// From the ground up: a module imports only from the groups above its own.
mod error;

mod data;
mod layout;
pub mod params;

mod native;

pub mod cuda;

mod tensor;

mod launch;

pub mod graph;
pub mod indices;

mod backend;

mod schedule;

pub mod check;
mod compile;

pub mod descriptor;
pub mod plan;

pub mod ops;

pub mod interop;

pub use cudnn_sys as sys;
pub use float8::{F8E4M3, F8E5M2};
pub use half::{bf16, f16};

pub use data::element::{DataType, Element, Float, Index};
pub use data::spec::TensorSpec;
pub use error::{Error, Result};
pub use graph::Graph;
pub use launch::handle::Handle;
pub use launch::own_work::OwnWork;
pub use layout::{Format, Layout, MAX_RANK};
pub use native::log;
pub use native::nvrtc::check_compiler;
pub use native::version::Version;
pub use ops::Replay;
pub use ops::{Cudnn, Epilogue};
pub use params::{Activation, Attention, Blend, Convolution, Norm, Pooling};
pub use plan::{Options, Plan};
pub use tensor::{
    AsTensor, AsTensorMut, Destination, SplitMemory, Tensor, TensorPart, TensorView, TensorViewMut,
};

#[cfg(doctest)]
#[doc = include_str!("../docs/walkthroughs.md")]
mod walkthroughs {}
