//! Operations that move elements: views, concatenation and padding.

use std::ops::Range;

use super::{Graph, Op, Pass, Value};
use crate::error::ensure;
use crate::layout::{Dims, expect_dims};
use crate::params::Padding;
use crate::{Error, Layout, Result, TensorSpec};

impl Graph {
    /// Gives the elements of `x`, in row-major order, under other dims. That costs a copy only
    /// where the strides of `x` do not allow it otherwise.
    ///
    /// ```
    /// # use cudnnxx::{*, graph::*, params::*};
    /// # let mut g = Graph::new();
    /// let x = g.input_spec::<f32>("x", TensorSpec::new::<f32>(Layout::packed([8, 512])?))?;
    /// let result = g.reshape(x, [8, 8, 64])?;
    /// assert_eq!(g.layout(result)?.dims(), [8, 8, 64]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    /// It fails if the number of elements differs.
    pub fn reshape(&mut self, x: impl Into<Value>, dims: impl AsRef<[usize]>) -> Result<Value> {
        let x = x.into();
        let spec = self.tensor("reshape", x)?.spec;
        let copied = |_| Layout::packed(spec.dims())?.reshape(&dims);
        let layout = spec.layout.reshape(&dims).or_else(copied)?;
        self.push_op(Op::Reshape, &[("x", x)], spec.data_type, layout)
    }

    /// Reorders the dims of `x`, without a copy: dim `i` of the result is dim `axes[i]` of `x`.
    ///
    /// ```
    /// # use cudnnxx::{*, graph::*, params::*};
    /// # let mut g = Graph::new();
    /// let x = g.input_spec::<f32>("x", TensorSpec::new::<f32>(Layout::packed([8, 20, 64])?))?;
    /// let result = g.permute(x, [2, 0, 1])?;
    /// assert_eq!(g.layout(result)?.dims(), [64, 8, 20]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    /// It fails if `axes` does not have each dim once.
    pub fn permute(&mut self, x: impl Into<Value>, axes: impl AsRef<[usize]>) -> Result<Value> {
        let x = x.into();
        let spec = self.tensor("permute", x)?.spec;
        let layout = spec.layout.permute(&axes)?;
        self.push_op(Op::Permute(axes.as_ref().into()), &[("x", x)], spec.data_type, layout)
    }

    /// Swaps two dims of `x`, without a copy.
    ///
    /// ```
    /// # use cudnnxx::{*, graph::*, params::*};
    /// # let mut g = Graph::new();
    /// let x = g.input_spec::<f32>("x", TensorSpec::new::<f32>(Layout::packed([8, 20, 64])?))?;
    /// let result = g.transpose(x, 1, 2)?;
    /// assert_eq!(g.layout(result)?.dims(), [8, 64, 20]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    /// It fails if `x` has no such axis.
    pub fn transpose(&mut self, x: impl Into<Value>, a: usize, b: usize) -> Result<Value> {
        let x = x.into();
        let mut axes: Dims = (0..self.layout(x)?.transpose(a, b)?.rank()).collect();
        axes.swap(a, b);
        self.permute(x, axes)
    }

    /// Swaps the last two dims of a tensor that has at least two.
    pub(crate) fn transposed(&mut self, x: Value) -> Result<Value> {
        let rank = self.layout(x)?.rank();
        self.transpose(x, rank - 2, rank - 1)
    }

    /// Keeps a range of one dim of `x`, without a copy. Its gradient is [padded](Self::pad) with zeros.
    ///
    /// ```
    /// # use cudnnxx::{*, graph::*, params::*};
    /// # let mut g = Graph::new();
    /// let x = g.input_spec::<f32>("x", TensorSpec::new::<f32>(Layout::packed([8, 512])?))?;
    /// let result = g.narrow(x, 1, 100..164)?;
    /// assert_eq!(g.layout(result)?.dims(), [8, 64]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    /// It fails if `x` has no such axis, or the range passes its end.
    #[doc(alias = "slice", alias = "split")]
    pub fn narrow(
        &mut self,
        x: impl Into<Value>,
        axis: usize,
        range: Range<usize>,
    ) -> Result<Value> {
        let x = x.into();
        let spec = self.tensor("narrow", x)?.spec;
        let op = Op::Slice { axis, start: range.start };
        let (part, _) = spec.layout.narrow(axis, range)?;
        self.push_op(op, &[("x", x)], spec.data_type, spec.layout.like(part.dims())?)
    }

