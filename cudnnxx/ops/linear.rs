//! One-call linear layers.

use smallvec::SmallVec;

use super::convolution::Convolve;
use super::epilogue::EpilogueKey;
use super::recipe::{Recipe, Route, Slot};
use crate::layout::{Dims, expect_dims};
use crate::params::Direction;
use crate::{AsTensor, AsTensorMut, Convolution, Cudnn, Epilogue, Error, Float, Format, Result};

impl Cudnn {
    /// `y = epilogue(x wᵀ)`, where `x` is `[..., in]`, `w` is `[out, in]` and `y` is `[..., out]`.
    pub fn linear<T: Float>(
        &self,
        x: &dyn AsTensor<T>,
        w: &dyn AsTensor<T>,
        epilogue: &Epilogue<'_, T>,
        y: &mut dyn AsTensorMut<T>,
    ) -> Result<()> {
        let mut operands = SmallVec::new();
        let epilogue = epilogue.lend(self.lend(Linear::OPERATION), &mut operands, [x, w], y)?;
        self.run(&Linear(epilogue), &operands, &[])
    }
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Linear(EpilogueKey);

impl Recipe for Linear {
    const OPERATION: &'static str = "linear";

    /// Runs as a 1x1 convolution, which unlike cuDNN's matmul is precompiled and can be exact.
    fn build(&self, route: &mut Route, operands: &[Slot]) -> Result<()> {
        let (x, w, y) = (operands[0], operands[1], operands[2]);
        let &[outputs, inputs] = w.spec.dims() else {
            return Err(Error::tensor(Self::OPERATION, "w", "dims [out, in]", w.layout()));
        };
        let Some((_, batch)) = x.spec.dims().split_last().filter(|(last, _)| **last == inputs)
        else {
            return Err(Error::tensor(
                Self::OPERATION,
                "x",
                format_args!("a last dim of {inputs}"),
                x.layout(),
            ));
        };
        let dims: Dims = batch.iter().copied().chain([outputs]).collect();
        expect_dims(Self::OPERATION, "y", y.layout(), &dims)?;

        let rows = batch.iter().product();
        let images =
            |slot: Slot, rows, channels| slot.view(slot.layout().reshape([rows, channels, 1, 1])?);
        let mut epilogue = self.0.slots(&operands[3..]);
        if let Some(residual) = &mut epilogue.residual {
            expect_dims(Self::OPERATION, "residual", residual.layout(), &dims)?;
            *residual = images(route.plain_input(*residual, Format::RowMajor)?, rows, outputs)?;
        }
        let x = images(route.plain_input(x, Format::RowMajor)?, rows, inputs)?;
        let w = images(w, outputs, inputs)?;
        route.plain_output(y, Format::RowMajor, |route, y| {
            let y = images(y, rows, outputs)?;
            if let Some(bias) = &mut epilogue.bias {
                *bias =
                    bias.view(y.layout().per_channel(Self::OPERATION, "bias", bias.layout())?)?;
            }
            Convolve { conv: Convolution::new(), direction: Direction::Forward }.route(
                route,
                [x, w, y],
                epilogue,
            )
        })
    }
}
