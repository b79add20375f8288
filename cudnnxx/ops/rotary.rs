//! One-call rotary embedding.

use super::recipe::Recipe;
use crate::graph::Pass;
use crate::launch::arguments::Arguments;
use crate::params::Rotary;
use crate::{AsTensor, AsTensorMut, Cudnn, Float, Index, Result};

/// The angles that rotary embedding turns each token by.
#[derive(Clone, Copy)]
#[must_use = "its methods give a new value, and leave the old one as it is"]
pub struct Angles<'a, A: Float, I: Index = i32> {
    cos: &'a dyn AsTensor<A>,
    sin: &'a dyn AsTensor<A>,
    positions: Option<&'a dyn AsTensor<I>>,
}

impl<'a, A: Float> Angles<'a, A> {
    /// Tables of `[positions, pairs]`, or `[batch, positions, pairs]`, in which token `t` is at position `t`.
    pub fn new(cos: &'a dyn AsTensor<A>, sin: &'a dyn AsTensor<A>) -> Self {
        Self { cos, sin, positions: None }
    }

    /// Gives each token its position in tables of `[positions, pairs]`, from a tensor of `[batch, tokens]`
    /// or `[tokens]`. One that is not in the tables gives zeros.
    pub fn at<I: Index>(self, positions: &'a dyn AsTensor<I>) -> Angles<'a, A, I> {
        Angles { cos: self.cos, sin: self.sin, positions: Some(positions) }
    }
}

impl<'a, A: Float, I: Index> Angles<'a, A, I> {
    #[inline]
    fn lend<'c>(self, call: &'c mut Arguments<'a>) -> Result<&'c mut Arguments<'a>> {
        call.input("cos", self.cos)?
            .input("sin", self.sin)?
            .optional_input("positions", self.positions)
    }
}

impl Cudnn {
    /// Turns pairs of elements in each head of `x`, which is `[batch, heads, tokens, size]`, into `y`.
    ///
    /// It turns as many pairs as the tables have, and copies the rest of the head.
    ///
    /// ```no_run
    /// # use cudnnxx::{*, ops::*, params::*};
    /// # let dnn = &Cudnn::new(0)?;
    /// let x = Tensor::<f32>::zeros(dnn, Layout::packed([2, 8, 100, 64])?)?;
    /// let cos = Tensor::<f32>::zeros(dnn, Layout::packed([100, 32])?)?;
    /// let sin = Tensor::<f32>::zeros(dnn, Layout::packed([100, 32])?)?;
    /// let mut y = Tensor::<f32>::zeros(dnn, Layout::packed([2, 8, 100, 64])?)?;
    /// dnn.rotate(Rotary::Halves, &x, Angles::new(&cos, &sin), &mut y)?;
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    /// It fails if `y` has other dims, or the tables or the positions do not fit `x`.
    #[doc(alias = "rope")]
    pub fn rotate<T: Float, A: Float, I: Index>(
        &self,
        rotary: Rotary,
        x: &dyn AsTensor<T>,
        angles: Angles<'_, A, I>,
        y: &mut dyn AsTensorMut<T>,
    ) -> Result<()> {
        let mut call = self.call("rotary embedding");
        self.run(
            angles.lend(call.input("x", x)?.output("y", y)?)?,
            &(rotary, Pass::Forward),
            rotate,
        )
    }

    /// Computes the gradient `dx` of the input of [`rotate`](Self::rotate), from the gradient `dy`
    /// of its result. They have the same dims.
    ///
    /// ```no_run
    /// # use cudnnxx::{*, ops::*, params::*};
    /// # let dnn = &Cudnn::new(0)?;
    /// let dy = Tensor::<f32>::zeros(dnn, Layout::packed([2, 8, 100, 64])?)?;
    /// let cos = Tensor::<f32>::zeros(dnn, Layout::packed([100, 32])?)?;
    /// let sin = Tensor::<f32>::zeros(dnn, Layout::packed([100, 32])?)?;
    /// let mut dx = Tensor::<f32>::zeros(dnn, Layout::packed([2, 8, 100, 64])?)?;
    /// dnn.rotate_backward(Rotary::Halves, &dy, Angles::new(&cos, &sin), &mut dx)?;
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    /// It fails if `dx` has other dims, or the tables or the positions do not fit `dy`.
    pub fn rotate_backward<T: Float, A: Float, I: Index>(
        &self,
        rotary: Rotary,
        dy: &dyn AsTensor<T>,
        angles: Angles<'_, A, I>,
        dx: &mut dyn AsTensorMut<T>,
    ) -> Result<()> {
        let mut call = self.call("rotary embedding backward");
        self.run(
            angles.lend(call.input("dy", dy)?.output("dx", dx)?)?,
            &(rotary, Pass::Backward),
            rotate,
        )
    }
}

fn rotate(r: &mut Recipe<'_>, &(rotary, pass): &(Rotary, Pass)) -> Result<()> {
    let [source, result] = [0, 1].map(|position| r.given.slots[position].name);
    let inputs = r.inputs([source, "cos", "sin"])?;
    let positions = r
        .given
        .optional("positions")
        .map(|slot| slot.with_rank(2))
        .transpose()?
        .map(|slot| r.read(slot));
    let turned = r.push_rotation(rotary, pass, inputs, positions)?;
    r.give(result, turned)
}
