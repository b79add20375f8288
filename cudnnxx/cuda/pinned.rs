//! Page-locked host memory, and the asynchronous copies that it allows.

use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;
use std::{fmt, slice};

use cudnn_sys::cuda as sys;

use super::{Device, Event, Stream};
use crate::error::report;
use crate::native::ffi::cuda;
use crate::{Element, Error, Result};

/// Host memory that the GPU can copy from and to while the program runs on. Acts as a slice.
pub struct PinnedBuffer<T> {
    device: Device,
    start: NonNull<T>,
    len: usize,
}

// SAFETY: it owns its elements, like a `Box<[T]>`.
unsafe impl<T: Send> Send for PinnedBuffer<T> {}
// SAFETY: as above.
unsafe impl<T: Sync> Sync for PinnedBuffer<T> {}

impl<T: Element> PinnedBuffer<T> {
    /// `len` zeros.
    pub fn zeros(device: &Device, len: usize) -> Result<Self> {
        let too_large = Error::OutOfMemory { call: "cuMemHostAlloc" };
        let bytes = std::alloc::Layout::array::<T>(len).map_err(|_| too_large.clone())?.size();
        let _context = device.enter()?;
        let mut raw = std::ptr::null_mut();
        // SAFETY: the pointer is to a local.
        unsafe { cuda!(cuMemHostAlloc(&mut raw, bytes.max(1), sys::CU_MEMHOSTALLOC_PORTABLE)) }?;
        let start = NonNull::new(raw.cast::<T>()).ok_or(too_large)?;
        // SAFETY: the allocation is fresh, aligned for any type, and holds `len` elements.
        unsafe { start.write_bytes(0, len) };
        Ok(Self { device: *device, start, len })
    }

    /// A copy of `elements`.
    pub fn from_slice(device: &Device, elements: &[T]) -> Result<Self> {
        let mut buffer = Self::zeros(device, elements.len())?;
        buffer.copy_from_slice(elements);
        Ok(buffer)
    }
}

impl<T> Deref for PinnedBuffer<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: the elements are initialised, and a copy in flight would own `self`.
        unsafe { slice::from_raw_parts(self.start.as_ptr(), self.len) }
    }
}

impl<T> DerefMut for PinnedBuffer<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as above, and the borrow is exclusive.
        unsafe { slice::from_raw_parts_mut(self.start.as_ptr(), self.len) }
    }
}

impl<T> Drop for PinnedBuffer<T> {
    fn drop(&mut self) {
        let raw = self.start.as_ptr().cast();
        // SAFETY: the memory is ours, and no copy is in flight.
        report(self.device.enter().and_then(|_context| unsafe { cuda!(cuMemFreeHost(raw)) }));
    }
}

impl<T: fmt::Debug> fmt::Debug for PinnedBuffer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.deref().fmt(f)
    }
}

/// A copy in flight. It owns the host memory, so forgetting it only leaks; dropping it waits.
#[derive(Debug)]
#[must_use = "dropping a transfer waits for it"]
pub struct Transfer<T> {
    /// Freed only once the copy is known to be over.
    host: Option<ManuallyDrop<PinnedBuffer<T>>>,
    done: Event,
}

impl<T> Transfer<T> {
    pub(super) fn start(
        stream: &Stream,
        mut host: PinnedBuffer<T>,
        queue_copy: impl FnOnce(&mut [T]) -> Result<()>,
    ) -> Result<Self> {
        queue_copy(&mut host)?;
        let host = Some(ManuallyDrop::new(host));
        Ok(Self { host, done: stream.event()? })
    }

    /// Whether [`wait`](Self::wait) would return at once.
    pub fn is_done(&self) -> Result<bool> {
        self.done.is_done()
    }

    /// Blocks until the copy is done, and hands the host memory back.
    pub fn wait(mut self) -> Result<PinnedBuffer<T>> {
        self.finish()?.ok_or_else(|| Error::invalid("transfer", "it has been waited for"))
    }

    fn finish(&mut self) -> Result<Option<PinnedBuffer<T>>> {
        let host = self.host.take();
        host.map(|host| self.done.synchronize().map(|()| ManuallyDrop::into_inner(host)))
            .transpose()
    }
}

impl<T> Drop for Transfer<T> {
    fn drop(&mut self) {
        report(self.finish().map(drop));
    }
}
