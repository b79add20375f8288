//! Turns an expanded graph into cuDNN's operation graph.

mod convolution;
mod matmul;
mod norm;
mod pointwise;
mod presentation;
mod random;
mod resample;
mod shape;

use cudnn_sys as sys;

use presentation::Presentation;

use super::Options;
use super::descriptor::{Builder, Descriptor};
use super::expand::Expanded;
use crate::data::sizes::narrow;
use crate::graph::{Node, Op, Storage, ValueInfo};
use crate::native::ffi::raw_data_type;
use crate::{Error, Graph, Layout, Result, TensorSpec};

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
        _ => Err(Error::unsupported(node.op.name(), "cuDNN has no such operation")),
    });
    let operations =
        operations.map(|operation| operation?.finalize()).collect::<Result<Vec<_>>>()?;
    Builder::new(sys::CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR)?
        .link_all(sys::CUDNN_ATTR_OPERATIONGRAPH_OPS, &operations)
}

/// A graph's tensors, as cuDNN is shown them.
struct Lowering<'g> {
    graph: &'g Graph,
    verbatim: bool,
    presentation: Presentation,
    layouts: Vec<Layout>,
    tensors: Vec<Descriptor>,
}

impl<'g> Lowering<'g> {
    fn new(&Expanded { ref graph, verbatim, .. }: &'g Expanded<'_>) -> Result<Self> {
        let mut lowering = Self {
            graph,
            verbatim,
            presentation: Presentation::of(graph),
            layouts: Vec::new(),
            tensors: Vec::new(),
        };
        for (index, value) in graph.values.iter().enumerate() {
            let layout = if verbatim {
                value.spec.layout.with_rank(4)
            } else {
                lowering.presentation.layout(value)
            }?;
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
        self.presentation.axis(self.spec(input).layout.rank(), axis)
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
