//! The allow-list: the only patterns that cuDNN is shown.
//!
//! cuDNN accepts many graphs that it then gets wrong, and can crash when it is merely asked about
//! others. Each row here has a GPU test, generated from the row, that walks its edges.

use DataType::*;
use Feature::*;
use Format::{ChannelsLast, RowMajor};
use Operation::*;

use crate::data::spec::FULL_ALIGNMENT;
use crate::graph::{Indices, Node, Op, Pointwise, RAGGED_ROLES, Storage, token_stride};
use crate::native::errata::{self, Erratum};
use crate::params::{AttentionShape, BinaryOp, Diagonal, Direction};
use crate::{Activation, Attention, DataType, Error, Format, Graph, Result, TensorSpec};

/// The most elements that a tensor may span.
pub(crate) const MAX_SPAN: usize = i32::MAX as usize;
/// The most sequences and heads of attention, which are dims of its kernels' grids.
pub(crate) const MAX_GRID: usize = 65_535;
pub(crate) const MAX_HEAD_SIZE: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Operation {
    Convolve(Direction),
    /// Adds a tensor like the result.
    AddResidual,
    /// Adds a number for each channel.
    AddBias,
    Relu,
    Attend,
    AttendBackward,
}

/// What a pattern may have beyond the plainest form of its operations.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Feature {
    Groups,
    AsymmetricPadding,
    /// Three spatial dims.
    Volumes,
    TopLeft,
    BottomRight,
    SlidingWindow,
    /// Keys after a query's own.
    LookAhead,
    SoftCap,
    Slopes,
    /// A bias with one row for all queries.
    KeyBias,
    /// A bias of the queries' type.
    Bias,
    F32Bias,
    BiasGradient,
    Dropout,
    /// Padded or ragged sequences.
    Lengths,
    Pages,
}

/// Which of cuDNN's engines a row may use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Engines {
    /// Any that is precompiled. Tuning tries the others too.
    Precompiled,
    /// Likewise, but none from the fallback list, whose fusions are slower than their parts.
    Recommended,
    /// Those that compile a kernel for each shape.
    Compiling,
}

/// An exact pattern. All its tensors are 16-byte aligned, and span at most [`MAX_SPAN`] elements.
#[derive(Debug)]
pub(crate) struct Row {
    /// What a user turns it off by. The two directions of attention have one name.
    pub name: &'static str,
    /// In order, each reading the result of the one before.
    pub operations: &'static [Operation],
    /// The type of the factors, and that of the result and of what is added to it.
    pub types: &'static [(DataType, DataType)],
    /// A convolution's tensors are all packed in one of these. Attention's have contiguous rows.
    pub formats: &'static [Format],
    /// What divides the channels, or the head sizes.
    pub multiple: usize,
    /// Any of these may be there together.
    pub features: &'static [Feature],
    pub engines: Engines,
}

const FORWARD: Operation = Convolve(Direction::Forward);
const HALVES: &[(DataType, DataType)] = &[(F16, F16), (Bf16, Bf16)];

const fn plain(
    name: &'static str,
    operations: &'static [Operation],
    features: &'static [Feature],
) -> Row {
    let types = &[(F16, F16), (Bf16, Bf16), (F32, F32), (F64, F64)];
    Row {
        name,
        operations,
        types,
        formats: &[ChannelsLast, RowMajor],
        multiple: 1,
        features,
        engines: Engines::Precompiled,
    }
}

const fn fused(name: &'static str, operations: &'static [Operation]) -> Row {
    let types = &[(F16, F16), (Bf16, Bf16), (F32, F32)];
    Row { types, engines: Engines::Recommended, ..plain(name, operations, &[Volumes]) }
}

const fn flash(
    name: &'static str,
    operations: &'static [Operation],
    features: &'static [Feature],
) -> Row {
    Row {
        name,
        operations,
        types: HALVES,
        formats: &[],
        multiple: 8,
        features,
        engines: Engines::Compiling,
    }
}

