//! One-call reductions.

use super::recipe::Recipe;
use crate::descriptor::reduce::check_reduction;
use crate::params::Reduction;
use crate::{AsTensor, AsTensorMut, Cudnn, Float, Index, Result};

impl Cudnn {
    /// Reduces `x` over the dims that are 1 in `y`, which may be `f32` for a 16-bit `x`.
    pub fn reduce<T: Float, U: Float<Compute = T::Compute>>(
        &self,
        reduction: Reduction,
        x: &dyn AsTensor<T>,
        y: &mut dyn AsTensorMut<U>,
    ) -> Result<()> {
        self.run(self.call("reduction").input("x", x)?.output("y", y)?, &reduction, reduce)
    }

    /// The position of the largest element of `x` along `axis`, which `y` has with size 1 or lacks.
    ///
    /// The first of equal elements wins, and NaN counts as the largest. It fails if that dim is empty.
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

    /// Like [`argmax`](Self::argmax), for the smallest element. NaN counts as the smallest.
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

    /// The gradient of a convolution's bias, or of a transposed one's.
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
