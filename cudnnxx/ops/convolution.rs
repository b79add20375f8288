//! One-call convolution.

use super::epilogue;
use super::recipe::Recipe;
use crate::params::Direction;
use crate::{Activation, AsTensor, AsTensorMut, Convolution, Cudnn, Epilogue, Float, Result};

impl Cudnn {
    /// Convolves `x` with the filter `w`, into `y`.
    ///
    /// `x` is `[batch, channels, spatial...]` with 1 to 3 spatial dims, `w` is
    /// `[filters, channels / groups, size...]`, and `y` has the dims of
    /// [`Convolution::output_layout`].
    ///
    /// ```no_run
    /// # use cudnnxx::{*, ops::*, params::*};
    /// # let dnn = &Cudnn::new(0)?;
    /// let x = Tensor::<f32>::zeros(dnn, Layout::packed([8, 16, 32, 32])?)?;
    /// let w = Tensor::<f32>::zeros(dnn, Layout::packed([64, 16, 3, 3])?)?;
    /// let mut y = Tensor::<f32>::zeros(dnn, Layout::packed([8, 64, 32, 32])?)?;
    /// dnn.conv(&Convolution::new().padding([1, 1]), &x, &w, &mut y)?;
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    /// It fails if the dims do not fit each other and the settings; or if a stride, a dilation or
    /// the groups make no sense.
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

    /// Convolves `x` with `w` as [`conv`](Self::conv) does, and applies the `epilogue`, in one
    /// kernel where cuDNN has one.
    ///
    /// A bias is `[filters]`, and a residual is broadcast to `y`.
    ///
    /// ```no_run
    /// # use cudnnxx::{*, ops::*, params::*};
    /// # let dnn = &Cudnn::new(0)?;
    /// let x = Tensor::<f32>::zeros(dnn, Layout::packed([8, 16, 32, 32])?)?;
    /// let w = Tensor::<f32>::zeros(dnn, Layout::packed([64, 16, 3, 3])?)?;
    /// let bias = Tensor::<f32>::zeros(dnn, Layout::packed([64])?)?;
    /// let mut y = Tensor::<f32>::zeros(dnn, Layout::packed([8, 64, 30, 30])?)?;
    /// let epilogue = Epilogue::new().bias(&bias).activation(Activation::Relu);
    /// dnn.conv_fused(&Convolution::new(), &x, &w, &epilogue, &mut y)?;
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    /// It fails if the dims do not fit each other and the settings; or if a stride, a dilation or
    /// the groups make no sense.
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

    /// Computes the gradient `dx` of the input of [`conv`](Self::conv), from the gradient `dy` of
    /// its result.
    ///
    /// `dx` has the dims of that input.
    ///
    /// ```no_run
    /// # use cudnnxx::{*, ops::*, params::*};
    /// # let dnn = &Cudnn::new(0)?;
    /// let dy = Tensor::<f32>::zeros(dnn, Layout::packed([8, 64, 30, 30])?)?;
    /// let w = Tensor::<f32>::zeros(dnn, Layout::packed([64, 16, 3, 3])?)?;
    /// let mut dx = Tensor::<f32>::zeros(dnn, Layout::packed([8, 16, 32, 32])?)?;
    /// dnn.conv_backward_data(&Convolution::new(), &dy, &w, &mut dx)?;
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    /// It fails if the dims do not fit each other and the settings; or if a stride, a dilation or
    /// the groups make no sense.
    pub fn conv_backward_data<T: Float>(
        &self,
        conv: &Convolution,
        dy: &dyn AsTensor<T>,
        w: &dyn AsTensor<T>,
        dx: &mut dyn AsTensorMut<T>,
    ) -> Result<()> {
        self.convolve(conv, Direction::BackwardData, [("dy", dy), ("w", w)], None, ("dx", dx))
    }

