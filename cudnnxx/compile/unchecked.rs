//! A whole graph as one region, for a user who vouches for cuDNN's handling of it.

use crate::error::ensure;
use crate::graph::{Region, Storage, Uses};
use crate::{Graph, Result};

/// `graph` in cuDNN's terms, where an operation writes its output itself, with the same ports.
pub(crate) fn whole_region(graph: &Graph) -> Result<Region> {
    super::check(graph)?;
    ensure!(
        graph.values.iter().all(|value| value.updates.is_none()),
        "plan",
        "cuDNN alone cannot update an input"
    );
    let mut graph = super::prune::run(graph.clone());
    let uses = Uses::of(&graph);
    let mut output_of = vec![None; graph.values.len()];
    graph.nodes.retain(|node| {
        let is_output = node.op.is_cast() && graph.values[node.result()].storage == Storage::Output;
        let source = node.input(0);
        let is_intermediate =
            uses.producer(source).is_some() && graph.values[source].storage == Storage::Virtual;
        let folds = is_output && is_intermediate && output_of[source].is_none();
        if folds {
            output_of[source] = Some(node.result());
        }
        !folds
    });
    for node in &mut graph.nodes {
        for (_, id) in node.inputs.iter_mut().chain(&mut node.outputs) {
            *id = output_of[*id].unwrap_or(*id);
        }
    }
    Ok(Region { graph, widened: false })
}
