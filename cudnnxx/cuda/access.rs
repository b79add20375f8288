//! The memory that a recorded step uses.

use std::ops::Range;

use super::{KeepAlive, Lease};

/// Memory that a step reads or writes, while it is lent.
pub(crate) struct Touch<'a> {
    pub(super) name: &'a str,
    pub(super) bytes: Range<u64>,
    pub(super) writes: bool,
    pub owner: Option<&'a dyn KeepAlive>,
}

impl<'a> Touch<'a> {
    pub fn new(name: &'a str, lease: &Lease<'a>, bytes: usize, writes: bool) -> Self {
        Self {
            name,
            bytes: lease.address..lease.address + bytes as u64,
            writes,
            owner: lease.owner,
        }
    }
}

/// Tells a buffer that was made inside a recording from those that had its memory before or after.
pub(crate) type Serial = u64;

/// A [`Touch`] that a recording has taken in.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Access {
    /// None for memory that the recording keeps alive.
    pub temporary: Option<Serial>,
    pub bytes: Range<u64>,
    pub writes: bool,
}

impl Access {
    /// Whether the two share addresses.
    pub fn overlaps(&self, other: &Self) -> bool {
        self.bytes.start.max(other.bytes.start) < self.bytes.end.min(other.bytes.end)
    }

    /// Whether the order of the two matters.
    pub fn conflicts_with(&self, other: &Self) -> bool {
        (self.writes || other.writes) && self.overlaps(other)
    }

    /// `bytes` of it, from `offset` on.
    pub fn part(&self, offset: usize, bytes: usize, writes: bool) -> Self {
        let start = self.bytes.start + offset as u64;
        Self { temporary: self.temporary, bytes: start..start + bytes as u64, writes }
    }
}
