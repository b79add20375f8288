//! One-call concatenation and padding. Slices, permutations and broadcasts are views of a tensor.

use super::recipe::Recipe;
use crate::params::Padding;
use crate::{AsTensor, AsTensorMut, Cudnn, Element, Float, Result};

impl Cudnn {
    /// Joins `parts` along `axis` into `y`. Their other dims are equal.
    ///
    /// The gradient of each part is a [view](crate::Tensor::narrow) of the gradient of `y`.
    ///
    /// ```no_run
    /// # use cudnnxx::{*, ops::*, params::*};
    /// # let dnn = &Cudnn::new(0)?;
    /// let a = Tensor::<f32>::zeros(dnn, Layout::packed([8, 16])?)?;
    /// let b = Tensor::<f32>::zeros(dnn, Layout::packed([8, 48])?)?;
    /// let mut y = Tensor::<f32>::zeros(dnn, Layout::packed([8, 64])?)?;
    /// dnn.concat(&[&a, &b], 1, &mut y)?;
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    /// It fails if the other dims differ, or `y` has other dims; or if there is no part, or no such
    /// axis.
    #[doc(alias = "cat")]
    pub fn concat<T: Element>(
        &self,
        parts: &[&dyn AsTensor<T>],
        axis: usize,
        y: &mut dyn AsTensorMut<T>,
    ) -> Result<()> {
        let mut call = self.call("concatenation");
        call.output("y", y)?;
        parts.iter().try_for_each(|&part| call.input("part", part).map(drop))?;
        self.run(&call, &axis, concat)
    }

    /// Pads the last dims of `x` into `y`, which has the dims of [`Padding::output_layout`].
    ///
    /// ```no_run
    /// # use cudnnxx::{*, ops::*, params::*};
    /// # let dnn = &Cudnn::new(0)?;
    /// let x = Tensor::<f32>::zeros(dnn, Layout::packed([8, 3, 32, 32])?)?;
    /// let mut y = Tensor::<f32>::zeros(dnn, Layout::packed([8, 3, 34, 36])?)?;
    /// dnn.pad(&Padding::new(PaddingMode::Reflect, [[1, 1], [2, 2]]), &x, &mut y)?;
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    /// It fails if `y` has other dims; or if the padding does not suit the dims of `x`.
    pub fn pad<T: Element>(
        &self,
        padding: &Padding,
        x: &dyn AsTensor<T>,
        y: &mut dyn AsTensorMut<T>,
    ) -> Result<()> {
        self.run(self.call("padding").input("x", x)?.output("y", y)?, padding, pad)
    }

    /// Computes the gradient `dx` of the input of [`pad`](Self::pad), from the gradient `dy` of its
    /// result.
    ///
    /// ```no_run
    /// # use cudnnxx::{*, ops::*, params::*};
    /// # let dnn = &Cudnn::new(0)?;
    /// let dy = Tensor::<f32>::zeros(dnn, Layout::packed([8, 3, 34, 36])?)?;
    /// let mut dx = Tensor::<f32>::zeros(dnn, Layout::packed([8, 3, 32, 32])?)?;
    /// dnn.pad_backward(&Padding::new(PaddingMode::Reflect, [[1, 1], [2, 2]]), &dy, &mut dx)?;
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    /// It fails if `dy` does not have the padded dims of `dx`; or if the padding does not suit
    /// them.
    pub fn pad_backward<T: Float>(
        &self,
        padding: &Padding,
        dy: &dyn AsTensor<T>,
        dx: &mut dyn AsTensorMut<T>,
    ) -> Result<()> {
        self.run(
            self.call("padding backward").input("dy", dy)?.output("dx", dx)?,
            padding,
            pad_backward,
        )
    }
}

fn concat(r: &mut Recipe<'_>, &axis: &usize) -> Result<()> {
    let parts: Vec<_> = r.given.slots[1..].iter().map(|&slot| r.read(slot)).collect();
    let y = r.concat(&parts, axis)?;
    r.give("y", y)
}

fn pad(r: &mut Recipe<'_>, padding: &Padding) -> Result<()> {
    let [x] = r.inputs(["x"])?;
    let y = r.pad(padding, x)?;
    r.give("y", y)
}

fn pad_backward(r: &mut Recipe<'_>, padding: &Padding) -> Result<()> {
    let [dy] = r.inputs(["dy"])?;
    let dx = r.pad_backward(padding, dy)?;
    r.give("dx", dx)
}
