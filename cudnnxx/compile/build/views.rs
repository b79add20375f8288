//! Builds views, and other rearrangements of elements.

use std::ops::Range;

use super::Builder;
use crate::graph::{Id, Node, Op, Storage};
use crate::layout::Dims;

use crate::{Layout, Result, TensorSpec};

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

    /// With so many more dims of size 1 before `axis`.
    pub fn unsqueezed(&mut self, x: Id, axis: usize, count: usize) -> Result<Id> {
        let mut dims = self.dims(x);
        dims.insert_many(axis, std::iter::repeat_n(1, count));
        self.reshape(x, &dims)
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

    /// `x` with zeros after it, up to `extent` along `axis`. Its producer can write it in place.
    pub fn extended(&mut self, x: Id, axis: usize, extent: usize) -> Result<Id> {
        let mut rest = self.dims(x);
        rest[axis] = extent - rest[axis];
        let zeros = self.fill(self.data_type(x), &rest, 0.0)?;
        self.concat(&[x, zeros], axis)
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
}
