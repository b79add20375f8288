//! Each elementwise operation as an expression in C.

use crate::graph::Pointwise;
use crate::params::{BinaryOp, Comparison, UnaryOp};
use crate::{Activation, DataType};

/// The expression of `op`, computed in `compute`, on its inputs `a`, `b` and `c`.
///
/// `k` and `m` are the operation's [`parameters`], and `T` is `compute`. A `@` ends the name of a function of
/// the math library, whose `f32` form has an `f` there.
pub(super) fn formula(op: Pointwise, compute: DataType) -> String {
    let text = match op {
        Pointwise::Unary(op) => unary(op),
        Pointwise::Binary(BinaryOp::Mod) if compute.is_integer() => "a % b",
        Pointwise::Binary(op) => binary(op),
        Pointwise::Compare(comparison) => compare(comparison),
        Pointwise::Not => "!a",
        Pointwise::Select => "c ? a : b",
        Pointwise::Cast | Pointwise::Index(_) | Pointwise::Position => "a",
        Pointwise::CosineOfTurn => "cospi@(2 * a)",
        Pointwise::Binade => "binade(a)",
        Pointwise::RandomBits => "random_bits(a, b, c)",
        Pointwise::Activation(activation) => activate(activation),
        Pointwise::ActivationBackward(activation) => gradient(activation),
    };
    text.replace('@', if compute == DataType::F32 { "f" } else { "" })
}

/// The numbers that an activation has, with their names. They are arguments, so that new ones compile nothing.
pub(super) fn parameters(op: Pointwise) -> Vec<(char, f64)> {
    use Activation::*;
    let (Pointwise::Activation(activation) | Pointwise::ActivationBackward(activation)) = op else {
        return Vec::new();
    };
    match activation {
        ClippedRelu(k) | LeakyRelu(k) | Elu(k) | Swish(k) | Softplus(k) => vec![('k', k.get())],
        Clamp(k, m) => vec![('k', k.get()), ('m', m.get())],
        Identity | Relu | Sigmoid | Tanh | Gelu | GeluTanh | Hardsigmoid | Hardswish | Mish
        | Selu => Vec::new(),
    }
}

fn unary(op: UnaryOp) -> &'static str {
    match op {
        UnaryOp::Identity => "a",
        UnaryOp::Abs => "fabs@(a)",
        UnaryOp::Neg => "-a",
        UnaryOp::Reciprocal => "1 / a",
        UnaryOp::Sqrt => "sqrt@(a)",
        UnaryOp::Rsqrt => "rsqrt@(a)",
        UnaryOp::Exp => "exp@(a)",
        UnaryOp::Log => "log@(a)",
        UnaryOp::Sin => "sin@(a)",
        UnaryOp::Cos => "cos@(a)",
        UnaryOp::Tan => "tan@(a)",
        UnaryOp::Erf => "erf@(a)",
        UnaryOp::Ceil => "ceil@(a)",
        UnaryOp::Floor => "floor@(a)",
        UnaryOp::Round => "rint@(a)",
        UnaryOp::Sign => "(T)((a > 0) - (a < 0))",
    }
}

fn binary(op: BinaryOp) -> &'static str {
    match op {
        BinaryOp::Add => "a + b",
        BinaryOp::Sub => "a - b",
        BinaryOp::Mul => "a * b",
        BinaryOp::Div => "a / b",
        BinaryOp::Min => "smaller(a, b)",
        BinaryOp::Max => "larger(a, b)",
        BinaryOp::Pow => "pow@(a, b)",
        BinaryOp::Mod => "fmod@(a, b)",
        BinaryOp::AddSquare => "a + b * b",
        BinaryOp::Atan2 => "atan2@(a, b)",
        BinaryOp::Prelu => "a > 0 ? a : a * b",
    }
}

fn compare(comparison: Comparison) -> &'static str {
    match comparison {
        Comparison::Equal => "a == b",
        Comparison::NotEqual => "a != b",
        Comparison::Greater => "a > b",
        Comparison::GreaterOrEqual => "a >= b",
        Comparison::Less => "a < b",
        Comparison::LessOrEqual => "a <= b",
        Comparison::And => "a && b",
        Comparison::Or => "a || b",
    }
}

