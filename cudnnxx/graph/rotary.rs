//! Rotary embedding in a graph.

use super::{Graph, Op, Pass, Value};
use crate::params::Rotary;
use crate::{Error, Result};

const OPERATION: &str = "rotary embedding";

impl Graph {
    /// Turns the first `pairs` pairs of elements of each head of `x`, which is `[batch, heads, tokens, size]`.
    ///
    /// The cosines and the sines are tables of `[positions, pairs]`. `positions` is `[batch, tokens]`,
    /// or `[1, tokens]`; one that is not in the tables gives zeros. Without it, token `t` is at
    /// position `t`, and the tables may also be `[batch, positions, pairs]`.
    ///
    /// ```
    /// # use cudnnxx::{*, graph::*, params::*};
    /// # let mut g = Graph::new();
    /// let x = g.input_spec::<f32>("x", TensorSpec::new::<f32>(Layout::packed([2, 8, 100, 64])?))?;
    /// let cos = g.input_spec::<f32>("cos", TensorSpec::new::<f32>(Layout::packed([100, 32])?))?;
    /// let sin = g.input_spec::<f32>("sin", TensorSpec::new::<f32>(Layout::packed([100, 32])?))?;
    /// let result = g.rotate(Rotary::Halves, x, (cos, sin), None)?;
    /// assert_eq!(g.layout(result)?.dims(), [2, 8, 100, 64]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    /// It fails if the tables or the positions do not fit `x`.
    #[doc(alias = "rope")]
    pub fn rotate(
        &mut self,
        rotary: Rotary,
        x: impl Into<Value>,
        (cos, sin): (impl Into<Value>, impl Into<Value>),
        positions: Option<Value>,
    ) -> Result<Value> {
        self.push_rotation(rotary, Pass::Forward, [x.into(), cos.into(), sin.into()], positions)
    }

    /// Adds the gradient of the input of [`rotate`](Self::rotate), from the gradient `dy` of its
    /// result.
    ///
    /// ```
    /// # use cudnnxx::{*, graph::*, params::*};
    /// # let mut g = Graph::new();
    /// let dy = g.input_spec::<f32>("dy", TensorSpec::new::<f32>(Layout::packed([2, 8, 100, 64])?))?;
    /// let cos = g.input_spec::<f32>("cos", TensorSpec::new::<f32>(Layout::packed([100, 32])?))?;
    /// let sin = g.input_spec::<f32>("sin", TensorSpec::new::<f32>(Layout::packed([100, 32])?))?;
    /// let result = g.rotate_backward(Rotary::Halves, dy, (cos, sin), None)?;
    /// assert_eq!(g.layout(result)?.dims(), [2, 8, 100, 64]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    /// It fails if the tables or the positions do not fit `dy`.
    pub fn rotate_backward(
        &mut self,
        rotary: Rotary,
        dy: impl Into<Value>,
        (cos, sin): (impl Into<Value>, impl Into<Value>),
        positions: Option<Value>,
    ) -> Result<Value> {
        self.push_rotation(rotary, Pass::Backward, [dy.into(), cos.into(), sin.into()], positions)
    }

    pub(crate) fn push_rotation(
        &mut self,
        rotary: Rotary,
        pass: Pass,
        [x, cos, sin]: [Value; 3],
        positions: Option<Value>,
    ) -> Result<Value> {
        let mismatch = |value: Value, expected: std::fmt::Arguments<'_>| {
            let info = &self.values[value.index];
            Err(Error::tensor(
                OPERATION,
                &info.name,
                expected,
                format_args!("{:?}", info.spec.dims()),
            ))
        };
        let spec = self.tensor(OPERATION, x)?.spec;
        let &[batch, _, tokens, size] = spec.dims() else {
            return mismatch(x, format_args!("dims [batch, heads, tokens, size]"));
        };
        let table = self.tensor(OPERATION, cos)?.spec;
        self.expect_dims(OPERATION, sin, table.dims())?;
        let least = if positions.is_some() { 1 } else { tokens };
        let has_rows = |rows: usize, pairs: usize| rows >= least && (1..=size / 2).contains(&pairs);
        match *table.dims() {
            [rows, pairs] if has_rows(rows, pairs) => {}
            [sequences, rows, pairs]
                if positions.is_none()
                    && [1, batch].contains(&sequences)
                    && has_rows(rows, pairs) => {}
            _ => {
                return mismatch(
                    cos,
                    format_args!("at least {least} positions, of 1 to {} pairs", size / 2),
                );
            }
        }
        let mut inputs = vec![("x", x), ("cos", cos), ("sin", sin)];
        if let Some(positions) = positions {
            let is_shared = self.layout(positions)?.dims().first() == Some(&1);
            self.expect_dims(OPERATION, positions, &[if is_shared { 1 } else { batch }, tokens])?;
            self.expect_indices(OPERATION, positions)?;
            inputs.push(("positions", positions));
        }
        self.push_op(
            Op::Rotate(rotary, pass),
            &inputs,
            spec.data_type.computed(),
            spec.layout.like(spec.dims())?,
        )
    }
}
