//! What the generator needs to know about a GPU.

use crate::cuda::Device;

/// What the stash leaves to the L1 cache, which holds the loads in flight, and to reductions.
const SPARE_BYTES: usize = 35 << 10;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Machine {
    /// The compute capability, such as 90.
    pub architecture: usize,
    /// The number of multiprocessors.
    pub processors: usize,
    /// The most shared memory that a block may ask for.
    pub shared_bytes: usize,
}

impl Machine {
    pub fn of(device: &Device) -> Self {
        Self {
            architecture: device.architecture(),
            processors: device.processors(),
            shared_bytes: device.shared_bytes(),
        }
    }

    /// The shared memory of one multiprocessor in which its blocks may keep their inputs.
    pub(super) fn stash_bytes(self) -> usize {
        self.shared_bytes.saturating_sub(SPARE_BYTES)
    }
}
