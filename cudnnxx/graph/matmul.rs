//! Matrix products in a graph.

use super::{Graph, Op, Value};
use crate::params::product_dims;
use crate::{Layout, Result};

impl Graph {
    /// `[batch..., m, k]` times `[batch..., k, n]`. Batch dims of size 1 are broadcast.
    pub fn matmul(&mut self, a: impl Into<Value>, b: impl Into<Value>) -> Result<Value> {
        let (a, b) = (a.into(), b.into());
        let [left, right] = self.factors("matmul", a, b)?;
        let dims =
            product_dims((&left.name, &left.spec.layout), (&right.name, &right.spec.layout))?;
        let data_type = left.spec.data_type.accumulator();
        self.push_op(Op::Matmul, &[("a", a), ("b", b)], data_type, Layout::packed(dims)?)
    }
}
