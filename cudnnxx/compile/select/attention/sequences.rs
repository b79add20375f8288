//! Between padded, ragged or paged tensors and `[batch, heads, tokens, size]` with zeros for padding.

use super::{Problem, composed, masks};
use crate::DataType::{F64, I64};
use crate::Result;
use crate::compile::build::Builder;
use crate::graph::{Id, Indices, RAGGED_ROLES};
use crate::params::{BinaryOp, Comparison, Reduction};

/// The offsets of the tensor in `role` if it is ragged, and its side: 0 for queries, 1 for keys.
fn offsets_and_side(problem: &Problem, role: &str) -> (Option<Id>, usize) {
    let row = RAGGED_ROLES.iter().find(|(known, ..)| *known == role);
    row.map_or((None, 0), |&(_, offsets, side)| (problem.find(offsets), side))
}

/// The input in `role`, in the plain form.
pub(super) fn read(b: &mut Builder, problem: &Problem, role: &str) -> Result<Id> {
    let mut x = problem.tensor(role);
    let (offsets, side) = offsets_and_side(problem, role);
    let batch = problem.shape.batch;
    let tokens = problem.shape.scores()[2 + side];
    let Some(is_inside) = masks::is_in_sequence(b, problem, side, 2, &(0..tokens))? else {
        return Ok(x);
    };
    let dims = b.dims(x);
    let mut index = b.positions(4, 2, tokens)?;
    if let Some(offsets) = offsets {
        let starts = b.slice(offsets, 0, 0..batch)?;
        let starts = b.with_size(BinaryOp::Div, starts, offsets_unit(b, offsets))?;
        index = b.integer(BinaryOp::Add, index, starts)?;
        x = b.permute(x, &[1, 0, 2])?;
        x = b.reshape(x, &[1, dims[1], dims[0], dims[2]])?;
    } else if let Some(table) = problem.find("pages").filter(|_| side == 1) {
        let table = b.reshape(table, &[batch, 1, tokens / dims[2], 1, 1])?;
        x = b.permute(x, &[1, 0, 2, 3])?;
        x = b.reshape(x, &[1, dims[1], dims[0], dims[2], dims[3]])?;
        x = b.gather(x, &[(2, table)])?;
        x = b.reshape(x, &[batch, dims[1], tokens, dims[3]])?;
    }
    let index = b.or_number(is_inside, index, -1.0)?;
    b.gather(x, &[(2, index)])
}

/// Has `plain` stand for the result in `role`. It is made only if that is read.
pub(super) fn write(
    b: &mut Builder,
    problem: &Problem,
    role: &str,
    plain: impl FnOnce(&mut Builder) -> Result<Id>,
) -> Result<()> {
    b.replace_role(&problem.node, role, |b| {
        let plain = plain(b)?;
        stored(b, problem, role, plain)
    })
}

/// `plain` in the form of the result in `role`.
pub(super) fn stored(b: &mut Builder, problem: &Problem, role: &str, plain: Id) -> Result<Id> {
    let (Some(offsets), _) = offsets_and_side(problem, role) else { return Ok(plain) };
    let dims = b.dims(plain);
    let tokens = b.dims(problem.tensor(role))[0];
    let ends = b.slice(offsets, 0, 1..dims[0] + 1)?;
    let ends = b.with_size(BinaryOp::Div, ends, offsets_unit(b, offsets))?;
    let token = b.positions(4, 2, tokens)?;
    let has_ended = b.compare(Comparison::LessOrEqual, ends, token)?;
    let each_token = [1, 1, tokens, 1];
    let ended = b.cast(has_ended, F64)?;
    let sequence = b.reduce(Reduction::Sum, ended, &each_token)?;
    let earlier_ends = b.mul(ended, ends)?;
    let start = b.reduce(Reduction::Max, earlier_ends, &each_token)?;
    let first_row = b.with_size(BinaryOp::Mul, sequence, dims[2])?;
    let start = b.cast(start, I64)?;
    let position = b.integer(BinaryOp::Sub, token, start)?;
    let row = b.integer(BinaryOp::Add, first_row, position)?;
    let rows = b.permute(plain, &[1, 0, 2, 3])?;
    let rows = b.reshape(rows, &[1, dims[1], dims[0] * dims[2], dims[3]])?;
    let rows = b.gather(rows, &[(2, row)])?;
    let rows = b.reshape(rows, &[dims[1], tokens, dims[3]])?;
    b.permute(rows, &[1, 0, 2])
}

/// What a ragged tensor's offsets count for each token.
pub(super) fn offsets_unit(b: &Builder, offsets: Id) -> usize {
    match b.graph.values[offsets].indices {
        Some(Indices::Offsets { stride, .. }) => stride,
        _ => 1,
    }
}

/// Whether the keys and the values are in a type, or in pages of a size, that only decoding reads.
pub(super) fn has_odd_cache(b: &Builder, problem: &Problem) -> bool {
    b.data_type(problem.tensor("k")) != b.data_type(problem.tensor("q"))
        || problem.page_size(b).is_some_and(|size| !size.is_power_of_two())
}

/// The same attention on a plain copy of the keys and the values, in the type of the queries.
pub(super) fn with_plain_cache(b: &mut Builder, old: Problem) -> Result<()> {
    let data_type = b.data_type(old.tensor("q"));
    let mut problem = old.clone();
    problem.remove(&["pages", "k offsets", "v offsets"]);
    for (role, scale) in [("k", "descale k"), ("v", "descale v")] {
        let mut plain = read(b, &old, role)?;
        if !data_type.is_fp8() && !b.is_empty(plain) {
            plain = composed::times(b, &old, plain, &[scale])?;
            problem.remove(&[scale]);
        }
        problem.change(role, |_| b.cast(plain, data_type))?;
    }
    b.graph.nodes.push(problem.to_node());
    Ok(())
}
