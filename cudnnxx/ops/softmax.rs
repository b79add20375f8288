//! One-call softmax.

use super::recipe::Recipe;
use crate::params::Softmax;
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
    let [x] = r.inputs(["x"])?;
    let y = r.softmax(softmax, x)?;
    r.give("y", y)
}

fn backward(r: &mut Recipe<'_>, softmax: &Softmax) -> Result<()> {
    let [y, dy] = r.inputs(["y", "dy"])?;
    let dx = r.softmax_backward(softmax, y, dy)?;
    r.give("dx", dx)
}
