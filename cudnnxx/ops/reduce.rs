//! One-call reductions.

use super::recipe::Recipe;
use crate::descriptor::reduce::check_reduction;
use crate::params::Reduction;
use crate::{AsTensor, AsTensorMut, Cudnn, Float, Result};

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
