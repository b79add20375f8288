//! All that planning needs to know about a tensor.

use std::fmt;

use crate::{DataType, Element, Layout};

/// No engine gains from addresses aligned further than this.
pub(crate) const FULL_ALIGNMENT: usize = 16;

/// A tensor without its memory: the element type, the layout and the alignment of its address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[must_use = "its methods give a new value, and leave the old one as it is"]
pub struct TensorSpec {
    pub(crate) data_type: DataType,
    pub(crate) layout: Layout,
    pub(crate) alignment: usize,
}

impl TensorSpec {
    /// A tensor of `T` at a 16-byte boundary, as every fresh buffer is.
    pub fn new<T: Element>(layout: Layout) -> Self {
        Self::of(T::DATA_TYPE, layout)
    }

    pub(crate) fn of(data_type: DataType, layout: Layout) -> Self {
        Self { data_type, layout, alignment: FULL_ALIGNMENT }
    }

    /// The same tensor, `elements` further on in its buffer.
    pub fn offset(self, elements: usize) -> Self {
        let bytes = elements % FULL_ALIGNMENT * self.data_type.size();
        Self { alignment: self.alignment.min(alignment_of(bytes as u64)), ..self }
    }

    /// The element type.
    pub fn data_type(&self) -> DataType {
        self.data_type
    }

    /// The dims and strides.
    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    /// The power of two, up to 16, that the address is a multiple of.
    pub fn alignment(&self) -> usize {
        self.alignment
    }

    pub(crate) fn dims(&self) -> &[usize] {
        self.layout.dims()
    }

    /// The bytes from the first element to the end of the last.
    pub(crate) fn bytes(&self) -> usize {
        self.layout.span() * self.data_type.size()
    }

    /// Whether a tensor of this spec can stand where one of `wanted` is expected.
    pub(crate) fn fits(&self, wanted: &Self) -> bool {
        self.data_type == wanted.data_type
            && self.layout.is_equivalent(&wanted.layout)
            && self.alignment >= wanted.alignment
    }

    pub(crate) fn with_layout(self, layout: Layout) -> Self {
        Self { layout, ..self }
    }
}

impl fmt::Display for TensorSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.data_type, self.layout)?;
        if self.alignment < FULL_ALIGNMENT {
            write!(f, ", {}-byte aligned", self.alignment)?;
        }
        Ok(())
    }
}

#[inline]
pub(crate) fn alignment_of(address: u64) -> usize {
    1 << (address | FULL_ALIGNMENT as u64).trailing_zeros()
}
