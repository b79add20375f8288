//! Device memory that something else allocated.

use std::marker::PhantomData;
use std::sync::Arc;

use super::{Lease, Memory, MemoryMut, Owner, Stream};
use crate::{Element, Result};

/// A framework's device memory, from its address. Dropping this does not free it.
pub struct ForeignBuffer<T> {
    stream: Stream,
    address: u64,
    len: usize,
    owner: Option<Arc<Owner>>,
    _element: PhantomData<T>,
}

impl<T: Element> ForeignBuffer<T> {
    /// Borrows `len` elements at `address`, for use on `stream` alone. Replays refuse it.
    ///
    /// # Safety
    /// The elements are memory of the stream's device, writable if this is used as an output.
    /// Their free, and any use on another stream, is ordered before or after all work that is
    /// queued through this value.
    pub unsafe fn new(stream: &impl AsRef<Stream>, address: u64, len: usize) -> Self {
        Self { stream: stream.as_ref().clone(), address, len, owner: None, _element: PhantomData }
    }

    /// Like [`new`](Self::new), with an `owner` that is dropped once neither this value nor a
    /// replay needs the memory.
    ///
    /// # Safety
    /// As for `new`, for all work queued before `owner` is dropped.
    pub unsafe fn owned(
        stream: &impl AsRef<Stream>,
        address: u64,
        len: usize,
        owner: impl Send + Sync + 'static,
    ) -> Self {
        // SAFETY: the caller's promise.
        Self {
            owner: Some(Arc::new(Arc::new(owner))),
            ..unsafe { Self::new(stream, address, len) }
        }
    }
}

// SAFETY: the constructors' contracts say as much for this one stream.
unsafe impl<T: Element> Memory<T> for ForeignBuffer<T> {
    #[inline]
    fn len(&self) -> usize {
        self.len
    }

    #[inline]
    fn lend(&self, stream: &Stream) -> Result<Lease<'_>> {
        self.stream.expect_same(stream)?;
        let lease = Lease::new(self.address);
        Ok(match &self.owner {
            Some(owner) => lease.owned_by(owner),
            None => lease,
        })
    }
}

// SAFETY: as above.
unsafe impl<T: Element> MemoryMut<T> for ForeignBuffer<T> {
    #[inline]
    fn lend_mut(&mut self, stream: &Stream) -> Result<Lease<'_>> {
        Self::lend(self, stream)
    }
}
