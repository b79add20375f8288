//! Lets a product of 16-bit factors be stored in their type, where nothing but additions, an
//! activation or a norm lies between it and a cast to that type.

use crate::graph::{Id, Node, Op, Pointwise};
use crate::params::BinaryOp;
use crate::{DataType, Graph};

/// Where the paths from a value lead.
#[derive(Clone, Copy, PartialEq)]
enum Fate {
    Unread,
    CastTo(DataType),
    NeedsPrecision,
}

pub(super) fn run(mut graph: Graph) -> Graph {
    let mut fates = vec![Fate::Unread; graph.values.len()];
    for node in graph.nodes.iter().rev() {
        for &(role, id) in &node.inputs {
            let fate = fate_through(&graph, node, role, &fates);
            let agrees = fates[id] == Fate::Unread || fates[id] == fate;
            fates[id] = if agrees { fate } else { Fate::NeedsPrecision };
        }
    }
    for node in &graph.nodes {
        let given = graph.values[node.input(0)].spec.data_type;
        let narrows = node.op.is_product()
            && given.size() == 2
            && fates[node.result()] == Fate::CastTo(given);
        if narrows || node.op.is_view() {
            graph.values[node.result()].spec.data_type = given;
        }
    }
    graph
}

/// The fate that `node` gives its input in `role`.
fn fate_through(graph: &Graph, node: &Node, role: &str, fates: &[Fate]) -> Fate {
    let result: Id = node.result();
    match node.op {
        Op::Pointwise(Pointwise::Cast, _) => Fate::CastTo(graph.spec(result).data_type),
        Op::Pointwise(
            Pointwise::Binary(BinaryOp::Add | BinaryOp::Sub) | Pointwise::Activation(_),
            _,
        )
        | Op::Reshape
        | Op::Permute(_)
        | Op::Slice { .. } => fates[result],
        Op::Norm(_) if role == "x" => fates[result],
        _ => Fate::NeedsPrecision,
    }
}
