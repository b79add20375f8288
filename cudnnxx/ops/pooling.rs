//! One-call pooling.

use super::recipe::Recipe;
use crate::{AsTensor, AsTensorMut, Cudnn, Float, Index, Pooling, Result};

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

    /// Max pooling that also writes where each maximum is: its row-major position among the spatial dims, as PyTorch counts it.
    #[doc(alias = "return_indices")]
    pub fn max_pool_with_positions<T: Float, I: Index>(
        &self,
        pooling: &Pooling,
        x: &dyn AsTensor<T>,
        y: &mut dyn AsTensorMut<T>,
        positions: &mut dyn AsTensorMut<I>,
    ) -> Result<()> {
        let mut call = self.call("pooling");
        self.run(
            call.input("x", x)?.output("y", y)?.output("positions", positions)?,
            pooling,
            with_positions,
        )
    }

    /// The gradient `dx` of [`max_pool_with_positions`](Self::max_pool_with_positions). A position that is not in its window adds nothing.
    pub fn max_pool_backward_at<T: Float, I: Index>(
        &self,
        pooling: &Pooling,
        positions: &dyn AsTensor<I>,
        dy: &dyn AsTensor<T>,
        dx: &mut dyn AsTensorMut<T>,
    ) -> Result<()> {
        let mut call = self.call("pooling backward");
        self.run(
            call.input("positions", positions)?.input("dy", dy)?.output("dx", dx)?,
            pooling,
            backward_at,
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

fn with_positions(r: &mut Recipe<'_>, pooling: &Pooling) -> Result<()> {
    let [x] = r.inputs(["x"])?;
    let (y, positions) = r.max_pool_with_positions(pooling, x)?;
    r.give("y", y)?;
    r.give("positions", positions)
}

fn backward_at(r: &mut Recipe<'_>, pooling: &Pooling) -> Result<()> {
    let [positions, dy] = r.inputs(["positions", "dy"])?;
    let [dx] = r.given.operands(["dx"])?;
    let gradient = r.max_pool_backward_at(pooling, positions, dy, dx.dims())?;
    r.write(gradient, dx)
}
