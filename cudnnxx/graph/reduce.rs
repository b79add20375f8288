//! Reductions in a graph.

use super::{Graph, Op, Value};
use crate::error::ensure;
use crate::layout::Dims;
use crate::params::Reduction;
use crate::{DataType, Error, Result};

impl Graph {
    /// Reduces `x` over `axes`, which become dims of size 1.
    ///
    /// ```
    /// # use cudnnxx::{*, graph::*, params::*};
    /// # let mut g = Graph::new();
    /// let x = g.input_spec::<f32>("x", TensorSpec::new::<f32>(Layout::packed([8, 64, 100])?))?;
    /// let result = g.reduce(Reduction::Mean, x, [0, 2])?;
    /// assert_eq!(g.layout(result)?.dims(), [1, 64, 1]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    /// It fails if `x` has no such axis.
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

    /// Gives the position of the largest element along `axis`, which becomes a dim of size 1. It is
    /// an `i64`, which an output may narrow.
    ///
    /// The first of equal elements wins, and NaN counts as the largest.
    ///
    /// ```
    /// # use cudnnxx::{*, graph::*, params::*};
    /// # let mut g = Graph::new();
    /// let x = g.input_spec::<f32>("x", TensorSpec::new::<f32>(Layout::packed([8, 1000])?))?;
    /// let result = g.argmax(x, 1)?;
    /// assert_eq!(g.layout(result)?.dims(), [8, 1]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    /// It fails if that dim is missing or empty.
    pub fn argmax(&mut self, x: impl Into<Value>, axis: usize) -> Result<Value> {
        self.push_extreme(Reduction::Max, x.into(), axis)
    }

    /// Gives the position of the smallest element along `axis`, which becomes a dim of size 1. It
    /// is an `i64`, which an output may narrow.
    ///
    /// The first of equal elements wins, and NaN counts as the smallest.
    ///
    /// ```
    /// # use cudnnxx::{*, graph::*, params::*};
    /// # let mut g = Graph::new();
    /// let x = g.input_spec::<f32>("x", TensorSpec::new::<f32>(Layout::packed([8, 1000])?))?;
    /// let result = g.argmin(x, 1)?;
    /// assert_eq!(g.layout(result)?.dims(), [8, 1]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    /// It fails if that dim is missing or empty.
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
