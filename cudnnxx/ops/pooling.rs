//! One-call pooling.

use super::recipe::Recipe;
use crate::{AsTensor, AsTensorMut, Cudnn, Float, Index, Pooling, Result};

impl Cudnn {
    /// Pools `x`, which is `[batch, channels, spatial...]`, into `y`, which has the dims of
    /// [`Pooling::output_layout`].
    ///
    /// ```no_run
    /// # use cudnnxx::{*, ops::*, params::*};
    /// # let dnn = &Cudnn::new(0)?;
    /// let x = Tensor::<f32>::zeros(dnn, Layout::packed([8, 64, 32, 32])?)?;
    /// let mut y = Tensor::<f32>::zeros(dnn, Layout::packed([8, 64, 16, 16])?)?;
    /// dnn.pool(&Pooling::max([2, 2]), &x, &mut y)?;
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    /// It fails if the dims of a tensor do not fit the others; or if the window does not suit the
    /// input.
    pub fn pool<T: Float>(
        &self,
        pooling: &Pooling,
        x: &dyn AsTensor<T>,
        y: &mut dyn AsTensorMut<T>,
    ) -> Result<()> {
        self.run(self.call("pooling").input("x", x)?.output("y", y)?, pooling, forward)
    }

    /// Computes the gradient `dx` of the input `x` of [`pool`](Self::pool), from its result `y` and
    /// the gradient `dy` of that.
    ///
    /// ```no_run
    /// # use cudnnxx::{*, ops::*, params::*};
    /// # let dnn = &Cudnn::new(0)?;
    /// let x = Tensor::<f32>::zeros(dnn, Layout::packed([8, 64, 32, 32])?)?;
    /// let y = Tensor::<f32>::zeros(dnn, Layout::packed([8, 64, 16, 16])?)?;
    /// let dy = Tensor::<f32>::zeros(dnn, Layout::packed([8, 64, 16, 16])?)?;
    /// let mut dx = Tensor::<f32>::zeros(dnn, Layout::packed([8, 64, 32, 32])?)?;
    /// dnn.pool_backward(&Pooling::max([2, 2]), &x, &y, &dy, &mut dx)?;
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    /// It fails if the dims of a tensor do not fit the others; or if the window does not suit the
    /// input.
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

    /// Max-pools `x` into `y`, and writes where each maximum is to `positions`, which has the dims
    /// of `y`.
    ///
    /// A position is row-major among the spatial dims of `x`, as PyTorch counts it.
    ///
    /// ```no_run
    /// # use cudnnxx::{*, ops::*, params::*};
    /// # let dnn = &Cudnn::new(0)?;
    /// let x = Tensor::<f32>::zeros(dnn, Layout::packed([8, 64, 32, 32])?)?;
    /// let mut y = Tensor::<f32>::zeros(dnn, Layout::packed([8, 64, 16, 16])?)?;
    /// let mut positions = Tensor::<i64>::zeros(dnn, Layout::packed([8, 64, 16, 16])?)?;
    /// dnn.max_pool_with_positions(&Pooling::max([2, 2]), &x, &mut y, &mut positions)?;
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    /// It fails if the dims of a tensor do not fit the others; or if the window does not suit the
    /// input.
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

    /// Computes the gradient `dx` of the input of
    /// [`max_pool_with_positions`](Self::max_pool_with_positions), from its `positions` and the
    /// gradient `dy` of its result.
    ///
    /// A position that is not in its window adds nothing.
    ///
    /// ```no_run
    /// # use cudnnxx::{*, ops::*, params::*};
    /// # let dnn = &Cudnn::new(0)?;
    /// let positions = Tensor::<i64>::zeros(dnn, Layout::packed([8, 64, 16, 16])?)?;
    /// let dy = Tensor::<f32>::zeros(dnn, Layout::packed([8, 64, 16, 16])?)?;
    /// let mut dx = Tensor::<f32>::zeros(dnn, Layout::packed([8, 64, 32, 32])?)?;
    /// dnn.max_pool_backward_at(&Pooling::max([2, 2]), &positions, &dy, &mut dx)?;
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    /// It fails if the dims of a tensor do not fit the others; or if the window does not suit the
    /// input.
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
