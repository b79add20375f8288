//! One-call resizing and grid sampling.

use super::recipe::Recipe;
use crate::params::{GridSampling, Resize};
use crate::{AsTensor, AsTensorMut, Cudnn, Float, Result};

/// Where the gradients of grid sampling go. One that is `None` is not computed.
pub struct GridGradients<'a, T: Float, G: Float> {
    /// The gradient of the image.
    pub dx: Option<&'a mut dyn AsTensorMut<T>>,
    /// The gradient of the grid.
    pub dgrid: Option<&'a mut dyn AsTensorMut<G>>,
}

impl Cudnn {
    /// Resizes the spatial dims of `x` into `y`, which has the dims of [`Resize::output_layout`].
    ///
    /// ```no_run
    /// # use cudnnxx::{*, ops::*, params::*};
    /// # let dnn = &Cudnn::new(0)?;
    /// let x = Tensor::<f32>::zeros(dnn, Layout::packed([8, 3, 32, 32])?)?;
    /// let mut y = Tensor::<f32>::zeros(dnn, Layout::packed([8, 3, 64, 64])?)?;
    /// dnn.resize(&Resize::by(Interpolation::Linear, [2.0, 2.0]), &x, &mut y)?;
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    /// It fails if the dims of the two tensors do not fit; or if the sizes or the scales do not
    /// suit them.
    #[doc(alias = "interpolate", alias = "upsample")]
    pub fn resize<T: Float>(
        &self,
        resize: &Resize,
        x: &dyn AsTensor<T>,
        y: &mut dyn AsTensorMut<T>,
    ) -> Result<()> {
        self.run(self.call("resizing").input("x", x)?.output("y", y)?, resize, forward)
    }

    /// Computes the gradient `dx` of the input of [`resize`](Self::resize), from the gradient `dy`
    /// of its result.
    ///
    /// ```no_run
    /// # use cudnnxx::{*, ops::*, params::*};
    /// # let dnn = &Cudnn::new(0)?;
    /// let dy = Tensor::<f32>::zeros(dnn, Layout::packed([8, 3, 64, 64])?)?;
    /// let mut dx = Tensor::<f32>::zeros(dnn, Layout::packed([8, 3, 32, 32])?)?;
    /// dnn.resize_backward(&Resize::by(Interpolation::Linear, [2.0, 2.0]), &dy, &mut dx)?;
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    /// It fails if the dims of the two tensors do not fit; or if the sizes or the scales do not
    /// suit them.
    pub fn resize_backward<T: Float>(
        &self,
        resize: &Resize,
        dy: &dyn AsTensor<T>,
        dx: &mut dyn AsTensorMut<T>,
    ) -> Result<()> {
        self.run(
            self.call("resizing backward").input("dy", dy)?.output("dx", dx)?,
            resize,
            backward,
        )
    }

    /// Reads `x` at the points of `grid` into `y`, which has the dims of [`GridSampling::output_layout`].
    ///
    /// ```no_run
    /// # use cudnnxx::{*, ops::*, params::*};
    /// # let dnn = &Cudnn::new(0)?;
    /// let x = Tensor::<f32>::zeros(dnn, Layout::packed([8, 3, 32, 32])?)?;
    /// let grid = Tensor::<f32>::zeros(dnn, Layout::packed([8, 20, 20, 2])?)?;
    /// let mut y = Tensor::<f32>::zeros(dnn, Layout::packed([8, 3, 20, 20])?)?;
    /// dnn.sample_grid(&GridSampling::new(Interpolation::Linear), &x, &grid, &mut y)?;
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    /// It fails if the dims of a tensor do not fit the others.
    pub fn sample_grid<T: Float, G: Float>(
        &self,
        sampling: &GridSampling,
        x: &dyn AsTensor<T>,
        grid: &dyn AsTensor<G>,
        y: &mut dyn AsTensorMut<T>,
    ) -> Result<()> {
        self.run(
            self.call("grid sampling").input("x", x)?.input("grid", grid)?.output("y", y)?,
            sampling,
            sample,
        )
    }

    /// Computes the gradients of [`sample_grid`](Self::sample_grid), from the gradient `dy` of its
    /// result. Each has the dims of its input.
    ///
    /// The terms of a pixel are added in any order, unless the options are
    /// [deterministic](crate::Options::deterministic).
    ///
    /// ```no_run
    /// # use cudnnxx::{*, ops::*, params::*};
    /// # let dnn = &Cudnn::new(0)?;
    /// let x = Tensor::<f32>::zeros(dnn, Layout::packed([8, 3, 32, 32])?)?;
    /// let grid = Tensor::<f32>::zeros(dnn, Layout::packed([8, 20, 20, 2])?)?;
    /// let dy = Tensor::<f32>::zeros(dnn, Layout::packed([8, 3, 20, 20])?)?;
    /// let mut dgrid = Tensor::<f32>::zeros(dnn, Layout::packed([8, 20, 20, 2])?)?;
    /// let gradients = GridGradients { dx: None, dgrid: Some(&mut dgrid) };
    /// dnn.sample_grid_backward(&GridSampling::new(Interpolation::Linear), &x, &grid, &dy, gradients)?;
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    /// It fails if the dims of a tensor do not fit the others.
    pub fn sample_grid_backward<T: Float, G: Float>(
        &self,
        sampling: &GridSampling,
        x: &dyn AsTensor<T>,
        grid: &dyn AsTensor<G>,
        dy: &dyn AsTensor<T>,
        gradients: GridGradients<'_, T, G>,
    ) -> Result<()> {
        let mut call = self.call("grid sampling backward");
        call.input("x", x)?.input("grid", grid)?.input("dy", dy)?;
        self.run(
            call.optional_output("dx", gradients.dx)?.optional_output("dgrid", gradients.dgrid)?,
            sampling,
            sample_backward,
        )
    }
}

fn forward(r: &mut Recipe<'_>, resize: &Resize) -> Result<()> {
    let [x] = r.inputs(["x"])?;
    let y = r.resize(resize, x)?;
    r.give("y", y)
}

fn backward(r: &mut Recipe<'_>, resize: &Resize) -> Result<()> {
    let [dy] = r.inputs(["dy"])?;
    let [dx] = r.given.operands(["dx"])?;
    let gradient = r.resize_backward(resize, dy, dx.dims())?;
    r.write(gradient, dx)
}

fn sample(r: &mut Recipe<'_>, sampling: &GridSampling) -> Result<()> {
    let [x, grid] = r.inputs(["x", "grid"])?;
    let y = r.sample_grid(sampling, x, grid)?;
    r.give("y", y)
}

fn sample_backward(r: &mut Recipe<'_>, sampling: &GridSampling) -> Result<()> {
    let [x, grid, dy] = r.inputs(["x", "grid", "dy"])?;
    let gradients = r.sample_grid_backward(sampling, x, grid, dy)?;
    r.give("dx", gradients.dx)?;
    r.give("dgrid", gradients.dgrid)
}
