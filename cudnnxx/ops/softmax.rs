//! One-call softmax.

use super::recipe::Recipe;
use crate::params::Softmax;
use crate::{AsTensor, AsTensorMut, Cudnn, Float, Result};

impl Cudnn {
    /// Computes the softmax of `x`, or its logarithm, into `y`, which has the same dims.
    ///
    /// ```no_run
    /// # use cudnnxx::{*, ops::*, params::*};
    /// # let dnn = &Cudnn::new(0)?;
    /// let x = Tensor::<f32>::zeros(dnn, Layout::packed([8, 1000])?)?;
    /// let mut y = Tensor::<f32>::zeros(dnn, Layout::packed([8, 1000])?)?;
    /// dnn.softmax(&Softmax::over(1), &x, &mut y)?;
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    /// It fails if `y` has other dims; or if `x` has no such axis.
    pub fn softmax<T: Float>(
        &self,
        softmax: &Softmax,
        x: &dyn AsTensor<T>,
        y: &mut dyn AsTensorMut<T>,
    ) -> Result<()> {
        self.run(self.call("softmax").input("x", x)?.output("y", y)?, softmax, forward)
    }

    /// Computes the gradient `dx` of the input of [`softmax`](Self::softmax), from its result `y`
    /// and the gradient `dy` of that. All three have the same dims.
    ///
    /// ```no_run
    /// # use cudnnxx::{*, ops::*, params::*};
    /// # let dnn = &Cudnn::new(0)?;
    /// let y = Tensor::<f32>::zeros(dnn, Layout::packed([8, 1000])?)?;
    /// let dy = Tensor::<f32>::zeros(dnn, Layout::packed([8, 1000])?)?;
    /// let mut dx = Tensor::<f32>::zeros(dnn, Layout::packed([8, 1000])?)?;
    /// dnn.softmax_backward(&Softmax::over(1), &y, &dy, &mut dx)?;
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    /// It fails if the dims differ; or if there is no such axis.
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
