//! A queue of GPU work.

use std::sync::Arc;
use std::thread::{self, ThreadId};
use std::{fmt, ptr};

use cudnn_sys::cuda as sys;

use super::device::ContextGuard;
use super::watch::{Using, Watch};
use super::{Device, Event, Owner, foreign_capture};
use crate::error::{ensure, report};
use crate::native::ffi::cuda;
use crate::{Error, Result};

const LEGACY: sys::CUstream = ptr::without_provenance_mut(1);
const PER_THREAD: sys::CUstream = ptr::without_provenance_mut(2);

/// A CUDA stream. Clones are the same stream, which lives as long as any buffer on it.
#[derive(Clone)]
pub struct Stream(Arc<Inner>);

struct Inner {
    device: Device,
    raw: sys::CUstream,
    /// Set for the per-thread default stream, which is another stream on every thread.
    thread: Option<ThreadId>,
    /// Whoever destroys a foreign stream. Our own has none.
    owner: Option<Owner>,
    watch: Arc<Watch>,
}

/// While it lives, the context is current and this crate may queue work on the stream.
pub(crate) struct Entered<'s> {
    _using: Using<'s>,
    _context: ContextGuard,
}

// SAFETY: the driver's streams may be used from any thread; `enter` guards the per-thread one.
unsafe impl Send for Inner {}
// SAFETY: as above, and the driver serialises concurrent calls.
unsafe impl Sync for Inner {}

impl Stream {
    /// A new stream that does not wait for the default stream.
    pub fn new(device: &Device) -> Result<Self> {
        let _context = device.enter()?;
        let mut raw = ptr::null_mut();
        // SAFETY: the pointer is to a local.
        unsafe { cuda!(cuStreamCreate(&mut raw, sys::CU_STREAM_NON_BLOCKING.0)) }?;
        Ok(Self::wrap(device, raw, None))
    }

    /// The device's legacy default stream.
    pub fn legacy_default(device: &Device) -> Self {
        Self::wrap(device, LEGACY, Some(Arc::new(())))
    }

    /// The calling thread's default stream. Using it from another thread is an error.
    pub fn per_thread_default(device: &Device) -> Self {
        Self::wrap(device, PER_THREAD, Some(Arc::new(())))
    }

    /// Adopts a framework's stream: a `CUstream` or `cudaStream_t`, null for the legacy default
    /// stream. `owner` is dropped once nothing here needs the stream.
    ///
    /// # Safety
    /// `raw` is a stream, and stays one until `owner` is dropped. If the framework captures it
    /// into a CUDA graph, borrowed memory that is used meanwhile outlives that graph.
    pub unsafe fn from_raw(
        device: &Device,
        raw: sys::CUstream,
        owner: impl Send + Sync + 'static,
    ) -> Result<Self> {
        let raw = if raw.is_null() { LEGACY } else { raw };
        let stream = Self::wrap(device, raw, Some(Arc::new(owner)));
        let mut context = ptr::null_mut();
        // SAFETY: the caller vouches for the stream.
        stream.enter().and_then(|_context| unsafe { cuda!(cuStreamGetCtx(raw, &mut context)) })?;
        let primary = context == device.raw_context();
        ensure!(primary, "stream", "it is not in the primary context of {device:?}");
        Ok(stream)
    }

    fn wrap(device: &Device, raw: sys::CUstream, owner: Option<Owner>) -> Self {
        let thread = (raw == PER_THREAD).then(|| thread::current().id());
        let watch = Watch::of((device.ordinal(), raw.addr(), thread));
        Self(Arc::new(Inner { device: *device, raw, thread, owner, watch }))
    }

    #[inline]
    pub(super) fn watch(&self) -> &Watch {
        &self.0.watch
    }

    #[inline]
    pub(super) fn is_legacy(&self) -> bool {
        self.0.raw == LEGACY
    }

    /// The GPU that the stream feeds.
    #[inline]
    pub fn device(&self) -> &Device {
        &self.0.device
    }

    /// The `CUstream`, for launching your own kernels.
    #[inline]
    pub fn as_raw(&self) -> sys::CUstream {
        self.0.raw
    }

    /// Blocks until all queued work is done.
    pub fn synchronize(&self) -> Result<()> {
        let _context = self.enter()?;
        foreign_capture::refuse(self, "synchronize")?;
        // SAFETY: the stream is live.
        unsafe { cuda!(cuStreamSynchronize(self.as_raw())) }?;
        foreign_capture::collect();
        Ok(())
    }

    /// Like `synchronize`, from any thread. From the wrong one it waits for the whole device.
    pub(crate) fn drain(&self) -> Result<()> {
        if self.is_reachable() {
            return self.synchronize();
        }
        // Another thread's default stream cannot be named from here.
        let _context = self.device().enter()?;
        // SAFETY: the call has no preconditions.
        unsafe { cuda!(cuCtxSynchronize()) }
    }

    /// An event that happens when the work queued so far is done.
    pub fn event(&self) -> Result<Event> {
        Event::record(self)
    }

    /// Holds back work queued from now on until `event` has happened. Does not block.
    pub fn wait(&self, event: &Event) -> Result<()> {
        let _context = self.enter()?;
        foreign_capture::refuse(self, "waiting for an event")?;
        // SAFETY: the stream and the event are live.
        unsafe { cuda!(cuStreamWaitEvent(self.as_raw(), event.as_raw(), 0)) }
    }

    /// Makes the context current, after checking that this thread can reach the stream.
    #[inline]
    pub(crate) fn enter(&self) -> Result<Entered<'_>> {
        ensure!(self.is_reachable(), "stream", "{self:?} cannot be used from another thread");
        let context = self.device().enter()?;
        Ok(Entered { _using: Using::new(self)?, _context: context })
    }

    #[inline]
    pub(super) fn is_reachable(&self) -> bool {
        self.0.thread.is_none_or(|owner| owner == thread::current().id())
    }

    /// Whether this is the stream `raw`, null for the legacy default one, of `context`.
    #[cfg(feature = "cudarc")]
    #[inline]
    pub(crate) fn is(&self, context: sys::CUcontext, raw: sys::CUstream) -> bool {
        (self.device().raw_context(), self.as_raw())
            == (context, if raw.is_null() { LEGACY } else { raw })
    }

    /// Checks that memory which belongs to `self` may be used on `used_on`.
    #[inline]
    pub(crate) fn expect_same(&self, used_on: &Self) -> Result<()> {
        if self == used_on { Ok(()) } else { Err(self.foreign_to(used_on)) }
    }

    #[cold]
    fn foreign_to(&self, used_on: &Self) -> Error {
        let (expected, found) = (format!("memory on {used_on:?}"), format!("memory on {self:?}"));
        Error::tensor("copy", "buffer", expected, found)
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        if self.owner.is_none() {
            // SAFETY: the stream is ours; the driver lets its queued work finish.
            report(
                self.device
                    .enter()
                    .and_then(|_context| unsafe { cuda!(cuStreamDestroy_v2(self.raw)) }),
            );
        }
    }
}

impl PartialEq for Stream {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        let identity = |stream: &Self| (stream.0.device, stream.0.raw, stream.0.thread);
        Arc::ptr_eq(&self.0, &other.0) || identity(self) == identity(other)
    }
}

impl Eq for Stream {}

impl AsRef<Stream> for Stream {
    fn as_ref(&self) -> &Stream {
        self
    }
}

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.thread {
            Some(thread) => write!(f, "the default stream of {thread:?} on {:?}", self.device()),
            None => write!(f, "stream {:p} of {:?}", self.0.raw, self.device()),
        }
    }
}
