//! The windows that the compiler makes of pooling, resizing and depthwise convolution.

use crate::DataType;
use crate::params::Real;

/// A window that moves over the dims after the first two.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Window {
    pub fold: Fold,
    /// Whether each result gathers the windows that cover it, instead of the elements of its own.
    pub transposed: bool,
    /// Whether indices are row-major positions in the image. Otherwise they are in the window, which must slide.
    pub indexes_image: bool,
    pub sides: Vec<Side>,
}

/// Which elements along one dim are in the window at position `i`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Side {
    Sliding(Sliding),
    /// Those from `floor(i n / m)` to before `ceil((i + 1) n / m)`, for `m` windows on `n` elements.
    Adaptive,
    Sampled(Sampled),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Sliding {
    pub size: usize,
    pub stride: usize,
    pub padding: usize,
    pub dilation: usize,
}

/// The 1, 2 or 4 elements around `(i + before) * scale + after`, each with its weight in an
/// interpolation. The first and the last element stand for those beyond them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Sampled {
    pub taps: usize,
    pub before: Real,
    pub scale: Real,
    pub after: Real,
    /// The type that this point is computed in.
    pub precision: DataType,
}

/// What a window makes of those of its elements that are not padding.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Fold {
    Sum,
    Mean,
    Max,
    /// The index of the first maximum, or of the last NaN.
    ArgMax,
    /// The sum of those whose element of `indices` is their own index.
    SumOfChosen,
    /// The sum of each times the element of `weights` at its position in the window.
    WeightedSum,
}

impl Window {
    pub fn new(fold: Fold, sides: &[Side]) -> Self {
        Self { fold, transposed: false, indexes_image: false, sides: sides.to_vec() }
    }

    pub fn transposed(self) -> Self {
        Self { transposed: true, ..self }
    }

    /// How many elements a result reads along the sides from `first` to before `end`, or `usize::MAX` if that varies.
    pub fn steps(&self, first: usize, end: usize) -> usize {
        let steps = |side: &Side| match *side {
            Side::Sliding(side) if self.transposed && side.dilation == 1 => {
                side.size.div_ceil(side.stride)
            }
            Side::Sliding(side) => side.size,
            Side::Sampled(side) if !self.transposed => side.taps,
            _ => usize::MAX,
        };
        self.sides[first..end].iter().map(steps).fold(1, usize::saturating_mul)
    }
}
