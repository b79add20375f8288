//! One-call pooling and softmax.

use crate::descriptor::route::{Factors, Route};
use crate::descriptor::{softmax_backward, softmax_forward};
use crate::params::{PoolingMode, Softmax};
use crate::{AsTensor, AsTensorMut, Blend, Cudnn, Float, Pooling, Result};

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

    /// The softmax, or log-softmax, of `x`.
    pub fn softmax<T: Float>(
        &self,
        softmax: &Softmax,
        x: &dyn AsTensor<T>,
        y: &mut dyn AsTensorMut<T>,
    ) -> Result<()> {
        softmax_forward(self, softmax, Blend::REPLACE, x, y)
    }

    /// The gradient `dx`, from the forward result `y` and its gradient `dy`.
    pub fn softmax_backward<T: Float>(
        &self,
        softmax: &Softmax,
        y: &dyn AsTensor<T>,
        dy: &dyn AsTensor<T>,
        dx: &mut dyn AsTensorMut<T>,
    ) -> Result<()> {
        softmax_backward(self, softmax, Blend::REPLACE, y, dy, dx)
    }
}

fn forward(route: &mut Route, _: &Cudnn, pooling: &Pooling) -> Result<()> {
    route.pool(pooling, route.operands(["x", "y"])?, Factors::REPLACE)
}

fn backward(route: &mut Route, dnn: &Cudnn, &(mut pooling): &Pooling) -> Result<()> {
    if pooling.mode == PoolingMode::Max && dnn.options().deterministic {
        pooling.mode = PoolingMode::MaxDeterministic;
    }
    route.pool_backward(&pooling, route.operands(["x", "y", "dy", "dx"])?, Factors::REPLACE)
}
