//! Other crates' buffers and streams. Each adapter is a feature, off by default.
//!
//! | Feature | Gives |
//! |---|---|
//! | `cudarc` | `CudaSlice`, `CudaView` and `CudaViewMut` as [`Memory`](crate::cuda::Memory), and `Cudnn::on_cudarc` |
//! | `dlpack` | `interop::dlpack`, to import and export tensors |
//! | `cuda-runtime` | `Stream::from_runtime`, for a `cudaStream_t` of `cuda-runtime-sys` |
//!
//! Anything else comes in by its address:
//!
//! ```no_run
//! use cudnnxx::cuda::{Device, ForeignBuffer, Stream};
//! use cudnnxx::{Cudnn, Layout, Tensor};
//!
//! # let (raw_stream, address) = (std::ptr::null_mut(), 0);
//! // SAFETY: the framework keeps the stream for good, and frees the memory on that stream.
//! let dnn = Cudnn::on(&unsafe { Stream::from_raw(&Device::new(0)?, raw_stream, ()) }?)?;
//! let x = Tensor::new(unsafe { ForeignBuffer::<f32>::new(&dnn, address, 6) }, Layout::packed([2, 3])?)?;
//! # Ok::<(), cudnnxx::Error>(())
//! ```

#[cfg(feature = "cuda-runtime")]
mod cuda_runtime;
#[cfg(feature = "cudarc")]
mod cudarc;
#[cfg(feature = "dlpack")]
pub mod dlpack;
