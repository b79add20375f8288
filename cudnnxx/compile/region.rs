//! Copies some operations out of a graph, as a region.

use std::collections::HashMap;
use std::sync::Arc;

use crate::Graph;
use crate::TensorSpec;
use crate::graph::{Id, Indices, Node, Op, Region, Storage};

/// A value of a region that is being put together.
#[derive(Clone, Copy)]
pub(super) struct Member {
    /// Its index in the outer graph.
    pub outer: Id,
    pub spec: TensorSpec,
    pub storage: Storage,
}

/// A call of the region that has these values, in this order.
///
/// `nodes` have the outer graph's indices. If one of those is several members, each use takes the next.
pub(super) fn call<'n>(
    outer: &Graph,
    members: &[Member],
    nodes: impl IntoIterator<Item = &'n Node>,
    widened: bool,
) -> Node {
    let mut graph = Graph::new();
    let mut inner = HashMap::<Id, Vec<Id>>::new();
    let mut inputs = Vec::new();
    let mut scalars = Vec::new();
    let mut outputs = Vec::new();
    for member in members {
        let id = graph.push_value("", member.spec, member.storage).index;
        inner.entry(member.outer).or_default().insert(0, id);
        if let Some(Indices::Offsets { stride, .. }) = outer.values[member.outer].indices {
            graph.values[id].indices = Some(Indices::Offsets { of: 0, stride });
        }
        let (arguments, list) = match member.storage {
            Storage::Input => (&mut inputs, &mut graph.ports),
            Storage::Output => (&mut outputs, &mut graph.ports),
            Storage::Scalar => (&mut scalars, &mut graph.scalars),
            _ => continue,
        };
        arguments.push(("argument", member.outer));
        list.push(id);
    }
    for (id, member) in
        members.iter().enumerate().filter(|(_, member)| member.storage == Storage::Output)
    {
        // The two may be views of the output and of the input that it updates.
        let whole = outer.values[home(outer, member.outer)].updates;
        let is_updated = |other: &Member| match outer.values[member.outer].updates {
            Some(updated) if outer.values[updated].storage != Storage::Input => {
                other.outer == updated
            }
            _ => other.storage == Storage::Input && whole == Some(home(outer, other.outer)),
        };
        graph.values[id].updates = members.iter().position(is_updated);
    }
    for node in nodes {
        let mut node = node.clone();
        for (_, id) in node.inputs.iter_mut().chain(&mut node.outputs) {
            let known = inner.entry(*id).or_default();
            *id = known[known.len() - 1];
            known.truncate((known.len() - 1).max(1));
        }
        graph.nodes.push(node);
    }
    inputs.extend(scalars);
    Node { op: Op::Call(Arc::new(Region { graph, widened })), inputs, outputs }
}

/// The value whose memory `id` is in.
fn home(graph: &Graph, mut id: Id) -> Id {
    while let Storage::Within { of, .. } = graph.values[id].storage {
        id = of;
    }
    id
}
