//! Builds gathers, scatters and windows.

use super::Builder;
use crate::graph::{Fold, Id, Op, Window};
use crate::layout::{Dims, broadcast_dims};
use crate::params::BinaryOp;
use crate::{DataType, Layout, Result, TensorSpec};

impl Builder {
    /// The elements of `x` at an index along each of some dims, or zero where one is out of range. The
    /// other dims of `x` and the indices are broadcast.
    pub fn gather(&mut self, x: Id, indices: &[(usize, Id)]) -> Result<Id> {
        let spec = self.spec(x);
        let axes: Dims = indices.iter().map(|&(axis, _)| axis).collect();
        let mut dims = self.dims(x);
        axes.iter().for_each(|&axis| dims[axis] = 1);
        let dims = indices.iter().fold(dims, |dims, &(_, index)| {
            broadcast_dims(&dims, &self.dims(index)).unwrap_or(dims)
        });
        if spec.layout.is_empty() {
            return self.fill(spec.data_type, &dims, 0.0);
        }
        let inputs: Vec<_> = [("x", x)]
            .into_iter()
            .chain(indices.iter().map(|&(_, index)| ("index", index)))
            .collect();
        Ok(self.push(
            Op::Gather(axes),
            &inputs,
            TensorSpec::of(spec.data_type, spec.layout.like(dims)?),
        ))
    }

    /// Makes `whole` from `base`, with `updates` written or added at an index along each of some dims.
    /// `updates` has an element for each index.
    pub fn scatter(
        &mut self,
        base: Id,
        updates: Id,
        indices: &[(usize, Id)],
        adds: bool,
        whole: Id,
    ) {
        let [before, after] = [0; 2].map(|_| self.within(whole, self.spec(whole).layout, 0));
        self.cast_into(base, before);
        self.graph.values[after].updates = Some(before);
        let steering = indices.iter().map(|&(_, index)| ("index", index));
        let inputs: Vec<_> =
            [("updates", updates)].into_iter().chain(steering).chain([("into", before)]).collect();
        self.push_into(
            Op::Scatter { axes: indices.iter().map(|&(axis, _)| axis).collect(), adds },
            &inputs,
            after,
        );
        self.join(&[after], whole);
    }

    /// `read` is the tensor that the window slides over, and then its indices or its weights if its fold has them.
    pub fn window(
        &mut self,
        window: Window,
        read: &[Id],
        data_type: DataType,
        layout: Layout,
    ) -> Result<Id> {
        let mut inputs = vec![("x", read[0])];
        for (axis, &extent) in layout.dims().iter().enumerate().skip(2) {
            inputs.push(("position", self.positions(layout.rank(), axis, extent)?));
        }
        let role = if window.fold == Fold::WeightedSum { "weights" } else { "indices" };
        inputs.extend(read.get(1).map(|&id| (role, id)));

        Ok(self.push(Op::Window(window), &inputs, TensorSpec::of(data_type, layout)))
    }

    /// `x` with zeros around it, so that it starts at `before` in a dim of size `extent`.
    pub fn padded(&mut self, x: Id, axis: usize, before: usize, extent: usize) -> Result<Id> {
        let dims = self.dims(x);
        if dims[axis] == extent {
            return Ok(x);
        }
        let position = self.positions(dims.len(), axis, extent)?;
        let before = self.number(DataType::I64, before as f64);
        let index = self.integer(BinaryOp::Sub, position, before)?;
        self.gather(x, &[(axis, index)])
    }
}
