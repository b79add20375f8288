//! What holds of a graph between passes. A failure here is a fault of this crate's.

use crate::graph::{Id, Node, Op, Storage};
use crate::layout::stretches;
use crate::{Error, Graph, Result};

pub(super) fn run(graph: &Graph, pass: &str) -> Result<()> {
    let fault =
        |what: String| Error::invalid("plan", format_args!("internal error after {pass}: {what}"));
    let is_given =
        graph.values.iter().map(|value| value.storage == Storage::Input || value.is_by_value());
    let mut defined: Vec<_> = is_given.collect();
    for node in &graph.nodes {
        let is_ordered = node.inputs.iter().all(|&(_, id)| defined[id])
            && node.outputs.iter().all(|&(_, id)| !std::mem::replace(&mut defined[id], true));
        if !(is_ordered
            && has_fitting_values(graph, node)
            && node.values().all(|(_, id)| is_inside(graph, id)))
        {
            return Err(fault(format!("{} of {:?} is unsound", node.op, node.inputs)));
        }
    }
    match graph.ports.iter().find(|&&id| !defined[id] && !graph.spec(id).layout.is_empty()) {
        Some(&id) => Err(fault(format!("nothing writes `{}`", graph.values[id].name))),
        None => Ok(()),
    }
}

fn has_fitting_values(graph: &Graph, node: &Node) -> bool {
    let mut tensors =
        node.inputs.iter().map(|&(_, id)| id).filter(|&id| !graph.values[id].is_by_value());
    let result = graph.dims(node.result());
    match &node.op {
        Op::Pointwise(..) => tensors.all(|id| stretches(graph.dims(id), result)),
        Op::Reduce(_) | Op::Moments => tensors.all(|id| stretches(result, graph.dims(id))),
        Op::PartialSums => tensors.all(|id| graph.dims(id).last() == result.last()),
        op if op.is_steered() => tensors.all(|id| graph.dims(id).len() == result.len()),
        Op::Call(region) => {
            let arguments: Vec<_> = region.arguments(node).collect();
            arguments.len() == node.values().count()
                && arguments
                    .iter()
                    .all(|&(inner, outer)| graph.spec(outer).fits(region.graph.spec(inner)))
        }
        _ => true,
    }
}

fn is_inside(graph: &Graph, id: Id) -> bool {
    let Storage::Within { of, offset } = graph.values[id].storage else { return true };
    let own = graph.spec(id);
    let whole = graph.spec(of);
    own.data_type == whole.data_type && offset + own.layout.span() <= whole.layout.span()
}
