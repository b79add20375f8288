//! A point in a stream.

use std::ptr;
use std::time::Duration;

use cudnn_sys::cuda as sys;

use super::{Device, Stream, capture};
use crate::error::report;
use crate::native::ffi::cuda;
use crate::{Error, Result};

/// A point in a stream's work, made by [`Stream::event`].
#[derive(Debug)]
pub struct Event {
    device: Device,
    raw: sys::CUevent,
}

// SAFETY: the driver's events may be used from any thread.
unsafe impl Send for Event {}
// SAFETY: an event is recorded once, before it is shared.
unsafe impl Sync for Event {}

impl Event {
    pub(super) fn record(stream: &Stream) -> Result<Self> {
        capture::refuse(stream, "event")?;
        Self::record_now(stream)
    }

    /// Marks the stream itself, even while its launches are being recorded.
    pub(super) fn record_now(stream: &Stream) -> Result<Self> {
        let _context = stream.enter()?;
        super::foreign_capture::refuse(stream, "event")?;
        let mut raw = ptr::null_mut();
        // SAFETY: the pointer is to a local, and the stream is live.
        unsafe {
            cuda!(cuEventCreate(&mut raw, sys::CU_EVENT_DEFAULT.0))?;
            let event = Self { device: *stream.device(), raw };
            cuda!(cuEventRecord(raw, stream.as_raw()))?;
            Ok(event)
        }
    }

    /// Blocks until the event has happened.
    pub fn synchronize(&self) -> Result<()> {
        let _context = self.device.enter()?;
        // SAFETY: the event is live.
        unsafe { cuda!(cuEventSynchronize(self.raw)) }
    }

    /// Whether the event has happened.
    pub fn is_done(&self) -> Result<bool> {
        let _context = self.device.enter()?;
        // SAFETY: the event is live.
        match unsafe { cuda!(cuEventQuery(self.raw)) } {
            Err(Error::Cuda { code, .. }) if code == sys::CUDA_ERROR_NOT_READY.0 => Ok(false),
            result => result.map(|()| true),
        }
    }

    /// The GPU's time from `earlier` to this event, or zero if it was later. Waits for both.
    pub fn duration_since(&self, earlier: &Event) -> Result<Duration> {
        earlier.synchronize()?;
        self.synchronize()?;
        let _context = self.device.enter()?;
        let mut milliseconds = 0.0;
        // SAFETY: both events are live, and the pointer is to a local.
        unsafe { cuda!(cuEventElapsedTime(&mut milliseconds, earlier.raw, self.raw)) }?;
        Ok(Duration::try_from_secs_f32(milliseconds / 1e3).unwrap_or_default())
    }

    /// The `CUevent`.
    pub fn as_raw(&self) -> sys::CUevent {
        self.raw
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: the event is ours; the driver keeps it until it has happened.
        report(
            self.device.enter().and_then(|_context| unsafe { cuda!(cuEventDestroy_v2(self.raw)) }),
        );
    }
}
