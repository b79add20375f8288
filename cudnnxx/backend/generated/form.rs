//! How the elements of a region are grouped into slots, which are what a thread loads at once.

use super::domain::{Domain, Kind, parts};
use crate::Graph;
use crate::graph::{Fold, Op, Side, Sliding};

/// The widest access, in bytes.
pub(super) const WIDEST: usize = 16;
pub(super) const WARP: usize = 32;
/// The side of a tile that goes through shared memory, as in `load_turned`.
pub(super) const TILE: usize = 64;
/// The width and the unroll of a kernel with partial sums, each lane of which has a register for each sum.
pub(super) const PARTIAL_SUMS_SLOTS: [usize; 2] = [8, 2];
/// How many neighbouring windows share their loads.
const STRIP: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Form {
    /// No reduction.
    Map,
    /// A map whose inputs are contiguous along this axis instead. A thread takes a square, or a
    /// block does if the lanes are spread.
    Tiles(usize),
    /// A map with a weighted window, in which a thread takes neighbours along this axis.
    Strips(usize),
    /// The innermost axis is reduced.
    Rows,
    /// Only other axes are.
    Columns,
}

impl Form {
    /// The axis along which a thread's slots are neighbours.
    pub fn across(self) -> Option<usize> {
        match self {
            Self::Tiles(axis) | Self::Strips(axis) => Some(axis),
            _ => None,
        }
    }
}

pub(super) struct Slots {
    pub form: Form,
    /// Elements in a slot, which are its lanes.
    pub width: usize,
    /// Slots that a thread has in flight.
    pub unroll: usize,
    /// How far apart a slot's lanes are. Where no vector is aligned, neighbouring threads take neighbouring elements.
    pub spread: usize,
    /// Whether every slot is whole and aligned.
    pub even: bool,
    /// Whether each row's slots start where the anchor is aligned, not at the row's start.
    pub shifted: bool,
}

impl Slots {
    pub fn of(graph: &Graph, domain: &Domain) -> Self {
        let innermost = domain.innermost();
        // Atomic additions are fastest when neighbouring threads have neighbouring elements.
        let adds = graph.nodes.iter().any(|node| matches!(node.op, Op::Scatter { adds: true, .. }));
        let is_contiguous = innermost.strides[domain.anchor] == 1 && !innermost.steers && !adds;
        let streamed = domain.accesses.iter().filter(|access| access.streamed);
        let largest = streamed.map(|access| access.spec.data_type.size()).max().unwrap_or(4);
        let tiles = tile_axis(graph, domain).filter(|_| is_contiguous).map(Form::Tiles);
        let form = match () {
            () if innermost.reduced => Form::Rows,
            () if domain.reduces() => Form::Columns,
            () => tiles.or(strip_axis(graph, domain).map(Form::Strips)).unwrap_or(Form::Map),
        };
        let width = match form {
            _ if !is_contiguous => 1,
            Form::Map | Form::Rows => WIDEST / largest,
            Form::Tiles(_) | Form::Columns => (WIDEST / largest).min(8),
            Form::Strips(_) => (WIDEST / largest).min(4),
        };
        let sums = parts(graph).map(|_| PARTIAL_SUMS_SLOTS);
        let [width, unroll] = sums.unwrap_or([width, unroll(graph, domain, form, width)]);
        let even = is_even(domain, form, width);
        let spread =
            |unroll| Self { form, width: TILE / WARP, unroll, spread: WARP, even, shifted: false };

        match form {
            Form::Tiles(across)
                if !even && domain.axes[across].extent.min(innermost.extent) >= 40 =>
            {
                spread(8)
            }
            Form::Map if !even && width >= 8 && is_light(graph) && has_short_rows(domain) => {
                spread(4)
            }
            _ => {
                let shifted = !even && sums.is_none() && matches!(form, Form::Map | Form::Rows);
                Self { form, width, unroll, spread: 1, even, shifted }
            }
        }
    }
}

/// Whether a region is so little work that its layouts decide its time.
fn is_light(graph: &Graph) -> bool {
    graph.nodes.len() <= 8 && graph.nodes.iter().all(|node| !node.op.is_steered())
}

/// Whether most of a row's vectors would share a warp with its ragged ends.
fn has_short_rows(domain: &Domain) -> bool {
    domain.axes.len() > 1 && (24..256).contains(&domain.innermost().extent)
}

/// The axis of the last side of a region's one weighted window that is short and does not lie along the lanes.
fn strip_axis(graph: &Graph, domain: &Domain) -> Option<usize> {
    let mut around = graph.nodes.iter().filter(|node| node.op.is_steered());
    let (node, None) = (around.next()?, around.next()) else { return None };
    let Op::Window(window) = &node.op else { return None };
    let sides = window.sides.iter().zip(&node.inputs[1..]).rev();
    let mut short = sides.filter(|(side, _)| {
        matches!(side, Side::Sliding(Sliding { size: 2..12, stride: ..=2, dilation: 1, .. }))
    });
    let axis = short.find_map(|(_, &(_, position))| {
        domain.axis_of(position).filter(|axis| axis + 1 < domain.axes.len())
    });
    axis.filter(|_| window.fold == Fold::WeightedSum && graph.nodes.len() <= 16)
}

/// The axis along which a large input is contiguous, if the output is not and tiles would pay.
fn tile_axis(graph: &Graph, domain: &Domain) -> Option<usize> {
    let last = domain.axes.len() - 1;
    let across = domain.streamed_inputs().find_map(|(access, _)| {
        domain.axes[..last].iter().position(|axis| axis.strides[access] == 1)
    })?;
    (is_light(graph) && domain.axes[across].extent.min(domain.axes[last].extent) >= 8)
        .then_some(across)
}

fn unroll(graph: &Graph, domain: &Domain, form: Form, width: usize) -> usize {
    let taps = graph.nodes.iter().map(|node| match &node.op {
        Op::Window(window) => window.steps(0, window.sides.len()),
        _ => 0,
    });
    let taps = taps.max().unwrap_or(0);
    let bytes: usize =
        domain.streamed_inputs().map(|(_, access)| access.spec.data_type.size()).sum();
    match form {
        Form::Tiles(_) => width,
        Form::Strips(_) => STRIP,
        _ if taps > 9 || (taps > 0 && width > 1) || graph.nodes.len() > 40 => 1,
        // About two of the widest loads in flight for each thread fill the memory's pipeline.
        Form::Map if taps == 0 => (2 * WIDEST / (width * bytes.max(2))).clamp(1, 8),
        _ => 4,
    }
}

fn is_even(domain: &Domain, form: Form, width: usize) -> bool {
    let last = domain.axes.len() - 1;
    let along = |vector_axis: usize| {
        let mut accesses = domain.accesses.iter().enumerate();
        domain.axes[vector_axis].extent.is_multiple_of(width)
            && accesses.all(|(index, access)| {
                let others =
                    domain.axes.iter().enumerate().filter(|(axis, _)| *axis != vector_axis);
                let mut strides =
                    others.map(|(_, axis)| &axis.strides[index]).chain(&access.steered);
                domain.axes[vector_axis].strides[index] != 1
                    || access.kind == Kind::Position
                    || (access.spec.alignment >= WIDEST.min(width * access.spec.data_type.size())
                        && strides.all(|stride| stride.is_multiple_of(width)))
            })
    };
    along(last) && if let Form::Tiles(across) = form { along(across) } else { true }
}