/// With dropout, a forward row has a backward one, because only cuDNN can draw its mask again.
pub(crate) const ROWS: &[Row] = &[
    plain("conv", &[FORWARD], &[Groups, AsymmetricPadding, Volumes]),
    plain(
        "conv-backward-data",
        &[Convolve(Direction::BackwardData)],
        &[Groups, AsymmetricPadding, Volumes],
    ),
    plain("conv-backward-filter", &[Convolve(Direction::BackwardFilter)], &[Groups, Volumes]),
    fused("conv-relu", &[FORWARD, Relu]),
    fused("conv-residual", &[FORWARD, AddResidual]),
    fused("conv-residual-relu", &[FORWARD, AddResidual, Relu]),
    fused("conv-bias", &[FORWARD, AddBias]),
    fused("conv-bias-relu", &[FORWARD, AddBias, Relu]),
    fused("conv-residual-bias", &[FORWARD, AddResidual, AddBias]),
    fused("conv-residual-bias-relu", &[FORWARD, AddResidual, AddBias, Relu]),
    Row {
        name: "conv-to-f32",
        operations: &[FORWARD],
        types: &[(F16, F32), (Bf16, F32), (F8E4M3, F32), (I8, F32)],
        formats: &[ChannelsLast],
        multiple: 16,
        features: &[],
        engines: Engines::Compiling,
    },
    flash("attention", &[Attend], &[TopLeft, SlidingWindow, Lengths, Bias, Dropout]),
    flash(
        "attention",
        &[AttendBackward],
        &[TopLeft, SlidingWindow, Lengths, Bias, BiasGradient, Dropout],
    ),
    flash("attention-f32-bias", &[Attend], &[TopLeft, SlidingWindow, Lengths, F32Bias]),
    flash("attention-f32-bias", &[AttendBackward], &[TopLeft, SlidingWindow, Lengths, F32Bias]),
    flash("attention-paged", &[Attend], &[TopLeft, SlidingWindow, Lengths, Pages, Bias]),
    flash("attention-bottom-right", &[Attend], &[BottomRight, SlidingWindow, Lengths, Pages]),
    flash("attention-bottom-right", &[AttendBackward], &[BottomRight, SlidingWindow, Lengths]),
    flash("attention-key-bias", &[Attend], &[TopLeft, Lengths, Bias, KeyBias, Dropout]),
    flash("attention-key-bias", &[AttendBackward], &[TopLeft, Lengths, Bias, KeyBias, Dropout]),
    flash("attention-f32-key-bias", &[Attend], &[TopLeft, Lengths, F32Bias, KeyBias]),
    flash("attention-f32-key-bias", &[AttendBackward], &[TopLeft, Lengths, F32Bias, KeyBias]),
    flash(
        "attention-variants",
        &[Attend],
        &[TopLeft, SlidingWindow, LookAhead, Lengths, Pages, SoftCap, Slopes],
    ),
    flash(
        "attention-variants",
        &[AttendBackward],
        &[TopLeft, SlidingWindow, LookAhead, Lengths, SoftCap, Slopes],
    ),
    flash(
        "attention-bottom-right-variants",
        &[Attend],
        &[BottomRight, SlidingWindow, LookAhead, Lengths, Pages, SoftCap],
    ),
    flash(
        "attention-bottom-right-variants",
        &[AttendBackward],
        &[BottomRight, SlidingWindow, LookAhead, Lengths, SoftCap],
    ),
    Row {
        types: &[(F8E4M3, F8E4M3), (F8E5M2, F8E5M2)],
        multiple: 16,
        ..flash("attention-fp8", &[Attend], &[TopLeft])
    },
];

/// A graph that may be shown to cuDNN.
#[derive(Clone, Copy)]
pub(crate) struct Admitted<'g> {
    graph: &'g Graph,
    /// The first row that has its pattern, unless it is unchecked.
    row: Option<&'static Row>,
}

impl<'g> Admitted<'g> {
    /// `graph`, if a row has its pattern and no erratum of the loaded cuDNN takes it away.
    pub fn new(graph: &'g Graph) -> Result<Self> {
        let first = &graph.nodes[0];
        let is_sound = |spec: &TensorSpec| {
            let is_aligned = spec.alignment == FULL_ALIGNMENT || spec.layout.len() == 1;
            is_aligned && spec.layout.is_disjoint() && (1..=MAX_SPAN).contains(&spec.layout.span())
        };
        let pattern = match first.op {
            _ if !graph.ports.iter().all(|&id| is_sound(graph.spec(id))) => None,
            Op::Convolution(conv, direction) => convolution(graph, &conv, direction)?,
            Op::Attention(settings, shape) | Op::AttentionBackward(settings, shape) => {
                attention(graph, &settings, shape)?
            }
            _ => None,
        };
        let row = pattern.and_then(|pattern| ROWS.iter().find(|row| pattern.is_in(row)));
        let row = row.ok_or_else(|| {
            Error::unsupported(first.op.name(), "cuDNN has no proven kernel for it")
        })?;
        Ok(Self { graph, row: Some(row) })
    }

