//! The loop shape of a kernel: which elements each thread takes, and how it is launched.

use super::domain::{Access, Domain, Kind};
use crate::Graph;
use crate::graph::Op;

/// The widest access, in bytes.
const WIDEST: usize = 16;
const BLOCK: usize = 256;
const WARP: usize = 32;
/// The most threads on one row.
const ROW_BLOCK: usize = 512;
/// The longest row that its threads keep in registers, wherever it starts.
pub(crate) const RESIDENT_BYTES: usize = (ROW_BLOCK * 4 - 1) * WIDEST;
/// A thread that would loop more often than this shares its group with other blocks.
const LONGEST_LOOP: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Form {
    /// No reduction.
    Map,
    /// A map whose inputs are contiguous along this axis instead. A thread takes a square.
    Tiles(usize),
    /// The innermost axis is reduced.
    Rows,
    /// Only other axes are.
    Columns,
}

/// One digit of the number of a slot, which is what a thread loads at once.
#[derive(Clone, Copy, Debug)]
pub(super) struct Digit {
    pub axis: usize,
    pub count: usize,
    /// How far a step of the digit moves along the axis.
    pub step: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Launch {
    pub grid: [usize; 2],
    pub block: [usize; 2],
    /// -1 for all the work. Otherwise stage `s` is split among blocks in step `2s`, and their
    /// results are merged in step `2s + 1`.
    pub step: i32,
}

pub(super) struct Shape {
    pub form: Form,
    /// Elements in a slot.
    pub width: usize,
    /// Slots that a thread has in flight.
    pub unroll: usize,
    /// Whether every slot is whole and aligned.
    pub even: bool,
    /// Whether each row's slots start where the anchor is aligned, not at the row's start.
    pub shifted: bool,
    /// Whether a thread keeps its slots in registers from one stage to the next.
    pub resident: bool,
    /// Whether offsets need 64 bits.
    pub wide: bool,
    /// The digits of the groups that are reduced, and of the slots in one. Outermost first.
    pub outer: Vec<Digit>,
    pub inner: Vec<Digit>,
    /// Among how many blocks a group is split, and how many slots each has.
    pub splits: usize,
    pub chunk: usize,
    pub most_threads: usize,
    /// How many of the largest blocks must fit on a multiprocessor, which limits their registers.
    /// With zero, the compiler chooses.
    pub least_blocks: usize,
    block: [usize; 2],
}

impl Shape {
    /// `passes` is how many times the kernel goes through the elements.
    pub fn of(graph: &Graph, domain: &Domain, passes: usize, processors: usize) -> Self {
        let innermost = domain.innermost();
        let is_contiguous = innermost.strides[domain.anchor] == 1 && !innermost.steers;
        let streamed = domain.accesses.iter().filter(|access| access.streamed);
        let largest = streamed.map(|access| access.spec.data_type.size()).max().unwrap_or(4);
        let form = match () {
            () if innermost.reduced => Form::Rows,
            () if domain.reduces() => Form::Columns,
            () if is_contiguous => tile_axis(graph, domain).map_or(Form::Map, Form::Tiles),
            () => Form::Map,
        };
        let width = match form {
            _ if !is_contiguous => 1,
            Form::Map | Form::Rows => WIDEST / largest,
            Form::Tiles(_) | Form::Columns => (WIDEST / largest).min(8),
        };
        let even = is_even(domain, form, width);
        let mut shape = Self {
            form,
            width,
            unroll: unroll(graph, domain, form, width),
            even,
            shifted: !even && matches!(form, Form::Map | Form::Rows),
            resident: !domain.reduces(),
            wide: is_wide(graph, domain),
            outer: Vec::new(),
            inner: Vec::new(),
            splits: 1,
            chunk: 0,
            most_threads: BLOCK,
            least_blocks: 0,
            block: [BLOCK, 1],
        };
        shape.number_slots(domain);
        match form {
            Form::Map => shape.chunk = BLOCK * shape.unroll,
            Form::Tiles(_) => shape.chunk = BLOCK,
            Form::Rows => shape.arrange_rows(domain, passes, processors),
            Form::Columns => shape.arrange_columns(passes, processors),
        }
        shape
    }

    pub fn groups(&self) -> usize {
        self.outer.iter().map(|digit| digit.count).product()
    }

    pub fn slots(&self) -> usize {
        self.inner.iter().map(|digit| digit.count).product()
    }

    /// How many results a thread has for each reduction.
    pub fn group_width(&self) -> usize {
        if self.form == Form::Columns { self.width } else { 1 }
    }

    fn number_slots(&mut self, domain: &Domain) {
        let last = domain.axes.len() - 1;
        for (index, axis) in domain.axes.iter().enumerate() {
            let in_vectors = index == last || self.form == Form::Tiles(index);
            let step = if in_vectors { self.width } else { 1 };
            let lead = if index == last && self.shifted { step - 1 } else { 0 };
            let digit = Digit { axis: index, count: (axis.extent + lead).div_ceil(step), step };
            match domain.reduces() && !axis.reduced {
                true => self.outer.push(digit),
                false => self.inner.push(digit),
            }
        }
        if let Form::Tiles(across) = self.form {
            // Neighbouring threads make a patch, so that both sides move whole cache lines.
            let along = self.inner.remove(last);
            let across = self.inner.remove(across);
            let run =
                along.count.div_ceil(along.count.div_ceil(if along.count < 16 { 16 } else { 8 }));
            let runs = Digit { count: along.count.div_ceil(run), step: run * along.step, ..along };
            // A write that ends within a sector is then soon followed by the rest of it.
            let side = across.count.div_ceil(across.count.div_ceil(BLOCK / 8));
            let sides =
                Digit { count: across.count.div_ceil(side), step: side * across.step, ..across };
            self.inner.extend([
                sides,
                runs,
                Digit { count: side, ..across },
                Digit { count: run, ..along },
            ]);
        }
    }

