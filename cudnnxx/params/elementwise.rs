//! Elementwise functions.

use crate::layout::broadcast_dims;
use crate::{Error, Layout, Result};

/// A function of one tensor. Activations are in [`Activation`](super::Activation).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum UnaryOp {
    /// `x`.
    Identity,
    /// `|x|`.
    Abs,
    /// `-x`.
    Neg,
    /// `1 / x`.
    Reciprocal,
    /// The square root.
    Sqrt,
    /// One over the square root.
    Rsqrt,
    /// `e` to the power `x`.
    Exp,
    /// The natural logarithm.
    Log,
    /// The sine.
    Sin,
    /// The cosine.
    Cos,
    /// The tangent.
    Tan,
    /// The error function.
    Erf,
    /// Rounds up.
    Ceil,
    /// Rounds down.
    Floor,
    /// Rounds to the nearest integer, and halves to the even one.
    Round,
    /// -1, 0 or 1. NaN gives 0, as in PyTorch.
    Sign,
}

/// A function of two tensors.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum BinaryOp {
    /// `a + b`.
    Add,
    /// `a - b`.
    Sub,
    /// `a * b`.
    Mul,
    /// `a / b`.
    Div,
    /// The smaller.
    Min,
    /// The larger.
    Max,
    /// `a` to the power `b`.
    Pow,
    /// The remainder of `a / b`, with the sign of `a`.
    Mod,
    /// `a + b * b`.
    AddSquare,
    /// The angle of the point `(b, a)`.
    Atan2,
    /// `a` if it is positive, else `a * b`: a leaky ReLU whose slopes are learned.
    Prelu,
}

impl BinaryOp {
    /// The packed layout of a result, with the dims that NumPy would broadcast `a` and `b` to, in the order of the larger.
    pub fn output_layout(self, a: &Layout, b: &Layout) -> Result<Layout> {
        let rank = a.rank().max(b.rank());
        let [a, b] = [a.with_rank(rank)?, b.with_rank(rank)?];
        let mismatch = || {
            Error::tensor("binary", "b", format_args!("dims that broadcast with {:?}", a.dims()), b)
        };
        let dims = broadcast_dims(a.dims(), b.dims()).ok_or_else(mismatch)?;
        if a.len() >= b.len() { a.like(dims) } else { b.like(dims) }
    }

    pub(crate) fn commutes(self) -> bool {
        matches!(self, Self::Add | Self::Mul | Self::Min | Self::Max)
    }
}

/// A test of two tensors, whose result is boolean.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Comparison {
    /// `a == b`.
    Equal,
    /// `a != b`.
    NotEqual,
    /// `a > b`.
    Greater,
    /// `a >= b`.
    GreaterOrEqual,
    /// `a < b`.
    Less,
    /// `a <= b`.
    LessOrEqual,
    /// Both are true.
    And,
    /// Either is true.
    Or,
}
