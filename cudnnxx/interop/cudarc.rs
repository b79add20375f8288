//! cudarc's slices and streams.
//!
//! Only its own three types are memory: `DevicePtr` is a safe trait, which anyone can implement
//! with any address.

use std::sync::Arc;

use cudarc::driver::{
    CudaSlice, CudaStream, CudaView, CudaViewMut, DevicePtr, DevicePtrMut, DeviceSlice, SyncOnDrop,
};

use crate::cuda::{Device, ForeignBuffer, Lease, Memory, MemoryMut, Stream, capture};
use crate::{Cudnn, Element, Error, Result};

impl Stream {
    /// The same stream as cudarc's, which it keeps alive.
    pub fn from_cudarc(stream: &Arc<CudaStream>) -> Result<Self> {
        // SAFETY: the owner keeps the stream. cudarc's own captures let its slices dangle, with or
        // without our calls in them.
        unsafe {
            Self::from_raw(
                &Device::new(stream.context().ordinal())?,
                stream.cu_stream().cast(),
                stream.clone(),
            )
        }
    }
}

impl Cudnn {
    /// cuDNN on cudarc's stream. The slices of that stream can then be laid out as tensors.
    ///
    /// ```no_run
    /// use cudnnxx::{Activation, Cudnn, Layout, Tensor};
    ///
    /// let stream = cudarc::driver::CudaContext::new(0)?.default_stream();
    /// let (x, mut y) = (stream.clone_htod(&[-1f32, 2.0])?, stream.alloc_zeros::<f32>(2)?);
    /// let (dnn, layout) = (Cudnn::on_cudarc(&stream)?, Layout::packed([2])?);
    /// dnn.activation(Activation::Relu, &Tensor::new(&x, layout)?, &mut Tensor::new(&mut y, layout)?)?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn on_cudarc(stream: &Arc<CudaStream>) -> Result<Self> {
        Self::on(&Stream::from_cudarc(stream)?)
    }
}

impl<T: Element> ForeignBuffer<T> {
    /// Takes over a slice, so that a replay can keep it alive.
    pub fn from_cudarc(mut slice: CudaSlice<T>) -> Result<Self> {
        let (stream, len) = (Stream::from_cudarc(slice.stream())?, slice.len());
        let home = slice.stream().clone();
        let address = stream.enter().map(|_context| slice.device_ptr_mut(&home).0)?;
        // SAFETY: nothing else can reach the slice, and it is freed on this stream.
        Ok(unsafe { Self::owned(&stream, address, len, slice) })
    }
}

/// Checks that memory on cudarc's stream `home` may be used on `stream`.
#[inline]
fn expect_home(home: &CudaStream, stream: &Stream) -> Result<()> {
    if stream.is(home.context().cu_ctx().cast(), home.cu_stream().cast()) {
        // A recording would refuse it later, but cudarc's events must not reach its stream first.
        return capture::refuse_borrowed(stream);
    }
    let found = format_args!(
        "memory on cudarc's stream {:p} of GPU {}",
        home.cu_stream(),
        home.context().ordinal()
    );
    Err(Error::tensor("copy", "buffer", format_args!("memory on {stream:?}"), found))
}

/// The guard records the events by which cudarc orders its other streams after the launch.
#[inline]
fn lease<'a>((address, guard): (u64, SyncOnDrop<'a>), home: &CudaStream) -> Lease<'a> {
    match home.context().is_event_tracking() {
        true => Lease::new(address).guarded_by(guard),
        false => Lease::new(address),
    }
}

macro_rules! memory {
    ($($slice:ty),*; $($writable:ty),*) => {
        // SAFETY: only the slice's own stream may use it. cudarc frees it there, and `device_ptr`
        // orders it with the other streams that cudarc has used it on.
        $(unsafe impl<T: Element> Memory<T> for $slice {
            #[inline]
            fn len(&self) -> usize {
                DeviceSlice::len(self)
            }

            #[inline]
            fn lend(&self, stream: &Stream) -> Result<Lease<'_>> {
                let home = DeviceSlice::stream(self);
                expect_home(home, stream)?;
                Ok(lease(self.device_ptr(home), home))
            }
        })*

        // SAFETY: as above, with `device_ptr_mut`.
        $(unsafe impl<T: Element> MemoryMut<T> for $writable {
            #[inline]
            fn lend_mut(&mut self, stream: &Stream) -> Result<Lease<'_>> {
                // SAFETY: the stream is behind an `Arc` that the slice holds, and that nothing
                // can replace while the slice is borrowed.
                let home = unsafe { &*Arc::as_ptr(DeviceSlice::stream(self)) };
                expect_home(home, stream)?;
                Ok(lease(self.device_ptr_mut(home), home))
            }
        })*
    };
}

memory!(CudaSlice<T>, CudaView<'_, T>, CudaViewMut<'_, T>; CudaSlice<T>, CudaViewMut<'_, T>);
