//! One-call concatenation and padding. Slices, permutations and broadcasts are views of a tensor.

use super::recipe::Recipe;
use crate::params::Padding;
use crate::{AsTensor, AsTensorMut, Cudnn, Element, Float, Result};

impl Cudnn {
    /// Joins `parts` along `axis` into `y`. Their other dims must be equal. The gradient of each is a
    /// [view](crate::Tensor::narrow) of that of `y`.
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
    pub fn pad<T: Element>(
        &self,
        padding: &Padding,
        x: &dyn AsTensor<T>,
        y: &mut dyn AsTensorMut<T>,
    ) -> Result<()> {
        self.run(self.call("padding").input("x", x)?.output("y", y)?, padding, pad)
    }

    /// The gradient `dx` of [`pad`](Self::pad), from that of its result.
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
