//! Turns an expanded graph into cuDNN's operation graph.

mod convolution;
mod matmul;
mod norm;
mod pointwise;
mod random;
mod resample;
mod shape;

use cudnn_sys as sys;

use super::Options;
use super::backend::{Builder, Descriptor};
use super::expand::Expanded;
use crate::ffi::{narrow, raw_data_type};
use crate::graph::{Node, Op, Storage, ValueInfo};
use crate::layout::common_format;
use crate::{Error, Format, Graph, Layout, Result, TensorSpec};

/// The unique id, in cuDNN, of the value at `index`.
pub(super) fn uid(index: usize) -> Result<i64> {
    narrow("plan", index + 1)
}

/// An operation graph with its operations set, for the caller to finalize.
pub(super) fn lower(expanded: &Expanded<'_>, options: &Options) -> Result<Builder> {
    let lowering = Lowering::new(expanded)?;
    let operations = expanded.graph.nodes.iter().map(|node| match node.op {
        Op::Convolution(conv, direction) => convolution::lower(&lowering, node, &conv, direction),
        Op::Matmul => matmul::lower(&lowering, node),
        Op::Pointwise(op, compute) => pointwise::lower(&lowering, node, op, compute),
        Op::Reduce(reduction) => shape::reduce(&lowering, node, reduction, options.deterministic),
        Op::Reshape => shape::reshape(&lowering, node),

        Op::PagedLoad => shape::paged_load(&lowering, node),
        Op::Random(probability) => random::lower(&lowering, node, probability.get()),
        Op::Pool(pooling) | Op::PoolBackward(pooling) => resample::pool(&lowering, node, &pooling),
        Op::Upsample => resample::upsample(&lowering, node),
        Op::Norm(norm) | Op::NormBackward(norm) => norm::lower(&lowering, node, &norm),
        Op::Concat(_) | Op::Attention(..) | Op::AttentionBackward(..) => {
            Err(Error::invalid(node.op.name(), "it was not expanded"))
        }
    });
    let operations =
        operations.map(|operation| operation?.finalize()).collect::<Result<Vec<_>>>()?;
    let graph = Builder::new(sys::CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR)?
        .link_all(sys::CUDNN_ATTR_OPERATIONGRAPH_OPS, &operations)?;
    match expanded.any_shape {
        true => graph.set(sys::CUDNN_ATTR_OPERATIONGRAPH_IS_DYNAMIC_SHAPE_ENABLED, true),
        false => Ok(graph),
    }
}

/// A graph's tensors, as cuDNN is shown them.
struct Lowering<'g> {
    graph: &'g Graph,
    verbatim: bool,
    spatial: bool,
    layouts: Vec<Layout>,
    tensors: Vec<Descriptor>,
}

