//! Attention as separate matrix products. The queries go in tiles, so memory is linear in the length.

use std::collections::HashMap;

use super::masks::{self, Tile};
use super::{Problem, sequences, sinks};
use crate::DataType::{self, I64};
use crate::compile::Target;
use crate::compile::build::Builder;
use crate::graph::{Id, Pointwise};
use crate::params::{BinaryOp, Comparison, Reduction, UnaryOp};
use crate::{Activation, Layout, Result};

/// So many scores of a tile for each multiprocessor keep it busy.
const SCORES: usize = 1 << 18;
/// The fewest queries of a tile for which the products are fast, and the fewest under a workspace limit.
const LEAST_QUERIES: [usize; 2] = [128, 16];

/// Each result's share from each tile so far.
type Shares = HashMap<&'static str, Vec<Id>>;

/// A tile's tensors, and what both directions compute from them.
struct Weights {
    q: Id,
    k: Id,
    v: Id,
    /// With a soft cap, the hyperbolic tangents.
    capped: Option<Id>,
    weights: Id,
    statistics: Id,
    /// What dropout multiplies each weight by, and the weights after that.
    kept: Option<Id>,
    dropped: Id,
}

pub(super) fn attention(b: &mut Builder, problem: &Problem, target: &Target<'_>) -> Result<()> {
    let shape = problem.shape;
    let q = sequences::read(b, problem, "q")?;
    let k = sequences::read(b, problem, "k")?;
    let v = sequences::read(b, problem, "v")?;
    let d_o = problem.backward.then(|| sequences::read(b, problem, "do")).transpose()?;
    let step = queries_of_a_tile(problem, target);
    let mut shares = Shares::new();
    for start in (0..shape.queries).step_by(step) {
        let queries = start..shape.queries.min(start + step);
        // Gradients are summed in place, which takes every key.
        let keys =
            if problem.backward { 0..shape.keys } else { masks::keys_in_reach(problem, &queries) };
        let tile = [queries, keys];
        let weights = weigh(b, problem, [q, k, v], &tile)?;
        match d_o {
            Some(d_o) => backward(b, problem, &weights, d_o, &tile, &mut shares)?,
            None => forward(b, problem, &weights, &mut shares)?,
        }
    }
    for &(role, _) in &problem.node.outputs {
        let Some(shares) = shares.get(role) else { continue };
        sequences::write(b, problem, role, |b| {
            let whole = if shares.len() == 1 { shares[0] } else { b.concat(shares, 2)? };
            if role.starts_with("amax") {
                b.reduce(Reduction::Max, whole, &[1; 4])
            } else {
                Ok(whole)
            }
        })?;
    }
    Ok(())
}

fn queries_of_a_tile(problem: &Problem, target: &Target<'_>) -> usize {
    let shape = problem.shape;
    let scores_of_a_query = shape.batch * shape.heads * shape.keys;
    let fast = (target.machine.processors * SCORES / scores_of_a_query).max(LEAST_QUERIES[0]);
    // A few tensors of scores are alive at once.
    let allowed = (target.options.workspace_limit / 16 / scores_of_a_query).max(LEAST_QUERIES[1]);
    fast.min(allowed) / LEAST_QUERIES[1] * LEAST_QUERIES[1]
}

fn weigh(b: &mut Builder, problem: &Problem, [q, k, v]: [Id; 3], tile: &Tile) -> Result<Weights> {
    let q = b.slice(q, 2, tile[0].clone())?;
    let k = b.slice(k, 2, tile[1].clone())?;
    let v = b.slice(v, 2, tile[1].clone())?;
    let turned_k = b.transposed(k)?;
    let scores = by_groups(b, q, turned_k)?;
    let scores = b.with_number(BinaryOp::Mul, scores, problem.scale())?;
    let mut scores = times(b, problem, scores, &["descale q", "descale k"])?;
    let mut capped = None;
    if let Some(cap) = problem.settings.soft_cap {
        let ratio = b.with_number(BinaryOp::Div, scores, cap.get())?;
        let computed = b.data_type(ratio);
        let tangent = b.pointwise(
            Pointwise::Activation(Activation::Tanh),
            computed,
            computed,
            &[("x", ratio)],
        )?;
        scores = b.with_number(BinaryOp::Mul, tangent, cap.get())?;
        capped = Some(tangent);
    }
    if let Some(mut bias) = problem.find("bias") {
        for (axis, tokens) in [2, 3].into_iter().zip(tile) {
            bias = if b.dims(bias)[axis] > 1 { b.slice(bias, axis, tokens.clone())? } else { bias };
        }
        scores = b.add(scores, bias)?;
    }
    let scores = masks::slant(b, problem, scores, tile)?;
    let scores = masks::hide(b, problem, scores, tile)?;
    let [weights, statistics] = softmax(b, scores, problem.find("sinks"))?;
    let kept = dropout(b, problem, weights, tile)?;
    let dropped = kept.map_or(Ok(weights), |kept| b.mul(weights, kept))?;
    Ok(Weights { q, k, v, capped, weights, statistics, kept, dropped })
}

fn forward(b: &mut Builder, problem: &Problem, tile: &Weights, shares: &mut Shares) -> Result<()> {
    let scaled = times(b, problem, tile.dropped, &["scale s"])?;
    let o = by_groups(b, scaled, tile.v)?;
    let o = times(b, problem, o, &["descale s", "descale v"])?;
    for (role, x) in [("amax s", tile.dropped), ("amax o", o)] {
        let magnitudes = b.unary(UnaryOp::Abs, x)?;
        shares.entry(role).or_default().push(b.reduce(Reduction::Max, magnitudes, &[1; 4])?);
    }
    shares.entry("o").or_default().push(times(b, problem, o, &["scale o"])?);
    shares.entry("statistics").or_default().push(tile.statistics);
    Ok(())
}

