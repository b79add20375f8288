//! Makes views and concatenations free: a value is written straight to where it ends up.
//!
//! A cast to a place, such as an output, is moved above the reshapes and concatenations before it.

use super::build::Builder;
use crate::graph::{Id, Node, Op, Storage};
use crate::layout::inverse;
use crate::{Graph, Result};

/// Through how many views a cast or a copy is moved, which keeps long chains of them linear.
pub(super) const DEEPEST: usize = 6;

pub(super) fn run(graph: Graph) -> Result<Graph> {
    let (mut b, nodes) = Builder::start(graph);
    for node in &nodes {
        match node.op {
            _ if b.is_empty(node.result()) => b.keep(node)?,
            Op::Concat(axis) => join(&mut b, &nodes, node, axis, node.result(), DEEPEST)?,
            _ if node.op.is_cast() => {
                deliver(&mut b, &nodes, node.input(0), node.result(), DEEPEST)?
            }
            _ => b.keep(node)?,
        }
    }
    Ok(b.finish())
}

/// Writes `source`, a value of the old `nodes`, to `place`.
fn deliver(b: &mut Builder, nodes: &[Node], source: Id, place: Id, depth: usize) -> Result<()> {
    let is_private = |b: &Builder, id: Id| b.uses.only_reader(id).is_some();
    let wanted = b.spec(place);
    let given = b.spec(source);
    let is_free_to_move = depth > 0 && is_private(b, source) && given.dims() == wanted.dims();
    let must_be_stored = b.storage(place) != Storage::Virtual;
    let pays = must_be_stored || wanted.data_type.size() < given.data_type.size();
    if let Some(producer) = b.uses.producer(source).filter(|_| is_free_to_move).map(|at| &nodes[at])
    {
        let before = producer.inputs.first().map_or(source, |&(_, id)| id);
        let layout = match &producer.op {
            op if op.is_cast() && given.data_type == wanted.data_type => {
                return deliver(b, nodes, before, place, depth - 1);
            }
            &Op::Concat(axis) if pays => return join(b, nodes, producer, axis, place, depth - 1),
            Op::Reshape => wanted.layout.reshape(b.dims(before)).ok(),
            Op::Permute(axes) => Some(wanted.layout.permute(inverse(axes))?),
            _ => None,
        };
        let is_computed = b.uses.producer(before).is_some() && is_private(b, before);
        if let Some(layout) = layout.filter(|_| pays && is_computed) {
            let part = b.within(place, layout, 0);
            deliver(b, nodes, before, part, depth - 1)?;
            b.join(&[part], place);
            return Ok(());
        }
    }
    b.cast_into(b.resolve(source), place);
    Ok(())
}

/// Writes each part of the concatenation `node` to its slice of `place`.
fn join(
    b: &mut Builder,
    nodes: &[Node],
    node: &Node,
    axis: usize,
    place: Id,
    depth: usize,
) -> Result<()> {
    let mut parts = Vec::new();
    let mut start = 0;
    for &(_, source) in &node.inputs {
        let end = start + b.dims(source)[axis];
        if end > start {
            let (layout, offset) = b.spec(place).layout.narrow(axis, start..end)?;
            let part = b.within(place, layout, offset);
            deliver(b, nodes, source, part, depth)?;
            parts.push(part);
        }
        start = end;
    }
    b.join(&parts, place);
    Ok(())
}