    /// Computes the gradient `dw` of the filter of [`conv`](Self::conv), from the gradient `dy` of
    /// its result.
    ///
    /// `dw` has the dims of that filter.
    ///
    /// ```no_run
    /// # use cudnnxx::{*, ops::*, params::*};
    /// # let dnn = &Cudnn::new(0)?;
    /// let x = Tensor::<f32>::zeros(dnn, Layout::packed([8, 16, 32, 32])?)?;
    /// let dy = Tensor::<f32>::zeros(dnn, Layout::packed([8, 64, 30, 30])?)?;
    /// let mut dw = Tensor::<f32>::zeros(dnn, Layout::packed([64, 16, 3, 3])?)?;
    /// dnn.conv_backward_filter(&Convolution::new(), &x, &dy, &mut dw)?;
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    /// It fails if the dims do not fit each other and the settings; or if a stride, a dilation or
    /// the groups make no sense.
    pub fn conv_backward_filter<T: Float>(
        &self,
        conv: &Convolution,
        x: &dyn AsTensor<T>,
        dy: &dyn AsTensor<T>,
        dw: &mut dyn AsTensorMut<T>,
    ) -> Result<()> {
        self.convolve(conv, Direction::BackwardFilter, [("x", x), ("dy", dy)], None, ("dw", dw))
    }

    /// Applies the transpose of `conv` to `x`, and then the `epilogue`. `w` is
    /// `[input channels, output channels / groups, size...]`.
    ///
    /// `y` has [`Convolution::transposed_output_layout`], or is less than a stride larger in each
    /// spatial dim, which is PyTorch's `output_padding`.
    ///
    /// ```no_run
    /// # use cudnnxx::{*, ops::*, params::*};
    /// # let dnn = &Cudnn::new(0)?;
    /// let x = Tensor::<f32>::zeros(dnn, Layout::packed([8, 64, 16, 16])?)?;
    /// let w = Tensor::<f32>::zeros(dnn, Layout::packed([64, 32, 2, 2])?)?;
    /// let mut y = Tensor::<f32>::zeros(dnn, Layout::packed([8, 32, 32, 32])?)?;
    /// dnn.conv_transpose(&Convolution::new().stride([2, 2]), &x, &w, None, &mut y)?;
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    /// It fails if the dims do not fit each other and the settings; or if a stride, a dilation or
    /// the groups make no sense.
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

    /// Computes the gradient `dx` of the input of [`conv_transpose`](Self::conv_transpose), from
    /// the gradient `dy` of its result.
    ///
    /// `dx` has the dims of that input.
    ///
    /// ```no_run
    /// # use cudnnxx::{*, ops::*, params::*};
    /// # let dnn = &Cudnn::new(0)?;
    /// let dy = Tensor::<f32>::zeros(dnn, Layout::packed([8, 32, 32, 32])?)?;
    /// let w = Tensor::<f32>::zeros(dnn, Layout::packed([64, 32, 2, 2])?)?;
    /// let mut dx = Tensor::<f32>::zeros(dnn, Layout::packed([8, 64, 16, 16])?)?;
    /// dnn.conv_transpose_backward_data(&Convolution::new().stride([2, 2]), &dy, &w, &mut dx)?;
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    /// It fails if the dims do not fit each other and the settings; or if a stride, a dilation or
    /// the groups make no sense.
    pub fn conv_transpose_backward_data<T: Float>(
        &self,
        conv: &Convolution,
        dy: &dyn AsTensor<T>,
        w: &dyn AsTensor<T>,
        dx: &mut dyn AsTensorMut<T>,
    ) -> Result<()> {
        self.convolve(conv, Direction::Forward, [("dy", dy), ("w", w)], None, ("dx", dx))
    }

    /// Computes the gradient `dw` of the filter of [`conv_transpose`](Self::conv_transpose), from
    /// the gradient `dy` of its result.
    ///
    /// `dw` has the dims of that filter.
    ///
    /// ```no_run
    /// # use cudnnxx::{*, ops::*, params::*};
    /// # let dnn = &Cudnn::new(0)?;
    /// let x = Tensor::<f32>::zeros(dnn, Layout::packed([8, 64, 16, 16])?)?;
    /// let dy = Tensor::<f32>::zeros(dnn, Layout::packed([8, 32, 32, 32])?)?;
    /// let mut dw = Tensor::<f32>::zeros(dnn, Layout::packed([64, 32, 2, 2])?)?;
    /// dnn.conv_transpose_backward_filter(&Convolution::new().stride([2, 2]), &x, &dy, &mut dw)?;
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    /// It fails if the dims do not fit each other and the settings; or if a stride, a dilation or
    /// the groups make no sense.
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
