//! A vector with a copy on the host and one on the device.

use std::fmt;
use std::sync::OnceLock;

use super::{DeviceBuffer, Lease, Memory, MemoryMut, Stream, capture, foreign_capture};
use crate::{Element, Result};

/// What a [`MirroredVec`] can hold: any [`Element`], or `bool`.
pub trait Mirrored: Copy + Send + Sync {
    /// The type on the device. A `bool` is a `u8` there, and any value but zero is true.
    type OnDevice: Element;

    /// The value for the device.
    fn to_device(self) -> Self::OnDevice;

    /// The value for the host.
    fn from_device(value: Self::OnDevice) -> Self;
}

impl<T: Element> Mirrored for T {
    type OnDevice = T;

    fn to_device(self) -> T {
        self
    }

    fn from_device(value: T) -> T {
        value
    }
}

impl Mirrored for bool {
    type OnDevice = u8;

    fn to_device(self) -> u8 {
        self.into()
    }

    fn from_device(value: u8) -> bool {
        value != 0
    }
}

/// A `Vec` that is also device memory, for code that edits on the host and computes on the device.
///
/// Changing one side discards the other, which is copied again when it is next needed. So neither
/// is ever stale or too short. A replay could not do that, so recordings refuse it.
///
/// ```no_run
/// use cudnnxx::cuda::MirroredVec;
/// use cudnnxx::{Cudnn, Layout, Tensor, descriptor};
///
/// let dnn = Cudnn::new(0)?;
/// let mut speeds = MirroredVec::new(&dnn, vec![1f32, 2.0]);
/// speeds.host_mut()?.push(3.0);
/// descriptor::scale_tensor(&dnn, 2.0, &mut Tensor::new(&mut speeds, Layout::packed([3])?)?)?;
/// assert_eq!(speeds.host()?, [2.0, 4.0, 6.0]);
/// # Ok::<(), cudnnxx::Error>(())
/// ```
pub struct MirroredVec<T: Mirrored> {
    stream: Stream,
    /// At least one side is set, and each that is set is current.
    host: OnceLock<Vec<T>>,
    device: OnceLock<DeviceBuffer<T::OnDevice>>,
}

impl<T: Mirrored> MirroredVec<T> {
    /// Takes `elements`. Nothing is copied until the device needs them.
    pub fn new(stream: &impl AsRef<Stream>, elements: Vec<T>) -> Self {
        Self { stream: stream.as_ref().clone(), host: elements.into(), device: OnceLock::new() }
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.host.get().map(Vec::len).or(self.device.get().map(DeviceBuffer::len)).unwrap_or(0)
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Whether the host, and whether the device, can be used without a copy.
    pub fn is_current(&self) -> (bool, bool) {
        (self.host.get().is_some(), self.device.get().is_some())
    }

    /// The elements. Blocks if the device's are newer.
    pub fn host(&self) -> Result<&[T]> {
        if let Some(host) = self.host.get() {
            return Ok(host);
        }
        let elements = self.device()?.to_host()?.into_iter().map(T::from_device).collect();
        Ok(self.host.get_or_init(|| elements))
    }

    /// The `Vec`, to edit or resize. Blocks if the device's elements are newer.
    pub fn host_mut(&mut self) -> Result<&mut Vec<T>> {
        self.host()?;
        self.device.take();
        self.host.get_mut().ok_or_else(|| crate::Error::invalid(OPERATION, "it has no elements"))
    }

    /// The device address, for your own kernel that reads the elements on the vector's stream.
    /// It is valid until the next [`host_mut`](Self::host_mut).
    pub fn address(&self) -> Result<u64> {
        Ok(self.device()?.address())
    }

    /// Like [`address`](Self::address), for a kernel that writes. Ask again for each kernel.
    pub fn address_mut(&mut self) -> Result<u64> {
        let address = self.address()?;
        self.host.take();
        Ok(address)
    }

    fn device(&self) -> Result<&DeviceBuffer<T::OnDevice>> {
        capture::refuse(&self.stream, OPERATION)?;
        foreign_capture::refuse(&self.stream, OPERATION)?;
        if let Some(device) = self.device.get() {
            return Ok(device);
        }
        let elements: Vec<_> =
            self.host.get().into_iter().flatten().map(|element| element.to_device()).collect();
        let buffer = DeviceBuffer::from_host(&self.stream, &elements)?;
        Ok(self.device.get_or_init(|| buffer))
    }
}

const OPERATION: &str = "mirrored vector";

// SAFETY: the lease is of a buffer of `len` elements on the vector's own stream, which only
// `&mut self` can drop.
unsafe impl<T: Mirrored> Memory<T::OnDevice> for MirroredVec<T> {
    fn len(&self) -> usize {
        self.len()
    }

    fn lend(&self, stream: &Stream) -> Result<Lease<'_>> {
        self.stream.expect_same(stream)?;
        self.address().map(Lease::new)
    }
}

// SAFETY: as above.
unsafe impl<T: Mirrored> MemoryMut<T::OnDevice> for MirroredVec<T> {
    fn lend_mut(&mut self, stream: &Stream) -> Result<Lease<'_>> {
        self.stream.expect_same(stream)?;
        self.address_mut().map(Lease::new)
    }
}

impl<T: Mirrored> fmt::Debug for MirroredVec<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "MirroredVec of {} on {:?}", self.len(), self.stream)
    }
}
