//! Read-only device memory that streams share.

use std::sync::Arc;

use super::{DeviceBuffer, Event, Lease, Memory, Stream};
use crate::{Element, Result};

/// A read-only buffer for any stream of its device, made by [`DeviceBuffer::freeze`].
///
/// Clones share the memory, which is freed after the work of every stream that used it.
#[derive(Clone, Debug)]
pub struct FrozenBuffer<T: Element>(Arc<(DeviceBuffer<T>, Event)>);

impl<T: Element> FrozenBuffer<T> {
    pub(super) fn new(buffer: DeviceBuffer<T>) -> Result<Self> {
        let written = buffer.stream().event()?;
        Ok(Self(Arc::new((buffer, written))))
    }
}

// SAFETY: nothing writes the memory any more; each stream waits for the last write, and the free
// waits for each stream.
unsafe impl<T: Element> Memory<T> for FrozenBuffer<T> {
    #[inline]
    fn len(&self) -> usize {
        self.0.0.len()
    }

    #[inline]
    fn lend(&self, stream: &Stream) -> Result<Lease<'_>> {
        let (buffer, written) = &*self.0;
        let home = buffer.stream();
        if home == stream || home.device() != stream.device() {
            return buffer.lend(stream);
        }
        buffer.allocation.admit(stream, written)?;
        buffer.lend(home)
    }
}
