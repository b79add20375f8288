//! Attention as separate matrix products, with every score in the workspace.

use super::{Problem, masks, sequences};
use crate::DataType::{self, I64};
use crate::Result;
use crate::compile::build::Builder;
use crate::graph::Id;
use crate::params::{BinaryOp, Comparison, Reduction, UnaryOp};

pub(super) fn attention(b: &mut Builder, problem: &Problem) -> Result<()> {
    let q = sequences::read(b, problem, "q")?;
    let k = sequences::read(b, problem, "k")?;
    let v = sequences::read(b, problem, "v")?;
    let turned_k = b.transposed(k)?;
    let scores = by_groups(b, problem, q, turned_k)?;
    let scores = b.with_number(BinaryOp::Mul, scores, problem.scale())?;
    let scores = times(b, problem, scores, &["descale q", "descale k"])?;
    let scores = problem.find("bias").map_or(Ok(scores), |bias| b.add(scores, bias))?;
    let scores = masks::hide(b, problem, scores)?;
    let [weights, statistics] = softmax(b, scores, &problem.shape.statistics())?;
    let kept = dropout(b, problem)?;
    let dropped = kept.map_or(Ok(weights), |kept| b.mul(weights, kept))?;
    match problem.backward {
        true => backward(b, problem, [q, k, v], weights, dropped, kept),
        false => forward(b, problem, v, dropped, statistics),
    }
}

fn forward(b: &mut Builder, problem: &Problem, v: Id, weights: Id, statistics: Id) -> Result<()> {
    let scaled = times(b, problem, weights, &["scale s"])?;
    let o = by_groups(b, problem, scaled, v)?;
    let o = times(b, problem, o, &["descale s", "descale v"])?;
    for (role, x) in [("amax s", weights), ("amax o", o)] {
        b.replace_role(&problem.node, role, |b| {
            let magnitudes = b.unary(UnaryOp::Abs, x)?;
            b.reduce(Reduction::Max, magnitudes, &[1; 4])
        })?;
    }
    sequences::write(b, problem, "o", |b| times(b, problem, o, &["scale o"]))?;
    b.replace_role(&problem.node, "statistics", |_| Ok(statistics))
}

/// The weights are computed again, which is more exact than their log-sum-exp.
fn backward(
    b: &mut Builder,
    problem: &Problem,
    [q, k, v]: [Id; 3],
    weights: Id,
    dropped: Id,
    kept: Option<Id>,
) -> Result<()> {
    let d_o = sequences::read(b, problem, "do")?;
    let turned_v = b.transposed(v)?;
    let dweights = by_groups(b, problem, d_o, turned_v)?;
    let dweights = kept.map_or(Ok(dweights), |kept| b.mul(dweights, kept))?;
    let terms = b.mul(dweights, weights)?;
    let dots = b.reduce(Reduction::Sum, terms, &problem.shape.statistics())?;
    let centred = b.sub(dweights, dots)?;
    let dscores = b.mul(centred, weights)?;
    let scaled = b.with_number(BinaryOp::Mul, dscores, problem.scale())?;
    let scaled = b.cast(scaled, b.data_type(q))?;
    b.replace_role(&problem.node, "dbias", |b| {
        b.reduce(Reduction::Sum, dscores, &b.dims(problem.tensor("bias")))
    })?;
    sequences::write(b, problem, "dq", |b| by_groups(b, problem, scaled, k))?;
    sequences::write(b, problem, "dk", |b| cache_gradient(b, scaled, q, k))?;
    sequences::write(b, problem, "dv", |b| cache_gradient(b, dropped, d_o, v))
}

/// The weights, which are zero for a query that sees no key, and each query's log-sum-exp.
fn softmax(b: &mut Builder, scores: Id, rows: &[usize]) -> Result<[Id; 2]> {
    let largest = b.reduce(Reduction::Max, scores, rows)?;
    let hidden = b.number_for(scores, f64::NEG_INFINITY);
    let sees = b.compare(Comparison::NotEqual, largest, hidden)?;
    let shift = b.or_number(sees, largest, 0.0)?;
    let shifted = b.sub(scores, shift)?;
    let powers = b.unary(UnaryOp::Exp, shifted)?;
    let sum = b.reduce(Reduction::Sum, powers, rows)?;
    let inverse = b.unary(UnaryOp::Reciprocal, sum)?;
    let inverse = b.or_number(sees, inverse, 0.0)?;
    let logarithm = b.unary(UnaryOp::Log, sum)?;
    Ok([b.mul(powers, inverse)?, b.add(shift, logarithm)?])
}

/// What dropout multiplies each weight by.
fn dropout(b: &mut Builder, problem: &Problem) -> Result<Option<Id>> {
    let Some(seed) = problem.find("seed").filter(|_| problem.settings.has_dropout()) else {
        return Ok(None);
    };
    let probability = problem.settings.dropout.get();
    let offset = problem.find("offset").map_or_else(|| b.fill(I64, &[1; 4], 0.0), Ok)?;
    let is_kept = b.chance([seed, offset], &problem.shape.scores(), 1.0 - probability)?;
    let gain = b.number_for(problem.tensor("q"), 1.0 / (1.0 - probability));
    b.mul(is_kept, gain).map(Some)
}

/// `x` times each of the FP8 factors in `roles` that there are.
fn times(b: &mut Builder, problem: &Problem, x: Id, roles: &[&str]) -> Result<Id> {
    roles.iter().filter_map(|role| problem.find(role)).try_fold(x, |x, factor| {
        let factor = b.reshape(factor, &[1; 4])?;
        b.mul(x, factor)
    })
}

/// `x` as `data_type`, with the queries of each of `groups` groups of heads one after another.
fn grouped(b: &mut Builder, x: Id, groups: usize, data_type: DataType) -> Result<Id> {
    let dims = b.dims(x);
    let x = b.cast(x, data_type)?;
    b.reshape(x, &[dims[0], groups, dims[1] / groups * dims[2], dims[3]])
}

/// Each query's row of `rows` times the matrix of `cache` that serves its head.
fn by_groups(b: &mut Builder, problem: &Problem, rows: Id, cache: Id) -> Result<Id> {
    let data_type = b.data_type(cache);
    let rows = grouped(b, rows, b.dims(cache)[1], data_type)?;
    let product = b.matmul(rows, cache, data_type.computed())?;
    let shape = problem.shape;
    b.reshape(product, &[shape.batch, shape.heads, shape.queries, b.dims(cache)[3]])
}

/// `weightsᵀ rows`, summed over the heads that each head of `cache` serves.
fn cache_gradient(b: &mut Builder, weights: Id, rows: Id, cache: Id) -> Result<Id> {
    let data_type = b.data_type(cache);
    let weights = grouped(b, weights, b.dims(cache)[1], data_type)?;
    let weights = b.transposed(weights)?;
    let rows = grouped(b, rows, b.dims(cache)[1], data_type)?;
    b.matmul(weights, rows, data_type)
}
