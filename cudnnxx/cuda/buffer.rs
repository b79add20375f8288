//! Owned device memory.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use super::{
    Allocation, FrozenBuffer, Lease, Memory, MemoryMut, PinnedBuffer, Stream, Transfer, capture,
    copy,
};
use crate::error::ensure;
use crate::{Element, Error, Result};

/// Elements in device memory, which belong to one stream.
pub struct DeviceBuffer<T> {
    /// Shared only with replays.
    pub(super) allocation: Arc<Allocation>,
    len: usize,
    _element: PhantomData<T>,
}

impl<T: Element> DeviceBuffer<T> {
    /// `len` elements of unspecified value, for outputs. Reading them is safe, but meaningless.
    #[inline]
    pub fn uninit(stream: &impl AsRef<Stream>, len: usize) -> Result<Self> {
        Self::allocate(len, |bytes| capture::temporary(stream.as_ref(), bytes))
    }

    /// Like [`uninit`](Self::uninit), but a recording never shares its memory with another buffer.
    pub(crate) fn lasting(stream: &impl AsRef<Stream>, len: usize) -> Result<Self> {
        Self::allocate(len, |bytes| Allocation::new(stream.as_ref(), bytes).map(Arc::new))
    }

    fn allocate(
        len: usize,
        allocate: impl FnOnce(usize) -> Result<Arc<Allocation>>,
    ) -> Result<Self> {
        let bytes = std::alloc::Layout::array::<T>(len).map_err(|_| {
            Error::invalid("allocation", format_args!("{len} elements are too many"))
        })?;
        Ok(Self { allocation: allocate(bytes.size())?, len, _element: PhantomData })
    }

    /// The same memory. The caller keeps the two from being misused.
    pub(crate) fn alias(&self) -> Self {
        Self { allocation: self.allocation.clone(), ..*self }
    }

    /// `len` zeros.
    pub fn zeros(stream: &impl AsRef<Stream>, len: usize) -> Result<Self> {
        let mut buffer = Self::uninit(stream, len)?;
        buffer.zero()?;
        Ok(buffer)
    }

    /// A copy of `host`. Blocks. Inside a recording it makes a constant: the copy happens once.
    pub fn from_host(stream: &impl AsRef<Stream>, host: &[T]) -> Result<Self> {
        let mut buffer = Self::lasting(stream, host.len())?;
        buffer.initialise(host)?;
        Ok(buffer)
    }

    /// Fills a buffer that nothing has used yet, which is right even inside a recording.
    pub(crate) fn initialise(&mut self, host: &[T]) -> Result<()> {
        copy::write(&self.stream().clone(), self, host)
    }

    /// The number of elements.
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The stream that the buffer belongs to.
    pub fn stream(&self) -> &Stream {
        self.allocation.stream()
    }

    /// The device address, for your own kernels on [`stream`](Self::stream).
    pub fn address(&self) -> u64 {
        self.allocation.address()
    }

    /// Sets every element to zero.
    pub fn zero(&mut self) -> Result<()> {
        copy::zero(&self.stream().clone(), self)
    }

    /// Overwrites the buffer with as many elements from the host. Blocks.
    pub fn copy_from_host(&mut self, host: &[T]) -> Result<()> {
        capture::refuse(self.stream(), "copy from the host")?;
        self.initialise(host)
    }

    /// Overwrites the buffer with as many elements of device memory.
    pub fn copy_from(&mut self, source: &dyn Memory<T>) -> Result<()> {
        copy::duplicate(&self.stream().clone(), source, self)
    }

    /// Copies the buffer over as many elements on the host. Blocks.
    pub fn copy_to_host(&self, host: &mut [T]) -> Result<()> {
        copy::expect_len(self.len(), host.len())?;
        copy::read(self.stream(), self, 0, host)
    }

    /// The elements. Blocks.
    pub fn to_host(&self) -> Result<Vec<T>> {
        let mut host = bytemuck::zeroed_vec(self.len());
        self.copy_to_host(&mut host)?;
        Ok(host)
    }

    /// Starts overwriting the buffer from `host`, which [`Transfer::wait`] hands back.
    pub fn upload(&mut self, host: PinnedBuffer<T>) -> Result<Transfer<T>> {
        let stream = self.stream().clone();
        capture::refuse(&stream, "copy from the host")?;
        // SAFETY: the transfer keeps `host` out of reach until the copy is done.
        Transfer::start(&stream, host, |host| unsafe { copy::start_write(&stream, self, host) })
    }

    /// Starts copying the buffer over `host`, which [`Transfer::wait`] hands back.
    pub fn download(&self, host: PinnedBuffer<T>) -> Result<Transfer<T>> {
        copy::expect_len(self.len(), host.len())?;
        // SAFETY: the transfer keeps `host` out of reach until the copy is done.
        Transfer::start(self.stream(), host, |host| unsafe {
            copy::start_read(self.stream(), self, 0, host)
        })
    }

    /// Hands the buffer to another stream of its device. Costs one event; does not block.
    pub fn move_to(&mut self, stream: &impl AsRef<Stream>) -> Result<()> {
        let (from, to) = (*self.stream().device(), stream.as_ref().device());
        ensure!(from == *to, "move", "the buffer is on {from:?}, the stream on {to:?}");
        self.unshared("move")?.move_to(stream.as_ref())
    }

    /// Makes the buffer read-only, so that every stream of its device can use it.
    pub fn freeze(mut self) -> Result<FrozenBuffer<T>> {
        self.unshared("freeze")?;
        FrozenBuffer::new(self)
    }

    fn unshared(&mut self, operation: &'static str) -> Result<&mut Allocation> {
        Arc::get_mut(&mut self.allocation).ok_or_else(|| {
            Error::invalid(operation, "a replay uses the buffer; drop the replay first")
        })
    }
}

// SAFETY: only the buffer's own stream may use it, and the free is queued on that stream.
unsafe impl<T: Element> Memory<T> for DeviceBuffer<T> {
    #[inline]
    fn len(&self) -> usize {
        self.len()
    }

    #[inline]
    fn lend(&self, stream: &Stream) -> Result<Lease<'_>> {
        self.stream().expect_same(stream)?;
        Ok(Lease::new(self.address()).owned_by(&self.allocation))
    }
}

// SAFETY: as above.
unsafe impl<T: Element> MemoryMut<T> for DeviceBuffer<T> {
    #[inline]
    fn lend_mut(&mut self, stream: &Stream) -> Result<Lease<'_>> {
        Self::lend(self, stream)
    }
}

impl<T: Element> fmt::Debug for DeviceBuffer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} of {} on {:?}", self.len(), T::DATA_TYPE, self.stream())
    }
}
