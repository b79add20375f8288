//! The parameters and the shape of padding.

use super::Real;
use crate::error::ensure;
use crate::layout::Dims;
use crate::{Layout, MAX_RANK, Result};

/// What padding is filled with.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum PaddingMode {
    /// This number.
    Constant(Real),
    /// The tensor, reflected about its first and last elements, which are not repeated.
    Reflect,
    /// The first or the last element.
    Edge,
    /// The elements at the other end.
    Wrap,
}

/// Elements added before and after each of a tensor's last dims.
///
/// ```
/// use cudnnxx::Layout;
/// use cudnnxx::params::{Padding, PaddingMode};
/// let padding = Padding::new(PaddingMode::Reflect, [[1, 1], [0, 2]]);
/// assert_eq!(padding.output_layout(&Layout::packed([3, 8, 8])?)?.dims(), [3, 10, 10]);
/// # Ok::<(), cudnnxx::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Padding {
    pub(crate) mode: PaddingMode,
    /// From the last dim backwards.
    sides: [[usize; 2]; MAX_RANK],
    count: usize,
}

impl Padding {
    /// Adds `[before, after]` elements to each of the last dims, which `sides` has in the tensor's order.
    pub fn new(mode: PaddingMode, sides: impl AsRef<[[usize; 2]]>) -> Self {
        let mut given = sides.as_ref().iter().rev().copied();
        let count = given.len();
        Self { mode, sides: std::array::from_fn(|_| given.next().unwrap_or([0; 2])), count }
    }

    /// The packed layout of the result, with the order of dims that `x` has.
    pub fn output_layout(&self, x: &Layout) -> Result<Layout> {
        ensure!(
            self.count <= x.rank(),
            "padding",
            "it is for {} dims, but the tensor is {x}",
            self.count
        );
        let mut dims = Dims::from_slice(x.dims());
        for (axis, [before, after]) in self.padded(x.rank()) {
            let can_fill = dims[axis] > 0 || matches!(self.mode, PaddingMode::Constant(_));
            ensure!(can_fill, "padding", "dim {axis} of {x} has no elements to repeat");
            dims[axis] = dims[axis].saturating_add(before).saturating_add(after);
        }
        x.like(dims)
    }

    /// The layout of what a tensor like `y` was padded from.
    pub(crate) fn input_layout(&self, y: &Layout) -> Result<Layout> {
        let mut dims = Dims::from_slice(y.dims());
        self.padded(y.rank()).for_each(|(axis, [before, after])| {
            dims[axis] = dims[axis].saturating_sub(before).saturating_sub(after)
        });
        let x = y.like(dims)?;
        ensure!(
            self.output_layout(&x)?.dims() == y.dims(),
            "padding",
            "{y} is smaller than its padding"
        );
        Ok(x)
    }

    /// Each dim of a tensor of this rank that is padded, with its sides.
    pub(crate) fn padded(&self, rank: usize) -> impl Iterator<Item = (usize, [usize; 2])> + use<> {
        (0..rank).rev().zip(self.sides).filter(|(_, sides)| *sides != [0; 2])
    }
}