fn activate(activation: Activation) -> &'static str {
    match activation {
        Activation::Identity => "a",
        Activation::Relu => "larger(a, (T)0)",
        Activation::ClippedRelu(_) => "smaller(larger(a, (T)0), k)",
        Activation::LeakyRelu(_) => "a > 0 ? a : a * k",
        Activation::Sigmoid => "1 / (1 + exp@(-a))",
        Activation::Tanh => "tanh@(a)",
        Activation::Elu(_) => "a > 0 ? a : k * expm1@(a)",
        Activation::Swish(_) => "a / (1 + exp@(-k * a))",
        Activation::Gelu => "a * (T)0.5 * (1 + erf@(a * (T)0.70710678118654752))",
        Activation::GeluTanh => {
            "a * (T)0.5 * (1 + tanh@((T)0.79788456080286536 * (a + (T)0.044715 * a * a * a)))"
        }
        Activation::Softplus(_) => "(k * a > 0 ? a : 0) + log1p@(exp@(-fabs@(k * a))) / k",
        Activation::Clamp(..) => "smaller(larger(a, k), m)",
        Activation::Hardsigmoid => "smaller(larger(a + 3, (T)0), (T)6) * (T)(1 / 6.0)",
        Activation::Hardswish => "a * (smaller(larger(a + 3, (T)0), (T)6) * (T)(1 / 6.0))",
        // With `e` for `exp(a)`, `tanh(softplus(a))` is `n / (n + 2)`, where `n` is `e (e + 2)`.
        Activation::Mish => {
            "[](T e) { return e * (e + 2) / (e * (e + 2) + 2); }(exp@(smaller(a, (T)20))) * a"
        }
        Activation::Selu => "a > 0 ? a * (T)1.0507009873554805 : (T)1.7580993408473768 * expm1@(a)",
    }
}

/// From the output's gradient `a` and the input `b`.
fn gradient(activation: Activation) -> &'static str {
    match activation {
        Activation::Identity => "a",
        Activation::Relu => "b <= 0 ? 0 : a",
        Activation::ClippedRelu(_) => "b <= 0 || b >= k ? 0 : a",
        Activation::LeakyRelu(_) => "b > 0 ? a : a * k",
        Activation::Sigmoid => "[](T e) { return e / ((1 + e) * (1 + e)); }(exp@(-fabs@(b))) * a",
        Activation::Tanh => "[](T t) { return 1 - t * t; }(tanh@(b)) * a",
        Activation::Elu(_) => "b > 0 ? a : a * k * exp@(b)",
        Activation::Swish(_) => {
            "[&](T s) { return s * (1 + k * b * (1 - s)); }(1 / (1 + exp@(-k * b))) * a"
        }
        Activation::Gelu => {
            "a * ((T)0.5 * (1 + erf@(b * (T)0.70710678118654752)) + b * (T)0.39894228040143268 * exp@(b * b * (T)-0.5))"
        }
        Activation::GeluTanh => {
            "[&](T t) { return (T)0.5 * (1 + t + (1 - t * t) * b * (T)0.79788456080286536 * (1 + (T)0.134145 * b * b)); }\
             (tanh@((T)0.79788456080286536 * (b + (T)0.044715 * b * b * b))) * a"
        }
        Activation::Softplus(_) => "a / (1 + exp@(-k * b))",
        Activation::Clamp(..) => "b >= k && b <= m ? a : 0",
        Activation::Hardsigmoid => "b > -3 && b < 3 ? a * (T)(1 / 6.0) : 0",
        Activation::Hardswish => "b <= -3 ? 0 : b < 3 ? a * (b * (T)(1 / 3.0) + (T)0.5) : a",
        Activation::Mish => {
            "[&](T e) { const T n = e * (e + 2), q = 1 / (n + 2); return n * q + smaller(b, (T)20) * (4 * e * (e + 1) * q * q); }\
     (exp@(smaller(b, (T)20))) * a"
        }
        Activation::Selu => {
            "b > 0 ? a * (T)1.0507009873554805 : a * (T)1.7580993408473768 * exp@(b)"
        }
    }
}
