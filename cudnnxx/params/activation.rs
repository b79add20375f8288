//! Activation functions.

use super::Real;

/// An activation function. NaN passes through each of them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Activation {
    /// `x`.
    #[default]
    Identity,
    /// `max(x, 0)`.
    Relu,
    /// `min(max(x, 0), ceiling)`.
    ClippedRelu(Real),
    /// `x` if positive, else `slope * x`.
    LeakyRelu(Real),
    /// `1 / (1 + exp(-x))`.
    Sigmoid,
    /// `tanh(x)`.
    Tanh,
    /// `x` if positive, else `alpha * (exp(x) - 1)`.
    Elu(Real),
    /// `x * sigmoid(beta * x)`.
    Swish(Real),
    /// `x * Φ(x)`, with the exact normal distribution function.
    Gelu,
    /// GELU by its tanh approximation.
    GeluTanh,
    /// `ln(1 + exp(beta * x)) / beta`.
    Softplus(Real),
    /// `min(max(x, lowest), highest)`. Its gradient passes at both bounds, as PyTorch's does.
    Clamp(Real, Real),
    /// `min(max(x / 6 + 1 / 2, 0), 1)`.
    Hardsigmoid,
    /// `x * hardsigmoid(x)`.
    Hardswish,
    /// `x * tanh(softplus(x))`.
    Mish,
    /// `1.0507...` times ELU with an alpha of `1.6732...`.
    Selu,
}

impl Activation {
    /// `x * sigmoid(x)`.
    pub const SILU: Self = Self::Swish(Real::new(1.0));
    /// ReLU clipped at 6.
    pub const RELU6: Self = Self::ClippedRelu(Real::new(6.0));
}
