//! Attention's tensors, as its kernels must be shown them.

use super::attention::TILE;
use super::pattern::{Id, Pattern};
use crate::data::sizes::narrow;
use crate::graph::{Node, RAGGED_ROLES, STATISTICS_OFFSETS, Storage, token_stride};
use crate::params::AttentionShape;
use crate::{DataType, Format, Layout, Result};

pub(super) const OPERATION: &str = "attention";

impl Pattern<'_> {
    /// A four-dimensional view of the node's tensor in `role`, if it has one that is in memory.
    pub fn shown(&mut self, node: &Node, shape: &AttentionShape, role: &str) -> Result<Option<Id>> {
        let Some(port) =
            node.find(role).filter(|&id| self.0.values[id].storage != Storage::Virtual)
        else {
            return Ok(None);
        };
        let spec = self.spec(port);
        let mut layout = spec.layout.with_rank(4)?.canonical(Format::RowMajor);
        let mut ragged = None;
        let statistics = shape.is_shared().then_some(("statistics", STATISTICS_OFFSETS, 0));
        if let Some((_, offsets, side)) =
            RAGGED_ROLES.into_iter().chain(statistics).find(|(known, ..)| *known == role)
        {
            ragged = node.find(offsets);
            if ragged.is_some() {
                let stride = token_stride(&spec.layout);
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
                    DataType::I32,
                    [shape.batch + 1, 1, 1, 1],
                    Storage::Ramp(narrow(OPERATION, stride)?),
                )?);
            }
        }
        let id = self.value(spec.data_type, layout, Storage::Alias(port));
        let value = &mut self.0.values[id];
        (value.spec.alignment, value.ragged) = (spec.alignment, ragged);
        Ok(Some(id))
    }

    /// Scratch memory for the tokens of the ragged view `like`. If it has more heads, the kernels multiply the offsets.
    pub fn ragged_scratch(
        &mut self,
        like: Id,
        data_type: DataType,
        dims: [usize; 4],
    ) -> Result<Id> {
        let view = self.0.values[like].clone();
        let Storage::Alias(port) = view.storage else {
            return self.packed(data_type, dims, Storage::Scratch);
        };
        let [_, heads, limit, size] = dims;
        let layout = Layout::strided(dims, [limit * heads * size, size, heads * size, 1])?;
        // NVIDIA's own frontend gives an `f32` for each element, whatever the type.
        let bytes = (self.spec(port).dims()[0] + TILE) * heads * size * size_of::<f32>();
        let id = self.value(data_type, layout, Storage::RaggedScratch(bytes));
        self.0.values[id].ragged = view.ragged;
        Ok(id)
    }

    /// Swaps the last two dims of a view that no node uses yet.
    pub fn turned(&mut self, id: Id) -> Result<Id> {
        self.0.values[id].spec.layout = self.spec(id).layout.transpose(2, 3)?;
        Ok(id)
    }
}
