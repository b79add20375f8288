//! Operations that take or give indices.

use super::scatter;
use crate::DataType::{F32, F64, I64};
use crate::Result;
use crate::compile::build::Builder;
use crate::graph::{Id, Node};
use crate::layout::Dims;
use crate::params::{BinaryOp, Comparison, Reduction};

/// `indices` with their dims from `axis` on, in a tensor of `rank` dims.
fn placed(b: &mut Builder, indices: Id, axis: usize, rank: usize) -> Result<Id> {
    let mut dims = Dims::from_elem(1, rank);
    let own = b.dims(indices);
    dims[axis..][..own.len()].copy_from_slice(&own);
    b.reshape(indices, &dims)
}

/// The dims of a table with room for those of the indices, and the indices, of which negative ones count from the end.
fn lined_up(b: &mut Builder, table: &[usize], indices: Id, axis: usize) -> Result<(Dims, Id)> {
    let mut dims = Dims::from_slice(table);
    dims.insert_many(axis + 1, std::iter::repeat_n(1, b.dims(indices).len().saturating_sub(1)));
    let index = placed(b, indices, axis, dims.len())?;
    let from_end = b.with_size(BinaryOp::Add, index, table[axis])?;
    let is_negative = b.test(Comparison::Less, index, 0.0)?;
    Ok((dims, b.select(is_negative, from_end, index)?))
}

pub(super) fn take(b: &mut Builder, node: &Node, axis: usize) -> Result<Id> {
    let (dims, index) = lined_up(b, &b.dims(node.input(0)), node.input(1), axis)?;
    let table = b.reshape(node.input(0), &dims)?;
    let taken = b.gather(table, &[(axis, index)])?;
    b.reshape(taken, &b.dims(node.result()))
}

pub(super) fn take_backward(
    b: &mut Builder,
    node: &Node,
    axis: usize,
    ordered: bool,
) -> Result<Id> {
    let dx = b.spec(node.result()).layout;
    let (dims, index) = lined_up(b, dx.dims(), node.input(1), axis)?;
    let dy = b.unsqueezed(node.input(0), axis, dims.len() - b.dims(node.input(0)).len())?;
    let sums = scatter::sums(b, dy, &[(axis, index)], dx.reshape(dims)?, ordered)?;
    b.reshape(sums, dx.dims())
}

/// The graph has given the positions the rank of the rows.
pub(super) fn write_rows(b: &mut Builder, node: &Node, axis: usize) -> Result<()> {
    let [cache, rows, positions] = [0, 1, 2].map(|position| node.input(position));
    match b.is_empty(rows) {
        true => b.cast_into(cache, node.result()),
        false => b.scatter(cache, rows, &[(axis, positions)], false, node.result()),
    }
    Ok(())
}

/// The smallest position that holds the extreme, or NaN.
pub(super) fn extreme(
    b: &mut Builder,
    node: &Node,
    reduction: Reduction,
    axis: usize,
) -> Result<Id> {
    let x = node.input(0);
    let dims = b.dims(x);
    let kept = b.dims(node.result());
    let x = b.cast(x, b.data_type(x).computed())?;
    let extreme = b.reduce(reduction, x, &kept)?;
    let is_extreme = b.compare(Comparison::Equal, x, extreme)?;
    let is_nan = b.compare(Comparison::NotEqual, x, x)?;
    let is_candidate = b.compare(Comparison::Or, is_extreme, is_nan)?;
    let position = b.coordinate(&dims, 0, &[(axis, 1)])?;
    let position = b.cast(position, if dims[axis] <= 1 << 24 { F32 } else { F64 })?;
    let candidates = b.or_number(is_candidate, position, f64::INFINITY)?;
    let first = b.reduce(Reduction::Min, candidates, &kept)?;
    b.cast(first, I64)
}
