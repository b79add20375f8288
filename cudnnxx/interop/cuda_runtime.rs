//! The streams of `cuda-runtime-sys`.

use crate::Result;
use crate::cuda::{Device, Stream};

impl Stream {
    /// Adopts a stream of the CUDA runtime. Memory from `cudaMalloc` is a
    /// [`ForeignBuffer`](crate::cuda::ForeignBuffer) on it.
    ///
    /// # Safety
    /// As for [`from_raw`](Self::from_raw).
    pub unsafe fn from_runtime(
        device: &Device,
        stream: cuda_runtime_sys::cudaStream_t,
        owner: impl Send + Sync + 'static,
    ) -> Result<Self> {
        // SAFETY: the caller's promise; the runtime's streams are the driver's.
        unsafe { Self::from_raw(device, stream.cast(), owner) }
    }
}
