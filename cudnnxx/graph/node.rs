//! The operations of a graph.

use std::sync::Arc;

use super::{Graph, Pointwise, Storage};
use crate::layout::Dims;
use crate::params::{AttentionShape, Direction, Real, Reduction};
use crate::{Attention, Convolution, DataType, Norm, Pooling};

/// The index of a value in its graph.
pub(crate) type Id = usize;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Op {
    Convolution(Convolution, Direction),
    Matmul,
    /// With the type that it is computed in. Its inputs are broadcast to its result.
    Pointwise(Pointwise, DataType),
    /// Over the dims that are 1 in its result.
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

    // The compiler makes the rest.
    /// The mean and the biased variance, over the dims that are 1 in them.
    Moments,
    /// Deals the rows of `x`, which lie along its last dim, in turn to the result's rows, and sums them there.
    PartialSums,
    /// Reads `x`, then for each spatial dim the result's position, and perhaps `indices`
    /// or `weights`.
    Window(Window),
    /// The elements of `x` at an `index` for each of these dims. An index out of range gives zero.
    Gather(Dims),
    /// Dim `i` of the result is this dim of the input.
    Permute(Dims),
    /// As much as the result has, from `start` on.
    Slice {
        axis: usize,
        start: usize,
    },
    /// No work: its inputs are within its result, and fill it.
    Join,
    /// A graph whose inputs and scalars, and whose outputs, are this node's.
    Call(Arc<Region>),
    /// Only in cuDNN's pattern for attention.
    PagedLoad,
}

/// A part of a graph that runs as one step.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Region {
    /// Its values have no names, so that regions which compute the same are equal.
    pub graph: Graph,
    /// Whether its `f32` factors were widened from 16 bits or fewer, which TF32 holds exactly.
    pub widened: bool,
}

impl Region {
    /// Each of its ports and then of its scalars, with the value that `call` gives it.
    pub fn arguments<'a>(&'a self, call: &'a Node) -> impl Iterator<Item = (Id, Id)> + 'a {
        let mut inputs = call.inputs.iter();
        let mut outputs = call.outputs.iter();
        self.graph.ports.iter().chain(&self.graph.scalars).filter_map(move |&inner| {
            let writes = self.graph.values[inner].storage == Storage::Output;
            Some((inner, if writes { outputs.next() } else { inputs.next() }?.1))
        })
    }
}

/// A window that slides over the dims after the first two.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Window {
    pub fold: Fold,
    /// Whether each result gathers the windows that cover it, instead of the elements of its own.
    pub transposed: bool,
    pub axes: Vec<WindowAxis>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct WindowAxis {
    pub size: usize,
    pub stride: usize,
    pub padding: usize,
}

/// What a window makes of those of its elements that are not padding.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Fold {
    Sum,
    Mean,
    Max,
    /// The row-major position in the window of the first maximum, or of the last NaN.
    ArgMax,
    /// The sum of those whose element of `indices` is their position in the window.
    SumOfChosen,
    /// The sum of each times the element of `weights` at its position in the window.
    WeightedSum,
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
            Self::Moments => "moments",
            Self::PartialSums => "partial sums",
            Self::Window(_) => "window",
            Self::Gather(_) => "gather",
            Self::Permute(_) => "permute",
            Self::Slice { .. } => "slice",
            Self::Join => "join",
            Self::Call(_) => "call",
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

    pub fn is_attention(&self) -> bool {
        matches!(self, Self::Attention(..) | Self::AttentionBackward(..))
    }

    pub fn is_cast(&self) -> bool {
        matches!(self, Self::Pointwise(Pointwise::Cast, _))
    }

    pub fn is_reduction(&self) -> bool {
        matches!(self, Self::Reduce(_) | Self::Moments)
    }

    /// Whether it reads its input in `role` at other positions than its result's.
    pub fn reads_around(&self, role: &str) -> bool {
        matches!(self, Self::Window(_) | Self::Gather(_))
            && matches!(role, "x" | "indices" | "weights")
    }
}

/// An operation, with the role and the index of each of its values.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Node {
    pub op: Op,
    pub inputs: Vec<(&'static str, Id)>,
    pub outputs: Vec<(&'static str, Id)>,
}

impl Node {
    /// Its inputs, then its outputs.
    pub fn values(&self) -> impl Iterator<Item = (&'static str, Id)> {
        self.inputs.iter().chain(&self.outputs).copied()
    }

    /// The value in this role, if there is one.
    pub fn find(&self, role: &str) -> Option<Id> {
        self.values().find_map(|(known, index)| (known == role).then_some(index))
    }

    pub fn input(&self, position: usize) -> Id {
        self.inputs[position].1
    }

    /// Its first output.
    pub fn result(&self) -> Id {
        self.outputs[0].1
    }

    /// The dims of its input, with ones for those that a kernel's threads must go through together.
    pub fn kept_dims(&self, graph: &Graph) -> Option<Dims> {
        match self.op {
            Op::PartialSums => {
                let (_, rows) = graph.dims(self.input(0)).split_last()?;
                Some(rows.iter().copied().chain([1]).collect())
            }
            _ => self.op.is_reduction().then(|| graph.dims(self.result()).into()),
        }
    }
}