    fn arrange_rows(&mut self, domain: &Domain, passes: usize, processors: usize) {
        let slots = self.slots();
        let whole_warps =
            |lanes: usize| lanes.next_power_of_two().min(lanes.next_multiple_of(WARP));
        let mut lanes = whole_warps(slots.div_ceil(self.unroll));
        self.resident = passes > 1 && lanes <= ROW_BLOCK;
        self.most_threads = if passes == 1 { BLOCK } else { ROW_BLOCK };
        // One block's loads then overlap the other's arithmetic.
        self.least_blocks = if passes > 1 && streamed_inputs(domain).count() == 1 { 2 } else { 0 };
        if self.groups() * lanes < processors * BLOCK {
            lanes = whole_warps(slots);
        }
        lanes = lanes.min(self.most_threads);
        self.block = [lanes, (BLOCK / 2 / lanes).max(1)];
        self.split(lanes, self.block[1], processors);
    }

    fn arrange_columns(&mut self, passes: usize, processors: usize) {
        let groups = self.groups();
        let side = if groups < 32 * processors { 8 } else { 32 };
        let needed = self.slots().div_ceil(self.unroll).next_power_of_two();
        let lanes = needed.min(BLOCK / groups.next_power_of_two().min(side));
        self.resident = passes > 1 && lanes == needed;
        self.block = [BLOCK / lanes, lanes];
        self.split(lanes, self.block[0], processors);
    }

    /// Splits long groups among blocks, if there would be too few blocks to fill the GPU.
    fn split(&mut self, lanes: usize, groups_in_block: usize, processors: usize) {
        let round = lanes * self.unroll;
        let rounds = self.slots().div_ceil(round);
        let threads = self.groups().div_ceil(groups_in_block) * lanes * groups_in_block;
        if rounds > LONGEST_LOOP && threads < processors * 512 {
            self.splits = (processors * 2048).div_ceil(threads).min(rounds / 2);
        }
        self.chunk = rounds.div_ceil(self.splits) * round;
        self.splits = self.slots().div_ceil(self.chunk);
    }

    /// The launches for so many stages of reductions, and perhaps a last pass after them.
    pub fn launches(&self, stages: usize, has_last_pass: bool) -> Vec<Launch> {
        if stages == 0 {
            let grid = [self.slots().div_ceil(self.chunk), 1];
            return vec![Launch { grid, block: self.block, step: -1 }];
        }
        let groups_side = usize::from(self.form == Form::Rows);
        let launch = |block: [usize; 2], splits, step| Launch {
            grid: [self.groups().div_ceil(block[groups_side]), splits],
            block,
            step,
        };
        if self.splits == 1 {
            return vec![launch(self.block, 1, -1)];
        }
        let mut merging = [self.splits.next_power_of_two().min(BLOCK); 2];
        merging[groups_side] = BLOCK / merging[0];
        let steps = 0..(2 * stages + usize::from(has_last_pass)) as i32;
        steps
            .map(|step| match step % 2 {
                0 => launch(self.block, self.splits, step),
                _ => launch(merging, 1, step),
            })
            .collect()
    }
}

fn streamed_inputs(domain: &Domain) -> impl Iterator<Item = (usize, &Access)> {
    let accesses = domain.accesses.iter().enumerate();
    accesses.filter(|(_, access)| access.streamed && access.kind == Kind::Read)
}

/// The axis along which a large input is contiguous, if the output is not and tiles would pay.
fn tile_axis(graph: &Graph, domain: &Domain) -> Option<usize> {
    let is_short =
        graph.nodes.len() <= 8 && graph.nodes.iter().all(|node| !node.op.reads_around("x"));
    let last = domain.axes.len() - 1;
    let across = streamed_inputs(domain).find_map(|(access, _)| {
        domain.axes[..last].iter().position(|axis| axis.strides[access] == 1)
    })?;
    (is_short && domain.axes[across].extent.min(domain.axes[last].extent) >= 8).then_some(across)
}

fn unroll(graph: &Graph, domain: &Domain, form: Form, width: usize) -> usize {
    let taps = graph.nodes.iter().map(|node| match &node.op {
        Op::Window(window) => {
            window.axes.iter().fold(1usize, |taps, axis| taps.saturating_mul(axis.size))
        }
        _ => 0,
    });
    let taps = taps.max().unwrap_or(0);
    let bytes: usize =
        streamed_inputs(domain).map(|(_, access)| access.spec.data_type.size()).sum();
    match form {
        Form::Tiles(_) => width,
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

/// A quarter of the range of `i32` is left for slots that overhang their tensors.
fn is_wide(graph: &Graph, domain: &Domain) -> bool {
    const LIMIT: usize = 3 << 29;
    let slots = domain.axes.iter().fold(1usize, |slots, axis| slots.saturating_mul(axis.extent));
    let spans = domain.accesses.iter().map(|access| access.spec.layout.span());
    let dims = domain.accesses.iter().flat_map(|access| access.spec.dims().iter().copied());
    let windows = graph.nodes.iter().flat_map(|node| match &node.op {
        Op::Window(window) => &window.axes[..],
        _ => &[],
    });
    let reaches = windows.map(|axis| axis.size.max(axis.stride).saturating_mul(8));
    spans.chain(dims).chain(reaches).chain([slots]).any(|size| size > LIMIT)
}
