//! Reductions in a graph.

use super::{Graph, Op, Value};
use crate::error::ensure;
use crate::layout::Dims;
use crate::params::Reduction;
use crate::{DataType, Error, Result};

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
        let layout = reduction.output_layout(&spec.layout, axes)?;
        if spec.layout.is_empty() && !layout.is_empty() && reduction.neutral().is_none() {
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
        self.push_op(Op::Reduce(reduction), &[("x", x)], data_type, layout)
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

    /// The position of the largest element along `axis`, which becomes a dim of size 1. It is an `i64`,
    /// which an output may narrow. The first of equal elements wins, and NaN counts as the largest.
    ///
    /// It fails if that dim is missing or empty.
    pub fn argmax(&mut self, x: impl Into<Value>, axis: usize) -> Result<Value> {
        self.push_extreme(Reduction::Max, x.into(), axis)
    }

    /// Like [`argmax`](Self::argmax), for the smallest element. NaN counts as the smallest.
    pub fn argmin(&mut self, x: impl Into<Value>, axis: usize) -> Result<Value> {
        self.push_extreme(Reduction::Min, x.into(), axis)
    }

    pub(crate) fn push_extreme(
        &mut self,
        reduction: Reduction,
        x: Value,
        axis: usize,
    ) -> Result<Value> {
        const OPERATION: &str = "position of an extreme";
        let given = self.tensor(OPERATION, x)?.spec.layout;
        let layout = reduction.output_layout(&given, [axis])?;
        ensure!(given.dims()[axis] > 0, OPERATION, "dim {axis} of {given} has no elements");
        self.push_op(Op::ArgReduce(reduction, axis), &[("x", x)], DataType::I64, layout)
    }
}
