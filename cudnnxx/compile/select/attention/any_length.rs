//! Padded attention as ragged attention with fixed limits, so that one plan serves every length and batch.

use super::{Problem, parts};
use crate::DataType::{I32, I64};
use crate::compile::build::Builder;
use crate::compile::{Purpose, Target};
use crate::graph::{Id, Indices, RAGGED_ROLES, STATISTICS_OFFSETS};
use crate::params::{BinaryOp, Comparison, Extent};
use crate::{Layout, Result, TensorSpec};

/// The batch of the plan. A smaller one is filled with empty sequences, and a larger one is split.
const SEQUENCES: usize = 64;
/// The limits on the length of a sequence. One for all would slow the kernels that visit each possible token.
const LIMITS: [usize; 2] = [1 << 15, 1 << 20];

/// The strides of a bias, the positions that dropout draws for, and the workspace of a deterministic
/// backward pass all follow from the exact shape.
pub(super) fn applies(b: &Builder, problem: &Problem, target: &Target<'_>) -> bool {
    let has_ragged_statistics = matches!(target.machine.architecture / 10, 9 | 10);
    target.purpose == Purpose::AnyLength
        && limit(problem).is_some()
        && b.data_type(problem.tensor("q")).size() == 2
        && problem.shape.head_size.min(problem.shape.value_size) > 0
        && !(problem.is_ragged()
            || problem.has("pages")
            || problem.has("bias")
            || problem.settings.has_dropout())
        && !(problem.backward && target.options.deterministic)
        && (has_ragged_statistics || !has_statistics(b, problem))
}

fn limit(problem: &Problem) -> Option<usize> {
    LIMITS.into_iter().find(|&limit| limit >= problem.shape.queries.max(problem.shape.keys))
}

fn has_statistics(b: &Builder, problem: &Problem) -> bool {
    problem.backward || b.uses.is_used(problem.tensor("statistics"))
}

pub(super) fn rewrite(b: &mut Builder, old: Problem) -> Result<()> {
    let shape = old.shape;
    if shape.batch > SEQUENCES {
        return parts::split(b, &old, 0, SEQUENCES);
    }
    let mut problem = old.clone();
    let limit = limit(&old).unwrap_or(0);
    let has_gaps = old.has("q lengths")
        || old.settings.has_blind_queries(&shape)
        || (old.backward && shape.queries != shape.keys);
    [problem.shape.batch, problem.shape.queries, problem.shape.keys] = [SEQUENCES, limit, limit];
    problem.shape.extent = Extent::Shared { has_gaps };

    problem.remove(&["q lengths", "kv lengths"]);
    let mut starts = [0; 2];
    for (side, role) in ["q lengths", "kv lengths"].into_iter().enumerate() {
        let tokens = shape.scores()[2 + side];
        problem.node.inputs.push((role, lengths(b, old.find(role), shape.batch, tokens)?));
        starts[side] = offsets(b, shape.batch, tokens)?;
    }
    let statistics = has_statistics(b, &old).then_some(("statistics", STATISTICS_OFFSETS, 0));
    let roles: Vec<_> =
        RAGGED_ROLES.into_iter().chain(statistics).filter(|(role, ..)| old.has(role)).collect();
    for &(role, offsets, side) in &roles {
        problem.change(role, |x| {
            let [batch, heads, tokens, size] = [0, 1, 2, 3].map(|axis| b.dims(x)[axis]);
            let x = b.permute(x, &[0, 2, 1, 3])?;
            b.reshape(x, &[batch * tokens, heads, size])
        })?;
        problem.node.inputs.push((offsets, starts[side]));
    }
    for (_, id) in &mut problem.node.outputs {
        let dims = b.dims(*id);
        *id = b.value(TensorSpec::of(
            b.data_type(*id),
            Layout::packed([dims[0] * dims[2], dims[1], dims[3]])?,
        ));
    }
    b.graph.nodes.push(problem.to_node());
    old.node.outputs.iter().try_for_each(|&(role, id)| {
        b.replace_role(&old.node, role, |b| {
            let dims = b.dims(id);
            let tokens = b.reshape(problem.tensor(role), &[dims[0], dims[2], dims[1], dims[3]])?;
            b.permute(tokens, &[0, 2, 1, 3])
        })
    })
}

/// The length of each of the plan's sequences: `given`, or else `tokens`, and zero after the `batch`.
fn lengths(b: &mut Builder, given: Option<Id>, batch: usize, tokens: usize) -> Result<Id> {
    // With as many elements as the offsets, one kernel writes them all.
    let lengths = match given {
        Some(given) => b.padded(given, 0, 0, SEQUENCES + 1)?,
        None => {
            let sequence = b.positions(4, 0, SEQUENCES + 1)?;
            let is_there = b.test(Comparison::Less, sequence, batch as f64)?;
            let [full, none] = [tokens, 0].map(|length| b.number(I64, length as f64));
            b.choose(is_there, full, none, I32)?
        }
    };
    b.slice(lengths, 0, 0..SEQUENCES)
}

/// The token at which each of the plan's sequences starts.
fn offsets(b: &mut Builder, batch: usize, tokens: usize) -> Result<Id> {
    let sequence = b.positions(4, 0, SEQUENCES + 1)?;
    let sequence = b.with_size(BinaryOp::Min, sequence, batch)?;
    let starts = b.with_size(BinaryOp::Mul, sequence, tokens)?;
    let starts = b.cast(starts, I32)?;
    b.graph.values[starts].indices = Some(Indices::Offsets { of: 0, stride: 1 });
    Ok(starts)
}
