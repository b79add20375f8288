//! Keeps the images between 16-bit convolutions channels-last, which is what tensor cores read.
//! Otherwise cuDNN would convert them before and after each one.

use crate::graph::{Id, Node, Op, Storage};
use crate::params::Direction;
use crate::{Format, Graph, Layout, Result};

pub(super) fn run(mut graph: Graph) -> Result<Graph> {
    let is_image =
        |id: &Id| graph.dims(*id).len() >= 4 && graph.values[*id].storage == Storage::Virtual;
    let is_convolution = |node: &Node| {
        matches!(node.op, Op::Convolution(..)) && graph.spec(node.input(0)).data_type.size() == 2
    };
    let keeps_format = |node: &Node| {
        node.op.is_spatial()
            || matches!(node.op, Op::Pointwise(..) | Op::Resize(..) | Op::Concat(_) | Op::Pad(..))
    };
    let ids = |values: &[(&str, Id)]| {
        values.iter().map(|&(_, id)| id).filter(is_image).collect::<Vec<_>>()
    };

    let mut is_after = vec![false; graph.values.len()];
    for node in graph.nodes.iter().filter(|node| keeps_format(node)) {
        let gives_filter = matches!(node.op, Op::Convolution(_, Direction::BackwardFilter));
        let follows = is_convolution(node) || node.inputs.iter().any(|&(_, id)| is_after[id]);
        ids(&node.outputs).into_iter().for_each(|id| is_after[id] = follows && !gives_filter);
    }
    let mut is_before = vec![false; graph.values.len()];
    for node in graph.nodes.iter().rev().filter(|node| keeps_format(node)) {
        let leads = is_convolution(node) || node.outputs.iter().any(|&(_, id)| is_before[id]);
        ids(&node.inputs).into_iter().for_each(|id| is_before[id] |= leads);
    }
    for (id, value) in graph.values.iter_mut().enumerate() {
        if is_after[id] && is_before[id] && !value.spec.layout.follows(Format::ChannelsLast) {
            value.spec.layout = Layout::channels_last(value.spec.dims())?;
        }
    }
    Ok(graph)
}