    /// # Safety
    /// cuDNN plans `graph` without crashing, and its kernels touch only the graph's tensors.
    pub unsafe fn unchecked(graph: &'g Graph) -> Self {
        Self { graph, row: None }
    }

    pub fn graph(self) -> &'g Graph {
        self.graph
    }

    pub fn engines(self) -> Engines {
        self.row.map_or(Engines::Compiling, |row| row.engines)
    }

    /// The name of its row.
    pub fn row(self) -> Option<&'static str> {
        self.row.map(|row| row.name)
    }
}

/// What a graph is, in the terms of a row.
struct Pattern {
    operations: Vec<Operation>,
    types: (DataType, DataType),
    /// Those that all its tensors are packed in. None for attention.
    formats: Option<Vec<Format>>,
    sizes: [usize; 2],
    features: Vec<Feature>,
}

impl Pattern {
    fn is_in(&self, row: &Row) -> bool {
        self.operations == row.operations
            && row.types.contains(&self.types)
            && self
                .formats
                .as_ref()
                .is_none_or(|own| row.formats.iter().any(|format| own.contains(format)))
            && self.sizes.iter().all(|size| size % row.multiple == 0)
            && self.features.iter().all(|feature| row.features.contains(feature))
    }
}

fn present<const N: usize>(features: [(Feature, bool); N]) -> Vec<Feature> {
    features.into_iter().filter_map(|(feature, is_there)| is_there.then_some(feature)).collect()
}

fn convolution(
    graph: &Graph,
    conv: &crate::Convolution,
    direction: Direction,
) -> Result<Option<Pattern>> {
    let first = &graph.nodes[0];
    let result = graph.spec(graph.nodes[graph.nodes.len() - 1].result());
    let [a, b] = [0, 1].map(|position| graph.spec(first.input(position)));
    let follower = |pair: &[Node]| match pair[1].op {
        _ if pair[1].input(0) != pair[0].result() => None,
        _ if graph.values[pair[0].result()].storage != Storage::Virtual => None,
        Op::Pointwise(Pointwise::Activation(Activation::Relu), _) => Some(Relu),
        Op::Pointwise(Pointwise::Binary(BinaryOp::Add), _) => match graph.spec(pair[1].input(1)) {
            addend if addend.data_type != result.data_type => None,
            addend if *addend.dims() == *result.layout.channel_dims() => Some(AddBias),
            addend => (addend.dims() == result.dims()).then_some(AddResidual),
        },
        _ => None,
    };
    let operations =
        [Some(Convolve(direction))].into_iter().chain(graph.nodes.windows(2).map(follower));
    let is_common =
        |format: &Format| graph.ports.iter().all(|&id| graph.spec(id).layout.is_packed(*format));
    let is_aligned = graph.ports.iter().all(|&id| graph.spec(id).alignment == FULL_ALIGNMENT);
    let layouts = direction.arrange([&a.layout, &b.layout, &result.layout]);
    errata::check_convolution(a.data_type, layouts)?;
    let rank = a.layout.rank() - 2;
    let operations =
        operations.collect::<Option<_>>().filter(|_| a.data_type == b.data_type && is_aligned);
    Ok(operations.map(|operations| Pattern {
        operations,
        types: (a.data_type, result.data_type),
        formats: Some([ChannelsLast, RowMajor].into_iter().filter(is_common).collect()),
        sizes: [layouts[0].dims()[1], layouts[2].dims()[1]],
        features: present([
            (Groups, conv.groups > 1),
            (AsymmetricPadding, !conv.window.is_symmetric(rank)),
            (Volumes, rank == 3),
        ]),
    }))
}

/// Whether the flash kernels can read or write a query, key or value tensor as it is.
pub(crate) fn has_contiguous_rows(spec: &TensorSpec) -> bool {
    let layout = spec.layout.canonical(RowMajor);
    let is_aligned =
        |stride: &usize| (stride * spec.data_type.size()).is_multiple_of(FULL_ALIGNMENT);
    let rows = layout
        .strides()
        .split_last()
        .is_some_and(|(&last, outer)| last == 1 && outer.iter().all(is_aligned));
    // With lengths, each sequence's start is an `i32`, and so is the end of the last.
    let reach = layout.strides()[0].saturating_mul(layout.dims()[0]);
    rows && layout.is_disjoint()
        && spec.alignment == FULL_ALIGNMENT
        && reach.max(layout.span()) <= MAX_SPAN
}

