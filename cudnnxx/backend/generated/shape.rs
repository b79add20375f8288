//! The loop shape of a kernel: which elements each thread takes, and how it is launched.

use super::Machine;
use super::domain::{Domain, parts};
use super::form::{Form, PARTIAL_SUMS_SLOTS, Slots, TILE, WARP, WIDEST};
use super::stages::Stages;
use crate::graph::{Op, Side};
use crate::{DataType, Graph, TensorSpec};

const BLOCK: usize = 256;

/// The most threads on one row.
const ROW_BLOCK: usize = 512;
/// The longest row that its threads keep in registers, wherever it starts.
pub(crate) const RESIDENT_BYTES: usize = (ROW_BLOCK * 4 - 1) * WIDEST;
/// A thread that would loop more often than this shares its group with other blocks.
const LONGEST_LOOP: usize = 8;

/// The threads on a multiprocessor when they make partial sums.
const PARTIAL_SUMS_THREADS: usize = 640;

/// One digit of the number of a slot.
#[derive(Clone, Copy, Debug)]
pub(super) struct Digit {
    pub axis: usize,
    pub count: usize,
    /// How far a step of the digit moves along the axis.
    pub step: usize,
    /// Whether the count is a power of two that is the same for all sizes, and so is part of the source.
    pub is_fixed: bool,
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
    pub slot: Slots,
    /// Whether a thread keeps its slots in registers from one stage to the next.
    pub resident: bool,
    /// Otherwise, how many rounds of them it keeps in shared memory.
    pub stashed: usize,
    /// Whether offsets need 64 bits.
    pub wide: bool,
    /// The digits of the groups that are reduced, and of the slots in one. Outermost first.
    pub outer: Vec<Digit>,
    pub inner: Vec<Digit>,
    /// How many groups are worked on side by side. With partial sums, the others follow in turns.
    pub abreast: usize,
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
    pub fn of(graph: &Graph, domain: &Domain, stages: &Stages, machine: Machine) -> Self {
        let slot = Slots::of(graph, domain);
        let mut shape = Self {
            resident: !domain.reduces(),
            stashed: 0,
            wide: is_wide(graph, domain, &slot),
            outer: Vec::new(),
            inner: Vec::new(),
            abreast: 1,
            splits: 1,
            chunk: 0,
            most_threads: BLOCK,
            least_blocks: 0,
            block: [BLOCK, 1],
            slot,
        };
        shape.number_slots(domain);
        shape.abreast = parts(graph).unwrap_or(shape.groups());
        match shape.slot.form {
            Form::Map => shape.chunk = BLOCK * shape.slot.unroll,
            Form::Tiles(_) | Form::Strips(_) => shape.chunk = BLOCK,
            Form::Rows if parts(graph).is_some() => shape.arrange_partial_sums(),
            Form::Rows => shape.arrange_rows(domain, stages, machine),
            Form::Columns => shape.arrange_columns(stages.needs.len(), machine.processors),
        }
        shape
    }

    /// How many elements a block has in flight.
    pub fn round_elements(&self) -> usize {
        self.block[0] * self.block[1] * self.slot.unroll * self.slot.width
    }

    /// How often a thread loads all its slots in flight, in one pass.
    pub fn rounds(&self) -> usize {
        self.chunk
            .div_ceil(self.block[usize::from(self.slot.form == Form::Columns)] * self.slot.unroll)
    }

    pub fn groups(&self) -> usize {
        self.outer.iter().map(|digit| digit.count).product()
    }

    pub fn slots(&self) -> usize {
        self.inner.iter().map(|digit| digit.count).product()
    }

    /// How many results a thread has for each reduction.
    pub fn group_width(&self) -> usize {
        if self.slot.form == Form::Columns { self.slot.width } else { 1 }
    }

