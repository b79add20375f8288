//! Turns a graph into cuDNN's operation graph.

mod concat;
mod convolution;
mod matmul;
mod norm;
mod pointwise;
mod resample;

use cudnn_sys as sys;

use super::backend::{Builder, Descriptor};
use crate::error::ensure;
use crate::ffi::{narrow, raw_data_type};
use crate::graph::{MAX_VALUES, Node, Op, Storage, ValueInfo};
use crate::layout::common_format;
use crate::{Error, Format, Graph, Layout, Result, TensorSpec};

const OPERATION: &str = "plan";

/// The unique id, in cuDNN, of the value at `index`.
pub(super) fn uid(index: usize) -> Result<i64> {
    narrow(OPERATION, index + 1)
}

/// An operation graph with its operations set, for the caller to finalize.
pub(super) fn lower(graph: &Graph) -> Result<Builder> {
    check_whole(graph)?;
    let lowering = Lowering::new(graph)?;
    let operations = graph.nodes.iter().map(|node| match &node.op {
        Op::Convolution(conv, direction) => convolution::lower(&lowering, node, conv, *direction),
        Op::Norm(op) => norm::lower(&lowering, node, op),
        Op::Resample(op) => resample::lower(&lowering, node, op),
        Op::Concat(op) => concat::lower(&lowering, node, op),
        Op::Matmul => matmul::lower(&lowering, node),
        Op::Pointwise(op) => pointwise::lower(&lowering, node, *op),
    });
    let operations =
        operations.map(|operation| operation?.finalize()).collect::<Result<Vec<_>>>()?;
    Builder::new(sys::CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR)?
        .link_all(sys::CUDNN_ATTR_OPERATIONGRAPH_OPS, &operations)
}

/// Checks what only the finished graph shows, and what cuDNN would accept and get wrong.
fn check_whole(graph: &Graph) -> Result<()> {
    ensure!(
        graph.values.len() <= MAX_VALUES,
        OPERATION,
        "a graph holds at most {MAX_VALUES} values"
    );
    let has_output = graph.values.iter().any(|value| value.storage == Storage::Output);
    ensure!(has_output, OPERATION, "the graph has no output");
    for (index, value) in graph.values.iter().enumerate() {
        let ValueInfo { name, spec, storage } = value;
        let read =
            graph.nodes.iter().flat_map(|node| &node.inputs).any(|(_, input)| *input == index);
        ensure!(
            read || *storage == Storage::Output,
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

/// A graph's tensors, as cuDNN is shown them.
struct Lowering<'g> {
    graph: &'g Graph,
    tensors: Vec<Descriptor>,
}

impl<'g> Lowering<'g> {
    fn new(graph: &'g Graph) -> Result<Self> {
        let spatial = graph.nodes.iter().any(|node| node.op.is_spatial());
        let format = presentation(graph, spatial);
        let rank = graph.values.iter().map(|value| value.spec.layout.rank()).max().unwrap_or(0);
        // cuDNN wants at least three dims, two of them spatial if any is.
        let shown_rank = rank.max(if spatial { 4 } else { 3 });
        let tensors = graph.values.iter().enumerate().map(|(index, value)| {
            let mut layout = match value.storage {
                Storage::Virtual if format == Format::ChannelsLast => {
                    Layout::new(value.spec.dims(), format)?
                }
                _ => value.spec.layout,
            };
            layout = if spatial { layout.lifted()? } else { layout };
            while layout.rank() < if value.is_by_value() { shown_rank } else { 3 } {
                layout = layout.unsqueeze(0)?;
            }
            tensor(value, layout.canonical(format), uid(index)?)
        });
        Ok(Self { graph, tensors: tensors.collect::<Result<_>>()? })
    }

    /// The spec of a node's input or output, by its position.
    fn spec(&self, (_, index): (&str, usize)) -> &TensorSpec {
        &self.graph.values[index].spec
    }

    /// Starts an operation, linking each of the node's tensors to the attribute for its role.
    fn operation(
        &self,
        kind: sys::cudnnBackendDescriptorType_t,
        node: &Node,
        attributes: &[(&str, sys::cudnnBackendAttributeName_t)],
    ) -> Result<Builder> {
        let mut operation = Builder::new(kind)?;
        for (role, index) in node.inputs.iter().chain(&node.outputs) {
            let (_, attribute) =
                attributes.iter().find(|(known, _)| known == role).ok_or_else(|| {
                    Error::invalid(node.op.name(), format_args!("it takes no `{role}`"))
                })?;
            operation = operation.link(*attribute, &self.tensors[*index])?;
        }
        Ok(operation)
    }
}

/// The format for tensors that could be read as either, such as a bias or a 1x1 filter.
fn presentation(graph: &Graph, spatial: bool) -> Format {
    let stored = || graph.ports.iter().map(|&index| &graph.values[index].spec.layout);
    let matrices = graph.nodes.iter().any(|node| node.op.is_product() && !node.op.is_spatial());
    let row_major = stored().all(|layout| layout.follows(Format::RowMajor));
    if matrices || (row_major && !spatial) { Format::RowMajor } else { common_format(stored()) }
}

fn tensor(value: &ValueInfo, layout: Layout, uid: i64) -> Result<Descriptor> {
    Builder::new(sys::CUDNN_BACKEND_TENSOR_DESCRIPTOR)?
        .set(sys::CUDNN_ATTR_TENSOR_DATA_TYPE, raw_data_type(value.spec.data_type))?
        .set_sizes(sys::CUDNN_ATTR_TENSOR_DIMENSIONS, layout.dims())?
        .set_sizes(sys::CUDNN_ATTR_TENSOR_STRIDES, layout.strides())?
        .set(sys::CUDNN_ATTR_TENSOR_UNIQUE_ID, uid)?
        .set_sizes(sys::CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, &[value.spec.alignment])?
        .set(sys::CUDNN_ATTR_TENSOR_IS_VIRTUAL, value.storage == Storage::Virtual)?
        .set(sys::CUDNN_ATTR_TENSOR_IS_BY_VALUE, value.is_by_value())?
        .finalize()
}
