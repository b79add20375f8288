//! Runs a graph in parts, around the operations that need a route of their own.

use std::collections::HashMap;
use std::sync::Arc;

use super::convolve::Convolve;
use super::epilogue::EpilogueSlots;
use super::fusion::Fusion;
use super::matmul::multiply;
use crate::descriptor::route::{Route, Slot};
use crate::graph::{Node, Op, Storage};
use crate::kernel::Kernel;

use crate::plan::{check_whole, port};
use crate::{Cudnn, Graph, Result};

fn stands_alone(dnn: &Cudnn, graph: &Graph, node: &Node) -> bool {
    let input = || &graph.values[node.inputs[0].1].spec;
    match node.op {
        Op::Matmul => dnn.is_exact(input().data_type),
        Op::Convolution(conv, direction) => {
            conv.is_asymmetric_filter_gradient(direction, input().layout.rank())
        }
        Op::Concat(_) | Op::Random(_) => true,
        _ => graph.is_function_of_each_row(node),
    }
}

pub(super) fn can_split(dnn: &Cudnn, graph: &Graph) -> bool {
    graph.values.iter().all(|value| value.indices.is_none())
        && graph.nodes.iter().any(|node| stands_alone(dnn, graph, node))
}

pub(super) fn kernel(dnn: &Cudnn, graph: &Graph) -> Result<Arc<Kernel>> {
    check_whole(graph)?;
    let ports = graph.ports.iter().map(|&index| ("tensor", port(&graph.values[index])));
    Route::build(dnn, "the graph", ports, graph.scalars.len(), &mut |route| {
        let mut slots: HashMap<_, _> =
            graph.ports.iter().copied().zip(route.slots.clone()).collect();
        for part in graph
            .nodes
            .chunk_by(|a, b| !stands_alone(dnn, graph, a) && !stands_alone(dnn, graph, b))
        {
            for &(_, index) in part.iter().flat_map(|node| &node.outputs) {
                let read_inside = part
                    .iter()
                    .flat_map(|node| &node.inputs)
                    .filter(|input| input.1 == index)
                    .count();
                let spec = graph.values[index].spec;
                if !slots.contains_key(&index) && graph.readers(index) > read_inside {
                    slots.insert(
                        index,
                        route.scratch(spec.data_type, spec.layout.like(spec.dims())?)?,
                    );
                }
            }
            match part {
                [node]
                    if stands_alone(dnn, graph, node)
                        && !matches!(node.op, Op::Random(_) | Op::Pointwise(..)) =>
                {
                    alone(route, dnn, node, &slots)?
                }
                _ => route.fuse(dnn, &|fusion| copy_nodes(fusion, graph, part, &slots))?,
            }
        }
        Ok(())
    })
}

fn alone(route: &mut Route, dnn: &Cudnn, node: &Node, slots: &HashMap<usize, Slot>) -> Result<()> {
    let (inputs, result): (Vec<_>, _) =
        (node.inputs.iter().map(|(_, index)| slots[index]).collect(), slots[&node.outputs[0].1]);
    let Op::Concat(axis) = node.op else {
        return route.stage(crate::Format::RowMajor, &|stage| {
            let spec = stage.typed(result, inputs[0].data_type())?;
            let product =
                stage.output_as(result, spec, crate::descriptor::route::Factors::REPLACE)?;
            let (slots, epilogue) = ([inputs[0], inputs[1], product], EpilogueSlots::default());
            match node.op {
                Op::Convolution(conv, direction) => {
                    Convolve { conv, direction }.route(stage, dnn, slots, epilogue)
                }
                _ => multiply(stage, dnn, slots, epilogue),
            }
        });
    };
    let mut start = 0;
    inputs.into_iter().try_for_each(|part| {
        start += part.dims()[axis];
        route.copy(part, result.narrow(axis, start - part.dims()[axis]..start)?)
    })
}

/// Makes `fusion` the graph of `part`, with the values that have slots as its ports.
fn copy_nodes(
    fusion: &mut Fusion,
    graph: &Graph,
    part: &[Node],
    slots: &HashMap<usize, Slot>,
) -> Result<()> {
    let mut copies = HashMap::new();
    for node in part {
        let mut copy = |&(role, index): &(&'static str, usize), is_input: bool| {
            let value = &graph.values[index];
            let scalar = graph.scalars.iter().position(|&scalar| scalar == index);
            let copy = copies.entry(index).or_insert_with(|| match (slots.get(&index), scalar) {
                (Some(&slot), _) if is_input => fusion.read(slot),
                (_, Some(position)) => fusion.given_scalar(position, value.spec.data_type),
                _ => fusion.push_value(
                    &value.name,
                    value.spec,
                    if is_input { value.storage } else { Storage::Virtual },
                ),
            });
            (role, copy.index)
        };
        let inputs = node.inputs.iter().map(|input| copy(input, true)).collect();
        let outputs = node.outputs.iter().map(|output| copy(output, false)).collect();
        fusion.nodes.push(Node { op: node.op.clone(), inputs, outputs });
    }
    let mut results = part.iter().flat_map(|node| &node.outputs);
    results.try_for_each(|(_, index)| {
        fusion.write_optional(Some(copies[index]), slots.get(index).copied())
    })
}