    fn number_slots(&mut self, domain: &Domain) {
        let Slots { form, width, unroll, spread, shifted, .. } = self.slot;
        let last = domain.axes.len() - 1;
        for (index, axis) in domain.axes.iter().enumerate() {
            let step = match index {
                _ if index == last => width * spread,
                _ if form.across() == Some(index) => {
                    if spread > 1 {
                        TILE
                    } else {
                        unroll
                    }
                }
                _ => 1,
            };
            let lead = if index == last && shifted { step - 1 } else { 0 };
            let digit = Digit {
                axis: index,
                count: (axis.extent + lead).div_ceil(step),
                step,
                is_fixed: false,
            };
            match domain.reduces() && !axis.reduced {
                true => self.outer.push(digit),
                false => self.inner.push(digit),
            }
        }
        let fixed = |axis, count, step| Digit { axis, count, step, is_fixed: true };
        match form {
            Form::Tiles(across) if spread > 1 => {
                self.inner[across..last].rotate_left(1);
                self.inner.push(fixed(across, TILE / unroll, unroll));
            }
            Form::Tiles(across) => self.make_patches(across),
            // A block then covers a patch of the image, whose windows overlap the most.
            Form::Strips(axis) if axis > 0 && domain.axes[axis - 1].steers => {
                self.inner.swap(axis - 1, axis)
            }
            _ => {}
        }
        self.inner.extend((spread > 1).then(|| fixed(last, spread, 1)));
    }

    /// Has neighbouring threads take neighbouring squares both ways, so that both sides move whole cache lines.
    fn make_patches(&mut self, across: usize) {
        let along = self.inner.remove(self.inner.len() - 1);
        let across = self.inner.remove(across);
        // Long runs suit the memory where rows are far apart, and short ones waste fewer threads.
        let most = if along.count < 16 || along.count.min(across.count) >= 64 { 16 } else { 8 };
        let run = along.count.div_ceil(along.count.div_ceil(most));
        let runs = Digit { count: along.count.div_ceil(run), step: run * along.step, ..along };
        // A write that ends within a sector is then soon followed by the rest of it.
        let side = across.count.div_ceil(across.count.div_ceil(BLOCK / run.max(8)));
        let sides =
            Digit { count: across.count.div_ceil(side), step: side * across.step, ..across };
        self.inner.extend([
            sides,
            runs,
            Digit { count: side, ..across },
            Digit { count: run, ..along },
        ]);
    }

    fn arrange_partial_sums(&mut self) {
        self.block = partial_sums_block(self.slots());
        self.resident = true;
        self.chunk = self.slots();
        self.most_threads = PARTIAL_SUMS_THREADS;
        self.least_blocks = 1;
    }

    fn arrange_rows(&mut self, domain: &Domain, stages: &Stages, machine: Machine) {
        let passes = stages.needs.len();
        let slots = self.slots();
        let mut lanes = whole_warps(slots.div_ceil(self.slot.unroll));
        self.resident = passes > 1 && lanes <= ROW_BLOCK;
        self.most_threads = if passes == 1 { BLOCK } else { ROW_BLOCK };
        // One block's loads then overlap the other's arithmetic.
        self.least_blocks = if passes > 1 && domain.streamed_inputs().count() == 1 { 2 } else { 0 };
        if self.groups() * lanes < machine.processors * BLOCK {
            lanes = whole_warps(slots);
        }
        if lanes > self.most_threads {
            // As few threads as take the row in the same number of rounds.
            let rounds = slots.div_ceil(self.most_threads * self.slot.unroll);
            lanes = if self.resident || rounds > LONGEST_LOOP {
                self.most_threads
            } else {
                whole_warps(slots.div_ceil(rounds * self.slot.unroll))
            };
        }
        self.block = row_block(lanes);
        self.split(lanes, self.block[1], machine.processors);

        let again = domain.streamed_inputs().filter(|(_, access)| stages.reads_again(access.value));
        let element_bytes: usize = again.map(|(_, access)| access.spec.data_type.size()).sum();
        if !self.resident && self.splits == 1 && element_bytes > 0 {
            let room = machine.stash_bytes() / (element_bytes * self.round_elements());
            let wanted = self.rounds();
            // Two blocks on a multiprocessor are worth a round from the L2 cache.
            self.stashed = wanted.min(
                if wanted <= room / 2 + 1 && element_bytes * self.slot.width <= WIDEST {
                    room / 2
                } else {
                    room
                },
            );
        }
    }

