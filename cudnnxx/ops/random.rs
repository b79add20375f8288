//! One-call random numbers and dropout.

use super::recipe::Recipe;
use crate::graph::Value;
use crate::params::{Distribution, Real};
use crate::{AsTensor, AsTensorMut, Cudnn, Float, Result};

impl Cudnn {
    /// Fills `y` with random numbers.
    ///
    /// `key` is two `i64`s, a seed and a counter. The numbers depend only on it and on each element's
    /// row-major position. The call adds one to the counter on the GPU, so each replay draws anew.
    ///
    /// ```no_run
    /// # use cudnnxx::{*, params::Distribution};
    /// # fn f(dnn: &Cudnn, noise: &mut Tensor<f32>) -> Result<()> {
    /// let mut key = Tensor::from_host(dnn, Layout::packed([2])?, &[1234, 0])?;
    /// dnn.random(&Distribution::normal(0.0, 1.0), &mut key, noise)?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// It fails if `key` does not have two elements; or if the distribution's parameters are out of
    /// range.
    #[doc(
        alias = "rand",
        alias = "randn",
        alias = "uniform",
        alias = "normal",
        alias = "bernoulli"
    )]
    pub fn random<T: Float>(
        &self,
        distribution: &Distribution,
        key: &mut dyn AsTensorMut<i64>,
        y: &mut dyn AsTensorMut<T>,
    ) -> Result<()> {
        self.run(self.call("random").state("key", key)?.output("y", y)?, distribution, draw)
    }

    /// Makes each element of `x` zero with `probability`, and divides the rest by `1 - probability`.
    ///
    /// `key` is as for [`random`](Self::random). No mask is stored: the backward pass draws it again
    /// from `used_key`, which gets the key as it was before the call.
    ///
    /// ```no_run
    /// # use cudnnxx::{*, ops::*, params::*};
    /// # let dnn = &Cudnn::new(0)?;
    /// let x = Tensor::<f32>::zeros(dnn, Layout::packed([8, 512])?)?;
    /// let mut key = Tensor::<i64>::zeros(dnn, Layout::packed([2])?)?;
    /// let mut used_key = Tensor::<i64>::zeros(dnn, Layout::packed([2])?)?;
    /// let mut y = Tensor::<f32>::zeros(dnn, Layout::packed([8, 512])?)?;
    /// dnn.dropout(0.1, &x, &mut key, Some(&mut used_key), &mut y)?;
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    /// It fails if `y` does not have the dims of `x`, or a key does not have two elements; or if
    /// the probability is not from 0 to 1.
    pub fn dropout<T: Float>(
        &self,
        probability: f64,
        x: &dyn AsTensor<T>,
        key: &mut dyn AsTensorMut<i64>,
        used_key: Option<&mut dyn AsTensorMut<i64>>,
        y: &mut dyn AsTensorMut<T>,
    ) -> Result<()> {
        let mut call = self.call("dropout");
        call.input("x", x)?.state("key", key)?.optional_output("used key", used_key)?;
        self.run(call.output("y", y)?, &Real::new(probability), dropout)
    }

    /// Computes the gradient `dx` of the input of [`dropout`](Self::dropout), from the gradient
    /// `dy` of its result and the key that it used.
    ///
    /// ```no_run
    /// # use cudnnxx::{*, ops::*, params::*};
    /// # let dnn = &Cudnn::new(0)?;
    /// let dy = Tensor::<f32>::zeros(dnn, Layout::packed([8, 512])?)?;
    /// let used_key = Tensor::<i64>::zeros(dnn, Layout::packed([2])?)?;
    /// let mut dx = Tensor::<f32>::zeros(dnn, Layout::packed([8, 512])?)?;
    /// dnn.dropout_backward(0.1, &dy, &used_key, &mut dx)?;
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    /// It fails if `dx` does not have the dims of `dy`, or the key does not have two elements; or
    /// if the probability is not from 0 to 1.
    pub fn dropout_backward<T: Float>(
        &self,
        probability: f64,
        dy: &dyn AsTensor<T>,
        used_key: &dyn AsTensor<i64>,
        dx: &mut dyn AsTensorMut<T>,
    ) -> Result<()> {
        let mut call = self.call("dropout backward");
        self.run(
            call.input("dy", dy)?.input("used key", used_key)?.output("dx", dx)?,
            &Real::new(probability),
            dropout_backward,
        )
    }
}

fn advance(r: &mut Recipe<'_>, key: Value) -> Result<()> {
    let next = r.next_key(key)?;
    r.overwrite(key, next).map(drop)
}

fn draw(r: &mut Recipe<'_>, distribution: &Distribution) -> Result<()> {
    let [key] = r.inputs(["key"])?;
    let [y] = r.given.operands(["y"])?;
    let numbers = r.push_draw(distribution, y.data_type(), y.layout().like(y.dims())?, key)?;
    r.write(numbers, y)?;
    advance(r, key)
}

fn dropout(r: &mut Recipe<'_>, probability: &Real) -> Result<()> {
    let [x, key] = r.inputs(["x", "key"])?;
    let y = r.dropout(probability.get(), x, key)?;
    r.give("y", y)?;
    r.give("used key", key)?;
    advance(r, key)
}

fn dropout_backward(r: &mut Recipe<'_>, probability: &Real) -> Result<()> {
    let [dy, key] = r.inputs(["dy", "used key"])?;
    let dx = r.dropout(probability.get(), dy, key)?;
    r.give("dx", dx)
}
