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
    #[doc(alias = "interpolate", alias = "upsample")]
    pub fn resize<T: Float>(
        &self,
        resize: &Resize,
        x: &dyn AsTensor<T>,
        y: &mut dyn AsTensorMut<T>,
    ) -> Result<()> {
        self.run(self.call("resizing").input("x", x)?.output("y", y)?, resize, forward)
    }

    /// The gradient `dx` of [`resize`](Self::resize), from that of its result.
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

    /// The gradients of [`sample_grid`](Self::sample_grid), from that of its result. Those of a pixel
    /// are added in any order, unless the options are [deterministic](crate::Options::deterministic).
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
