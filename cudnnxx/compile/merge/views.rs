//! Turns strides within a tensor into reshapes, slices and permutations of its value.

use std::ops::Range;

use crate::graph::{Id, Value};
use crate::layout::{Dims, inverse};
use crate::{Graph, Result, TensorSpec};

/// A tensor within a dense one, as a box in a grid over a run of that one's memory.
pub(super) struct View {
    part: TensorSpec,
    /// The part's axes along which it moves, by descending stride.
    axes: Dims,
    run: Range<usize>,
    /// For each of those axes, and then for what is inside the last: the grid's size and the box's range.
    grid: Vec<(usize, Range<usize>)>,
}

impl View {
    /// `part`, which starts so many `bytes` into `whole`, if it is such a box.
    pub fn of(whole: &TensorSpec, bytes: u64, part: &TensorSpec) -> Option<Self> {
        let layout = &part.layout;
        let offset = bytes as usize / part.data_type.size();
        let total = whole.layout.len();
        if whole.data_type != part.data_type || !whole.layout.is_dense() || layout.is_empty() {
            return None;
        }
        let mut axes = layout.outer_to_inner();
        axes.retain(|&mut axis| layout.dims()[axis] > 1 && layout.strides()[axis] > 0);
        let sides = axes.iter().map(|&axis| (layout.dims()[axis], layout.strides()[axis]));
        let sides: Vec<_> = sides.chain([(1, 1)]).collect();
        let length = sides[0].0.checked_mul(sides[0].1)?;
        let start = offset.min(total.checked_sub(length)?);
        let mut outer = length;
        let mut rest = offset - start;
        let mut grid = Vec::new();
        for (dim, stride) in sides {
            let first = rest / stride;
            if !outer.is_multiple_of(stride) || first + dim > outer / stride {
                return None;
            }
            grid.push((outer / stride, first..first + dim));
            outer = stride;
            rest %= stride;
        }
        Some(Self { part: *part, axes, run: start..start + length, grid })
    }

    /// Adds the operations that make it from the value `whole`.
    pub fn build(&self, g: &mut Graph, whole: Id) -> Result<Id> {
        let layout = g.spec(whole).layout;
        let mut x = permuted(g, g.handles[whole], &layout.outer_to_inner())?;
        if self.run.len() < layout.len() {
            x = g.with_dims(x, &[layout.len()])?;
            x = g.narrow(x, 0, self.run.clone())?;
        }
        let grid: Vec<_> = self.grid.iter().filter(|(size, _)| *size > 1).collect();
        if grid.iter().any(|(size, range)| range.len() < *size) {
            x = g.with_dims(x, &grid.iter().map(|(size, _)| *size).collect::<Dims>())?;
        }
        for (axis, (size, range)) in grid.into_iter().enumerate() {
            if range.len() < *size {
                x = g.narrow(x, axis, range.clone())?;
            }
        }

        let dims = self.part.dims();
        let order = self.part.layout.outer_to_inner();
        let side = |axis: &usize| if self.axes.contains(axis) { dims[*axis] } else { 1 };
        x = g.with_dims(x, &order.iter().map(side).collect::<Dims>())?;
        x = permuted(g, x, &inverse(&order))?;
        if g.dims(x.index) != dims {
            x = g.broadcast_to(x, dims)?;
        }
        Ok(x.index)
    }
}

fn permuted(g: &mut Graph, x: Value, axes: &[usize]) -> Result<Value> {
    if axes.is_sorted() { Ok(x) } else { g.permute(x, axes) }
}
