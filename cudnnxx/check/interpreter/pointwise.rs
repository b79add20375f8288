//! Elementwise operations.

use std::f64::consts::{FRAC_1_SQRT_2, PI};

use super::random::bits;
use super::{Array, Math, Number, Scope, larger};
use crate::graph::Pointwise;
use crate::params::{BinaryOp, Comparison, UnaryOp};
use crate::{Activation, DataType};

impl Scope<'_> {
    pub(super) fn pointwise(&self, op: Pointwise, compute: DataType) -> Array {
        let math = Math(compute);
        let stored = self.graph.spec(self.node.result()).data_type;
        Array::from_fn(self.dims(), |index| {
            let input = |position| self.input(position).at(index);
            let truth = |position| input(position).cast(DataType::Bool);
            match op {
                Pointwise::Index(axis) => Number::exact(index[axis] as f64),
                Pointwise::Cast => input(0).cast(stored),
                Pointwise::Not => Number::apply([truth(0)], |[x]| 1.0 - x),
                Pointwise::Select => {
                    input(usize::from(truth(2).value == 0.0)).unknown_if(truth(2).error > 0.0)
                }
                Pointwise::Compare(Comparison::And) => {
                    Number::apply([truth(0), truth(1)], |[a, b]| a.min(b))
                }
                Pointwise::Compare(Comparison::Or) => {
                    Number::apply([truth(0), truth(1)], |[a, b]| a.max(b))
                }
                Pointwise::Compare(comparison) => compare(comparison, input(0), input(1)),
                Pointwise::Binade => Number::exact(
                    f32::from_bits((input(0).value as f32).to_bits() & 0xff80_0000).into(),
                ),
                Pointwise::CosineOfTurn => {
                    math.apply([math.scale(input(0), 2.0 * PI)], |[angle]| angle.cos())
                }
                Pointwise::Position => Number::exact(
                    index.iter().zip(self.dims()).fold(0, |position, (at, dim)| position * dim + at)
                        as f64,
                ),
                Pointwise::RandomBits => Number::exact(
                    bits(
                        [0, 1].map(|position| input(position).value as i64),
                        input(2).value as u64,
                    )
                    .into(),
                ),
                Pointwise::Unary(op) => unary(math, op, input(0)),
                Pointwise::Binary(BinaryOp::Div) if compute.is_integer() => {
                    Number::exact((input(0).value / input(1).value).trunc())
                }
                Pointwise::Binary(op) if compute.is_integer() => {
                    Number::exact(binary(math, op, input(0), input(1)).value)
                }
                Pointwise::Binary(op) => binary(math, op, input(0), input(1)),
                Pointwise::Activation(activation) => {
                    let x = input(0);
                    math.apply([x], |[x]| activate(activation, x))
                        .loosened(cancellation(math, activation, x, 1.0))
                }
                Pointwise::ActivationBackward(activation) => {
                    let [dy, x] = [input(0), input(1)];
                    let gradient = math.apply([dy, x], |[dy, x]| gradient(activation, dy, x));
                    gradient
                        .loosened(cancellation(math, activation, x, dy.value))
                        .unknown_if(x.error > 0.1 || !dy.is_ordinary() || x.value.is_nan())
                }
            }
        })
    }
}

fn compare(comparison: Comparison, a: Number, b: Number) -> Number {
    let holds = match comparison {
        Comparison::Equal => a.value == b.value,
        Comparison::NotEqual => a.value != b.value,
        Comparison::Greater => a.value > b.value,
        Comparison::GreaterOrEqual => a.value >= b.value,
        Comparison::Less => a.value < b.value,
        _ => a.value <= b.value,
    };
    let doubt = a.error + b.error;
    Number::exact(holds.into())
        .unknown_if(doubt.is_infinite() || (doubt > 0.0 && (a.value - b.value).abs() <= doubt))
}

fn unary(math: Math, op: UnaryOp, x: Number) -> Number {
    let (function, is_doubtful): (fn(f64) -> f64, _) = match op {
        UnaryOp::Identity => (|x| x, false),
        UnaryOp::Abs => (f64::abs, false),
        UnaryOp::Neg => (|x| -x, false),
        UnaryOp::Reciprocal => (f64::recip, x.is_near_zero()),
        UnaryOp::Sqrt => (f64::sqrt, false),
        UnaryOp::Rsqrt => (|x| x.sqrt().recip(), x.is_near_zero()),
        UnaryOp::Exp => (f64::exp, x.value > 88.0),
        UnaryOp::Log => (f64::ln, x.is_near_zero()),
        UnaryOp::Sin => (f64::sin, x.error > 0.1),
        UnaryOp::Cos => (f64::cos, x.error > 0.1),
        UnaryOp::Tan => (f64::tan, x.value.cos().abs() < 4.0 * x.error),
        UnaryOp::Erf => (libm::erf, false),
        UnaryOp::Ceil => (f64::ceil, false),
        UnaryOp::Floor => (f64::floor, false),
        UnaryOp::Round => (f64::round_ties_even, false),
        UnaryOp::Sign => (|x| f64::from(i8::from(x > 0.0) - i8::from(x < 0.0)), false),
    };
    let result = Number::apply([x], |[x]| function(x)).unknown_if(is_doubtful);
    if matches!(op, UnaryOp::Floor | UnaryOp::Round) { result } else { result.rounded(math.0, 4.0) }
}

