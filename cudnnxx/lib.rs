//! Safe bindings to NVIDIA cuDNN 9, for authors of deep-learning frameworks.
//!
//! There are three ways in, on the same tensors:
//!
//! - [`Cudnn`]'s one-call operations, which find a fast route for any layout and cache it.
//! - A [`Graph`] of your own, fused by cuDNN into a [`Plan`].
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

mod element;
mod layout;
pub mod params;
mod sizes;
mod spec;

mod errata;
mod exit;
mod ffi;
pub mod log;
mod nvrtc;
mod version;

pub mod cuda;

mod cache;
mod handle;
mod handle_pool;
mod kernel;
mod operand;
mod tensor;

pub mod indices;

pub mod descriptor;
pub mod graph;

pub mod plan;

pub mod ops;
mod own_work;
mod replay;

pub mod interop;

pub use cudnn_sys as sys;
pub use float8::{F8E4M3, F8E5M2};
pub use half::{bf16, f16};

pub use element::{DataType, Element, Float};
pub use error::{Error, Result};
pub use graph::Graph;
pub use handle::Handle;
pub use layout::{Format, Layout, MAX_RANK};
pub use nvrtc::check_compiler;
pub use ops::{Cudnn, Epilogue};
pub use own_work::OwnWork;
pub use params::{Activation, Attention, Blend, Convolution, Norm, Pooling};
pub use plan::{Options, Plan};
pub use replay::Replay;
pub use spec::TensorSpec;
pub use tensor::{AsTensor, AsTensorMut, Tensor, TensorView, TensorViewMut};
pub use version::Version;
