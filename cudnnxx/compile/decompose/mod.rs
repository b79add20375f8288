//! Rewrites every operation but products and attention into the generator's own. No empty tensor
//! is left, except the heads of attention.

mod norm;
mod pooling;

use super::build::Builder;
use crate::DataType::{F32, F64};
use crate::backend::generated::Machine;
use crate::graph::{Id, Node, Op, Pointwise, Storage};
use crate::params::{Comparison, Reduction, UnaryOp};
use crate::{Graph, Result};

pub(super) fn run(graph: Graph, machine: Machine) -> Result<Graph> {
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
                let uniform = b.uniform(node.input(0), node.input(1), &dims)?;
                let probability = b.number(F64, probability.get());
                let is_one = b.compare(Comparison::Less, uniform, probability)?;
                b.cast(is_one, F32)?
            }
            Op::Reduce(reduction) => reduce(&mut b, reduction, node.input(0), &dims)?,
            Op::PoolBackward(settings) => pooling::backward(&mut b, &node, &settings)?,
            Op::Upsample => pooling::upsample(&mut b, &node)?,
            _ => {
                several(&mut b, node, machine)?;
                continue;
            }
        };
        b.replace(result, new);
    }
    Ok(b.finish())
}

/// Deals with a node that may have several results.
fn several(b: &mut Builder, node: Node, machine: Machine) -> Result<()> {
    match node.op {
        Op::Pool(settings) => pooling::forward(b, &node, &settings),
        Op::Norm(_) | Op::NormBackward(_) if b.is_empty(node.input(0)) => sum_nothing(b, &node),
        Op::Norm(settings) => norm::forward(b, &node, &settings),
        Op::NormBackward(settings) => norm::backward(b, &node, &settings, machine),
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
