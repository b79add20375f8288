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

    /// The gradient of the input of [`rotate`](Self::rotate), from that of its result.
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
