//! Reductions.

use crate::error::ensure;
use crate::layout::Dims;
use crate::{Layout, Result};

/// What a reduction makes of its elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[doc(alias = "cudnnReduceTensorOp_t")]
pub enum Reduction {
    /// Their sum.
    Sum,
    /// Their product.
    Product,
    /// The smallest.
    Min,
    /// The largest.
    Max,
    /// The largest magnitude.
    AbsMax,
    /// Their mean.
    Mean,
    /// The sum of their magnitudes.
    Norm1,
    /// The square root of the sum of their squares.
    Norm2,
    /// The product of those that are not zero.
    ProductOfNonZeros,
}

impl Reduction {
    /// The packed layout of a reduction of `x` over `axes`, which become dims of size 1.
    pub fn output_layout(self, x: &Layout, axes: impl AsRef<[usize]>) -> Result<Layout> {
        let mut dims = Dims::from_slice(x.dims());
        for &axis in axes.as_ref() {
            ensure!(axis < dims.len(), "reduction", "{x} has no dim {axis}");
            dims[axis] = 1;
        }
        x.like(dims)
    }

    /// The result for no elements, if there is one.
    pub(crate) fn neutral(self) -> Option<f64> {
        match self {
            Self::Sum | Self::AbsMax | Self::Norm1 | Self::Norm2 => Some(0.0),
            Self::Product | Self::ProductOfNonZeros => Some(1.0),
            Self::Min | Self::Max | Self::Mean => None,
        }
    }
}
