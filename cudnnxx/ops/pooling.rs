//! One-call pooling.

use super::recipe::{Recipe, Route, Slot};
use crate::descriptor::pooling::forward_kernel;
use crate::layout::expect_dims;
use crate::{AsTensor, AsTensorMut, Blend, Cudnn, Float, Pooling, Result};

impl Cudnn {
    /// Pools `x` into `y`.
    pub fn pool<T: Float>(
        &self,
        pooling: &Pooling,
        x: &dyn AsTensor<T>,
        y: &mut dyn AsTensorMut<T>,
    ) -> Result<()> {
        let lend = self.lend(Pooling::OPERATION);
        self.run(pooling, &[lend.input("x", x)?, lend.output("y", y)?], &[])
    }
}

impl Recipe for Pooling {
    const OPERATION: &'static str = "pooling";

    fn build(&self, route: &mut Route, operands: &[Slot]) -> Result<()> {
        let (x, y) = (operands[0], operands[1]);
        expect_dims(Self::OPERATION, "y", y.layout(), self.output_layout(x.layout())?.dims())?;
        // cuDNN tells of a layout that it cannot pool only at launch, so it gets plain ones.
        let format = x.layout().format();
        let x = route.plain_input(x, format)?;
        route.plain_output(y, format, |route, y| {
            route.blended(forward_kernel(self, x.spec, y.spec)?, &[x, y], Blend::REPLACE)
        })
    }
}
