//! The operations of a graph.

use super::Pointwise;
use crate::params::{AttentionShape, Direction, Real, Reduction};
use crate::{Attention, Convolution, DataType, Norm, Pooling};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Op {
    Convolution(Convolution, Direction),
    Matmul,
    /// With the type that it is computed in.
    Pointwise(Pointwise, DataType),
    Reduce(Reduction),
    Reshape,
    Concat(usize),
    /// With the probability of a one.
    Random(Real),
    Pool(Pooling),
    PoolBackward(Pooling),
    Upsample,
    Norm(Norm),
    NormBackward(Norm),
    Attention(Attention, AttentionShape),
    AttentionBackward(Attention, AttentionShape),
    /// Only in the expansion of attention.
    PagedLoad,
}

impl Op {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Convolution(_, direction) => direction.operation(),
            Self::Matmul => "matmul",
            Self::Pointwise(..) => "pointwise",
            Self::Reduce(_) => "reduction",
            Self::Reshape => "reshape",
            Self::Concat(_) => "concatenation",
            Self::Random(_) => "random",
            Self::Pool(_) => "pooling",
            Self::PoolBackward(_) => "pooling backward",
            Self::Upsample => "upsampling",
            Self::Norm(_) => "norm",
            Self::NormBackward(_) => "norm backward",
            Self::Attention(..) => "attention",
            Self::AttentionBackward(..) => "attention backward",
            Self::PagedLoad => "paged load",
        }
    }

    /// Whether its tensors are N, C and spatial dims.
    pub fn is_spatial(&self) -> bool {
        match self {
            Self::Convolution(..) | Self::Pool(_) | Self::PoolBackward(_) | Self::Upsample => true,
            Self::Norm(norm) | Self::NormBackward(norm) => norm.is_per_channel(),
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

impl Node {
    /// Its inputs, then its outputs.
    pub fn values(&self) -> impl Iterator<Item = (&'static str, usize)> {
        self.inputs.iter().chain(&self.outputs).copied()
    }

    /// The value in this role, if there is one.
    pub fn find(&self, role: &str) -> Option<usize> {
        self.values().find_map(|(known, index)| (known == role).then_some(index))
    }
}
