//! Each call ends in a cast to its output. Where that is never stored, the cast need not cost anything.

use crate::Graph;
use crate::graph::{Id, Node, Op, Pointwise, Storage, Uses};
use crate::params::BinaryOp;

/// `results` has what the calls gave to their outputs.
pub(super) fn loosen(graph: &mut Graph, results: &[Id]) {
    let uses = Uses::of(graph);
    let casts = results.iter().filter_map(|&id| uses.producer(id)).filter(|&at| {
        let node = &graph.nodes[at];
        node.op.is_cast()
            && graph.values[node.result()].storage == Storage::Virtual
            && graph.dims(node.input(0)) == graph.dims(node.result())
            && uses.only_reader(node.input(0)).is_some()
    });
    let mut casts: Vec<_> = casts.collect();
    casts.sort_unstable();
    lay_out_attention(graph, &uses, &casts);
    join_epilogues(graph, &uses, &casts);
}

/// Has attention write in the layout that later calls expect, so that their views need no copy.
fn lay_out_attention(graph: &mut Graph, uses: &Uses, casts: &[usize]) {
    for &at in casts {
        let source = graph.nodes[at].input(0);
        let layout = graph.spec(graph.nodes[at].result()).layout;
        let is_attended = uses.producer(source).is_some_and(|at| graph.nodes[at].op.is_attention());
        if is_attended && layout.rank() == 4 && layout.is_dense() {
            graph.values[source].spec.layout = layout;
        }
    }
}

fn is_addition(node: &Node) -> bool {
    matches!(node.op, Op::Pointwise(Pointwise::Binary(BinaryOp::Add), _))
}

/// Leaves out the casts between a product and the additions and the activation after it, so that
/// they can fuse. What they give is still rounded to the factors' type.
fn join_epilogues(graph: &mut Graph, uses: &Uses, casts: &[usize]) {
    let is_follower = |node: &Node| {
        is_addition(node) || matches!(node.op, Op::Pointwise(Pointwise::Activation(_), _))
    };
    // For each value, the type that it is cast to after nothing but such followers.
    let mut ends = vec![None; graph.values.len()];
    for node in graph.nodes.iter().rev() {
        let end = match node.op.is_cast() {
            true => Some(graph.spec(node.result()).data_type),
            false => ends[node.result()].filter(|_| is_follower(node)),
        };
        for &(_, id) in node.inputs.iter().filter(|(_, id)| uses.only_reader(*id).is_some()) {
            ends[id] = end.filter(|_| graph.dims(id) == graph.dims(node.result()));
        }
    }

    // For a product and for sums with it, the type of its factors.
    let mut factors = vec![None; graph.values.len()];
    for at in 0..graph.nodes.len() {
        let node = &graph.nodes[at];
        let result = node.result();
        if node.op.is_product() {
            factors[result] = Some(graph.spec(node.input(0)).data_type);
        }
        if !is_follower(node) {
            continue;
        }
        let uncast = |(position, &(_, id)): (usize, &(&str, Id))| {
            let cast = uses.producer(id).filter(|cast| casts.binary_search(cast).is_ok())?;
            let source = graph.nodes[cast].input(0);
            let data_type = Some(graph.spec(id).data_type);
            (factors[source] == data_type && ends[id] == data_type).then_some((source, position))
        };
        // Of two products the later takes the sum, and the earlier is stored.
        let has_product = node.inputs.iter().any(|&(_, id)| factors[id].is_some());
        let later = node.inputs.iter().enumerate().filter_map(uncast).max();
        if let Some((source, position)) = later.filter(|_| !has_product) {
            graph.nodes[at].inputs[position].1 = source;
        }
        let node = &graph.nodes[at];
        factors[result] =
            node.inputs.iter().find_map(|&(_, id)| factors[id]).filter(|_| is_addition(node));
    }
}
