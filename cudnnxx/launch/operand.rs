//! A tensor, lent for one launch.

use std::ffi::c_void;

use crate::cuda::access::Touch;
use crate::cuda::{DeviceBuffer, Lease, Memory, Stream};
use crate::data::spec::alignment_of;
use crate::tensor::sealed::Redirected;
use crate::tensor::{expect_disjoint, expect_room};
use crate::{AsTensor, AsTensorMut, DataType, Element, Error, Layout, Result, Tensor, TensorSpec};

/// Memory that is known to hold `layout`, and to be usable on the stream that it was lent for.
pub(crate) struct Operand<'a> {
    pub name: &'a str,
    pub data_type: DataType,
    pub layout: &'a Layout,
    pub writes: bool,
    /// Its address is that of the first element.
    lease: Lease<'a>,
}

/// Lends tensors for one operation on one stream.
#[derive(Clone, Copy)]
pub(crate) struct Lender<'s> {
    pub operation: &'static str,
    pub stream: &'s Stream,
}

impl Lender<'_> {
    #[inline]
    pub fn input<'a, T: Element>(
        self,
        name: &'a str,
        tensor: &'a dyn AsTensor<T>,
    ) -> Result<Operand<'a>> {
        let (memory, offset, layout) = tensor.parts();
        self.input_at(name, memory, offset, layout)
    }

    /// The input that is `layout`, from `offset` elements into `memory`.
    #[inline]
    pub fn input_at<'a, T: Element>(
        self,
        name: &'a str,
        memory: &'a dyn Memory<T>,
        offset: usize,
        layout: &'a Layout,
    ) -> Result<Operand<'a>> {
        expect_room(self.operation, name, layout, offset, memory.len())?;
        self.operand(name, T::DATA_TYPE, layout, offset, false, memory.lend(self.stream))
    }

    /// Memory of this crate's own that only launches touch, so that sharing it is harmless.
    pub fn state<'a>(self, name: &'a str, tensor: &'a Tensor<u8>) -> Result<Operand<'a>> {
        Ok(Operand { writes: true, ..self.input(name, tensor)? })
    }

    /// A tensor of any type in bytes of this crate's own.
    pub fn untyped<'a>(
        self,
        bytes: &'a DeviceBuffer<u8>,
        spec: &'a TensorSpec,
        writes: bool,
    ) -> Result<Operand<'a>> {
        expect_room(
            self.operation,
            "scratch",
            &spec.layout,
            0,
            bytes.len() / spec.data_type.size(),
        )?;
        self.operand("scratch", spec.data_type, &spec.layout, 0, writes, bytes.lend(self.stream))
    }

    /// An output, which the launch may also read.
    #[inline]
    pub fn output<'a, T: Element>(
        self,
        name: &'a str,
        tensor: &'a mut dyn AsTensorMut<T>,
    ) -> Result<Operand<'a>> {
        let (memory, offset, layout) = tensor.parts_mut();
        expect_room(self.operation, name, layout, offset, memory.len())?;
        expect_disjoint(self.operation, name, layout)?;
        self.operand(name, T::DATA_TYPE, layout, offset, true, memory.lend_mut(self.stream))
    }

    /// A [`Destination`](crate::Destination), in the type of its tensor.
    #[cold]
    pub fn redirected<'a>(
        self,
        name: &'a str,
        output: Option<Redirected<'a>>,
    ) -> Result<Operand<'a>> {
        let Redirected { data_type, lease, offset, layout } = output
            .ok_or_else(|| Error::tensor(self.operation, name, "a destination", "a tensor"))?;
        expect_disjoint(self.operation, name, layout)?;
        self.operand(name, data_type, layout, offset, true, lease)
    }

    #[inline(always)]
    fn operand<'a>(
        self,
        name: &'a str,
        data_type: DataType,
        layout: &'a Layout,
        offset: usize,
        writes: bool,
        lease: Result<Lease<'a>>,
    ) -> Result<Operand<'a>> {
        let mut lease = lease.map_err(|error| error.about(self.operation, name))?;
        lease.address += (offset * data_type.size()) as u64;
        let operand = Operand { name, data_type, layout, writes, lease };
        operand.expect_aligned(self.operation, data_type.size())?;
        Ok(operand)
    }
}

impl<'a> Operand<'a> {
    /// The device address of the first element, as C takes it.
    #[inline]
    pub fn pointer(&self) -> *mut c_void {
        self.lease.address as *mut c_void
    }

    #[inline]
    pub fn alignment(&self) -> usize {
        alignment_of(self.lease.address)
    }

    pub fn spec(&self) -> TensorSpec {
        TensorSpec { data_type: self.data_type, layout: *self.layout, alignment: self.alignment() }
    }

    #[inline]
    fn bytes(&self) -> usize {
        self.layout.span() * self.data_type.size()
    }

    pub fn touch(&self) -> Touch<'a> {
        Touch::new(self.name, &self.lease, self.bytes(), self.writes)
    }

    /// Checks that a kernel made for `spec` can take this tensor.
    #[inline]
    pub fn expect(&self, operation: &'static str, spec: &TensorSpec) -> Result<()> {
        if self.data_type != spec.data_type {
            return Err(Error::tensor(operation, self.name, spec.data_type, self.data_type));
        }
        if !self.layout.is_equivalent(&spec.layout) {
            return Err(Error::tensor(operation, self.name, spec.layout, self.layout));
        }
        self.expect_aligned(operation, spec.alignment)
    }

    #[inline]
    pub fn expect_aligned(&self, operation: &'static str, bytes: usize) -> Result<()> {
        if self.alignment() >= bytes { Ok(()) } else { Err(self.misaligned(operation, bytes)) }
    }

    #[cold]
    fn misaligned(&self, operation: &'static str, bytes: usize) -> Error {
        let (expected, found) =
            (format!("a {bytes}-byte aligned address"), format!("{:p}", self.pointer()));
        Error::tensor(operation, self.name, expected, found)
    }

    /// The address after its last byte.
    #[inline]
    pub fn end(&self) -> u64 {
        self.lease.address + self.bytes() as u64
    }

    #[inline]
    pub fn overlaps(&self, other: &Self) -> bool {
        self.lease.address.max(other.lease.address) < self.end().min(other.end())
            && !self.interleaves(other)
    }

    /// Whether the two keep to different parts of some stride, as the columns of one matrix do.
    #[cold]
    fn interleaves(&self, other: &Self) -> bool {
        let steps = |operand: &Self| {
            let Self { layout, data_type, .. } = *operand;
            let axes = layout
                .dims()
                .iter()
                .zip(layout.strides())
                .filter(|&(&dim, &stride)| dim > 1 && stride > 0);
            axes.map(move |(&dim, &stride)| (dim as u64 - 1, (stride * data_type.size()) as u64))
        };
        // How many bytes of a period it can touch, from its first on.
        let reach = |operand: &Self, period: u64| {
            let within = steps(operand)
                .filter(|(_, bytes)| bytes % period != 0)
                .map(|(count, bytes)| count * bytes);
            within.sum::<u64>() + operand.data_type.size() as u64
        };
        steps(self).chain(steps(other)).any(|(_, period)| {
            let distance =
                (other.lease.address % period + period - self.lease.address % period) % period;
            reach(self, period) <= distance && distance + reach(other, period) <= period
        })
    }
}
