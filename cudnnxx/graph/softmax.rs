//! Softmax in a graph.

use super::{Graph, Value};
use crate::Result;
use crate::layout::Dims;
use crate::params::{Reduction, Softmax, UnaryOp};

impl Graph {
    /// The softmax of `x`, or its logarithm. The result has the dims of `x`.
    pub fn softmax(&mut self, softmax: &Softmax, x: impl Into<Value>) -> Result<Value> {
        let x = x.into();
        let layout = self.tensor("softmax", x)?.spec.layout;
        let axes: Dims = softmax.axes(&layout)?.collect();
        if layout.is_empty() {
            return self.unary(UnaryOp::Identity, x);
        }
        let largest = self.reduce(Reduction::Max, x, &axes)?;
        let shifted = self.sub(x, largest)?;
        let powers = self.unary(UnaryOp::Exp, shifted)?;
        let sum = self.reduce(Reduction::Sum, powers, &axes)?;
        if softmax.log {
            let logarithm = self.unary(UnaryOp::Log, sum)?;
            return self.sub(shifted, logarithm);
        }
        let inverse = self.unary(UnaryOp::Reciprocal, sum)?;
        self.mul(powers, inverse)
    }

    /// The gradient of the input of [`softmax`](Self::softmax), from its result `y` and the gradient of that.
    pub fn softmax_backward(
        &mut self,
        softmax: &Softmax,
        y: impl Into<Value>,
        dy: impl Into<Value>,
    ) -> Result<Value> {
        let [y, dy] = [y.into(), dy.into()];
        let layout = self.tensor("softmax backward", y)?.spec.layout;
        self.expect_dims("softmax backward", dy, layout.dims())?;
        let axes: Dims = softmax.axes(&layout)?.collect();
        if softmax.log {
            let sum = self.reduce(Reduction::Sum, dy, axes)?;
            let probabilities = self.unary(UnaryOp::Exp, y)?;
            let shares = self.mul(probabilities, sum)?;
            return self.sub(dy, shares);
        }
        let terms = self.mul(dy, y)?;
        let sum = self.reduce(Reduction::Sum, terms, axes)?;
        let centred = self.sub(dy, sum)?;
        self.mul(centred, y)
    }
}
