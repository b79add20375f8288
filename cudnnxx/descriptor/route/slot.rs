//! The tensors and numbers that a route's steps point to.

use std::ops::Range;

use crate::data::element::HostScalar;
use crate::descriptor::tensor::RawTensor;
use crate::launch::kernel::Port;
use crate::layout::{expect_dims, stretches};
use crate::tensor::expect_room;
use crate::{Blend, DataType, Error, Format, Layout, Result, TensorSpec};

/// Errors raised here get their operation from the route.
const OPERATION: &str = "route";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Place {
    /// So many bytes into the operand at this position.
    Operand(usize, usize),
    /// So many bytes into the workspace.
    Scratch(usize),
    /// The host scalar at this position among those of the launch.
    Scalar(usize),
    Constant(HostScalar),
    Null,
}

/// An argument of a C call.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Pointer {
    pub(super) place: Place,
    /// The device memory behind it.
    pub(super) bytes: usize,
}

impl Pointer {
    /// To the host scalar at this position among those of the launch.
    pub fn scalar(position: usize) -> Self {
        Self { place: Place::Scalar(position), bytes: 0 }
    }

    pub fn constant(number: HostScalar) -> Self {
        Self { place: Place::Constant(number), bytes: 0 }
    }

    /// To `slot`, or else null.
    pub fn to(slot: Option<Slot>) -> Self {
        slot.map_or(Self { place: Place::Null, bytes: 0 }, |slot| slot.at())
    }
}

/// The alpha and beta of a step.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Factors {
    Fixed(Blend),
    /// The launch's first two scalars.
    Given,
}

impl Factors {
    pub const REPLACE: Self = Self::Fixed(Blend::REPLACE);
    pub const ACCUMULATE: Self = Self::Fixed(Blend::ACCUMULATE);

    pub fn pointers(self, data_type: DataType) -> [Pointer; 2] {
        match self {
            Self::Fixed(blend) => blend.factors(data_type).map(Pointer::constant),
            Self::Given => [0, 1].map(Pointer::scalar),
        }
    }

    /// Whether what the output held can matter.
    pub fn reads_output(self) -> bool {
        !matches!(self, Self::Fixed(Blend { beta: 0.0, .. }))
    }
}

/// A tensor within an operand or a scratch tensor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Slot {
    pub name: &'static str,
    pub spec: TensorSpec,
    place: Place,
    pub writable: bool,
}

impl Slot {
    pub(super) fn of_port(name: &'static str, position: usize, port: Port) -> Self {
        Self { name, spec: port.spec, place: Place::Operand(position, 0), writable: port.writes }
    }

    pub(super) fn in_scratch(spec: TensorSpec, offset: usize) -> Self {
        Self { name: "scratch", spec, place: Place::Scratch(offset), writable: true }
    }

    pub fn layout(&self) -> &Layout {
        &self.spec.layout
    }

    pub fn dims(&self) -> &[usize] {
        self.spec.dims()
    }

    pub fn rank(&self) -> usize {
        self.layout().rank()
    }

    pub fn len(&self) -> usize {
        self.layout().len()
    }

    pub fn is_empty(&self) -> bool {
        self.layout().is_empty()
    }

    pub fn data_type(&self) -> DataType {
        self.spec.data_type
    }

    /// The position of the operand that it is in, and how many bytes into that.
    pub fn operand(&self) -> Option<(usize, usize)> {
        match self.place {
            Place::Operand(position, bytes) => Some((position, bytes)),
            _ => None,
        }
    }

    pub fn at(&self) -> Pointer {
        Pointer { place: self.place, bytes: self.spec.bytes() }
    }

    /// Its cuDNN descriptor, in `format` if it can be.
    pub fn describe(&self, format: Format) -> Result<RawTensor> {
        RawTensor::new(self.data_type(), self.layout(), format)
    }

    /// The descriptor, of the same rank, of a slot that is packed row-major.
    pub fn describe_packed(&self) -> Result<RawTensor> {
        RawTensor::exactly(self.data_type(), &self.layout().canonical(Format::RowMajor))
    }

    /// Other elements of this tensor's span: those of `layout`, from `offset` elements in.
    pub fn view_at(self, offset: usize, layout: Layout) -> Result<Self> {
        expect_room(OPERATION, self.name, &layout, offset, self.layout().span())?;
        let bytes = offset * self.data_type().size();
        let place = match self.place {
            Place::Operand(position, start) => Place::Operand(position, start + bytes),
            Place::Scratch(start) => Place::Scratch(start + bytes),
            other => other,
        };
        Ok(Self { spec: self.spec.with_layout(layout).offset(offset), place, ..self })
    }

    /// The same elements under another layout.
    pub fn view(self, layout: Layout) -> Result<Self> {
        self.view_at(0, layout)
    }

    pub fn reshape(self, dims: impl AsRef<[usize]>) -> Result<Self> {
        self.view(self.layout().reshape(dims)?)
    }

    pub fn narrow(self, axis: usize, range: Range<usize>) -> Result<Self> {
        let (layout, offset) = self.layout().narrow(axis, range)?;
        self.view_at(offset, layout)
    }

    /// With leading dims of size 1, up to `rank`.
    pub fn with_rank(self, rank: usize) -> Result<Self> {
        self.view(self.layout().with_rank(rank)?)
    }

    /// With a height of 1, if it has one spatial dim.
    pub fn lifted(self) -> Result<Self> {
        self.view(self.layout().lifted()?)
    }

    /// Viewed as an operand that is broadcast to `dims`: of their rank, and 1 where it repeats.
    pub fn stretched_to(self, dims: &[usize]) -> Result<Self> {
        let slot = self.with_rank(dims.len())?;
        if !stretches(slot.dims(), dims) {
            return Err(self.mismatch(format_args!("dims that stretch to {dims:?}")));
        }
        slot.view(slot.layout().without_repeats()?)
    }

    /// Viewed with `dims`, from those or from any other listing of its dims that are not 1, or
    /// from a vector of as many elements.
    pub fn shaped_as(self, dims: &[usize]) -> Result<Self> {
        self.view(self.layout().shaped_as(OPERATION, self.name, dims)?)
    }

    pub fn expect_dims(&self, dims: &[usize]) -> Result<()> {
        expect_dims(OPERATION, self.name, self.layout(), dims)
    }

    /// The error for dims that are not as `expected`.
    pub fn mismatch(&self, expected: impl std::fmt::Display) -> Error {
        Error::tensor(OPERATION, self.name, expected, format_args!("{:?}", self.dims()))
    }

    pub fn fits(&self, port: &Port) -> bool {
        self.spec.fits(&port.spec)
            && (!port.writes || (self.writable && self.layout().is_disjoint()))
    }
}
