//! Runs a schedule on host memory, with the interpreter in place of every executor.

use crate::check::array::Array;
use crate::check::interpreter::evaluate;
use crate::plan::{Schedule, Step};
use crate::schedule::Place;

/// Is shown a step, the memory of each of its arguments before it, and each value of its region.
pub(super) type Watch<'a> = &'a mut dyn FnMut(&Step, &[Vec<u8>], &[Array]);

/// Gives the memory of the ports and scalars afterwards.
///
/// Of the steps that are ready it runs the last, so that a missing dependency shows.
pub(super) fn run(schedule: &Schedule, mut memory: Vec<Vec<u8>>, watch: Watch<'_>) -> Vec<Vec<u8>> {
    let workspace = memory.len();
    memory.push(vec![0xff; schedule.workspace_size()]);
    let steps = schedule.steps();
    let mut done = vec![false; steps.len()];
    while let Some(next) = (0..steps.len())
        .rfind(|&at| !done[at] && steps[at].after().iter().all(|&earlier| done[earlier]))
    {
        let step = &steps[next];
        let graph = &step.region.graph;
        let ids: Vec<_> = graph.ports.iter().chain(&graph.scalars).copied().collect();
        let range = |at: usize| match step.arguments[at].place {
            Place::Given(position, start) => {
                (position, start..start + step.arguments[at].spec.bytes())
            }
            Place::Workspace(start) => (workspace, start..start + step.arguments[at].spec.bytes()),
        };
        // An executor may write its own scratch memory, and the outputs that update no input, before it has read anything.
        memory[workspace][step.workspace_start..][..step.prepared.workspace].fill(0xff);
        let is_in_place = |at: usize| {
            (0..ids.len()).any(|other| !step.arguments[other].writes && range(other) == range(at))
        };
        for at in (0..ids.len()).filter(|&at| step.arguments[at].writes && !is_in_place(at)) {
            let (buffer, bytes) = range(at);
            let spec = graph.spec(ids[at]);
            Array::load(spec, &vec![0xff; bytes.len()]).store(spec, &mut memory[buffer][bytes]);
        }
        let before: Vec<_> = (0..ids.len())
            .map(range)
            .map(|(buffer, bytes)| memory[buffer][bytes].to_vec())
            .collect();
        let values = evaluate(graph, |id| {
            Array::load(graph.spec(id), &before[ids.iter().position(|&known| known == id).unwrap()])
        });
        watch(step, &before, &values);
        for (at, &id) in ids.iter().enumerate().filter(|(at, _)| step.arguments[*at].writes) {
            let (buffer, bytes) = range(at);
            values[id].store(graph.spec(id), &mut memory[buffer][bytes]);
        }
        done[next] = true;
    }
    memory.truncate(workspace);
    memory
}
