//! Attention as separate products and a softmax, for what the flash kernels refuse.

use super::problem::Problem;
use crate::descriptor::TensorOp;
use crate::descriptor::route::{Factors, Route, Slot, Stage, try_map};
use crate::ops::epilogue::EpilogueSlots;
use crate::ops::matmul::multiply;
use crate::params::{AttentionShape, Diagonal, Reduction, Softmax};
use crate::{Blend, Cudnn, DataType, Format, Layout, Result};

const OVER_KEYS: Softmax = Softmax::over(3);

pub(super) fn add(route: &mut Route, dnn: &Cudnn, problem: &Problem) -> Result<()> {
    if problem.key.lengths.is_some() || problem.key.attention.has_dropout() {
        return Err(route.refusal("lengths, pages and dropout need the flash kernels"));
    }
    route.stage_widened(Format::RowMajor, true, &|stage| {
        let [q, k, v] = stage.inputs(stage.operands(["q", "k", "v"])?)?;
        let scores = scores(stage, dnn, problem, q, k)?;
        let weights = stage.scratch_like(scores)?;
        stage.softmax(&OVER_KEYS, scores, weights, Factors::REPLACE)?;
        if problem.backward {
            return backward(stage, dnn, problem, [q, k, v], weights, scores);
        }
        let [o] = stage.operands(["o"])?;
        let o = stage.output(o)?;
        product(stage, dnn, [grouped(of_keys(weights)?, v)?, v, grouped(o, v)?])?;
        let Some(statistics) = stage.optional_output(problem.statistics)? else { return Ok(()) };
        // Any score minus its log-softmax is the log-sum-exp. The largest is never masked.
        let largest = stage.scratch_like(statistics)?;
        stage.softmax(&OVER_KEYS.log(), scores, weights, Factors::REPLACE)?;
        stage.reduce(Reduction::Max, scores, statistics, Factors::REPLACE)?;
        stage.reduce(Reduction::Max, weights, largest, Factors::REPLACE)?;
        stage.combine_scaled(TensorOp::Add, (1.0, statistics), (-1.0, largest), statistics)
    })
}

/// The scores, and after them one more: the lowest number. It takes all the weight of a query that
/// sees no key, and none of any other's.
fn scores(route: &mut Route, dnn: &Cudnn, problem: &Problem, q: Slot, k: Slot) -> Result<Slot> {
    let (shape @ AttentionShape { batch, heads, queries, keys, .. }, attention) =
        (problem.shape, problem.key.attention);
    let scores =
        route.scratch(q.data_type(), Layout::packed([batch, heads, queries, keys + 1])?)?;
    let lowest = if q.data_type() == DataType::F64 { f64::MIN } else { f32::MIN.into() };
    let rows = if attention.causal.is_some() { queries } else { 1 };
    let band = route.constant(q.data_type(), Layout::packed([rows, keys + 1])?, &|offset| {
        let (query, key) = (offset / (keys + 1), offset % (keys + 1));
        let age = match attention.causal {
            Some(Diagonal::TopLeft) => query.checked_sub(key),
            Some(Diagonal::BottomRight) => (query + keys).checked_sub(key + queries),
            None => Some(0),
        };
        match age.filter(|&age| attention.window.is_none_or(|window| age < window)) {
            _ if key == keys => lowest,
            Some(_) => 0.0,
            None => f64::NEG_INFINITY,
        }
    })?;
    route.copy(band, scores)?;
    route.scope(|route| {
        let products = route.scratch(q.data_type(), Layout::packed(shape.scores())?)?;
        product(route, dnn, [grouped(q, k)?, k.transpose(2, 3)?, grouped(products, k)?])?;
        route.transform(
            products,
            of_keys(scores)?,
            Factors::Fixed(Blend::new(attention.scale_for(&shape), 1.0)),
        )
    })?;
    if let Some(bias) = problem.bias {
        // The lowest biases are halved, so that they stay above the extra score.
        let [wide, raised] = [0; 2].map(|_| route.scratch(q.data_type(), *bias.layout()));
        let (wide, raised) = (wide?, raised?);
        route.copy(bias, wide)?;
        route.fill(raised, crate::element::HostScalar::of(q.data_type(), lowest / 4.0))?;
        route.transform(wide, raised, Factors::Fixed(Blend::new(0.5, 1.0)))?;
        route.combine(TensorOp::Max, raised, wide, raised)?;
        route.transform(raised, of_keys(scores)?, Factors::ACCUMULATE)?;
    }
    Ok(scores)
}

/// `spare` is like the weights, and is overwritten.
fn backward(
    stage: &mut Stage<'_>,
    dnn: &Cudnn,
    problem: &Problem,
    [q, k, v]: [Slot; 3],
    weights: Slot,
    spare: Slot,
) -> Result<()> {
    let [d_o] = stage.inputs(stage.operands(["do"])?)?;
    let [dq, dk, dv] = try_map(stage.operands(["dq", "dk", "dv"])?, |slot| stage.output(slot))?;
    product(stage, dnn, [grouped(of_keys(weights)?, v)?.transpose(2, 3)?, grouped(d_o, v)?, dv])?;
    let dweights = stage.scratch_like(weights)?;
    stage.zero(dweights)?;
    product(stage, dnn, [grouped(d_o, v)?, v.transpose(2, 3)?, grouped(of_keys(dweights)?, v)?])?;
    stage.softmax_backward(&OVER_KEYS, [weights, dweights, spare], Factors::REPLACE)?;
    if let Some(dbias) = stage.optional_output(problem.dbias)? {
        stage.reduce(Reduction::Sum, of_keys(spare)?, dbias, Factors::REPLACE)?;
    }
    let (dscores, scale) =
        (stage.scratch_like(of_keys(spare)?)?, problem.key.attention.scale_for(&problem.shape));
    stage.transform(of_keys(spare)?, dscores, Factors::Fixed(Blend::new(scale, 0.0)))?;
    product(stage, dnn, [grouped(dscores, k)?, k, grouped(dq, k)?])?;
    product(stage, dnn, [grouped(dscores, k)?.transpose(2, 3)?, grouped(q, k)?, dk])
}

/// Without the extra score.
fn of_keys(scores: Slot) -> Result<Slot> {
    scores.narrow(3, 0..scores.dims()[3] - 1)
}

/// With the heads of `cache`: the queries of each group of heads are one after another.
fn grouped(slot: Slot, cache: Slot) -> Result<Slot> {
    let (dims, heads) = (slot.dims(), cache.dims()[1]);
    slot.reshape([dims[0], heads, dims[1] / heads * dims[2], dims[3]])
}

fn product(route: &mut Route, dnn: &Cudnn, slots: [Slot; 3]) -> Result<()> {
    multiply(route, dnn, slots, EpilogueSlots::default())
}