    fn arrange_columns(&mut self, passes: usize, processors: usize) {
        let groups = self.groups();
        let side = if groups < 32 * processors { 8 } else { 32 };
        let needed = self.slots().div_ceil(self.slot.unroll).next_power_of_two();
        let lanes = needed.min(BLOCK / groups.next_power_of_two().min(side));
        self.resident = passes > 1 && lanes == needed;
        self.block = [BLOCK / lanes, lanes];
        self.split(lanes, self.block[0], processors);
    }

    /// Splits long groups among blocks, if there would be too few blocks to fill the GPU.
    fn split(&mut self, lanes: usize, groups_in_block: usize, processors: usize) {
        let round = lanes * self.slot.unroll;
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
        if self.outer.is_empty() {
            let grid = [self.slots().div_ceil(self.chunk), 1];
            return vec![Launch { grid, block: self.block, step: -1 }];
        }
        let groups_side = usize::from(self.slot.form == Form::Rows);
        let launch = |block: [usize; 2], splits, step| Launch {
            grid: [self.abreast.div_ceil(block[groups_side]), splits],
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

/// A power of two up to a warp, and whole warps from there on.
fn whole_warps(lanes: usize) -> usize {
    lanes.next_power_of_two().min(lanes.next_multiple_of(WARP))
}

fn row_block(lanes: usize) -> [usize; 2] {
    [lanes, (BLOCK / 2 / lanes).max(1)]
}

fn partial_sums_block(slots: usize) -> [usize; 2] {
    row_block(whole_warps(slots.div_ceil(PARTIAL_SUMS_SLOTS[1])))
}

/// How many partial sums of the rows of `x` fill the GPU, if it has enough rows of this `length` to pay for them.
pub(crate) fn partial_sums(x: &TensorSpec, length: usize, machine: Machine) -> Option<usize> {
    let is_along_rows = x.dims().last() == Some(&length) && x.layout.strides().last() == Some(&1);
    let [lanes, rows] = partial_sums_block(length.div_ceil(PARTIAL_SUMS_SLOTS[0]));
    let parts = machine.processors * (PARTIAL_SUMS_THREADS / (lanes * rows)) * rows;
    let pays = length >= WARP && (1..=x.layout.len() / length / 8).contains(&parts);
    (is_along_rows && pays && x.data_type != DataType::F64).then_some(parts)
}

/// A quarter of the range of `i32` is left for slots that overhang their tensors. Spread ones overhang further.
fn is_wide(graph: &Graph, domain: &Domain, slot: &Slots) -> bool {
    let limit: usize = if slot.spread > 1 { 1 << 29 } else { 3 << 29 };
    let slots = domain.axes.iter().fold(1usize, |slots, axis| slots.saturating_mul(axis.extent));
    let spans = domain.accesses.iter().map(|access| access.spec.layout.span());
    let dims = domain.accesses.iter().flat_map(|access| access.spec.dims().iter().copied());
    let reaches = graph.nodes.iter().flat_map(|node| {
        let sides = if let Op::Window(window) = &node.op { &window.sides[..] } else { &[] };
        (2..).zip(sides).map(|(dim, side)| match side {
            Side::Sliding(side) => {
                side.size.saturating_mul(side.dilation).max(side.stride).saturating_mul(8)
            }
            Side::Adaptive => (graph.dims(node.input(0))[dim] + 1)
                .saturating_mul(graph.dims(node.result())[dim] + 1),
            Side::Sampled(_) => 0,
        })
    });
    spans.chain(dims).chain(reaches).chain([slots]).any(|size| size > limit)
}

/// A divisor, with the multiplier and the shift that divide a number below 2^31 by it.
pub(super) fn divisor(divisor: usize) -> [usize; 3] {
    let shift = divisor.next_power_of_two().ilog2();
    let multiplier = (((1u128 << shift) - divisor as u128) << 32) / divisor as u128 + 1;
    [divisor, multiplier as usize, shift as usize]
}
