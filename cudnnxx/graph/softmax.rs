//! Softmax in a graph.

use super::{Graph, Value};
use crate::Result;
use crate::layout::Dims;
use crate::params::{Reduction, Softmax, UnaryOp};

impl Graph {
    /// Adds the softmax of `x`, or its logarithm. The result has the dims of `x`.
    ///
    /// ```
    /// # use cudnnxx::{*, graph::*, params::*};
    /// # let mut g = Graph::new();
    /// let x = g.input_spec::<f32>("x", TensorSpec::new::<f32>(Layout::packed([8, 1000])?))?;
    /// let result = g.softmax(&Softmax::over(1), x)?;
    /// assert_eq!(g.layout(result)?.dims(), [8, 1000]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    /// It fails if `x` has no such axis.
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

    /// Adds the gradient of the input of [`softmax`](Self::softmax), from its result `y` and the
    /// gradient `dy` of that.
    ///
    /// ```
    /// # use cudnnxx::{*, graph::*, params::*};
    /// # let mut g = Graph::new();
    /// let y = g.input_spec::<f32>("y", TensorSpec::new::<f32>(Layout::packed([8, 1000])?))?;
    /// let dy = g.input_spec::<f32>("dy", TensorSpec::new::<f32>(Layout::packed([8, 1000])?))?;
    /// let result = g.softmax_backward(&Softmax::over(1), y, dy)?;
    /// assert_eq!(g.layout(result)?.dims(), [8, 1000]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    /// It fails if the dims differ, or there is no such axis.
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
