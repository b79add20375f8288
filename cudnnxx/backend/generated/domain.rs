//! The index space of a region, in the fewest axes, and how each tensor lies in it.

use std::cmp::Reverse;

use crate::graph::{Id, Op, Pointwise, Storage};
use crate::layout::Dims;
use crate::{Graph, TensorSpec};

/// A run of the region's dims that every tensor steps through evenly.
#[derive(Clone, Debug)]
pub(super) struct Axis {
    pub extent: usize,
    pub reduced: bool,
    /// Of each access.
    pub strides: Vec<usize>,
    /// Whether a window or a gather takes its coordinate from it.
    pub steers: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Read,
    Write,
    /// A read or a write by the window, the gather or the scatter at this position among the nodes, which adds the
    /// offsets along the dims that it steers.
    Around(usize),
    /// No memory: the offset is the value.
    Position,
}

#[derive(Clone, Debug)]
pub(super) struct Access {
    pub value: Id,
    pub kind: Kind,
    pub spec: TensorSpec,
    /// Whether it has an element of its own for each of the domain's.
    pub streamed: bool,
    /// The strides of the dims that a window or a gather steers.
    pub steered: Dims,
}

pub(super) struct Domain {
    /// Which of the region's dims are reduced.
    pub reduced: Vec<bool>,
    /// From the outermost in the anchor's memory to the innermost. There is at least one.
    pub axes: Vec<Axis>,
    pub accesses: Vec<Access>,
    /// The access that sets the order of the axes.
    pub anchor: usize,
}

impl Domain {
    pub fn of(graph: &Graph) -> Self {
        let reduction = graph
            .nodes
            .iter()
            .find_map(|node| node.kept_dims(graph).map(|kept| (node.input(0), kept)));
        let largest = graph.nodes.iter().map(|node| graph.spec(node.space()));
        let largest = largest.max_by_key(|spec| spec.layout.len());
        let dims = match reduction {
            Some((input, _)) => graph.dims(input),
            None => largest.map_or(&[][..], TensorSpec::dims),
        };
        let kept = reduction.as_ref().map_or(dims, |(_, kept)| kept);
        let reduced: Vec<_> = dims.iter().zip(kept).map(|(dim, kept)| dim != kept).collect();

        let (accesses, strides): (Vec<_>, Vec<_>) = accesses(graph, dims).into_iter().unzip();
        let rank = |at: usize| {
            let access = &accesses[at];
            let leads = (access.kind == Kind::Write) == reduction.is_none();
            let stepped = dims.iter().zip(&strides[at]).filter(|(_, stride)| **stride > 0);
            let covered = stepped.fold(1usize, |covered, (&dim, _)| covered.saturating_mul(dim));
            (access.kind != Kind::Position, covered, leads, access.spec.layout.len())
        };
        let anchor = (0..accesses.len()).min_by_key(|&at| Reverse(rank(at)));
        let anchor = anchor.unwrap_or(0);

        let mut order: Vec<_> = (0..dims.len()).filter(|&dim| dims[dim] > 1).collect();
        // Partial sums count the rows in row-major order.
        if parts(graph).is_none() {
            order.sort_by_key(|&dim| Reverse(strides[anchor][dim].wrapping_sub(1)));
        }
        let mut axes = Vec::<Axis>::new();
        for dim in order {
            let mut axis = Axis {
                extent: dims[dim],
                reduced: reduced[dim],
                strides: strides.iter().map(|strides| strides[dim]).collect(),
                steers: coordinates(graph).any(|id| graph.dims(id)[dim] > 1),
            };
            if let Some(outer) = axes.pop_if(|outer| outer.continues(&axis)) {
                axis.extent *= outer.extent;
                axis.steers |= outer.steers;
            }
            axes.push(axis);
        }
        if axes.is_empty() {
            let strides = vec![1; accesses.len()];
            let steers = coordinates(graph).next().is_some();
            axes.push(Axis { extent: 1, reduced: false, strides, steers });
        }
        if axes.iter().all(|axis| axis.reduced) {
            // One row is compiled like many.
            let strides = vec![0; accesses.len()];
            axes.insert(0, Axis { extent: 1, reduced: false, strides, steers: false });
        }
        Self { reduced, axes, accesses, anchor }
    }

    /// The axis along which a thread takes several elements at once.
    pub fn innermost(&self) -> &Axis {
        &self.axes[self.axes.len() - 1]
    }

