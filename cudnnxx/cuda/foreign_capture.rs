//! Our work on a stream that a framework is capturing into a CUDA graph of its own.
//!
//! That graph may run at any later time, so it is given a share in all that the work uses.

use std::ffi::c_void;
use std::ptr;
use std::sync::atomic::{AtomicBool, Ordering};

use cudnn_sys::cuda as sys;
use parking_lot::Mutex;

use super::{Owner, Stream, raw_graph};
use crate::Result;
use crate::error::{ensure, report};
use crate::native::ffi::cuda;

/// What destroyed graphs have let go of. The driver's thread, which says so, may not call CUDA.
static RELEASED: Mutex<Vec<Owner>> = Mutex::new(Vec::new());
static ANY_RELEASED: AtomicBool = AtomicBool::new(false);

/// Whether a framework is capturing `stream`, which must have been entered.
#[inline]
pub(crate) fn is_active(stream: &Stream) -> Result<bool> {
    let mut status = sys::CU_STREAM_CAPTURE_STATUS_NONE;
    if !stream.is_legacy() {
        // SAFETY: the stream is live, and the pointer is to a local.
        unsafe { cuda!(cuStreamIsCapturing(stream.as_raw(), &mut status)) }?;
    }
    Ok(status != sys::CU_STREAM_CAPTURE_STATUS_NONE)
}

/// Fails, and leaves the capture unharmed, if a framework is capturing `stream`.
pub(crate) fn refuse(stream: &Stream, operation: &'static str) -> Result<()> {
    let _context = stream.enter()?;
    ensure!(
        !is_active(stream)?,
        operation,
        "the stream is being captured, which allows no waiting, no copy from or to the host, and \
         no first call on new shapes. Do this before the capture"
    );
    Ok(())
}

/// Keeps `owner` until the graph being captured, and each executable made from it, is gone.
pub(crate) fn keep(stream: &Stream, owner: Owner) -> Result<()> {
    unsafe extern "C" fn release(owner: *mut c_void) {
        // SAFETY: this is the box made below, which the driver hands back once.
        RELEASED.lock().push(*unsafe { Box::from_raw(owner.cast::<Owner>()) });
        ANY_RELEASED.store(true, Ordering::Release);
    }
    let owner = Box::into_raw(Box::new(owner)).cast();
    let mut object = ptr::null_mut();
    let unordered = sys::CU_USER_OBJECT_NO_DESTRUCTOR_SYNC.0;
    // SAFETY: the stream is being captured. If a call fails, the owner only leaks.
    unsafe {
        let (graph, _) = raw_graph::position(stream.as_raw())?;
        ensure!(!graph.is_null(), "capture", "an earlier error has broken the stream's capture");
        cuda!(cuUserObjectCreate(&mut object, owner, Some(release), 1, unordered))?;
        cuda!(cuGraphRetainUserObject(graph, object, 1, sys::CU_GRAPH_USER_OBJECT_MOVE.0))
    }
}

/// Drops what destroyed graphs have let go of.
#[inline]
pub(super) fn collect() {
    if ANY_RELEASED.load(Ordering::Acquire) {
        ANY_RELEASED.store(false, Ordering::Relaxed);
        let released = std::mem::take(&mut *RELEASED.lock());
        drop(released);
    }
}

/// Allocates memory that exists outside the graph too, where the stream's own would not.
pub(super) fn allocate(stream: &Stream, bytes: usize) -> Result<u64> {
    // The strictest captures forbid this thread to wait for any stream.
    let mut mode = sys::CU_STREAM_CAPTURE_MODE_RELAXED;
    // SAFETY: the pointer is to a local.
    let mut exchange = || unsafe { cuda!(cuThreadExchangeStreamCaptureMode(&mut mode)) };
    exchange()?;
    let address = Stream::new(stream.device()).and_then(|side| {
        let address = stream.device().allocate(&side, bytes)?;
        // SAFETY: the stream is live.
        unsafe { cuda!(cuStreamSynchronize(side.as_raw())) }.map(|()| address)
    });
    report(exchange());
    address
}
