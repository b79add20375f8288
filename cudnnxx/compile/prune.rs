//! Drops the operations that no output needs.

use crate::Graph;
use crate::graph::Storage;

pub(super) fn run(mut graph: Graph) -> Graph {
    let is_output = graph.values.iter().map(|value| value.storage == Storage::Output);
    let mut needed: Vec<_> = is_output.collect();
    graph.nodes.reverse();
    graph.nodes.retain(|node| {
        let is_needed = node.outputs.iter().any(|&(_, id)| needed[id]);
        node.inputs.iter().for_each(|&(_, id)| needed[id] |= is_needed);
        is_needed
    });
    graph.nodes.reverse();
    graph
}