    /// Repeats `x`, which may be a number, to `dims`, as NumPy broadcasts it. Elementwise readers need no copy.
    ///
    /// ```
    /// # use cudnnxx::{*, graph::*, params::*};
    /// # let mut g = Graph::new();
    /// let x = g.input_spec::<f32>("x", TensorSpec::new::<f32>(Layout::packed([512])?))?;
    /// let result = g.broadcast_to(x, [8, 512])?;
    /// assert_eq!(g.layout(result)?.dims(), [8, 512]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    /// It fails if NumPy would not broadcast it so.
    #[doc(alias = "expand", alias = "fill")]
    pub fn broadcast_to(
        &mut self,
        x: impl Into<Value>,
        dims: impl AsRef<[usize]>,
    ) -> Result<Value> {
        let mut x = x.into();
        let info = self.info("broadcast", x)?;
        let spec = info.spec;
        let rank = spec.layout.broadcast_to(&dims)?.rank();
        let lifted = spec.layout.with_rank(rank)?;
        if !info.is_by_value() && rank > spec.layout.rank() {
            x = self.reshape(x, lifted.dims())?;
        }
        self.push_cast(x, TensorSpec::of(spec.data_type, lifted.like(dims)?))
    }

    /// Pads the last dims of `x`. The result has [`Padding::output_layout`], and the type of `x`.
    ///
    /// ```
    /// # use cudnnxx::{*, graph::*, params::*};
    /// # let mut g = Graph::new();
    /// let x = g.input_spec::<f32>("x", TensorSpec::new::<f32>(Layout::packed([8, 3, 32, 32])?))?;
    /// let result = g.pad(&Padding::new(PaddingMode::Edge, [[1, 1], [2, 2]]), x)?;
    /// assert_eq!(g.layout(result)?.dims(), [8, 3, 34, 36]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    /// It fails if the padding does not suit the dims of `x`.
    pub fn pad(&mut self, padding: &Padding, x: impl Into<Value>) -> Result<Value> {
        let x = x.into();
        let spec = self.tensor("padding", x)?.spec;
        self.push_op(
            Op::Pad(*padding, Pass::Forward),
            &[("x", x)],
            spec.data_type,
            padding.output_layout(&spec.layout)?,
        )
    }

    /// Adds the gradient of the input of [`pad`](Self::pad), from the gradient `dy` of its result.
    ///
    /// ```
    /// # use cudnnxx::{*, graph::*, params::*};
    /// # let mut g = Graph::new();
    /// let dy = g.input_spec::<f32>("dy", TensorSpec::new::<f32>(Layout::packed([8, 3, 34, 36])?))?;
    /// let result = g.pad_backward(&Padding::new(PaddingMode::Edge, [[1, 1], [2, 2]]), dy)?;
    /// assert_eq!(g.layout(result)?.dims(), [8, 3, 32, 32]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    /// It fails if the padding does not suit the dims of `dy`.
    pub fn pad_backward(&mut self, padding: &Padding, dy: impl Into<Value>) -> Result<Value> {
        let dy = dy.into();
        let spec = self.tensor("padding", dy)?.spec;
        let dx = padding.input_layout(&spec.layout)?;
        self.push_op(
            Op::Pad(*padding, Pass::Backward),
            &[("dy", dy)],
            spec.data_type.computed(),
            dx,
        )
    }

    /// Joins tensors of one type along `axis`. Their other dims must be equal.
    ///
    /// ```
    /// # use cudnnxx::{*, graph::*, params::*};
    /// # let mut g = Graph::new();
    /// let a = g.input_spec::<f32>("a", TensorSpec::new::<f32>(Layout::packed([8, 16])?))?;
    /// let b = g.input_spec::<f32>("b", TensorSpec::new::<f32>(Layout::packed([8, 48])?))?;
    /// let result = g.concat(&[a.into(), b.into()], 1)?;
    /// assert_eq!(g.layout(result)?.dims(), [8, 64]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    /// It fails if there is no part or no such axis, or the types or the other dims differ.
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
