//! Attention in parts, for more sequences, heads or elements than the flash kernels can count.

use super::{Problem, size_of};
use crate::DataType::I64;
use crate::backend::cudnn::allowed::{MAX_GRID, MAX_SPAN};
use crate::compile::build::Builder;
use crate::graph::Id;
use crate::params::BinaryOp;
use crate::{Result, TensorSpec};

/// A power of two, so that the parts stay aligned.
const LARGEST_PART: usize = MAX_GRID / 2 + 1;

/// The dim to split, 0 for the batch or 1 for the heads, and the size of a part.
pub(super) fn needed(b: &Builder, problem: &Problem) -> Option<(usize, usize)> {
    let shape = problem.shape;
    if problem.is_ragged() || b.data_type(problem.tensor("q")).is_fp8() {
        return None;
    }
    let batched = problem.node.values().filter(|&(role, id)| extent(b, problem, role, id, 0) > 1);
    let sample = batched.map(|(_, id)| b.len(id) / shape.batch).max().unwrap_or(1);
    if shape.batch > MAX_GRID.min(MAX_SPAN / sample).max(1) {
        return Some((0, LARGEST_PART.min(MAX_SPAN / sample).max(1)));
    }
    let caches = ["k", "v"].map(|role| b.dims(problem.tensor(role))[1]);
    let group: usize =
        caches.iter().filter(|&&heads| heads > 1).map(|heads| shape.heads / heads).product();
    (shape.heads > MAX_GRID && group <= LARGEST_PART).then(|| (1, LARGEST_PART / group * group))
}

/// A tensor's size along the split dim, or 1 if every part has all of it.
fn extent(b: &Builder, problem: &Problem, role: &str, id: Id, axis: usize) -> usize {
    let is_cache = problem.find("pages").is_some() && matches!(role, "k" | "v");
    let has_both_dims = size_of(role, [0; 2]).is_some()
        || matches!(role, "bias" | "dbias" | "statistics" | "slopes" | "sinks");
    let is_per_sequence = matches!(role, "q lengths" | "kv lengths" | "pages");
    match axis {
        0 if is_cache => 1,
        _ if has_both_dims || is_per_sequence => b.dims(id)[axis],
        _ => 1,
    }
}

pub(super) fn split(b: &mut Builder, problem: &Problem, axis: usize, size: usize) -> Result<()> {
    let whole = problem.shape.scores()[axis];
    let mut parts = Vec::new();
    for start in (0..whole).step_by(size) {
        let end = whole.min(start + size);
        let range = |b: &Builder, role, id| {
            let extent = extent(b, problem, role, id, axis);
            (extent > 1).then(|| start / (whole / extent)..end / (whole / extent))
        };
        let mut part = problem.clone();
        *[&mut part.shape.batch, &mut part.shape.heads][axis] = end - start;
        for (role, id) in &mut part.node.inputs {
            *id = range(b, role, *id).map_or(Ok(*id), |range| b.slice(*id, axis, range))?;
        }
        for (role, id) in &mut part.node.outputs {
            let spec = b.spec(*id);
            let layout = range(b, role, *id).map_or(Ok(spec.layout), |range| {
                spec.layout.narrow(axis, range).map(|(layout, _)| layout)
            })?;
            *id = b.value(TensorSpec::of(spec.data_type, spec.layout.like(layout.dims())?));
        }
        if problem.settings.has_dropout() {
            // Each part draws other random numbers.
            let before = problem.find("offset").map_or_else(|| b.fill(I64, &[1; 4], 0.0), Ok)?;
            let offset = b.with_size(BinaryOp::Add, before, parts.len() << [40, 24][axis])?;
            part.node.inputs.retain(|(role, _)| *role != "offset");
            part.node.inputs.push(("offset", offset));
        }
        b.graph.nodes.push(part.to_node());
        parts.push(part);
    }
    for &(role, id) in &problem.node.outputs {
        let results: Vec<_> = parts.iter().map(|part| part.tensor(role)).collect();
        b.replace_role(&problem.node, role, |b| match extent(b, problem, role, id, axis) {
            1 => results[1..].iter().try_fold(results[0], |total, &result| b.add(total, result)),
            _ => b.concat(&results, axis),
        })?;
    }
    Ok(())
}
