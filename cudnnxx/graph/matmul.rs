//! Matrix products in a graph.

use super::{Graph, Op, Value};
use crate::layout::broadcast_dims;
use crate::{Error, Layout, Result};

impl Graph {
    /// `[batch..., m, k]` times `[batch..., k, n]`. Batch dims of size 1 are broadcast.
    pub fn matmul(&mut self, a: impl Into<Value>, b: impl Into<Value>) -> Result<Value> {
        let (a, b) = (a.into(), b.into());
        let [left, right] = self.factors("matmul", a, b)?;
        let [left_batch @ .., m, k] = left.spec.dims() else {
            return Err(Error::tensor("matmul", &left.name, "at least 2 dims", left.spec.layout));
        };
        let dims = match right.spec.dims() {
            [right_batch @ .., rows, n] if rows == k => broadcast_dims(left_batch, right_batch)
                .map(|batch| batch.into_iter().chain([*m, *n]).collect::<Vec<_>>()),
            _ => None,
        };
        let dims = dims.ok_or_else(|| {
            let expected = format_args!("batch dims {left_batch:?}, then {k} rows");
            Error::tensor("matmul", &right.name, expected, format_args!("{:?}", right.spec.dims()))
        })?;
        let data_type = left.spec.data_type.accumulator();
        self.push_op(Op::Matmul, &[("a", a), ("b", b)], data_type, Layout::packed(dims)?)
    }
}