impl<'g> Lowering<'g> {
    fn new(&Expanded { ref graph, verbatim, .. }: &'g Expanded<'_>) -> Result<Self> {
        let spatial = graph.nodes.iter().any(|node| node.op.is_spatial());
        let format = presentation(graph, spatial);
        let shown = graph
            .nodes
            .iter()
            .flat_map(Node::values)
            .map(|(_, index)| graph.values[index].spec.layout.rank());
        // cuDNN wants at least three dims, two of them spatial if any is.
        let rank = shown.max().unwrap_or(0).max(if spatial { 4 } else { 3 });
        let only_pointwise = rank == 3
            && graph.nodes.iter().all(|node| matches!(node.op, Op::Pointwise(..) | Op::Reduce(_)));
        let batch = graph
            .values
            .iter()
            .filter(|value| value.spec.layout.rank() == rank)
            .map(|value| value.spec.dims()[0])
            .max()
            .unwrap_or(1);
        let mut lowering =
            Self { graph, verbatim, spatial, layouts: Vec::new(), tensors: Vec::new() };
        for (index, value) in graph.values.iter().enumerate() {
            let mut layout = value.spec.layout;
            if layout.len() == 1 && (layout.rank() < 2 || !spatial) {
                layout = Layout::packed(vec![1; rank])?;
            } else if !verbatim {
                if format == Format::ChannelsLast
                    && matches!(value.storage, Storage::Virtual | Storage::Scratch)
                {
                    layout = Layout::new(layout.dims(), format)?;
                }
                while spatial && (2..4).contains(&layout.rank()) {
                    layout = layout.unsqueeze(2)?;
                }
                layout = layout.with_rank(3)?.canonical(format);
            }
            if only_pointwise
                && batch > 1
                && layout.dims()[0] == 1
                && value.storage == Storage::Input
            {
                // That engine steps through the batch of every input, even one that is broadcast.
                layout = Layout::strided(layout.dims(), [&[0], &layout.strides()[1..]].concat())?;
            }
            let mut tensor = tensor(value, &layout, uid(index)?)?;
            if let Some(offsets) = value.ragged {
                tensor = tensor
                    .link(sys::CUDNN_ATTR_TENSOR_RAGGED_OFFSET_DESC, &lowering.tensors[offsets])?;
            }
            lowering.layouts.push(layout);
            lowering.tensors.push(tensor.finalize()?);
        }
        Ok(lowering)
    }

    /// The spec of a node's input or output, by its position.
    fn spec(&self, (_, index): (&str, usize)) -> &TensorSpec {
        &self.graph.values[index].spec
    }

    /// Where `axis` of a node's input is, once dims have been added to it.
    fn axis(&self, input: (&str, usize), axis: usize) -> usize {
        let added = self.layouts[input.1].rank() - self.spec(input).layout.rank();
        if self.spatial && axis < 2 && self.spec(input).layout.rank() > 1 {
            axis
        } else {
            axis + added
        }
    }

    /// Starts an operation, linking each of the node's tensors to the attribute for its role.
    fn operation(
        &self,
        kind: sys::cudnnBackendDescriptorType_t,
        node: &Node,
        attributes: &[(&str, sys::cudnnBackendAttributeName_t)],
    ) -> Result<Builder> {
        node.values().try_fold(Builder::new(kind)?, |operation, (role, index)| {
            let attribute = attributes.iter().find(|(known, _)| *known == role);
            let (_, attribute) = attribute.ok_or_else(|| {
                Error::invalid(node.op.name(), format_args!("it takes no `{role}`"))
            })?;
            operation.link(*attribute, &self.tensors[index])
        })
    }
}

/// The format for tensors that could be read as either, such as a bias or a 1x1 filter.
fn presentation(graph: &Graph, spatial: bool) -> Format {
    let stored = || graph.ports.iter().map(|&index| &graph.values[index].spec.layout);
    let in_rows = graph.nodes.iter().any(|node| matches!(node.op, Op::Matmul | Op::Reshape));
    let row_major = stored().all(|layout| layout.follows(Format::RowMajor));
    if in_rows || (row_major && !spatial) { Format::RowMajor } else { common_format(stored()) }
}

fn tensor(value: &ValueInfo, layout: &Layout, uid: i64) -> Result<Builder> {
    Builder::new(sys::CUDNN_BACKEND_TENSOR_DESCRIPTOR)?
        .set(sys::CUDNN_ATTR_TENSOR_DATA_TYPE, raw_data_type(value.spec.data_type))?
        .set_sizes(sys::CUDNN_ATTR_TENSOR_DIMENSIONS, layout.dims())?
        .set_sizes(sys::CUDNN_ATTR_TENSOR_STRIDES, layout.strides())?
        .set(sys::CUDNN_ATTR_TENSOR_UNIQUE_ID, uid)?
        .set_sizes(sys::CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, &[value.spec.alignment])?
        .set(sys::CUDNN_ATTR_TENSOR_IS_VIRTUAL, value.storage == Storage::Virtual)?
        .set(sys::CUDNN_ATTR_TENSOR_IS_BY_VALUE, value.is_by_value())
}
