//! The one way from a graph to a schedule. It touches no GPU: a [`Target`] prepares the regions.

mod build;
mod decompose;
mod formats;
mod layouts;
mod memory;
pub(crate) mod merge;
mod odd_sizes;
mod partition;
mod prune;
mod region;
mod rounding;
mod select;
#[cfg(test)]
mod tests;
mod unchecked;
mod updates;
mod verify;

use std::cell::OnceCell;
use std::collections::HashMap;
use std::sync::Arc;

pub(crate) use unchecked::whole_region;

use crate::backend::cudnn::Engine;
use crate::backend::cudnn::allowed::ROWS;
use crate::backend::generated::Machine;
use crate::backend::options::Options;
use crate::backend::{Executor, Prepared};
use crate::error::ensure;
use crate::graph::{MAX_VALUES, Op, Region, Storage};
use crate::schedule::Schedule;
use crate::{Graph, Result};

/// The 16-bit elements in 16 bytes, which tensor cores and copies move at once.
const UNIT: usize = 8;

/// Hands each region to its executor.
pub(crate) type Prepare<'a> = &'a dyn Fn(&[Arc<Region>]) -> Vec<Result<Prepared>>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    /// Shapes may change from call to call, so cuDNN must not compile a convolution for each.
    Call,
    /// Likewise, and it must not compile attention for each either.
    AnyLength,
    /// Like [`Call`](Self::Call), for the merged calls of a recording.
    Replay,
    /// Half a second for each shape is well spent on a faster convolution.
    Plan,
    /// The user chooses among cuDNN's engines, so it gets every convolution that it can run.
    Engines,
}

/// What a graph is compiled for.
pub(crate) struct Target<'a> {
    pub options: &'a Options,
    pub machine: Machine,
    pub purpose: Purpose,
    pub prepare: Prepare<'a>,
}

/// What the executors have said about each region so far.
type Answers = HashMap<Arc<Region>, Result<Prepared>>;

pub(crate) fn compile(graph: &Graph, target: &Target<'_>) -> Result<Schedule> {
    let mut answers = Answers::new();
    let simplified = simplify(graph, target)?;
    let graph = match select_all(&simplified, target, &mut answers) {
        Err(error) if error.is_unsupported() && target.purpose == Purpose::AnyLength => {
            select_all(&simplified, &Target { purpose: Purpose::Call, ..*target }, &mut answers)
        }
        selected => selected,
    }?;
    let graph = pass("partition", partition::run(graph))?;
    let graph = pass("updates", Ok(updates::run(graph)))?;
    ask(&graph, target, &mut answers)?;
    memory::schedule(&graph, &answers)
}

/// The region of the first step on cuDNN, if there is one. `heuristic` says whether cuDNN takes a
/// region. If it takes none of those that it is offered, that is an error.
pub(crate) fn first_cudnn_region(
    graph: &Graph,
    options: &Options,
    machine: Machine,
    heuristic: &dyn Fn(&Region) -> Result<Engine>,
) -> Result<Option<Arc<Region>>> {
    let is_cudnn = |region: &Region| Executor::of(region) == Executor::Cudnn;
    let refusal = OnceCell::new();
    let prepare = |regions: &[Arc<Region>]| {
        let asked =
            regions.iter().map(|region| is_cudnn(region).then(|| heuristic(region)).transpose());
        let noted =
            asked.map(|answer| answer.inspect_err(|error| drop(refusal.set(error.clone()))));
        noted.map(|answer| answer.map(|_| Prepared::default())).collect()
    };
    let target = Target { options, machine, purpose: Purpose::Engines, prepare: &prepare };
    let graph = select_all(&simplify(graph, &target)?, &target, &mut Answers::new())?;
    match regions(&graph).find(|region| is_cudnn(region)) {
        Some(region) => Ok(Some(region.clone())),
        None => refusal.into_inner().map_or(Ok(None), Err),
    }
}

fn check(graph: &Graph) -> Result<()> {
    ensure!(graph.values.len() <= MAX_VALUES, "plan", "a graph holds at most {MAX_VALUES} values");
    let has_output = graph.ports.iter().any(|&id| graph.values[id].storage == Storage::Output);
    ensure!(has_output, "plan", "the graph has no output; declare one with `Graph::output`");
    Ok(())
}

/// Leaves only products, attention, views and the generator's own operations.
fn simplify(graph: &Graph, target: &Target<'_>) -> Result<Graph> {
    check(graph)?;
    for name in &target.options.denied_rows {
        ensure!(
            ROWS.iter().any(|row| row.name == name),
            "plan",
            "`Options::deny_row`: the allow-list has no row {name:?}"
        );
    }
    let graph = pass("pruning", Ok(graph.clone()))?;
    let graph = pass("formats", formats::run(graph))?;
    let graph = pass("layouts", layouts::run(graph))?;
    let graph = pass("rounding", Ok(rounding::run(graph)))?;
    let graph = pass("decomposition", decompose::run(graph, target))?;
    let graph = pass("odd sizes", odd_sizes::run(graph, target.machine))?;
    pass("layouts", layouts::run(graph))
}

/// Gives each product and each attention to a library, and starts again if one is refused.
fn select_all(simplified: &Graph, target: &Target<'_>, answers: &mut Answers) -> Result<Graph> {
    loop {
        let mut graph = simplified.clone();
        while graph.nodes.iter().any(|node| node.op.is_product() || node.op.is_attention()) {
            graph = pass("selection", select::run(graph, target, answers))?;
            graph = pass("layouts", layouts::run(graph))?;
        }
        match ask(&graph, target, answers) {
            // The answer is kept, so selection passes over that region from now on.
            Err(error) if error.is_unsupported() => tracing::debug!(%error, "trying another form"),
            answered => return answered.map(|()| graph),
        }
    }
}

/// Ends a pass: drops what no output needs, and verifies the rest.
fn pass(name: &str, result: Result<Graph>) -> Result<Graph> {
    let graph = prune::run(result?);
    tracing::trace!(pass = name, %graph);
    verify::run(&graph, name).map(|()| graph)
}

fn regions(graph: &Graph) -> impl Iterator<Item = &Arc<Region>> {
    graph.nodes.iter().filter_map(|node| match &node.op {
        Op::Call(region) => Some(region),
        _ => None,
    })
}

/// Prepares the graph's new regions, and gives the first failure among them all.
fn ask(graph: &Graph, target: &Target<'_>, answers: &mut Answers) -> Result<()> {
    let mut new = Vec::new();
    for region in regions(graph) {
        answers.entry(region.clone()).or_insert_with(|| {
            new.push(region.clone());
            Ok(Prepared::default())
        });
    }
    let prepared = (target.prepare)(&new);
    answers.extend(new.into_iter().zip(prepared));
    regions(graph).try_for_each(|region| answers[region].as_ref().map(drop).map_err(Clone::clone))
}
