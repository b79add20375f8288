//! cuDNN's own log.
//!
//! ```
//! // Errors and warnings, such as why an engine was passed over.
//! cudnnxx::log::forward_to_tracing(tracing::Level::WARN)?;
//! # Ok::<(), cudnnxx::Error>(())
//! ```

use std::ffi::{CStr, c_char, c_void};

use cudnn_sys as sys;
use tracing::Level;

use crate::Result;
use crate::native::ffi::cudnn;

/// Makes cuDNN's messages, down to `level`, `tracing` events with the target `cudnn`.
///
/// At `INFO` there is one for every call, which is slow. A subscriber must not call this crate.
#[doc(alias = "cudnnSetCallback")]
pub fn forward_to_tracing(level: Level) -> Result<()> {
    let severities = [
        (Level::ERROR, sys::CUDNN_SEV_ERROR),
        (Level::WARN, sys::CUDNN_SEV_WARNING),
        (Level::INFO, sys::CUDNN_SEV_INFO),
    ];
    let wanted = severities.iter().filter(|(least, _)| *least <= level);
    let mask = wanted.map(|(_, severity)| 1 << severity.0).sum();
    // SAFETY: the callback uses no data, and may run on any thread.
    unsafe { cudnn!(cudnnSetCallback(mask, std::ptr::null_mut(), Some(emit))) }
}

/// # Safety
/// `message` is C strings, one after another, of which the last is empty.
unsafe extern "C" fn emit(
    severity: sys::cudnnSeverity_t,
    _: *mut c_void,
    _: *const sys::cudnnDebug_t,
    mut message: *const c_char,
) {
    // SAFETY: the caller's promise; the walk stops at the empty string.
    let lines = std::iter::from_fn(|| unsafe {
        let line = CStr::from_ptr(message);
        message = message.add(line.count_bytes() + 1);
        (!line.is_empty()).then(|| line.to_string_lossy())
    });
    let text = lines.collect::<Vec<_>>().join("\n");
    // A subscriber's panic must not unwind into C.
    let _ = std::panic::catch_unwind(|| match severity {
        sys::CUDNN_SEV_INFO => tracing::info!(target: "cudnn", "{text}"),
        sys::CUDNN_SEV_WARNING => tracing::warn!(target: "cudnn", "{text}"),
        _ => tracing::error!(target: "cudnn", "{text}"),
    });
}
