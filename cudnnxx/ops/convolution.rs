//! One-call convolution.

use super::epilogue;
use super::recipe::Recipe;
use crate::params::Direction;
use crate::{Activation, AsTensor, AsTensorMut, Convolution, Cudnn, Epilogue, Float, Result};

impl Cudnn {
    /// The convolution of `x` with the filter `w`.
    #[inline]
    pub fn conv<T: Float>(
        &self,
        conv: &Convolution,
        x: &dyn AsTensor<T>,
        w: &dyn AsTensor<T>,
        y: &mut dyn AsTensorMut<T>,
    ) -> Result<()> {
        self.conv_fused(conv, x, w, None, y)
    }

    /// A convolution with a bias, a residual or an activation, in one kernel where cuDNN has one.
    #[inline]
    pub fn conv_fused<'e, T: Float>(
        &self,
        conv: &Convolution,
        x: &dyn AsTensor<T>,
        w: &dyn AsTensor<T>,
        epilogue: impl Into<Option<&'e Epilogue<'e, T>>>,
        y: &mut dyn AsTensorMut<T>,
    ) -> Result<()> {
        self.convolve(conv, Direction::Forward, [("x", x), ("w", w)], epilogue.into(), ("y", y))
    }

    /// The gradient of a convolution's input.
    pub fn conv_backward_data<T: Float>(
        &self,
        conv: &Convolution,
        dy: &dyn AsTensor<T>,
        w: &dyn AsTensor<T>,
        dx: &mut dyn AsTensorMut<T>,
    ) -> Result<()> {
        self.convolve(conv, Direction::BackwardData, [("dy", dy), ("w", w)], None, ("dx", dx))
    }

    /// The gradient of a convolution's filter.
    pub fn conv_backward_filter<T: Float>(
        &self,
        conv: &Convolution,
        x: &dyn AsTensor<T>,
        dy: &dyn AsTensor<T>,
        dw: &mut dyn AsTensorMut<T>,
    ) -> Result<()> {
        self.convolve(conv, Direction::BackwardFilter, [("x", x), ("dy", dy)], None, ("dw", dw))
    }

    /// The transpose of `conv`, with `w` of `[input channels, output channels / groups, size...]`.
    ///
    /// `y` has [`Convolution::transposed_output_layout`], or is less than a stride larger in each
    /// spatial dim, which is PyTorch's `output_padding`.
    pub fn conv_transpose<'e, T: Float>(
        &self,
        conv: &Convolution,
        x: &dyn AsTensor<T>,
        w: &dyn AsTensor<T>,
        epilogue: impl Into<Option<&'e Epilogue<'e, T>>>,
        y: &mut dyn AsTensorMut<T>,
    ) -> Result<()> {
        self.convolve(
            conv,
            Direction::BackwardData,
            [("x", x), ("w", w)],
            epilogue.into(),
            ("y", y),
        )
    }

    /// The gradient of a transposed convolution's input.
    pub fn conv_transpose_backward_data<T: Float>(
        &self,
        conv: &Convolution,
        dy: &dyn AsTensor<T>,
        w: &dyn AsTensor<T>,
        dx: &mut dyn AsTensorMut<T>,
    ) -> Result<()> {
        self.convolve(conv, Direction::Forward, [("dy", dy), ("w", w)], None, ("dx", dx))
    }

    /// The gradient of a transposed convolution's filter.
    pub fn conv_transpose_backward_filter<T: Float>(
        &self,
        conv: &Convolution,
        x: &dyn AsTensor<T>,
        dy: &dyn AsTensor<T>,
        dw: &mut dyn AsTensorMut<T>,
    ) -> Result<()> {
        self.convolve(conv, Direction::BackwardFilter, [("dy", dy), ("x", x)], None, ("dw", dw))
    }

    #[inline]
    fn convolve<T: Float>(
        &self,
        conv: &Convolution,
        direction: Direction,
        [first, second]: [(&'static str, &dyn AsTensor<T>); 2],
        epilogue: Option<&Epilogue<'_, T>>,
        output: (&'static str, &mut dyn AsTensorMut<T>),
    ) -> Result<()> {
        let mut call = self.call(direction.operation());
        let activation = Epilogue::lend(
            epilogue,
            call.input(first.0, first.1)?.input(second.0, second.1)?.output(output.0, output.1)?,
        )?;
        self.run(&call, &(*conv, direction, activation), convolve)
    }
}

fn convolve(
    r: &mut Recipe<'_>,
    &(conv, direction, activation): &(Convolution, Direction, Activation),
) -> Result<()> {
    let [a, b, result] = [0, 1, 2].map(|position| r.given.slots[position]);
    let [x, w, y] = direction.arrange([a, b, result]);
    y.expect_dims(conv.output_layout(x.layout(), w.layout())?.dims())?;
    let factors = [r.read(a), r.read(b)];
    let product =
        r.push_convolution(&conv, direction, factors, result.layout().like(result.dims())?)?;
    epilogue::finish(r, product, activation, result, 1)
}
