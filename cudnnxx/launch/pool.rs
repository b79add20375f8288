//! Makes and disposes of `cudnnHandle_t`s. Destroying one leaks host memory, so a process that
//! goes through many reuses them.

use std::ptr;
use std::sync::atomic::{AtomicUsize, Ordering};

use cudnn_sys as sys;
use parking_lot::Mutex;

use crate::Result;
use crate::cuda::Stream;
use crate::native::errata::Erratum;
use crate::native::ffi::cudnn;

/// The first few are destroyed, so that most programs end with nothing held.
const DESTROYED_FIRST: usize = 64;

static RETIRED: AtomicUsize = AtomicUsize::new(0);
static IDLE: Mutex<Vec<Idle>> = Mutex::new(Vec::new());

struct Idle {
    ordinal: usize,
    raw: sys::cudnnHandle_t,
}

// SAFETY: a cuDNN handle may move between threads.
unsafe impl Send for Idle {}

/// A handle for the stream's device, which is yet to be set to the stream.
pub(crate) fn take(stream: &Stream) -> Result<sys::cudnnHandle_t> {
    let ordinal = stream.device().ordinal();
    if let Some(idle) = IDLE.lock().extract_if(.., |idle| idle.ordinal == ordinal).next() {
        return Ok(idle.raw);
    }
    let (_context, mut raw) = (stream.enter()?, ptr::null_mut());
    // SAFETY: the context is current, and the pointer is to a local.
    unsafe { cudnn!(cudnnCreate(&mut raw)) }.map(|()| raw)
}

/// # Safety
///
/// `raw` came from [`take`], has queued work only on `stream`, and is not used again.
pub(crate) unsafe fn retire(raw: sys::cudnnHandle_t, stream: &Stream) -> Result<()> {
    let _context = stream.device().enter()?;
    let reuses = RETIRED.fetch_add(1, Ordering::Relaxed) >= DESTROYED_FIRST
        && Erratum::LeakingHandles.applies()?;
    if !reuses || stream.synchronize().is_err() {
        // SAFETY: the handle is ours, and cuDNN waits for its work before destroying it.
        return unsafe { cudnn!(cudnnDestroy(raw)) };
    }
    // SAFETY: the handle is ours, and the default stream outlives it.
    unsafe { cudnn!(cudnnSetStream(raw, ptr::null_mut())) }?;
    IDLE.lock().push(Idle { ordinal: stream.device().ordinal(), raw });
    Ok(())
}
