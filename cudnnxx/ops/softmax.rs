//! One-call softmax.

use super::recipe::Recipe;
use crate::layout::Dims;
use crate::params::{Reduction, Softmax, UnaryOp};
use crate::{AsTensor, AsTensorMut, Cudnn, Float, Result};

impl Cudnn {
    /// The softmax, or log-softmax, of `x`.
    pub fn softmax<T: Float>(
        &self,
        softmax: &Softmax,
        x: &dyn AsTensor<T>,
        y: &mut dyn AsTensorMut<T>,
    ) -> Result<()> {
        self.run(self.call("softmax").input("x", x)?.output("y", y)?, softmax, forward)
    }

    /// The gradient `dx`, from the forward result `y` and its gradient `dy`.
    pub fn softmax_backward<T: Float>(
        &self,
        softmax: &Softmax,
        y: &dyn AsTensor<T>,
        dy: &dyn AsTensor<T>,
        dx: &mut dyn AsTensorMut<T>,
    ) -> Result<()> {
        let mut call = self.call("softmax backward");
        self.run(call.input("y", y)?.input("dy", dy)?.output("dx", dx)?, softmax, backward)
    }
}

fn forward(r: &mut Recipe<'_>, softmax: &Softmax) -> Result<()> {
    let [x, y] = r.given.operands(["x", "y"])?;
    y.expect_dims(x.dims())?;
    let axes: Dims = softmax.axes(x.layout())?.collect();
    if x.is_empty() {
        return Ok(());
    }
    let x = r.read(x);
    let largest = r.reduce(Reduction::Max, x, &axes)?;
    let shifted = r.sub(x, largest)?;
    let powers = r.unary(UnaryOp::Exp, shifted)?;
    let sum = r.reduce(Reduction::Sum, powers, &axes)?;
    let result = if softmax.log {
        let logarithm = r.unary(UnaryOp::Log, sum)?;
        r.sub(shifted, logarithm)?
    } else {
        let inverse = r.unary(UnaryOp::Reciprocal, sum)?;
        r.mul(powers, inverse)?
    };
    r.write(result, y)
}

fn backward(r: &mut Recipe<'_>, softmax: &Softmax) -> Result<()> {
    let [y, dy, dx] = r.given.operands(["y", "dy", "dx"])?;
    [dx, dy].iter().try_for_each(|slot| slot.expect_dims(y.dims()))?;
    let axes: Dims = softmax.axes(y.layout())?.collect();
    let [y, dy] = [y, dy].map(|slot| r.read(slot));
    let result = if softmax.log {
        let sum = r.reduce(Reduction::Sum, dy, axes)?;
        let probabilities = r.unary(UnaryOp::Exp, y)?;
        let shares = r.mul(probabilities, sum)?;
        r.sub(dy, shares)?
    } else {
        let terms = r.mul(dy, y)?;
        let sum = r.reduce(Reduction::Sum, terms, axes)?;
        let centred = r.sub(dy, sum)?;
        r.mul(centred, y)?
    };
    r.write(result, dx)
}
