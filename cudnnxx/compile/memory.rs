//! Gives each intermediate its place in the workspace, and each step those that it must follow.

use std::collections::BTreeSet;

use super::Answers;
use crate::backend::Executor;
use crate::error::ensure;
use crate::graph::{Op, Storage};
use crate::launch::kernel::WORKSPACE_ALIGNMENT;
use crate::schedule::{Argument, Place, Schedule, Step};
use crate::{Error, Graph, Result};

/// Below this many bytes, a step gets new memory rather than wait for one that could run beside it.
const SPARE: usize = 64 << 20;
/// How many idle buffers of each size, larger and smaller, a step considers.
const CANDIDATES: usize = 8;
/// A buffer so many times too large is left for others: a small value that lives long would tie it up.
const MOST_WASTE: usize = 4;

/// Memory that holds one intermediate at a time, or one port.
#[derive(Clone, Default)]
struct Buffer {
    bytes: usize,
    /// The steps that use what it held before, and those that write and that read what it holds.
    earlier: Vec<usize>,
    writers: Vec<usize>,
    readers: Vec<usize>,
}

/// The first buffers are the graph's arguments.
struct Buffers {
    all: Vec<Buffer>,
    /// By their bytes.
    idle: BTreeSet<(usize, usize)>,
    total: usize,
    /// For each step so far, the length of the longest chain of steps before it.
    depths: Vec<usize>,
}

pub(super) fn schedule(graph: &Graph, answers: &Answers) -> Result<Schedule> {
    let homes = graph.homes();
    let calls: Vec<_> = graph
        .nodes
        .iter()
        .filter_map(
            |node| if let Op::Call(region) = &node.op { Some((node, region)) } else { None },
        )
        .collect();
    let mut last_use = vec![0; graph.values.len()];
    for (index, (node, _)) in calls.iter().enumerate() {
        node.values().for_each(|(_, id)| last_use[homes[id].0] = index);
    }
    let given = graph.ports.len() + graph.scalars.len();
    let mut buffers = Buffers {
        all: vec![Buffer::default(); given],
        idle: BTreeSet::new(),
        total: 0,
        depths: Vec::new(),
    };
    let mut buffer_of = vec![None; graph.values.len()];
    for (at, &id) in graph.ports.iter().chain(&graph.scalars).enumerate() {
        buffer_of[id] = Some(at);
        graph.values[id].updates.inspect(|&input| buffer_of[input] = Some(at));
    }

    let mut steps = Vec::new();
    for (index, &(node, region)) in calls.iter().enumerate() {
        let prepared = answers[region].clone()?;
        let read = node.inputs.iter().filter_map(|&(_, id)| buffer_of[homes[id].0]);
        let mut after: Vec<_> =
            read.flat_map(|buffer| buffers.all[buffer].writers.clone()).collect();
        let depth = buffers.depth_after(&after);
        let mut arguments = Vec::new();
        for (inner, outer) in region.arguments(node) {
            let (home, offset) = homes[outer];
            let whole = &graph.values[home];
            let spec = *graph.spec(outer);
            let start = offset * spec.data_type.size();
            let writes = region.graph.values[inner].storage == Storage::Output;
            let is_sound = start + spec.bytes() <= whole.spec.bytes()
                && (!writes || (spec.layout.is_disjoint() && whole.storage != Storage::Input));
            ensure!(is_sound, "plan", "internal error: a step oversteps `{}`", graph.name(home));
            let buffer =
                *buffer_of[home].get_or_insert_with(|| buffers.take(whole.spec.bytes(), depth));
            match whole.storage {
                // An output may update it.
                Storage::Input => buffers.all[buffer].earlier.push(index),
                _ => after.extend(buffers.note(buffer, index, writes)),
            }
            let place =
                if buffer < given { Place::Given(buffer, start) } else { Place::Workspace(start) };
            arguments
                .push((buffer, Argument { name: graph.name(home).into(), spec, writes, place }));
        }
        let workspace = (prepared.workspace > 0).then(|| buffers.take(prepared.workspace, depth));
        after.extend(workspace.map(|buffer| buffers.note(buffer, index, true)).unwrap_or_default());
        after.retain(|&earlier| earlier != index);
        after.sort_unstable();
        after.dedup();
        buffers.depths.push(buffers.depth_after(&after));

        let ended =
            node.values().map(|(_, id)| homes[id].0).filter(|&home| last_use[home] == index);
        let ended: BTreeSet<_> =
            ended.filter_map(|home| buffer_of[home]).chain(workspace).collect();
        ended.range(given..).for_each(|&buffer| buffers.release(buffer));
        let step = Step {
            executor: Executor::of(region),
            region: region.clone(),
            prepared,
            arguments: Vec::new(),
            workspace_start: 0,
            after,
        };
        steps.push((step, arguments, workspace));
    }

    ensure_addressable(buffers.total)?;
    let starts: Vec<_> = buffers
        .all
        .iter()
        .scan(0, |end, buffer| Some(std::mem::replace(end, *end + buffer.bytes)))
        .collect();
    let steps = steps.into_iter().map(|(step, arguments, workspace)| Step {
        arguments: arguments
            .into_iter()
            .map(|(buffer, argument)| argument.moved(starts[buffer]))
            .collect(),
        workspace_start: workspace.map_or(0, |buffer| starts[buffer]),
        ..step
    });
    Ok(Schedule::new(steps.collect(), buffers.total))
}

fn ensure_addressable(bytes: usize) -> Result<()> {
    isize::try_from(bytes).map(drop).map_err(|_| Error::OutOfMemory { call: "plan" })
}

impl Buffers {
    fn depth_after(&self, steps: &[usize]) -> usize {
        steps.iter().map(|&step| self.depths[step] + 1).max().unwrap_or(0)
    }

    /// A buffer for a step at `depth`: the smallest idle one that is enough, or else the largest, grown.
    fn take(&mut self, bytes: usize, depth: usize) -> usize {
        let bytes = bytes.next_multiple_of(WORKSPACE_ALIGNMENT);
        let larger = self
            .idle
            .range((bytes, 0)..(bytes.saturating_mul(MOST_WASTE), usize::MAX))
            .take(CANDIDATES);
        let smaller = self.idle.range(..(bytes, 0)).rev().take(CANDIDATES);
        let is_scarce = self.total.saturating_add(bytes) > SPARE;
        let found = larger
            .chain(smaller)
            .find(|(_, at)| is_scarce || self.depth_after(&self.all[*at].earlier) <= depth);
        let at = found
            .copied()
            .and_then(|entry| self.idle.take(&entry))
            .map_or(self.all.len(), |(_, at)| at);
        self.all.resize(self.all.len().max(at + 1), Buffer::default());
        let growth = bytes.saturating_sub(self.all[at].bytes);
        self.all[at].bytes += growth;
        self.total = self.total.saturating_add(growth);
        at
    }

    /// Notes a use, and gives the steps that it must follow because the memory was theirs.
    fn note(&mut self, buffer: usize, step: usize, writes: bool) -> Vec<usize> {
        let buffer = &mut self.all[buffer];
        if writes { &mut buffer.writers } else { &mut buffer.readers }.push(step);
        if writes { buffer.earlier.clone() } else { Vec::new() }
    }

    fn release(&mut self, at: usize) {
        let Buffer { bytes, writers, readers, .. } = std::mem::take(&mut self.all[at]);
        self.all[at] = Buffer {
            bytes,
            earlier: if readers.is_empty() { writers } else { readers },
            ..Buffer::default()
        };
        self.idle.insert((bytes, at));
    }
}
