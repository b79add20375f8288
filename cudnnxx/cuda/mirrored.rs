//! A host vector with a copy on the device.

/// A host `Vec` with a device copy.
pub struct MirroredVec;
