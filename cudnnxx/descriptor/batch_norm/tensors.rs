//! The tensors that go with a norm's input and output.

use crate::error::ensure;
use crate::launch::arguments::Arguments;
use crate::{AsTensor, AsTensorMut, Float, Result};

/// A norm's learned scale and bias. Each is a vector, or has the norm's parameter layout.
#[derive(Clone, Copy)]
pub struct Affine<'a, P: Float> {
    scale: Option<&'a dyn AsTensor<P>>,
    bias: Option<&'a dyn AsTensor<P>>,
}

impl<'a, P: Float> Affine<'a, P> {
    /// A scale and a bias.
    pub fn new(scale: &'a dyn AsTensor<P>, bias: &'a dyn AsTensor<P>) -> Self {
        Self { scale: Some(scale), bias: Some(bias) }
    }

    /// A scale alone.
    pub fn scale(scale: &'a dyn AsTensor<P>) -> Self {
        Self { scale: Some(scale), bias: None }
    }

    /// A bias alone, which only the one-call operations take.
    pub fn bias(bias: &'a dyn AsTensor<P>) -> Self {
        Self { scale: None, bias: Some(bias) }
    }

    pub(crate) fn lend(self, call: &mut Arguments<'a>) -> Result<()> {
        call.optional_input("scale", self.scale)?.optional_input("bias", self.bias).map(drop)
    }
}

impl Affine<'_, f32> {
    /// Neither, which only the one-call operations take.
    pub fn none() -> Self {
        Self { scale: None, bias: None }
    }
}

/// Where a norm in training leaves its statistics. Each is a vector, or has their layout.
#[must_use = "its methods give a new value, and leave the old one as it is"]
pub struct Statistics<'a, S: Float> {
    mean: Option<&'a mut dyn AsTensorMut<S>>,
    inv_std: Option<&'a mut dyn AsTensorMut<S>>,
    running: Option<[&'a mut dyn AsTensorMut<S>; 2]>,
    momentum: f64,
}

impl<'a, S: Float> Statistics<'a, S> {
    /// Keeps none of them.
    pub fn none() -> Self {
        Self { mean: None, inv_std: None, running: None, momentum: 0.0 }
    }

    /// Saves the mean and `1 / sqrt(variance + epsilon)`, for the backward pass.
    pub fn save(mean: &'a mut dyn AsTensorMut<S>, inv_std: &'a mut dyn AsTensorMut<S>) -> Self {
        Self { mean: Some(mean), ..Self::save_rms(inv_std) }
    }

    /// Like [`save`](Self::save) for RMS norm, which has no mean.
    pub fn save_rms(inv_std: &'a mut dyn AsTensorMut<S>) -> Self {
        Self { inv_std: Some(inv_std), ..Self::none() }
    }

    /// For batch norm, also moves a running mean and variance towards the batch's mean and
    /// unbiased variance, by the fraction `momentum`.
    pub fn running(
        self,
        mean: &'a mut dyn AsTensorMut<S>,
        variance: &'a mut dyn AsTensorMut<S>,
        momentum: f64,
    ) -> Self {
        Self { running: Some([mean, variance]), momentum, ..self }
    }

    /// The momentum becomes the launch's first scalar.
    pub(crate) fn lend(self, call: &mut Arguments<'a>) -> Result<()> {
        let momentum = self.momentum;
        ensure!(
            (0.0..=1.0).contains(&momentum),
            "norm",
            "the momentum {momentum} is not from 0 to 1"
        );
        call.optional_output("mean", self.mean)?.optional_output("inv_std", self.inv_std)?;
        if let Some([mean, variance]) = self.running {
            call.state("running mean", mean)?.state("running variance", variance)?;
        }
        call.factor::<S>(momentum);
        Ok(())
    }
}

/// What [`Statistics::save`] saved.
#[derive(Clone, Copy)]
pub struct Saved<'a, S: Float> {
    mean: Option<&'a dyn AsTensor<S>>,
    inv_std: &'a dyn AsTensor<S>,
}

impl<'a, S: Float> Saved<'a, S> {
    /// The mean and the inverse standard deviation.
    pub fn new(mean: &'a dyn AsTensor<S>, inv_std: &'a dyn AsTensor<S>) -> Self {
        Self { mean: Some(mean), inv_std }
    }

    /// For RMS norm, which has no mean.
    pub fn rms(inv_std: &'a dyn AsTensor<S>) -> Self {
        Self { mean: None, inv_std }
    }

    pub(crate) fn lend(self, call: &mut Arguments<'a>) -> Result<()> {
        call.optional_input("mean", self.mean)?.input("inv_std", self.inv_std).map(drop)
    }
}

/// Where a norm's gradients go.
pub struct NormGradients<'a, T: Float, P: Float> {
    /// The gradient of the input.
    pub dx: &'a mut dyn AsTensorMut<T>,
    /// The gradient of the scale.
    pub dscale: &'a mut dyn AsTensorMut<P>,
    /// The gradient of the bias, if there is one.
    pub dbias: Option<&'a mut dyn AsTensorMut<P>>,
}

impl<'a, T: Float, P: Float> NormGradients<'a, T, P> {
    pub(crate) fn lend(self, call: &mut Arguments<'a>) -> Result<()> {
        call.output("dx", self.dx)?
            .output("dscale", self.dscale)?
            .optional_output("dbias", self.dbias)
            .map(drop)
    }
}
