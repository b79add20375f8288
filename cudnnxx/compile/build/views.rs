//! Builds views, and other rearrangements of elements.

use std::ops::Range;

use super::Builder;
use crate::graph::{Fold, Id, Node, Op, Storage, Window, WindowAxis};
use crate::layout::{Dims, broadcast_dims};
use crate::params::BinaryOp;
use crate::{DataType, Layout, Result, TensorSpec};

impl Builder {
    /// A new value in the memory of `whole`, from `offset` elements on. Nothing makes it yet.
    pub fn within(&mut self, whole: Id, layout: Layout, offset: usize) -> Id {
        let spec = self.spec(whole).with_layout(layout).offset(offset);
        self.graph.push_value("", spec, Storage::Within { of: whole, offset }).index
    }

    /// Says that `whole` is written once the `parts` within it are.
    pub fn join(&mut self, parts: &[Id], whole: Id) {
        let inputs: Vec<_> = parts.iter().map(|&part| ("part", part)).collect();
        self.push_into(Op::Join, &inputs, whole);
    }

    /// Adds an old view again, whose input may have another layout or type by now.
    pub(super) fn keep_view(&mut self, node: Node) -> Result<()> {
        let old = node.result();
        let x = node.input(0);
        if matches!(self.storage(old), Storage::Within { of, .. } if of == x)
            && self.data_type(old) == self.data_type(x)
        {
            self.graph.nodes.push(node);
            return Ok(());
        }
        let dims = self.dims(old);
        let new = match node.op {
            Op::Permute(axes) => self.permute(x, &axes)?,
            Op::Slice { axis, start } => self.slice(x, axis, start..start + dims[axis])?,
            _ => self.reshape(x, &dims)?,
        };
        self.replace(old, new);
        Ok(())
    }

    fn view(&mut self, op: Op, x: Id, layout: Layout, offset: usize) -> Id {
        let view = self.within(x, layout, offset);
        self.push_into(op, &[("x", x)], view);
        view
    }

    /// Through a copy, if the strides of `x` allow nothing else.
    pub fn reshape(&mut self, x: Id, dims: &[usize]) -> Result<Id> {
        let spec = self.spec(x);
        if spec.dims() == dims {
            return Ok(x);
        }
        let x = match spec.layout.reshape(dims) {
            Ok(_) => x,
            Err(_) => self.fit(x, TensorSpec::of(spec.data_type, Layout::packed(spec.dims())?)),
        };
        Ok(self.view(Op::Reshape, x, self.spec(x).layout.reshape(dims)?, 0))
    }

    /// Dim `i` of the result is dim `axes[i]` of `x`.
    pub fn permute(&mut self, x: Id, axes: &[usize]) -> Result<Id> {
        Ok(self.view(Op::Permute(axes.into()), x, self.spec(x).layout.permute(axes)?, 0))
    }

    /// Swaps the last two dims.
    pub fn transposed(&mut self, x: Id) -> Result<Id> {
        let rank = self.dims(x).len();
        self.permute(x, &(0..rank - 2).chain([rank - 1, rank - 2]).collect::<Dims>())
    }

    pub fn slice(&mut self, x: Id, axis: usize, range: Range<usize>) -> Result<Id> {
        if range.len() == self.dims(x)[axis] {
            return Ok(x);
        }
        let op = Op::Slice { axis, start: range.start };
        let (layout, offset) = self.spec(x).layout.narrow(axis, range)?;
        Ok(self.view(op, x, layout, offset))
    }

    pub fn concat(&mut self, parts: &[Id], axis: usize) -> Result<Id> {
        let first = self.spec(parts[0]);
        let mut dims = self.dims(parts[0]);
        dims[axis] = parts.iter().map(|&part| self.dims(part)[axis]).sum();
        let inputs: Vec<_> = parts.iter().map(|&part| ("part", part)).collect();
        Ok(self.push(
            Op::Concat(axis),
            &inputs,
            TensorSpec::of(first.data_type, first.layout.like(dims)?),
        ))
    }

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

    /// `read` is the tensor that the window slides over, and then its indices or its weights if `fold` has them.
    pub fn window(
        &mut self,
        fold: Fold,
        transposed: bool,
        axes: &[WindowAxis],
        read: &[Id],
        data_type: DataType,
        layout: Layout,
    ) -> Result<Id> {
        let mut inputs = vec![("x", read[0])];
        for (axis, &extent) in layout.dims().iter().enumerate().skip(2) {
            inputs.push(("position", self.positions(layout.rank(), axis, extent)?));
        }
        let role = if fold == Fold::WeightedSum { "weights" } else { "indices" };
        inputs.extend(read.get(1).map(|&id| (role, id)));
        let window = Window { fold, transposed, axes: axes.to_vec() };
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