fn binary(math: Math, op: BinaryOp, a: Number, b: Number) -> Number {
    let (function, is_doubtful): (fn([f64; 2]) -> f64, _) = match op {
        BinaryOp::Add => (|[a, b]| a + b, false),
        BinaryOp::Sub => (|[a, b]| a - b, false),
        BinaryOp::Mul => (|[a, b]| a * b, false),
        BinaryOp::Div => return math.div(a, b),
        BinaryOp::Min => (|[a, b]| -larger(-a, -b), false),
        BinaryOp::Max => (|[a, b]| larger(a, b), false),
        // A negative number has powers only for whole exponents.
        BinaryOp::Pow => (|[a, b]| a.powf(b), a.is_near_zero() || (a.value < 0.0 && b.error > 0.0)),
        BinaryOp::Mod => (
            |[a, b]| a % b,
            Number::apply([a, b], |[a, b]| (a / b).trunc()).error > 0.0 || b.is_near_zero(),
        ),
        BinaryOp::AddSquare => return math.add(a, math.mul(b, b)),
        BinaryOp::Prelu => {
            (|[a, b]| if a > 0.0 { a } else { a * b }, a.is_near_zero() && !b.is_ordinary())
        }
        BinaryOp::Atan2 => (|[a, b]| a.atan2(b), a.is_near_zero()),
    };
    math.apply([a, b], function).unknown_if(is_doubtful)
}

/// What a formula that is not piecewise linear may lose, as PyTorch's do, relative to `factor`.
fn cancellation(math: Math, activation: Activation, x: Number, factor: f64) -> f64 {
    use Activation::*;
    match activation {
        Identity | Relu | ClippedRelu(_) | LeakyRelu(_) | Clamp(..) => 0.0,
        _ if x.value.is_infinite() || x.error > 0.1 => f64::INFINITY,
        _ if x.value.is_nan() => 0.0,
        _ => Number::exact(factor * (1.0 + x.value.abs())).rounded(math.0, 4.0).error,
    }
}

fn sigmoid(x: f64) -> f64 {
    1.0 / (1.0 + (-x).exp())
}

const SELU: [f64; 2] = [1.050_700_987_355_480_5, 1.673_263_242_354_377_3];

fn softplus(x: f64) -> f64 {
    activate(Activation::Softplus(1.0.into()), x)
}

fn gelu_angle(x: f64) -> f64 {
    (2.0 / PI).sqrt() * (x + 0.044715 * x.powi(3))
}

fn activate(activation: Activation, x: f64) -> f64 {
    match activation {
        Activation::Identity => x,
        Activation::Relu => larger(x, 0.0),
        Activation::ClippedRelu(ceiling) => x.clamp(0.0, ceiling.get()),
        Activation::LeakyRelu(slope) => x * if x > 0.0 { 1.0 } else { slope.get() },
        Activation::Sigmoid => sigmoid(x),
        Activation::Tanh => x.tanh(),
        Activation::Elu(_) if x > 0.0 => x,
        Activation::Elu(alpha) => alpha.get() * x.exp_m1(),
        Activation::Swish(beta) => x * sigmoid(beta.get() * x),
        Activation::Gelu => x * 0.5 * libm::erfc(-x * FRAC_1_SQRT_2),
        Activation::GeluTanh => x * sigmoid(2.0 * gelu_angle(x)),
        Activation::Clamp(lowest, highest) => x.clamp(lowest.get(), highest.get()),
        Activation::Hardsigmoid => (x / 6.0 + 0.5).clamp(0.0, 1.0),
        Activation::Hardswish => x * activate(Activation::Hardsigmoid, x),
        Activation::Mish => x * softplus(x).tanh(),
        Activation::Selu => SELU[0] * activate(Activation::Elu(SELU[1].into()), x),
        Activation::Softplus(beta) if beta.get() * x > 100.0 => x,
        Activation::Softplus(beta) => (beta.get() * x).exp().ln_1p() / beta.get(),
    }
}

fn gradient(activation: Activation, dy: f64, x: f64) -> f64 {
    let bell = |x: f64| sigmoid(x) * sigmoid(-x);
    dy * match activation {
        Activation::Identity => 1.0,
        Activation::Relu => (x > 0.0).into(),
        Activation::ClippedRelu(ceiling) => (x > 0.0 && x < ceiling.get()).into(),
        Activation::LeakyRelu(_) | Activation::Elu(_) if x > 0.0 => 1.0,
        Activation::LeakyRelu(slope) => slope.get(),
        Activation::Sigmoid => bell(x),
        Activation::Tanh => 4.0 * bell(2.0 * x),
        Activation::Elu(alpha) => alpha.get() * x.exp(),
        Activation::Swish(beta) => sigmoid(beta.get() * x) + beta.get() * x * bell(beta.get() * x),
        Activation::Gelu => {
            0.5 * libm::erfc(-x * FRAC_1_SQRT_2) + x * (-0.5 * x * x).exp() / (2.0 * PI).sqrt()
        }
        Activation::GeluTanh => {
            let slope = (2.0 / PI).sqrt() * (1.0 + 3.0 * 0.044715 * x * x);
            sigmoid(2.0 * gelu_angle(x)) + 2.0 * x * slope * bell(2.0 * gelu_angle(x))
        }
        Activation::Softplus(beta) => sigmoid(beta.get() * x),
        Activation::Clamp(lowest, highest) => (lowest.get()..=highest.get()).contains(&x).into(),
        Activation::Hardsigmoid => f64::from(x.abs() < 3.0) / 6.0,
        Activation::Hardswish if x.abs() < 3.0 => (2.0 * x + 3.0) / 6.0,
        Activation::Hardswish => (x > 0.0).into(),
        Activation::Mish => softplus(x).tanh() + x * sigmoid(x) * 4.0 * bell(2.0 * softplus(x)),
        Activation::Selu => SELU[0] * gradient(Activation::Elu(SELU[1].into()), 1.0, x),
    }
}
