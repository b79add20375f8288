//! Activation functions.

use std::f64::consts::PI;

use cudnnxx::Activation;
use cudnnxx::params::Real;

/// The first seven have descriptors.
pub const ALL: [Activation; 16] = {
    use Activation::*;
    [
        Identity,
        Relu,
        ClippedRelu(Real::new(2.3)),
        Sigmoid,
        Tanh,
        Elu(Real::new(0.7)),
        Swish(Real::new(1.5)),
        Gelu,
        GeluTanh,
        LeakyRelu(Real::new(0.1)),
        Softplus(Real::new(2.0)),
        Clamp(Real::new(-0.7), Real::new(2.3)),
        Hardsigmoid,
        Hardswish,
        Mish,
        Selu,
    ]
};

/// By central differences.
pub fn derivative(activation: Activation, x: f64) -> f64 {
    (apply(activation, x + 1e-7) - apply(activation, x - 1e-7)) / 2e-7
}

pub fn apply(activation: Activation, x: f64) -> f64 {
    let sigmoid = |x: f64| 1.0 / (1.0 + (-x).exp());
    match activation {
        _ if x.is_nan() => x,
        Activation::Identity => x,
        Activation::Relu => x.max(0.0),
        Activation::ClippedRelu(ceiling) => x.clamp(0.0, ceiling.get()),
        Activation::LeakyRelu(slope) => x.max(0.0) + slope.get() * x.min(0.0),
        Activation::Sigmoid => sigmoid(x),
        Activation::Tanh => x.tanh(),
        Activation::Elu(alpha) => x.max(0.0) + alpha.get() * x.min(0.0).exp_m1(),
        Activation::Swish(beta) => x * sigmoid(beta.get() * x),
        Activation::Gelu => 0.5 * x * (1.0 + libm::erf(x / 2f64.sqrt())),
        Activation::GeluTanh => {
            0.5 * x * (1.0 + ((2.0 / PI).sqrt() * (x + 0.044715 * x.powi(3))).tanh())
        }
        Activation::Softplus(beta) => (beta.get() * x).exp().ln_1p() / beta.get(),
        Activation::Clamp(lowest, highest) => x.clamp(lowest.get(), highest.get()),
        Activation::Hardsigmoid => ((x + 3.0) / 6.0).clamp(0.0, 1.0),
        Activation::Hardswish => x * ((x + 3.0) / 6.0).clamp(0.0, 1.0),
        Activation::Mish => x * x.exp().ln_1p().tanh(),
        Activation::Selu => {
            1.050_700_987_355_480_5 * apply(Activation::Elu(1.673_263_242_354_377_3.into()), x)
        }
        other => panic!("no reference for {other:?}"),
    }
}
