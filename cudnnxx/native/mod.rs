//! The boundary to NVIDIA's libraries: calls, statuses, versions and known faults.

pub(crate) mod errata;
pub(crate) mod exit;
pub(crate) mod ffi;
pub mod log;
pub(crate) mod nvrtc;
pub(crate) mod version;
