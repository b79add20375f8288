//! Cross-entropy and its gradient. The probabilities are never stored.

use crate::Result;
use crate::compile::build::Builder;
use crate::graph::{Id, Node};
use crate::layout::Dims;
use crate::params::{BinaryOp, Comparison, CrossEntropy, LossReduction, Reduction, UnaryOp};

/// What both directions know of the targets. Each tensor has the rank of the logits.
struct Targets {
    axis: usize,
    /// The dims of the logits, with one class.
    samples: Dims,
    classes: Id,
    counts: Id,
    /// Zero if it is ignored, and NaN if it is no class.
    weight: Id,
    /// The classes' weights, if they have any, and the sum of those.
    weights: Option<Id>,
    all_weights: Id,
}

impl Targets {
    fn of(b: &mut Builder, node: &Node, loss: &CrossEntropy) -> Result<Self> {
        let logits = node.input(0);
        let mut samples = b.dims(logits);
        let axis = CrossEntropy::class_axis(samples.len());
        let count = std::mem::replace(&mut samples[axis], 1);
        let ones = Dims::from_elem(1, samples.len());
        let mut along = ones.clone();
        along[axis] = count;
        let classes = b.reshape(node.input(1), &samples)?;
        let weights = node.find("weights").map(|weights| b.reshape(weights, &along)).transpose()?;
        let (weight, all_weights) = match weights {
            Some(weights) => {
                (b.gather(weights, &[(axis, classes)])?, b.reduce(Reduction::Sum, weights, &ones)?)
            }
            None => (b.number_for(logits, 1.0), b.number_for(logits, count as f64)),
        };
        let is_not_negative = b.test(Comparison::GreaterOrEqual, classes, 0.0)?;
        let is_not_beyond = b.test(Comparison::Less, classes, count as f64)?;
        let is_class = b.compare(Comparison::And, is_not_negative, is_not_beyond)?;
        let counts = b.test(Comparison::NotEqual, classes, loss.ignored as f64)?;
        let nan = b.number_for(logits, f64::NAN);
        let weight = b.choose(is_class, weight, nan, b.data_type(nan))?;
        let weight = b.or_number(counts, weight, 0.0)?;
        Ok(Self { axis, samples, classes, counts, weight, weights, all_weights })
    }

    fn total(&self, b: &mut Builder, x: Id) -> Result<Id> {
        b.reduce(Reduction::Sum, x, &Dims::from_elem(1, self.samples.len()))
    }
}

pub(super) fn forward(b: &mut Builder, node: &Node, loss: &CrossEntropy) -> Result<()> {
    let logits = node.input(0);
    if b.is_empty(logits) {
        let nothing = if loss.reduction == LossReduction::Mean { f64::NAN } else { 0.0 };
        return b
            .replace_role(node, "loss", |b| b.fill(b.data_type(logits).computed(), &[], nothing));
    }
    let targets = Targets::of(b, node, loss)?;
    let share = loss.smoothing.get();
    let largest = b.reduce(Reduction::Max, logits, &targets.samples)?;
    let shifted = b.sub(logits, largest)?;
    let powers = b.unary(UnaryOp::Exp, shifted)?;
    let sum = b.reduce(Reduction::Sum, powers, &targets.samples)?;
    let weighted = targets.weights.map_or(Ok(shifted), |weights| b.mul(shifted, weights))?;
    let spread = b.reduce(Reduction::Sum, weighted, &targets.samples)?;
    let logarithm = b.unary(UnaryOp::Log, sum)?;
    b.replace_role(node, "statistics", |b| b.concat(&[largest, logarithm], targets.axis))?;

    let picked = b.gather(logits, &[(targets.axis, targets.classes)])?;
    let distance = b.sub(largest, picked)?;
    let surprise = b.add(distance, logarithm)?;
    let mut each = b.mul(surprise, targets.weight)?;
    if share > 0.0 {
        let even = b.mul(logarithm, targets.all_weights)?;
        let even = b.sub(even, spread)?;
        let even =
            b.with_number(BinaryOp::Mul, even, share / b.dims(logits)[targets.axis] as f64)?;
        each = b.with_number(BinaryOp::Mul, each, 1.0 - share)?;
        each = b.add(each, even)?;
    }
    let mut result = b.or_number(targets.counts, each, 0.0)?;
    if loss.reduction != LossReduction::None {
        result = targets.total(b, result)?;
    }
    if loss.reduction == LossReduction::Mean {
        let weight = targets.total(b, targets.weight)?;
        result = b.binary(BinaryOp::Div, result, weight)?;
    }
    b.replace_role(node, "loss", |b| b.reshape(result, &b.dims(node.result())))
}

pub(super) fn backward(b: &mut Builder, node: &Node, loss: &CrossEntropy) -> Result<Id> {
    let [logits, _, statistics, dloss] = [0, 1, 2, 3].map(|position| node.input(position));
    let targets = Targets::of(b, node, loss)?;
    let dims = b.dims(logits);
    let share = loss.smoothing.get();
    let even_share = share / dims[targets.axis] as f64;
    let ones = Dims::from_elem(1, dims.len());
    let mut factor = b.reshape(
        dloss,
        if loss.reduction == LossReduction::None { &targets.samples } else { &ones },
    )?;
    if loss.reduction == LossReduction::Mean {
        let weight = targets.total(b, targets.weight)?;
        factor = b.binary(BinaryOp::Div, factor, weight)?;
    }
    let largest = b.slice(statistics, targets.axis, 0..1)?;
    let logarithm = b.slice(statistics, targets.axis, 1..2)?;
    let shifted = b.sub(logits, largest)?;
    let shifted = b.sub(shifted, logarithm)?;
    let probability = b.unary(UnaryOp::Exp, shifted)?;

    let class = b.positions(dims.len(), targets.axis, dims[targets.axis])?;
    let is_target = b.compare(Comparison::Equal, class, targets.classes)?;
    let missing = b.sub(probability, is_target)?;
    let mut gradient = b.mul(missing, targets.weight)?;
    if share > 0.0 {
        let even = b.mul(probability, targets.all_weights)?;
        let own = targets.weights.unwrap_or_else(|| b.number_for(logits, 1.0));
        let even = b.sub(even, own)?;
        let even = b.with_number(BinaryOp::Mul, even, even_share)?;
        gradient = b.with_number(BinaryOp::Mul, gradient, 1.0 - share)?;
        gradient = b.add(gradient, even)?;
    }
    let gradient = b.mul(gradient, factor)?;
    b.or_number(targets.counts, gradient, 0.0)
}
