//! Keeps an output that updates an input from overwriting what a step has yet to read.
//!
//! Where it would, the output is made in the workspace and copied last.

use super::region::{self, Member};
use crate::Graph;
use crate::graph::{Id, Node, Op, Pointwise, Region, Storage};

pub(super) fn run(mut graph: Graph) -> Graph {
    let homes = graph.homes();
    let updated = |id: Id| graph.values[homes[id].0].updates;
    // For each input, the last step to read it. For each output, the first to write it, and a step
    // that only fills it with the input that it updates.
    let mut last_read = vec![None; graph.values.len()];
    let mut first_write = last_read.clone();
    let mut fill = last_read.clone();
    for (position, node) in graph.nodes.iter().enumerate() {
        let Op::Call(region) = &node.op else { continue };
        let is_copy = matches!(&region.graph.nodes[..], [only] if only.op.is_cast());
        if is_copy
            && node.inputs.first().is_some_and(|&(_, id)| updated(node.result()) == Some(id))
            && homes[node.result()].1 == 0
            && graph.spec(node.result()).layout == graph.spec(node.input(0)).layout
        {
            fill[homes[node.result()].0] = Some(position);
            continue;
        }
        node.inputs.iter().for_each(|&(_, id)| last_read[homes[id].0] = Some(position));
        for &(_, id) in &node.outputs {
            first_write[homes[id].0].get_or_insert(position);
        }
    }
    for port in 0..graph.ports.len() {
        let output = graph.ports[port];
        let Some(input) = graph.values[output].updates else { continue };
        let is_safe = last_read[input].zip(first_write[output]).is_none_or(|(read, write)| {
            read < write
                || (read == write && can_share(&graph, &graph.nodes[read], input, output, &homes))
        });
        match fill[output] {
            _ if !is_safe => copy_last(&mut graph, port),
            Some(position) => graph.nodes[position].op = Op::Join,
            None => {}
        }
    }
    graph
}

/// Whether the step reads each element of `input` before it writes that of `output`.
fn can_share(graph: &Graph, call: &Node, input: Id, output: Id, homes: &[(Id, usize)]) -> bool {
    let Op::Call(region) = &call.op else { return false };
    let within = |whole: Id| {
        region.arguments(call).filter(|&(_, outer)| homes[outer].0 == whole).collect::<Vec<_>>()
    };
    match (&within(input)[..], &within(output)[..]) {
        (&[(read, source)], &[(_, target)]) => {
            homes[source].1 == homes[target].1
                && graph.spec(source).layout.is_equivalent(&graph.spec(target).layout)
                && is_elementwise_in(region, read)
        }
        _ => false,
    }
}

/// Whether only the thread that writes an element of a result like the input `read` needs that element of it.
fn is_elementwise_in(Region { graph, .. }: &Region, read: Id) -> bool {
    let dims = graph.dims(read);
    let first = &graph.nodes[0];
    if first.op == Op::Matmul {
        // cuBLASLt's residual may be its result. One row would be taken for a bias.
        return first.inputs.iter().all(|&(_, id)| id != read)
            && dims.iter().rev().nth(1) > Some(&1);
    }
    let kept = graph.nodes.iter().find_map(|node| node.kept_dims(graph));
    let mut depends = vec![false; graph.values.len()];
    depends[read] = true;
    let stays_in_place = |node: &Node| {
        let reads = node.inputs.iter().any(|&(_, id)| depends[id]);
        depends[node.result()] = reads;
        !reads || (matches!(node.op, Op::Pointwise(..)) && graph.dims(node.result()) == dims)
    };
    // A kernel with reductions may read a large input again after it has written.
    !first.op.is_product()
        && !first.op.is_attention()
        && kept.is_none_or(|kept| *kept == *dims)
        && graph.nodes.iter().all(stays_in_place)
}

/// Makes the output at this position among the ports an intermediate, which a new last step copies.
fn copy_last(graph: &mut Graph, port: usize) {
    let old = graph.ports[port];
    let info = graph.values[old].clone();
    let new = graph.push_value(&info.name, info.spec, Storage::Output).index;
    graph.values[new].updates = graph.values[old].updates.take();
    graph.values[old].storage = Storage::Virtual;
    graph.ports[port] = new;
    let op = Op::Pointwise(Pointwise::Cast, info.spec.data_type.computed());
    let copy = Node { op, inputs: vec![("x", old)], outputs: vec![("result", new)] };
    let members = [(old, Storage::Input), (new, Storage::Output)].map(|(outer, storage)| Member {
        outer,
        spec: info.spec,
        storage,
    });
    let call = region::call(graph, &members, [&copy], false);
    graph.nodes.push(call);
}
