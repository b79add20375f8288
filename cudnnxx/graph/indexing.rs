//! Operations in a graph that take indices from the device. One that is out of range touches no memory.

use std::marker::PhantomData;
use std::ops::Range;

use super::{Graph, Input, Op, Output, Pass, Pointwise, Value};
use crate::DataType::{Bool, F64, I64};
use crate::error::ensure;
use crate::layout::{Dims, stretches};
use crate::params::{Comparison, Reduction, gather_output_layout};
use crate::{Element, Error, Layout, Result};

impl Graph {
    /// Takes the slices of `x` along `axis` at `indices`, whose dims take the place of that one.
    /// With `axis` 0 it looks up embeddings.
    ///
    /// A negative index counts from the end, and one that is still out of range gives zeros.
    /// [`count_outside`](Self::count_outside) finds those.
    ///
    /// ```
    /// # use cudnnxx::{*, graph::*, params::*};
    /// # let mut g = Graph::new();
    /// let embeddings = g.input_spec::<f32>("embeddings", TensorSpec::new::<f32>(Layout::packed([1000, 64])?))?;
    /// let tokens = g.input_spec::<i64>("tokens", TensorSpec::new::<i64>(Layout::packed([8, 20])?))?;
    /// let result = g.gather(embeddings, 0, tokens)?;
    /// assert_eq!(g.layout(result)?.dims(), [8, 20, 64]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    /// It fails if `x` has no such axis, or the indices are not `i32`, `u32` or `i64`.
    #[doc(alias = "embedding", alias = "index_select", alias = "take")]
    pub fn gather(
        &mut self,
        x: impl Into<Value>,
        axis: usize,
        indices: impl Into<Value>,
    ) -> Result<Value> {
        let [x, indices] = [x.into(), indices.into()];
        let spec = self.tensor("gather", x)?.spec;
        self.expect_indices("gather", indices)?;
        let layout = gather_output_layout(&spec.layout, axis, self.layout(indices)?)?;
        self.push_op(
            Op::Take(axis, Pass::Forward),
            &[("x", x), ("indices", indices)],
            spec.data_type,
            layout,
        )
    }

    /// Adds the gradient of the input, which has `dims`, of [`gather`](Self::gather).
    ///
    /// An index that is out of range adds nothing. The terms of a repeated one are added in any
    /// order, unless the options are [deterministic](crate::Options::deterministic).
    ///
    /// ```
    /// # use cudnnxx::{*, graph::*, params::*};
    /// # let mut g = Graph::new();
    /// let dy = g.input_spec::<f32>("dy", TensorSpec::new::<f32>(Layout::packed([8, 20, 64])?))?;
    /// let tokens = g.input_spec::<i64>("tokens", TensorSpec::new::<i64>(Layout::packed([8, 20])?))?;
    /// let result = g.gather_backward(dy, 0, tokens, [1000, 64])?;
    /// assert_eq!(g.layout(result)?.dims(), [1000, 64]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    /// It fails if `dy` does not have the dims of that result, or the indices are not `i32`, `u32`
    /// or `i64`.
    #[doc(alias = "index_add", alias = "scatter_add")]
    pub fn gather_backward(
        &mut self,
        dy: impl Into<Value>,
        axis: usize,
        indices: impl Into<Value>,
        dims: impl AsRef<[usize]>,
    ) -> Result<Value> {
        let [dy, indices] = [dy.into(), indices.into()];
        let dx = Layout::packed(dims)?;
        self.expect_indices("gather", indices)?;
        let y = gather_output_layout(&dx, axis, self.layout(indices)?)?;
        self.expect_dims("gather", dy, y.dims())?;
        let data_type = self.data_type(dy)?.computed();
        self.push_op(
            Op::Take(axis, Pass::Backward),
            &[("dy", dy), ("indices", indices)],
            data_type,
            dx,
        )
    }