fn attention(
    graph: &Graph,
    settings: &Attention,
    shape: AttentionShape,
) -> Result<Option<Pattern>> {
    let node = &graph.nodes[0];
    let backward = matches!(node.op, Op::AttentionBackward(..));
    let stored =
        |role: &str| node.find(role).filter(|&id| graph.values[id].storage != Storage::Virtual);
    let type_of = |role: &str| stored(role).map(|id| graph.spec(id).data_type);
    let (Some(factors), Some(result)) = (type_of("q"), type_of(if backward { "dq" } else { "o" }))
    else {
        return Ok(None);
    };
    let has_lengths = stored("q lengths").is_some();
    Erratum::Attention.refuse("attention", "attention")?;
    if shape.queries == 1 && settings.causal.is_some() {
        Erratum::CausalAttentionOfOneQuery.refuse("attention", "a causal mask on one query")?;
    }
    if settings.ahead > 0 && settings.window.is_some() && shape.keys > 1024 {
        Erratum::LongTwoSidedWindows
            .refuse("attention", "a two-sided window on over 1,024 keys")?;
    }
    if backward && has_lengths && shape.has_wide_keys() {
        Erratum::RaggedGradientsOfWideKeys.refuse("attention", "these head sizes with lengths")?;
    }

    let fits = |(role, id): (&str, usize)| {
        let spec = graph.spec(id);
        let is_output = graph.values[id].storage == Storage::Output;
        let Some(&(_, offsets, _)) = RAGGED_ROLES.iter().find(|(known, ..)| *known == role) else {
            let wanted = match role {
                "bias" => spec.data_type,
                "dbias" => factors,
                "seed" | "offset" => I64,
                _ if role.ends_with("lengths") || role.ends_with("offsets") || role == "pages" => {
                    I32
                }
                _ => F32,
            };
            return stored(role).is_none()
                || (spec.data_type == wanted && spec.layout.is_packed(RowMajor));
        };
        let counts_elements = |id: usize| matches!(graph.values[id].indices, Some(Indices::Offsets { stride, .. }) if stride == token_stride(&spec.layout));
        stored(role).is_some()
            && spec.data_type == if is_output { result } else { factors }
            && has_contiguous_rows(spec)
            && (!is_output || spec.layout.is_dense())
            && node.find(offsets).is_none_or(counts_elements)
    };
    let bias_dims = stored("bias").map(|bias| graph.dims(bias));
    let is_sound = graph.nodes.len() == 1
        && node.values().all(fits)
        && type_of("bias").is_none_or(|bias| bias == factors || bias == F32)
        && bias_dims.is_none_or(|dims| dims[3] == shape.keys)
        && stored("pages").is_none_or(|_| graph.dims(node.input(1))[2].is_power_of_two())
        && stored("sinks").is_none()
        && shape.batch.max(shape.heads) <= MAX_GRID
        && shape.head_size.max(shape.value_size) <= MAX_HEAD_SIZE
        && shape.queries.max(shape.keys) > 1
        && (f32::MIN_POSITIVE.into()..=f32::MAX.into()).contains(&settings.scale_for(&shape));
    Ok(is_sound.then(|| Pattern {
        operations: vec![if backward { AttendBackward } else { Attend }],
        types: (factors, result),
        formats: None,
        sizes: [shape.head_size, shape.value_size],
        features: present([
            (TopLeft, settings.causal == Some(Diagonal::TopLeft)),
            (BottomRight, settings.causal == Some(Diagonal::BottomRight)),
            (SlidingWindow, settings.window.is_some()),
            (LookAhead, settings.ahead > 0),
            (SoftCap, settings.soft_cap.is_some()),
            (Slopes, stored("slopes").is_some()),
            (KeyBias, bias_dims.is_some_and(|dims| dims[2] < shape.queries)),
            (Bias, type_of("bias") == Some(factors)),
            (F32Bias, type_of("bias") == Some(F32)),
            (BiasGradient, stored("dbias").is_some()),
            (Dropout, settings.has_dropout()),
            (Lengths, has_lengths),
            (Pages, stored("pages").is_some()),
        ]),
    }))
}
