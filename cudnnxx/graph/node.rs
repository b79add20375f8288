//! The operations of a graph.

use std::sync::Arc;

use super::{Graph, Pointwise, Storage, Window};
use crate::layout::Dims;
use crate::params::{
    AttentionShape, CrossEntropy, Direction, Distribution, GridSampling, Padding, Real, Reduction,
    Resize, Rotary,
};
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
    /// Dim `i` of the result is this dim of the input.
    Permute(Dims),
    /// As much as the result has, from `start` on.
    Slice {
        axis: usize,
        start: usize,
    },
    Concat(usize),
    Pad(Padding, Pass),
    /// A gather along this dim, whose place the dims of the indices take.
    Take(usize, Pass),
    /// Writes rows along this dim of an input, which its result updates.
    WriteRows(usize),
    /// The position of the first maximum or minimum along this dim.
    ArgReduce(Reduction, usize),
    Rotate(Rotary, Pass),
    CrossEntropy(CrossEntropy, Pass),
    Resize(Resize, Pass),
    SampleGrid(GridSampling, Pass),
    Draw(Distribution),
    /// With the probability of a zero.
    Dropout(Real),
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
    /// Writes its `updates` at an `index` for each of these dims, to a result that has the memory of
    /// `into`. An index out of range writes nothing.
    Scatter {
        axes: Dims,
        /// Whether they are added, in any order, to what is there.
        adds: bool,
    },
    /// Attention of a few queries, as one generated kernel that splits the keys among its blocks.
    Decode(Attention, AttentionShape),
    /// No work: its inputs are within its result, and fill it.
    Join,
    /// A graph whose inputs and scalars, and whose outputs, are this node's.
    Call(Arc<Region>),
    /// Only in cuDNN's pattern for attention.
    PagedLoad,
}

/// An operation itself, or its gradients.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Pass {
    Forward,
    Backward,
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

impl Op {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Convolution(_, direction) => direction.operation(),
            Self::Matmul => "matmul",
            Self::Pointwise(..) => "pointwise",
            Self::Reduce(_) => "reduction",
            Self::Reshape => "reshape",
            Self::Concat(_) => "concatenation",
            Self::Pad(..) => "padding",
            Self::Take(..) => "gather",
            Self::WriteRows(_) => "writing rows",
            Self::ArgReduce(..) => "position of an extreme",
            Self::Rotate(..) => "rotary embedding",
            Self::CrossEntropy(..) => "cross-entropy",
            Self::Resize(..) => "resizing",
            Self::SampleGrid(..) => "grid sampling",
            Self::Draw(_) => "random",
            Self::Dropout(_) => "dropout",
            Self::Scatter { .. } => "scatter",
            Self::Random(_) => "random",
            Self::Pool(_) => "pooling",
            Self::PoolBackward(_) => "pooling backward",
            Self::Upsample => "upsampling",
            Self::Norm(_) => "norm",
            Self::NormBackward(_) => "norm backward",
            Self::Attention(..) => "attention",
            Self::AttentionBackward(..) => "attention backward",
            Self::Decode(..) => "decoding",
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

    /// Whether it gives elements of its input under other dims.
    pub fn is_view(&self) -> bool {
        matches!(self, Self::Reshape | Self::Permute(_) | Self::Slice { .. })
    }

    pub fn is_reduction(&self) -> bool {
        matches!(self, Self::Reduce(_) | Self::Moments)
    }

    /// Whether it reads or writes a tensor at coordinates that it computes.
    pub fn is_steered(&self) -> bool {
        matches!(self, Self::Window(_) | Self::Gather(_) | Self::Scatter { .. })
    }

    /// Whether it uses its input in `role` at such coordinates.
    pub fn reads_around(&self, role: &str) -> bool {
        self.is_steered() && matches!(role, "x" | "indices" | "weights" | "into")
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

    /// A value with the dims that a generated kernel goes through for it.
    pub fn space(&self) -> Id {
        let is_input =
            self.op.is_reduction() || matches!(self.op, Op::PartialSums | Op::Scatter { .. });
        if is_input { self.input(0) } else { self.result() }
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
