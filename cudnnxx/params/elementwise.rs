//! Elementwise functions.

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
}

impl BinaryOp {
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