    /// Writes `rows` into `cache` along `axis`, at `positions`, and gives the output that [updates](Self::update) it.
    ///
    /// `rows` has the dims of `cache`, but for any number of rows. `positions` is `[rows]`, or
    /// `[batch, rows]` if `axis` is not the batch. A position that is negative or past the end writes
    /// nothing. Where two are equal, each element comes from either row.
    ///
    /// ```
    /// # use cudnnxx::{*, graph::*, params::*};
    /// # let mut g = Graph::new();
    /// let cache = g.input_spec::<f32>("cache", TensorSpec::new::<f32>(Layout::packed([2, 4, 1024, 64])?))?;
    /// let positions = g.input_spec::<i32>("positions", TensorSpec::new::<i32>(Layout::packed([2, 1])?))?;
    /// let rows = g.input_spec::<f32>("rows", TensorSpec::new::<f32>(Layout::packed([2, 4, 1, 64])?))?;
    /// let result = g.write_rows(cache, 2, positions, rows)?;
    /// assert_eq!(g.layout(result)?.dims(), [2, 4, 1024, 64]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    /// It fails if the dims do not fit, or `cache` is updated already.
    #[doc(alias = "index_copy", alias = "kv_cache")]
    pub fn write_rows<T: Element>(
        &mut self,
        cache: Input<T>,
        axis: usize,
        positions: impl Into<Value>,
        rows: impl Into<Value>,
    ) -> Result<Output<T>> {
        Ok(Output(self.push_rows(cache.into(), axis, positions.into(), rows.into())?, PhantomData))
    }

    pub(crate) fn push_rows(
        &mut self,
        cache: Value,
        axis: usize,
        positions: Value,
        rows: Value,
    ) -> Result<Value> {
        const OPERATION: &str = "writing rows";
        let mut dims = Dims::from_slice(self.tensor(OPERATION, cache)?.spec.dims());
        ensure!(axis < dims.len(), OPERATION, "a cache of {dims:?} has no dim {axis}");
        self.expect_indices(OPERATION, positions)?;
        let given = *self.layout(positions)?;
        let mut placed = Dims::from_elem(1, dims.len());
        match *given.dims() {
            [count] => placed[axis] = count,
            [batch, count] if axis > 0 => [placed[0], placed[axis]] = [batch, count],
            _ => placed.clear(),
        }
        dims[axis] = given.dims().last().copied().unwrap_or(0);
        if !stretches(&placed, &dims) {
            let name = &self.values[positions.index].name;
            return Err(Error::tensor(
                OPERATION,
                name,
                "dims [rows] or [batch, rows]",
                format_args!("{:?}", given.dims()),
            ));
        }
        self.expect_dims(OPERATION, rows, &dims)?;
        self.overwrite(cache, |g, spec| {
            let inputs =
                [("cache", cache), ("rows", rows), ("positions", g.reshape(positions, placed)?)];
            g.push_node(Op::WriteRows(axis), &inputs, [("result", spec)]).map(|[result]| result)
        })
    }

    /// Counts how many of `indices` are outside `range`, as an `i64` with no dims.
    ///
    /// ```
    /// # use cudnnxx::{*, graph::*, params::*};
    /// # let mut g = Graph::new();
    /// let tokens = g.input_spec::<i64>("tokens", TensorSpec::new::<i64>(Layout::packed([8, 20])?))?;
    /// let result = g.count_outside(tokens, 0..1000)?;
    /// assert_eq!(g.layout(result)?.dims(), [0; 0]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    /// It fails if the indices are not `i32`, `u32` or `i64`.
    pub fn count_outside(&mut self, indices: impl Into<Value>, range: Range<i64>) -> Result<Value> {
        let indices = indices.into();
        self.expect_indices("counting indices", indices)?;
        let layout = *self.layout(indices)?;
        let mut beyond = |comparison, bound: i64| {
            let inputs = [("x", indices), ("b", self.constant(bound))];
            self.push_op(
                Op::Pointwise(Pointwise::Compare(comparison), I64),
                &inputs,
                Bool,
                layout.like(layout.dims())?,
            )
        };
        let [below, above] = [
            beyond(Comparison::Less, range.start)?,
            beyond(Comparison::GreaterOrEqual, range.end)?,
        ];
        let outside = self.compare(Comparison::Or, below, above)?;
        let ones = self.push_pointwise(Pointwise::Cast, &[("x", outside)], Some(F64))?;
        let count = self.reduce(Reduction::Sum, ones, (0..layout.rank()).collect::<Dims>())?;
        let count = self.cast::<i64>(count)?;
        self.reshape(count, [])
    }
}
