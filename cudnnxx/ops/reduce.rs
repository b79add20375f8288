//! One-call reductions.

use super::recipe::Recipe;
use crate::descriptor::reduce::check_reduction;
use crate::params::Reduction;
use crate::{AsTensor, AsTensorMut, Cudnn, Float, Index, Result};

impl Cudnn {
    /// Reduces `x` over the dims that are 1 in `y`, which may be `f32` for a 16-bit `x`.
    ///
    /// ```no_run
    /// # use cudnnxx::{*, ops::*, params::*};
    /// # let dnn = &Cudnn::new(0)?;
    /// let x = Tensor::<f32>::zeros(dnn, Layout::packed([8, 64, 100])?)?;
    /// let mut y = Tensor::<f32>::zeros(dnn, Layout::packed([8, 1, 100])?)?;
    /// dnn.reduce(Reduction::Mean, &x, &mut y)?;
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    /// It fails if a dim of `y` is neither 1 nor that of `x`.
    pub fn reduce<T: Float, U: Float<Compute = T::Compute>>(
        &self,
        reduction: Reduction,
        x: &dyn AsTensor<T>,
        y: &mut dyn AsTensorMut<U>,
    ) -> Result<()> {
        self.run(self.call("reduction").input("x", x)?.output("y", y)?, &reduction, reduce)
    }

    /// Writes to `y` the position of the largest element of `x` along `axis`. `y` has that dim with
    /// size 1, or lacks it.
    ///
    /// The first of equal elements wins, and NaN counts as the largest.
    ///
    /// ```no_run
    /// # use cudnnxx::{*, ops::*, params::*};
    /// # let dnn = &Cudnn::new(0)?;
    /// let logits = Tensor::<f32>::zeros(dnn, Layout::packed([8, 1000])?)?;
    /// let mut classes = Tensor::<i64>::zeros(dnn, Layout::packed([8])?)?;
    /// dnn.argmax(&logits, 1, &mut classes)?;
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    /// It fails if `y` has other dims; or if that dim of `x` is missing or empty.
    pub fn argmax<T: Float, I: Index>(
        &self,
        x: &dyn AsTensor<T>,
        axis: usize,
        y: &mut dyn AsTensorMut<I>,
    ) -> Result<()> {
        self.run(
            self.call("argmax").input("x", x)?.output("y", y)?,
            &(Reduction::Max, axis),
            extreme,
        )
    }

    /// Writes to `y` the position of the smallest element of `x` along `axis`. `y` has that dim
    /// with size 1, or lacks it.
    ///
    /// The first of equal elements wins, and NaN counts as the smallest.
    ///
    /// ```no_run
    /// # use cudnnxx::{*, ops::*, params::*};
    /// # let dnn = &Cudnn::new(0)?;
    /// let distances = Tensor::<f32>::zeros(dnn, Layout::packed([8, 1000])?)?;
    /// let mut nearest = Tensor::<i64>::zeros(dnn, Layout::packed([8])?)?;
    /// dnn.argmin(&distances, 1, &mut nearest)?;
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    /// It fails if `y` has other dims; or if that dim of `x` is missing or empty.
    pub fn argmin<T: Float, I: Index>(
        &self,
        x: &dyn AsTensor<T>,
        axis: usize,
        y: &mut dyn AsTensorMut<I>,
    ) -> Result<()> {
        self.run(
            self.call("argmin").input("x", x)?.output("y", y)?,
            &(Reduction::Min, axis),
            extreme,
        )
    }

    /// Computes the gradient `dbias` of the bias of a convolution, or of a transposed one.
    ///
    /// `dy` is `[batch, channels, spatial...]`, and `dbias` is `[channels]`.
    ///
    /// ```no_run
    /// # use cudnnxx::{*, ops::*, params::*};
    /// # let dnn = &Cudnn::new(0)?;
    /// let dy = Tensor::<f32>::zeros(dnn, Layout::packed([8, 64, 30, 30])?)?;
    /// let mut dbias = Tensor::<f32>::zeros(dnn, Layout::packed([64])?)?;
    /// dnn.conv_backward_bias(&dy, &mut dbias)?;
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    /// It fails if `dbias` does not have one element for each channel.
    pub fn conv_backward_bias<T: Float>(
        &self,
        dy: &dyn AsTensor<T>,
        dbias: &mut dyn AsTensorMut<T>,
    ) -> Result<()> {
        let mut call = self.call("convolution backward bias");
        self.run(call.input("dy", dy)?.output("dbias", dbias)?, &(), sum_channels)
    }
}

fn reduce(r: &mut Recipe<'_>, &reduction: &Reduction) -> Result<()> {
    let [x, y] = r.given.operands(["x", "y"])?;
    check_reduction(reduction, x, y)?;
    let x = r.read(x);
    let result = r.reduce_to(reduction, x, y.dims())?;
    r.write(result, y)
}

fn sum_channels(r: &mut Recipe<'_>, (): &()) -> Result<()> {
    let [dy, dbias] = r.given.operands(["dy", "dbias"])?;
    if dy.rank() < 2 {
        return Err(dy.mismatch("a batch and channels"));
    }
    let dbias = dbias.shaped_as(&dy.layout().channel_dims())?;
    let dy = r.read(dy);
    r.write_sum(dy, dbias)
}

fn extreme(r: &mut Recipe<'_>, &(reduction, axis): &(Reduction, usize)) -> Result<()> {
    let [x] = r.inputs(["x"])?;
    let positions = r.push_extreme(reduction, x, axis)?;
    r.give_shaped("y", positions)
}
