//! Rewrites every operation but products and attention into the generator's own. No empty tensor
//! is left, except the heads of attention.

mod grid;
mod groups;
mod indexing;
mod loss;
mod norm;
mod padding;
mod pooling;
mod random;
mod resize;
mod rotary;
mod scatter;

use super::Target;
use super::build::Builder;
use crate::DataType::F32;
use crate::graph::{Id, Node, Op, Pass, Pointwise, Storage};
use crate::params::{Reduction, UnaryOp};
use crate::{Graph, Result};

pub(super) fn run(graph: Graph, target: &Target<'_>) -> Result<Graph> {
    let is_ordered = target.options.deterministic;
    let (mut b, nodes) = Builder::start(graph);
    for old in &nodes {
        if old.outputs.iter().all(|&(_, id)| b.is_empty(id)) {
            continue;
        }
        let node = b.resolved(old)?;
        let result = node.result();
        let dims = b.dims(result);
        let new = match node.op {
            Op::Pointwise(Pointwise::Cast, _) if changes_nothing(&b, node.input(0), result) => {
                node.input(0)
            }
            Op::Pointwise(Pointwise::Compare(comparison), _) => {
                b.compare(comparison, node.input(0), node.input(1))?
            }
            Op::Pointwise(Pointwise::Index(axis), _) => {
                let positions = b.positions(dims.len(), axis, dims[axis])?;
                b.fit(positions, b.spec(result))
            }
            Op::Random(probability) => {
                let is_one = b.chance([node.input(0), node.input(1)], &dims, probability.get())?;
                b.cast(is_one, F32)?
            }
            Op::Draw(distribution) => random::draw(&mut b, &node, distribution)?,
            Op::Dropout(probability) => random::dropout(&mut b, &node, probability.get())?,
            Op::Pad(padding, Pass::Forward) => padding::forward(&mut b, &node, &padding)?,
            Op::Pad(padding, Pass::Backward) => {
                padding::backward(&mut b, &node, &padding, is_ordered)?
            }
            Op::Take(..) | Op::Resize(..) | Op::PoolBackward(_) if b.is_empty(node.input(0)) => {
                b.fill(b.data_type(result), &dims, 0.0)?
            }
            Op::Take(axis, Pass::Forward) => indexing::take(&mut b, &node, axis)?,
            Op::Take(axis, Pass::Backward) => {
                indexing::take_backward(&mut b, &node, axis, is_ordered)?
            }
            Op::ArgReduce(reduction, axis) => indexing::extreme(&mut b, &node, reduction, axis)?,
            Op::Rotate(rotary, pass) => rotary::rotate(&mut b, &node, rotary, pass)?,
            Op::Resize(settings, pass) => resize::resize(&mut b, &node, &settings, pass)?,
            Op::CrossEntropy(loss, Pass::Backward) => loss::backward(&mut b, &node, &loss)?,
            Op::SampleGrid(sampling, Pass::Forward) => grid::forward(&mut b, &node, &sampling)?,
            Op::Reduce(reduction) => reduce(&mut b, reduction, node.input(0), &dims)?,
            Op::PoolBackward(settings) => pooling::backward(&mut b, &node, &settings)?,
            Op::Upsample => resize::upsample(&mut b, &node)?,
            _ => {
                several(&mut b, node, target)?;
                continue;
            }
        };
        b.replace(result, new);
    }
    Ok(b.finish())
}

/// Deals with a node that may have several results.
fn several(b: &mut Builder, node: Node, target: &Target<'_>) -> Result<()> {
    match node.op {
        Op::WriteRows(axis) => indexing::write_rows(b, &node, axis),
        Op::CrossEntropy(settings, _) => loss::forward(b, &node, &settings),
        Op::SampleGrid(..) if b.is_empty(node.input(2)) => sum_nothing(b, &node),
        Op::SampleGrid(settings, _) => {
            grid::backward(b, &node, &settings, target.options.deterministic)
        }
        Op::Pool(settings) => pooling::forward(b, &node, &settings),
        Op::Norm(_) | Op::NormBackward(_) if b.is_empty(node.input(0)) => sum_nothing(b, &node),
        Op::Norm(settings) => norm::forward(b, &node, &settings),
        Op::NormBackward(settings) => norm::backward(b, &node, &settings, target.machine),
        Op::Convolution(..) | Op::Matmul if node.inputs.iter().any(|&(_, id)| b.is_empty(id)) => {
            sum_nothing(b, &node)
        }
        Op::Attention(_, shape) | Op::AttentionBackward(_, shape)
            if shape.scores().contains(&0)
                || node.inputs[..3].iter().any(|&(_, id)| b.dims(id)[0] == 0) =>
        {
            sum_nothing(b, &node)
        }
        _ if node.op.is_attention() => with_filled_heads(b, node),
        _ => b.keep(&node),
    }
}

/// Whether a cast from `x` to `result` can be left out.
fn changes_nothing(b: &Builder, x: Id, result: Id) -> bool {
    let is_place = b.storage(result) != Storage::Virtual;
    !is_place
        && !b.graph.values[x].is_by_value()
        && b.data_type(x) == b.data_type(result)
        && b.dims(x) == b.dims(result)
}

/// Sums of no elements are zero, and leave running statistics as they were.
fn sum_nothing(b: &mut Builder, node: &Node) -> Result<()> {
    for &(role, id) in &node.outputs {
        let unchanged = match role {
            "next mean" => node.find("running mean"),
            "next variance" => node.find("running variance"),
            _ => None,
        };
        b.replace_role(node, role, |b| {
            unchanged.map_or_else(|| b.fill(b.data_type(id), &b.dims(id), 0.0), Ok)
        })?;
    }
    Ok(())
}

/// Keeps attention. An input with heads of size zero becomes an input, as nothing is left to make it.
fn with_filled_heads(b: &mut Builder, mut node: Node) -> Result<()> {
    for (_, id) in &mut node.inputs {
        if b.is_empty(*id) {
            *id = b.graph.push_value("", b.spec(*id), Storage::Input).index;
        }
    }
    b.keep(&node)
}

fn reduce(b: &mut Builder, reduction: Reduction, x: Id, kept: &[usize]) -> Result<Id> {
    if b.is_empty(x) {
        return b.fill(b.data_type(x).computed(), kept, reduction.neutral().unwrap_or(f64::NAN));
    }
    match reduction {
        Reduction::Sum | Reduction::Product | Reduction::Min | Reduction::Max => {
            b.reduce(reduction, x, kept)
        }
        Reduction::Mean => b.mean(x, kept),
        Reduction::AbsMax | Reduction::Norm1 => {
            let magnitudes = b.unary(UnaryOp::Abs, x)?;
            b.reduce(
                if reduction == Reduction::Norm1 { Reduction::Sum } else { Reduction::Max },
                magnitudes,
                kept,
            )
        }
        Reduction::Norm2 => {
            let squares = b.mul(x, x)?;
            let sum = b.reduce(Reduction::Sum, squares, kept)?;
            b.unary(UnaryOp::Sqrt, sum)
        }
        Reduction::ProductOfNonZeros => {
            let x = b.cast(x, b.data_type(x).computed())?;
            let factors = b.or_number(x, x, 1.0)?;
            b.reduce(Reduction::Product, factors, kept)
        }
    }
}