/// The weights are computed again, which is more exact than their log-sum-exp.
fn backward(
    b: &mut Builder,
    problem: &Problem,
    own: &Weights,
    d_o: Id,
    tile: &Tile,
    shares: &mut Shares,
) -> Result<()> {
    let &Weights { q, k, v, weights, .. } = own;
    let d_o = b.slice(d_o, 2, tile[0].clone())?;
    let turned_v = b.transposed(v)?;
    let dweights = by_groups(b, d_o, turned_v)?;
    let dweights = own.kept.map_or(Ok(dweights), |kept| b.mul(dweights, kept))?;
    let terms = b.mul(dweights, weights)?;
    let dots = b.reduce(Reduction::Sum, terms, &b.dims(own.statistics))?;
    let centred = b.sub(dweights, dots)?;
    let dscores = b.mul(centred, weights)?;
    let mut scaled = b.with_number(BinaryOp::Mul, dscores, problem.scale())?;
    if let Some(tangent) = own.capped {
        let square = b.mul(tangent, tangent)?;
        let slope = b.affine(square, -1.0, 1.0)?;
        scaled = b.mul(scaled, slope)?;
    }
    let scaled = b.cast(scaled, b.data_type(q))?;
    shares.entry("dq").or_default().push(by_groups(b, scaled, k)?);

    let sums =
        if *tile == masks::whole(problem) { b.data_type(q) } else { b.data_type(q).computed() };
    let mut summed = vec![
        ("dk", cache_gradient(b, scaled, q, k, sums)?),
        ("dv", cache_gradient(b, own.dropped, d_o, v, sums)?),
    ];
    if let Some(mut dims) = problem.find("bias").map(|bias| b.dims(bias)) {
        let has_rows = dims[2] > 1;
        dims[2] = dims[2].min(tile[0].len());
        let dbias = b.reduce(Reduction::Sum, dscores, &dims)?;
        if has_rows {
            shares.entry("dbias").or_default().push(dbias)
        } else {
            summed.push(("dbias", dbias))
        }
    }
    for (role, share) in summed {
        let total = shares.get(role).map_or(Ok(share), |earlier| b.add(share, earlier[0]))?;
        shares.insert(role, vec![total]);
    }
    Ok(())
}

/// The weights and each query's log-sum-exp. Both are zero for a query that sees no key.
fn softmax(b: &mut Builder, scores: Id, sinks: Option<Id>) -> Result<[Id; 2]> {
    let mut rows = b.dims(scores);
    rows[3] = 1;
    let largest = b.reduce(Reduction::Max, scores, &rows)?;
    let sees = b.test(Comparison::NotEqual, largest, f64::NEG_INFINITY)?;
    let shift = b.or_number(sees, largest, 0.0)?;
    let shifted = b.sub(scores, shift)?;
    let powers = b.unary(UnaryOp::Exp, shifted)?;
    let sum = b.reduce(Reduction::Sum, powers, &rows)?;
    let sum = b.or_number(sees, sum, 1.0)?;
    let logarithm = b.unary(UnaryOp::Log, sum)?;
    let statistics = b.add(shift, logarithm)?;
    let mut factor = b.unary(UnaryOp::Reciprocal, sum)?;
    if let Some(sinks) = sinks {
        let [share, _] = sinks::share(b, statistics, sinks)?;
        factor = b.mul(factor, share)?;
    }
    Ok([b.mul(powers, factor)?, statistics])
}

/// What dropout multiplies each of a tile's `weights` by. It does not depend on the tiles.
fn dropout(
    b: &mut Builder,
    problem: &Problem,
    weights: Id,
    [queries, keys]: &Tile,
) -> Result<Option<Id>> {
    let Some(seed) = problem.find("seed").filter(|_| problem.settings.has_dropout()) else {
        return Ok(None);
    };
    let probability = problem.settings.dropout.get();
    let offset = problem.find("offset").map_or_else(|| b.fill(I64, &[1; 4], 0.0), Ok)?;
    let all = Layout::packed(problem.shape.scores())?;
    let steps: Vec<_> = all.strides().iter().map(|&stride| stride as i64).enumerate().collect();
    let position = b.coordinate(
        &b.dims(weights),
        (queries.start * problem.shape.keys + keys.start) as i64,
        &steps,
    )?;
    let is_kept = b.chance_at([seed, offset], position, 1.0 - probability)?;
    let gain = b.number_for(problem.tensor("q"), 1.0 / (1.0 - probability));
    b.mul(is_kept, gain).map(Some)
}

/// `x` times each of the FP8 factors in `roles` that there are.
pub(super) fn times(b: &mut Builder, problem: &Problem, x: Id, roles: &[&str]) -> Result<Id> {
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
fn by_groups(b: &mut Builder, rows: Id, cache: Id) -> Result<Id> {
    let data_type = b.data_type(cache);
    let mut dims = b.dims(rows);
    dims[3] = b.dims(cache)[3];
    let rows = grouped(b, rows, b.dims(cache)[1], data_type)?;
    let product = b.matmul(rows, cache, data_type.computed())?;
    b.reshape(product, &dims)
}

/// `weightsᵀ rows` as `result`, summed over the heads that each head of `cache` serves.
fn cache_gradient(
    b: &mut Builder,
    weights: Id,
    rows: Id,
    cache: Id,
    result: DataType,
) -> Result<Id> {
    let data_type = b.data_type(cache);
    let weights = grouped(b, weights, b.dims(cache)[1], data_type)?;
    let weights = b.transposed(weights)?;
    let rows = grouped(b, rows, b.dims(cache)[1], data_type)?;
    b.matmul(weights, rows, result)
}
