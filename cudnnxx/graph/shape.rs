//! Operations that change a tensor's dims: reduction, reshaping and concatenation.

use super::{Graph, Op, Value};
use crate::error::ensure;
use crate::layout::{Dims, expect_dims};
use crate::params::Reduction;
use crate::{Error, Layout, Result};

impl Graph {
    /// Reduces `x` over `axes`, which become dims of size 1.
    pub fn reduce(
        &mut self,
        reduction: Reduction,
        x: impl Into<Value>,
        axes: impl AsRef<[usize]>,
    ) -> Result<Value> {
        let x = x.into();
        let spec = self.tensor("reduction", x)?.spec;
        let mut dims = Dims::from_slice(spec.dims());
        for &axis in axes.as_ref() {
            ensure!(axis < dims.len(), "reduction", "{} has no dim {axis}", spec.layout);
            dims[axis] = 1;
        }
        if spec.layout.is_empty() && !dims.contains(&0) && reduction.neutral().is_none() {
            let expected = format_args!("elements to take the {reduction:?} of");
            let name = &self.values[x.index].name;
            return Err(Error::tensor(
                "reduction",
                name,
                expected,
                format_args!("{:?}", spec.dims()),
            ));
        }
        let data_type = spec.data_type.computed();
        self.push_op(Op::Reduce(reduction), &[("x", x)], data_type, spec.layout.like(dims)?)
    }

    /// Reduces `x` over the dims where `kept` has another size.
    pub(crate) fn reduce_to(
        &mut self,
        reduction: Reduction,
        x: Value,
        kept: &[usize],
    ) -> Result<Value> {
        let dims = self.layout(x)?.dims();
        let axes: Dims =
            (0..dims.len()).filter(|&axis| kept.get(axis) != Some(&dims[axis])).collect();
        if axes.is_empty() && reduction == Reduction::Sum {
            Ok(x)
        } else {
            self.reduce(reduction, x, axes)
        }
    }

    /// The elements of `x`, in row-major order, under other dims. That costs a copy only where
    /// the strides of `x` do not allow it otherwise.
    pub fn reshape(&mut self, x: impl Into<Value>, dims: impl AsRef<[usize]>) -> Result<Value> {
        let x = x.into();
        let spec = self.tensor("reshape", x)?.spec;
        let copied = |_| Layout::packed(spec.dims())?.reshape(&dims);
        let layout = spec.layout.reshape(&dims).or_else(copied)?;
        self.push_op(Op::Reshape, &[("x", x)], spec.data_type, layout)
    }

    /// Swaps the last two dims of a tensor that has at least two.
    pub(crate) fn transposed(&mut self, x: Value) -> Result<Value> {
        let spec = self.tensor("transpose", x)?.spec;
        let rank = spec.layout.rank();
        let axes: Dims = (0..rank - 2).chain([rank - 1, rank - 2]).collect();
        let layout = spec.layout.permute(&axes)?;
        self.push_op(Op::Permute(axes), &[("x", x)], spec.data_type, layout)
    }

    /// Joins tensors of one type along `axis`. Their other dims must be equal.
    pub fn concat(&mut self, parts: &[Value], axis: usize) -> Result<Value> {
        const OPERATION: &str = "concatenation";
        ensure!(!parts.is_empty(), OPERATION, "there is nothing to join");
        let first = self.tensor(OPERATION, parts[0])?.spec;
        ensure!(axis < first.layout.rank(), OPERATION, "{} has no dim {axis}", first.layout);
        let (mut dims, mut total) = (Dims::from_slice(first.dims()), 0usize);
        for &part in parts {
            let info = self.tensor(OPERATION, part)?;
            dims[axis] = info.spec.dims().get(axis).copied().unwrap_or(0);
            expect_dims(OPERATION, &info.name, &info.spec.layout, &dims)?;
            if info.spec.data_type != first.data_type {
                return Err(Error::tensor(
                    OPERATION,
                    &info.name,
                    first.data_type,
                    info.spec.data_type,
                ));
            }
            total = total.saturating_add(dims[axis]);
        }
        dims[axis] = total;
        let inputs: Vec<_> = parts.iter().map(|&part| ("part", part)).collect();
        self.push_op(
            Op::Concat(axis),
            &inputs,
            first.data_type,
            Layout::new(dims, first.layout.format())?,
        )
    }
}