    pub fn reduces(&self) -> bool {
        self.reduced.contains(&true)
    }

    /// Whether a value of these dims is the same for all the elements that are reduced together.
    pub fn is_per_group(&self, dims: &[usize]) -> bool {
        self.reduces()
            && dims.iter().zip(&self.reduced).all(|(&dim, &reduced)| !reduced || dim == 1)
    }

    /// The large inputs, each with its position among the accesses.
    pub fn streamed_inputs(&self) -> impl Iterator<Item = (usize, &Access)> {
        let accesses = self.accesses.iter().enumerate();
        accesses.filter(|(_, access)| access.streamed && access.kind == Kind::Read)
    }

    /// The axis along which the value `position` counts.
    pub fn axis_of(&self, position: Id) -> Option<usize> {
        let access = self.find(position, Kind::Position)?;
        self.axes.iter().position(|axis| axis.strides[access] == 1)
    }

    pub fn find(&self, value: Id, kind: Kind) -> Option<usize> {
        self.accesses.iter().position(|access| access.value == value && access.kind == kind)
    }
}

impl Axis {
    fn continues(&self, inner: &Self) -> bool {
        let evenly =
            |(&outer, &stride): (&usize, &usize)| stride.checked_mul(inner.extent) == Some(outer);
        self.reduced == inner.reduced && self.strides.iter().zip(&inner.strides).all(evenly)
    }
}

/// How many partial sums the region makes of its rows, if it makes any.
pub(super) fn parts(graph: &Graph) -> Option<usize> {
    let node = graph.nodes.iter().find(|node| node.op == Op::PartialSums)?;
    Some(graph.dims(node.result())[0])
}

/// The values that windows and gathers take their coordinates from.
fn coordinates(graph: &Graph) -> impl Iterator<Item = Id> {
    let steered = graph.nodes.iter().filter(|node| node.op.is_steered());
    steered.flat_map(|node| {
        node.inputs
            .iter()
            .filter(|(role, _)| matches!(*role, "position" | "index"))
            .map(|&(_, id)| id)
    })
}

/// Each access, with its stride along each of `dims`.
fn accesses(graph: &Graph, dims: &[usize]) -> Vec<(Access, Dims)> {
    let mut accesses = Vec::<(Access, Dims)>::new();
    let mut add = |value: Id, kind, steered: &[usize]| {
        if accesses.iter().any(|(known, _)| (known.value, known.kind) == (value, kind)) {
            return;
        }
        let spec = *graph.spec(value);
        let own = spec.dims().iter().zip(spec.layout.strides());
        let mut strides: Dims =
            own.map(|(&dim, &stride)| if dim > 1 { stride } else { 0 }).collect();
        let steered = steered.iter().map(|&dim| std::mem::take(&mut strides[dim])).collect();
        let streamed = kind != Kind::Position
            && dims.iter().zip(&strides).all(|(&dim, &stride)| dim == 1 || stride > 0);
        accesses.push((Access { value, kind, spec, streamed, steered }, strides));
    };
    for (position, node) in graph.nodes.iter().enumerate() {
        for &(role, id) in &node.inputs {
            match &node.op {
                Op::Window(_) if node.op.reads_around(role) => {
                    add(id, Kind::Around(position), &(2..dims.len()).collect::<Dims>())
                }
                Op::Gather(axes) if role == "x" => add(id, Kind::Around(position), axes),
                Op::Scatter { axes, .. } if role == "into" => {
                    add(node.result(), Kind::Around(position), axes)
                }
                _ if graph.values[id].storage == Storage::Input => add(id, Kind::Read, &[]),
                _ => {}
            }
        }
        if matches!(node.op, Op::Pointwise(Pointwise::Position, _)) {
            add(node.result(), Kind::Position, &[]);
        }
        for &(_, id) in &node.outputs {
            if graph.values[id].storage == Storage::Output
                && !matches!(node.op, Op::PartialSums | Op::Scatter { .. })
            {
                add(id, Kind::Write, &[]);
            }
        }
    }
    for (access, strides) in accesses.iter_mut().filter(|(access, _)| access.kind == Kind::Position)
    {
        let mut step = 1;
        for (stride, &dim) in strides.iter_mut().zip(access.spec.dims()).rev() {
            *stride = if dim > 1 { step } else { 0 };
            step *= dim;
        }
    }
    accesses
}
