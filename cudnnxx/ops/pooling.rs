//! One-call pooling.

use super::recipe::Recipe;
use crate::{AsTensor, AsTensorMut, Cudnn, Float, Pooling, Result};

impl Cudnn {
    /// Pools `x` into `y`.
    pub fn pool<T: Float>(
        &self,
        pooling: &Pooling,
        x: &dyn AsTensor<T>,
        y: &mut dyn AsTensorMut<T>,
    ) -> Result<()> {
        self.run(self.call("pooling").input("x", x)?.output("y", y)?, pooling, forward)
    }

    /// The gradient `dx`, from the forward call's `x` and `y`, and the gradient `dy`.
    pub fn pool_backward<T: Float>(
        &self,
        pooling: &Pooling,
        x: &dyn AsTensor<T>,
        y: &dyn AsTensor<T>,
        dy: &dyn AsTensor<T>,
        dx: &mut dyn AsTensorMut<T>,
    ) -> Result<()> {
        let mut call = self.call("pooling backward");
        self.run(
            call.input("x", x)?.input("y", y)?.input("dy", dy)?.output("dx", dx)?,
            pooling,
            backward,
        )
    }
}

fn forward(r: &mut Recipe<'_>, pooling: &Pooling) -> Result<()> {
    let [x, y] = r.given.operands(["x", "y"])?;
    y.expect_dims(pooling.output_layout(x.layout())?.dims())?;
    let x = r.read(x);
    let pooled = r.pool(pooling, x)?;
    r.write(pooled, y)
}

fn backward(r: &mut Recipe<'_>, pooling: &Pooling) -> Result<()> {
    let [x, y, dy, dx] = r.given.operands(["x", "y", "dy", "dx"])?;
    y.expect_dims(pooling.output_layout(x.layout())?.dims())?;
    dx.expect_dims(x.dims())?;
    let [x, dy] = [x, dy].map(|slot| r.read(slot));
    let gradient = r.pool_backward(pooling, x, dy)?;
    r.write(gradient, dx)
}
