//! One-call softmax.

use crate::descriptor::{softmax_backward, softmax_forward};
use crate::params::Softmax;
use crate::{AsTensor, AsTensorMut, Blend, Cudnn, Float, Result};

impl Cudnn {
    /// The softmax, or log-softmax, of `x`.
    pub fn softmax<T: Float>(
        &self,
        softmax: &Softmax,
        x: &dyn AsTensor<T>,
        y: &mut dyn AsTensorMut<T>,
    ) -> Result<()> {
        softmax_forward(self, softmax, Blend::REPLACE, x, y)
    }

    /// The gradient `dx`, from the forward result `y` and its gradient `dy`.
    pub fn softmax_backward<T: Float>(
        &self,
        softmax: &Softmax,
        y: &dyn AsTensor<T>,
        dy: &dyn AsTensor<T>,
        dx: &mut dyn AsTensorMut<T>,
    ) -> Result<()> {
        softmax_backward(self, softmax, Blend::REPLACE, y, dy, dx)
    }
}
