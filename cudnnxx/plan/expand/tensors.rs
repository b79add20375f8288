//! Attention's tensors, as its kernels must be shown them.

use super::pattern::{Id, Pattern};
use crate::graph::{Indices, Node, RAGGED_ROLES, Storage, token_stride};
use crate::params::AttentionShape;
use crate::sizes::narrow;
use crate::spec::FULL_ALIGNMENT;
use crate::{Error, Format, Layout, Result, TensorSpec};

pub(super) const OPERATION: &str = "attention";

/// Whether the fused kernels can read or write a query, key or value tensor as it is.
pub(crate) fn is_addressable(spec: &TensorSpec) -> bool {
    let layout = spec.layout.canonical(Format::RowMajor);
    let aligned = |stride: &usize| (stride * spec.data_type.size()).is_multiple_of(FULL_ALIGNMENT);
    let rows = layout
        .strides()
        .split_last()
        .is_some_and(|(&last, outer)| last == 1 && outer.iter().all(aligned));
    rows && layout.is_disjoint() && spec.alignment == FULL_ALIGNMENT
}

impl Pattern<'_> {
    /// A four-dimensional view of the node's tensor in `role`, if it has one that is in memory.
    pub fn shown(&mut self, node: &Node, shape: &AttentionShape, role: &str) -> Result<Option<Id>> {
        let Some(port) =
            node.find(role).filter(|&id| self.0.values[id].storage != Storage::Virtual)
        else {
            return Ok(None);
        };
        let (spec, name) = (self.spec(port), &self.0.values[port].name);
        let refuse = |cure: &str| {
            Err(Error::unsupported(OPERATION, format_args!("`{name}` must {cure}, but is {spec}")))
        };
        let mut layout = spec.layout.with_rank(4)?.canonical(Format::RowMajor);
        let mut ragged = None;
        if let Some(&(_, offsets, side)) = RAGGED_ROLES.iter().find(|(known, ..)| *known == role) {
            if !is_addressable(&spec) {
                return refuse(
                    "have a last stride of 1, and rows that start on 16-byte boundaries",
                );
            }
            ragged = node.find(offsets);
            if let Some(Indices::Offsets { stride, .. }) =
                ragged.and_then(|id| self.0.values[id].indices)
            {
                if stride != token_stride(&spec.layout) {
                    return refuse("be packed, as it is a ragged output");
                }
                let (tokens, dims) = ([shape.queries, shape.keys][side], layout.dims());
                let strides = [stride * tokens, layout.strides()[2], stride, 1];
                layout = Layout::strided([shape.batch, dims[2], tokens, dims[3]], strides)?;
            } else if node.find("q lengths").is_some()
                && (side == 0 || node.find("pages").is_none())
            {
                // The kernels multiply padding by zero, which leaves NaN, but never read past the end
                // of a ragged sequence.
                let stride = layout.strides()[0];
                narrow::<i32>(OPERATION, stride.saturating_mul(shape.batch))?;
                ragged = Some(self.packed(
                    crate::DataType::I32,
                    [shape.batch + 1, 1, 1, 1],
                    Storage::Ramp(narrow(OPERATION, stride)?),
                )?);
            }
        } else if !layout.is_packed(Format::RowMajor)
            || (layout.len() > 1 && spec.alignment < FULL_ALIGNMENT)
        {
            return refuse("be packed and 16-byte aligned");
        } else if matches!(role, "statistics" | "mask" | "amax s" | "amax o")
            && spec.data_type != crate::DataType::F32
        {
            return refuse("be of f32");
        }
        let id = self.value(spec.data_type, layout, Storage::Alias(port));
        let value = &mut self.0.values[id];
        (value.spec.alignment, value.ragged) = (spec.alignment, ragged);
        Ok(Some(id))
    }

    /// Swaps the last two dims of a view that no node uses yet.
    pub fn turned(&mut self, id: Id) -> Result<Id> {
        self.0.values[id].spec.layout = self.spec(id).layout.transpose(2, 3)?;
        Ok(id)
    }
}
