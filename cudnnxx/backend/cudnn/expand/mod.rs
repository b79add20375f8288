//! Rewrites a graph into the operations, and the extra tensors, that cuDNN's engines match.

mod attention;
mod pattern;
mod tensors;

use super::Options;
use super::allowed::{Admitted, Engines};
use crate::graph::{Node, Op, Pointwise, Storage, Uses, ValueInfo};
use crate::params::{BinaryOp, NormKind};
use crate::{Error, Graph, Layout, Result, TensorSpec};

const OPERATION: &str = "plan";

/// A graph with the same ports as its source, ready to be lowered.
pub(super) struct Expanded<'g> {
    pub source: &'g Graph,
    pub graph: Graph,
    /// Whether its tensors are already as cuDNN must be shown them.
    pub verbatim: bool,
    /// The outputs that the engine may leave partly unwritten.
    pub cleared: Vec<usize>,
    /// Whether the engine may read parts of its workspace that it did not write.
    pub reads_workspace: bool,
    pub engines: Engines,
}

pub(super) fn expand<'g>(admitted: Admitted<'g>, options: &Options) -> Result<Expanded<'g>> {
    let source = admitted.graph();
    let uses = Uses::of(source);
    let mut expanded = Expanded {
        source,
        graph: source.clone(),
        verbatim: false,
        cleared: Vec::new(),
        reads_workspace: false,
        engines: admitted.engines(),
    };
    for node in std::mem::take(&mut expanded.graph.nodes) {
        match node.op {
            Op::Attention(attention, shape) | Op::AttentionBackward(attention, shape) => {
                attention::expand(&mut expanded, &node, &attention, shape, options)?;
            }
            Op::Norm(_) | Op::NormBackward(_) => expanded.norm(node, &uses)?,
            Op::Reshape => expanded.reshape(node, &uses)?,
            _ => expanded.graph.nodes.push(node),
        }
    }
    if expanded.engines == Engines::Recommended {
        expanded.supply_bias()?;
    }
    Ok(expanded)
}

impl Expanded<'_> {
    /// The precompiled fusions of a convolution all have a bias, so one without gets zeros.
    fn supply_bias(&mut self) -> Result<()> {
        let graph = &mut self.graph;
        let result = *graph.spec(graph.nodes[graph.nodes.len() - 1].result());
        let dims = result.layout.channel_dims();
        if graph.nodes[1..]
            .iter()
            .any(|node| node.inputs.get(1).is_some_and(|&(_, addend)| *graph.dims(addend) == *dims))
        {
            return Ok(());
        }
        let spec = TensorSpec::of(result.data_type, Layout::new(dims, result.layout.format())?);
        let zeros = graph.push_value("zeros", spec, Storage::Filled(0)).index;
        let sum = *graph.spec(graph.nodes[0].result());
        let add = Op::Pointwise(Pointwise::Binary(BinaryOp::Add), sum.data_type);
        let sum = graph.push_value("", sum, Storage::Virtual).index;
        // The new sum comes last among the additions, and takes over the result of the one before it.
        let before = usize::from(graph.nodes[1].inputs.len() == 2);
        let biased = std::mem::replace(&mut graph.nodes[before].outputs[0].1, sum);
        let node = Node {
            op: add,
            inputs: vec![("x", sum), ("b", zeros)],
            outputs: vec![("result", biased)],
        };
        graph.nodes.insert(before + 1, node);
        Ok(())
    }

    /// cuDNN wants an epsilon, a bias and a place for each statistic, whatever the user wants.
    fn norm(&mut self, mut node: Node, uses: &Uses) -> Result<()> {
        let (Op::Norm(norm) | Op::NormBackward(norm)) = node.op else { return Ok(()) };
        let (forward, source) = (node.op == Op::Norm(norm), self.source);
        let scale =
            node.find("scale").ok_or_else(|| Error::unsupported("norm", "cuDNN needs a scale"))?;
        let scale = source.values[scale].spec;
        if forward {
            let compute = source.values[node.inputs[0].1].spec.data_type.accumulator();
            node.inputs
                .push(("epsilon", self.graph.push_constant(compute, norm.epsilon.get()).index));
        }
        if forward && norm.has_mean() && node.find("bias").is_none() {
            let zeros = TensorSpec::of(scale.data_type, scale.layout.like(scale.dims())?);
            node.inputs
                .push(("bias", self.graph.push_value("zeros", zeros, Storage::Filled(0)).index));
        }
        let unused = |&(_, index): &(&str, usize)| !uses.is_used(index);
        if forward && !norm.is_per_channel() && node.outputs[1..].iter().all(unused) {
            node.outputs.truncate(1);
        }
        if matches!(norm.kind, NormKind::Rms(_)) {
            node.outputs.retain(|output| output.0 != "dbias" || !unused(output));
        }
        for (_, index) in node.outputs.iter().filter(|output| unused(output)) {
            let value = &mut self.graph.values[*index];
            value.storage = Storage::Scratch;
            if *index == node.outputs[0].1 {
                value.spec.data_type = source.values[node.inputs[0].1].spec.data_type;
            }
        }
        self.graph.nodes.push(node);
        Ok(())
    }

    /// A reshape next to memory is only another view of it.
    fn reshape(&mut self, node: Node, uses: &Uses) -> Result<()> {
        let (from, to) = (node.inputs[0].1, node.outputs[0].1);
        let ValueInfo { spec: x, storage: x_storage, .. } = self.graph.values[from];
        let ValueInfo { spec: y, storage: y_storage, .. } = self.graph.values[to];
        let (view, storage, spec) = match (x_storage, y_storage) {
            (Storage::Input, Storage::Virtual) => {
                (to, Storage::Alias(from), x.with_layout(y.layout))
            }
            (Storage::Virtual, Storage::Output)
                if uses.only_reader(from).is_some() && uses.readers(to).is_empty() =>
            {
                let layout = y
                    .layout
                    .reshape(x.dims())
                    .map_err(|error| Error::unsupported(OPERATION, error))?;
                (from, Storage::Alias(to), y.with_layout(layout))
            }
            _ => {
                self.graph.nodes.push(node);
                return Ok(());
            }
        };
        let value = &mut self.graph.values[view];
        (value.storage, value.spec) = (storage, spec);
        Ok(())
    }
}
