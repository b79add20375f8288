//! The operations of a graph.

use super::Pointwise;
use crate::Convolution;
use crate::params::Direction;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Op {
    Convolution(Convolution, Direction),
    Matmul,
    Concat(super::ConcatOp),
    Resample(super::ResampleOp),
    Norm(super::NormOp),
    Pointwise(Pointwise),
}

impl Op {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Convolution(_, direction) => direction.operation(),
            Self::Matmul => "matmul",
            Self::Concat(op) => op.name(),
            Self::Resample(op) => op.name(),
            Self::Norm(op) => op.name(),
            Self::Pointwise(_) => "pointwise",
        }
    }

    /// Whether its tensors are N, C and spatial dims.
    pub fn is_spatial(&self) -> bool {
        match self {
            Self::Convolution(..) => true,
            Self::Norm(op) => op.is_spatial(),
            Self::Resample(op) => op.is_spatial(),
            Self::Concat(op) => op.is_spatial(),
            _ => false,
        }
    }

    /// Whether it sums products of its first two inputs, which tensor cores can do.
    pub fn is_product(&self) -> bool {
        matches!(self, Self::Convolution(..) | Self::Matmul)
    }
}

/// An operation, with the role and the index of each of its values.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Node {
    pub op: Op,
    pub inputs: Vec<(&'static str, usize)>,
    pub outputs: Vec<(&'static str, usize)>,
}
