//! What it takes to be device memory.

use std::any::Any;
use std::sync::Arc;

use super::Stream;
use crate::{Element, Result};

/// Something held only so that it is not dropped.
pub(crate) type Owner = Arc<dyn Any + Send + Sync>;

/// An `Arc` of anything, borrowed: only a recording pays for the clone.
pub(crate) trait KeepAlive {
    fn keep_alive(&self) -> Owner;
}

impl<T: Send + Sync + 'static> KeepAlive for Arc<T> {
    fn keep_alive(&self) -> Owner {
        self.clone()
    }
}

trait Guard {}

impl<T> Guard for T {}

/// Device memory lent for one launch. It is dropped once the launch is queued.
pub struct Lease<'a> {
    pub(crate) address: u64,
    pub(crate) owner: Option<&'a dyn KeepAlive>,
    _guard: Option<Box<dyn Guard + 'a>>,
}

impl<'a> Lease<'a> {
    /// Lends the memory that starts at this device address.
    #[inline]
    pub fn new(address: u64) -> Self {
        Self { address, owner: None, _guard: None }
    }

    /// Says that the memory stays valid while a clone of `owner` lives. Only such memory can be
    /// part of a replay.
    #[inline]
    #[must_use]
    pub fn owned_by<T: Send + Sync + 'static>(self, owner: &'a Arc<T>) -> Self {
        Self { owner: Some(owner), ..self }
    }

    /// Holds a lock or an event recorder until the launch is queued.
    #[must_use]
    pub fn guarded_by(self, guard: impl Sized + 'a) -> Self {
        Self { _guard: Some(Box::new(guard)), ..self }
    }

    /// The same memory, for as long as this lease and its guard live.
    pub(crate) fn reborrow(&self) -> Lease<'_> {
        Lease { address: self.address, owner: self.owner, _guard: None }
    }

    /// The device address of the first element, for launching your own kernels.
    #[inline]
    pub fn address(&self) -> u64 {
        self.address
    }
}

/// Device memory that cuDNN may read. Implement it to use a framework's own buffers.
///
/// # Safety
/// When [`lend`](Self::lend) succeeds, work queued on that stream while the lease lives can read
/// [`len`](Self::len) elements at the lease's address, however late it runs: writes from other
/// streams, and the free, are ordered before or after it. If the lease names an owner, the same
/// holds for work queued on that stream while a clone of the owner lives. `len` changes only
/// through `&mut self`.
pub unsafe trait Memory<T: Element> {
    /// The number of elements.
    fn len(&self) -> usize;

    /// Whether there are no elements.
    fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Readies the memory to be read on `stream`, or says why it cannot be.
    fn lend(&self, stream: &Stream) -> Result<Lease<'_>>;
}

/// Device memory that cuDNN may also write.
///
/// # Safety
/// As for [`Memory`], with writing as well as reading; reads from other streams are ordered too.
pub unsafe trait MemoryMut<T: Element>: Memory<T> {
    /// Readies the memory to be written on `stream`, or says why it cannot be.
    fn lend_mut(&mut self, stream: &Stream) -> Result<Lease<'_>>;
}

macro_rules! forward_memory {
    ($($pointer:ty),*) => {$(
        // SAFETY: everything is forwarded to memory that keeps the contract.
        unsafe impl<T: Element, M: Memory<T> + ?Sized> Memory<T> for $pointer {
            #[inline]
            fn len(&self) -> usize {
                M::len(self)
            }

            #[inline]
            fn lend(&self, stream: &Stream) -> Result<Lease<'_>> {
                M::lend(self, stream)
            }
        }
    )*};
}

forward_memory!(&M, &mut M, Arc<M>);

// SAFETY: everything is forwarded to memory that keeps the contract.
unsafe impl<T: Element, M: MemoryMut<T> + ?Sized> MemoryMut<T> for &mut M {
    #[inline]
    fn lend_mut(&mut self, stream: &Stream) -> Result<Lease<'_>> {
        M::lend_mut(self, stream)
    }
}
