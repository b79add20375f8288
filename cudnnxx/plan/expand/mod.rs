//! Rewrites a graph into the operations, and the extra tensors, that cuDNN's engines match.

mod attention;
mod pattern;
mod tensors;

pub(crate) use tensors::is_addressable;

use super::Options;
use crate::errata::Erratum;
use crate::error::ensure;
use crate::graph::{MAX_VALUES, Node, Op, Storage, ValueInfo};
use crate::params::NormKind;
use crate::{Error, Graph, Result, TensorSpec};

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
    /// Whether to ask for kernels that serve other shapes too.
    pub any_shape: bool,
}

pub(super) fn expand<'g>(source: &'g Graph, options: &Options) -> Result<Expanded<'g>> {
    check_whole(source)?;
    check_fusible(source)?;
    // Convolutions have faster kernels without it, and norms and attention reuse kernels wrongly.
    let reusable = |node: &Node| matches!(node.op, Op::Matmul | Op::Pointwise(..));
    let any_shape = options.kernel_cache
        && source.nodes.iter().all(reusable)
        && source.nodes.iter().any(|node| node.op == Op::Matmul);
    let mut expanded = Expanded {
        source,
        graph: source.clone(),
        verbatim: false,
        cleared: Vec::new(),
        reads_workspace: false,
        any_shape,
    };
    for node in std::mem::take(&mut expanded.graph.nodes) {
        match node.op {
            Op::Attention(attention, shape) | Op::AttentionBackward(attention, shape) => {
                attention::expand(&mut expanded, &node, &attention, shape, options)?;
            }
            Op::Norm(_) | Op::NormBackward(_) => expanded.norm(node)?,
            Op::Random(_) => attention::expand_random(&mut expanded, &node, options)?,
            Op::Reshape => expanded.reshape(node)?,
            _ => expanded.graph.nodes.push(node),
        }
    }
    Ok(expanded)
}

impl Expanded<'_> {
    /// cuDNN wants an epsilon, a bias and a place for each statistic, whatever the user wants.
    fn norm(&mut self, mut node: Node) -> Result<()> {
        let (Op::Norm(norm) | Op::NormBackward(norm)) = node.op else { return Ok(()) };
        let (forward, source) = (node.op == Op::Norm(norm), self.source);
        let scale = source.values[node.inputs[1].1].spec;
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
        let unused = |&(_, index): &(&str, usize)| !source.is_used(index);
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
    fn reshape(&mut self, node: Node) -> Result<()> {
        let (from, to) = (node.inputs[0].1, node.outputs[0].1);
        let ValueInfo { spec: x, storage: x_storage, .. } = self.graph.values[from];
        let ValueInfo { spec: y, storage: y_storage, .. } = self.graph.values[to];
        let (view, storage, spec) = match (x_storage, y_storage) {
            (Storage::Input, Storage::Virtual) => {
                (to, Storage::Alias(from), x.with_layout(y.layout))
            }
            (Storage::Virtual, Storage::Output)
                if self.source.readers(from) == 1 && self.source.readers(to) == 0 =>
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

/// Checks what only the finished graph shows, and what cuDNN would accept and get wrong.
pub(crate) fn check_whole(graph: &Graph) -> Result<()> {
    ensure!(
        graph.values.len() <= MAX_VALUES,
        OPERATION,
        "a graph holds at most {MAX_VALUES} values"
    );
    let has_output = graph.values.iter().any(|value| value.storage == Storage::Output);
    ensure!(has_output, OPERATION, "the graph has no output");
    for (index, ValueInfo { name, spec, .. }) in graph.values.iter().enumerate() {
        let by_product = |node: &Node| {
            node.outputs.iter().any(|output| output.1 == index)
                && node.outputs.iter().any(|output| graph.is_used(output.1))
        };
        ensure!(
            graph.is_used(index) || graph.nodes.iter().any(by_product),
            OPERATION,
            "`{name}` is neither used nor an output"
        );
        if spec.layout.is_empty() {
            return Err(Error::tensor(
                OPERATION,
                name,
                "elements (one-call operations take empty tensors)",
                spec,
            ));
        }
        if !spec.layout.is_disjoint() {
            let reason =
                format_args!("elements of `{name}` overlap in {spec}; broadcast by dims of size 1");
            return Err(Error::unsupported(OPERATION, reason));
        }
    }
    Ok(())
}

/// Refuses the fusions that cuDNN gets wrong or can crash on, when it is asked or when they run.
fn check_fusible(graph: &Graph) -> Result<()> {
    let refuse = |reason: String| Err(super::refusal::unsupported(graph, &[reason]));
    let mut anchors = Vec::new();
    for node in &graph.nodes {
        let result = node.outputs[0].1;
        match node.op {
            Op::Pointwise(..)
                if graph.is_function_of_each_row(node)
                    && Erratum::FunctionOfEachRow.applies()? =>
            {
                return refuse("a function of one number for each row runs apart, which `Cudnn::plan` arranges".into());
            }
            Op::Pointwise(..) | Op::Reshape => {}
            Op::Reduce(_) if graph.readers(result) > 0 => {
                return refuse("nothing can follow a reduction".into());
            }
            Op::Concat(_) => {
                return refuse("concatenation runs as copies, which `Cudnn::plan` adds".into());
            }
            _ => anchors.push(&node.op),
        }
    }
    let products = anchors.iter().filter(|op| op.is_product()).count();
    let reductions = anchors.iter().filter(|op| matches!(op, Op::Reduce(_))).count();
    let fuses = products + reductions == anchors.len()
        && (products < 2 || !anchors.iter().any(|op| op.is_spatial()));
    match anchors[..] {
        [first, second, ..] if !fuses => {
            refuse(format!("{first} does not fuse with {second} and what follows"))
        }
        _ => Ok(()),
    }
}
