//! Elementwise operations in a graph.

use super::{Graph, Op, Value};
use crate::layout::{Dims, broadcast_dims};
use crate::{Activation, DataType, Element, Error, Result};

/// An elementwise function of one tensor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum UnaryOp {
    /// `x`.
    Identity,
}

/// An elementwise function of two tensors.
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
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Pointwise {
    Unary(UnaryOp),
    Binary(BinaryOp),
    Activation(Activation),
}

impl Graph {
    /// Applies `op` to each element.
    pub fn unary(&mut self, op: UnaryOp, x: impl Into<Value>) -> Result<Value> {
        self.push_pointwise(Pointwise::Unary(op), &[("x", x.into())], None)
    }

    /// Applies `op` to each pair of elements. Both have one rank, or one is a number; dims of
    /// size 1 are broadcast.
    pub fn binary(
        &mut self,
        op: BinaryOp,
        a: impl Into<Value>,
        b: impl Into<Value>,
    ) -> Result<Value> {
        let (mut a, mut b) = (a.into(), b.into());
        // cuDNN wants the broadcast operand second.
        let commutes = matches!(op, BinaryOp::Add | BinaryOp::Mul);
        if commutes && self.layout(a)?.len() < self.layout(b)?.len() {
            (a, b) = (b, a);
        }
        self.push_pointwise(Pointwise::Binary(op), &[("x", a), ("b", b)], None)
    }

    /// `a + b`, as [`binary`](Self::binary) broadcasts it.
    pub fn add(&mut self, a: impl Into<Value>, b: impl Into<Value>) -> Result<Value> {
        self.binary(BinaryOp::Add, a, b)
    }

    /// `a - b`, as [`binary`](Self::binary) broadcasts it.
    pub fn sub(&mut self, a: impl Into<Value>, b: impl Into<Value>) -> Result<Value> {
        self.binary(BinaryOp::Sub, a, b)
    }

    /// `a * b`, as [`binary`](Self::binary) broadcasts it.
    pub fn mul(&mut self, a: impl Into<Value>, b: impl Into<Value>) -> Result<Value> {
        self.binary(BinaryOp::Mul, a, b)
    }

    /// `a / b`, as [`binary`](Self::binary) broadcasts it.
    pub fn div(&mut self, a: impl Into<Value>, b: impl Into<Value>) -> Result<Value> {
        self.binary(BinaryOp::Div, a, b)
    }

    /// Applies an activation function.
    pub fn activation(&mut self, activation: Activation, x: impl Into<Value>) -> Result<Value> {
        self.push_pointwise(Pointwise::Activation(activation), &[("x", x.into())], None)
    }

    /// `max(x, 0)`.
    pub fn relu(&mut self, x: impl Into<Value>) -> Result<Value> {
        self.activation(Activation::Relu, x)
    }

    /// Rounds to `T`, as a convolution or a matmul needs of an intermediate.
    pub fn cast<T: Element>(&mut self, x: impl Into<Value>) -> Result<Value> {
        self.push_pointwise(
            Pointwise::Unary(UnaryOp::Identity),
            &[("x", x.into())],
            Some(T::DATA_TYPE),
        )
    }

    /// Unless `data_type` is given, the result is `f64` if an input is, and otherwise `f32`.
    pub(crate) fn push_pointwise(
        &mut self,
        op: Pointwise,
        inputs: &[(&'static str, Value)],
        data_type: Option<DataType>,
    ) -> Result<Value> {
        const OPERATION: &str = "pointwise";
        let infos = inputs
            .iter()
            .map(|(_, value)| self.info(OPERATION, *value))
            .collect::<Result<Vec<_>>>()?;
        let tensors = || infos.iter().filter(|info| !info.is_by_value());
        let largest = tensors().rev().max_by_key(|info| info.spec.layout.len());
        let largest = largest
            .ok_or_else(|| Error::invalid(OPERATION, "it needs a tensor, not only numbers"))?;
        let mut dims = Dims::from_slice(largest.spec.dims());
        for info in tensors() {
            dims = broadcast_dims(&dims, info.spec.dims()).ok_or_else(|| {
                let expected =
                    format_args!("dims {dims:?} like `{}`, or 1 in their place", largest.name);
                Error::tensor(
                    OPERATION,
                    &info.name,
                    expected,
                    format_args!("{:?}", info.spec.dims()),
                )
            })?;
        }
        let double = infos.iter().any(|info| info.spec.data_type == DataType::F64);
        let data_type = data_type.unwrap_or(if double { DataType::F64 } else { DataType::F32 });
        let layout = largest.spec.layout.like(dims)?;
        self.push_op(Op::Pointwise(op), inputs, data_type, layout)
    }
}
