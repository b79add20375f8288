//! Steps and their memory, as data.

mod display;
mod run;

use std::sync::Arc;

use crate::TensorSpec;
use crate::backend::cudnn::Engine;
use crate::backend::{Executor, Prepared};
use crate::graph::{Id, Op, Region, Storage};

/// How a graph runs: its steps in order, and the memory between them.
///
/// Printing it shows each step with its executor, its operations and its tensors.
#[derive(Clone)]
pub struct Schedule {
    steps: Vec<Step>,
    workspace: usize,
    /// Whether some step need not wait for the one before it.
    has_branches: bool,
}

/// A part of a graph that one executor runs as a whole.
#[derive(Clone)]
pub struct Step {
    pub(crate) executor: Executor,
    pub(crate) region: Arc<Region>,
    pub(crate) prepared: Prepared,
    /// The region's ports, then its scalars.
    pub(crate) arguments: Vec<Argument>,
    /// Where its executor's own scratch memory is in the workspace.
    pub(crate) workspace_start: usize,
    pub(crate) after: Vec<usize>,
}

#[derive(Clone)]
pub(crate) struct Argument {
    /// That of the value whose memory it is in.
    pub name: Box<str>,
    pub spec: TensorSpec,
    pub writes: bool,
    pub place: Place,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Place {
    /// So many bytes into what is at this position among the graph's ports and then its scalars.
    Given(usize, usize),
    /// So many bytes into the workspace.
    Workspace(usize),
}

impl Argument {
    /// The argument, once its buffer is known to be at `start` in the workspace.
    pub fn moved(self, start: usize) -> Self {
        match self.place {
            Place::Workspace(bytes) => Self { place: Place::Workspace(start + bytes), ..self },
            Place::Given(..) => self,
        }
    }
}

impl Schedule {
    pub(crate) fn new(steps: Vec<Step>, workspace: usize) -> Self {
        let has_branches = steps
            .iter()
            .enumerate()
            .skip(1)
            .any(|(index, step)| !step.after.contains(&(index - 1)));
        Self { steps, workspace, has_branches }
    }

    /// The schedule of a graph that is `region` as a whole.
    pub(crate) fn of_one_step(executor: Executor, region: Arc<Region>, prepared: Prepared) -> Self {
        let graph = &region.graph;
        let argument = |(position, &id): (usize, &Id)| Argument {
            name: graph.name(id).into(),
            spec: *graph.spec(id),
            writes: graph.values[id].storage == Storage::Output,
            place: Place::Given(position, 0),
        };
        let arguments =
            graph.ports.iter().chain(&graph.scalars).enumerate().map(argument).collect();
        let workspace = prepared.workspace;
        Self::new(
            vec![Step {
                executor,
                region,
                prepared,
                arguments,
                workspace_start: 0,
                after: Vec::new(),
            }],
            workspace,
        )
    }

    /// The steps, in the order that a launch queues them.
    pub fn steps(&self) -> &[Step] {
        &self.steps
    }

    /// The bytes of scratch memory that a launch needs, for intermediates and for the executors.
    pub fn workspace_size(&self) -> usize {
        self.workspace
    }
}

impl Step {
    /// What runs this step.
    pub fn executor(&self) -> Executor {
        self.executor
    }

    /// cuDNN's engine, if cuDNN runs this step.
    pub fn engine(&self) -> Option<&Engine> {
        self.prepared.engine.as_ref()
    }

    /// The names of its operations, in order.
    pub fn operations(&self) -> Vec<String> {
        self.region.graph.nodes.iter().map(|node| node.op.to_string()).collect()
    }

    /// The name of its first operation that is not elementwise, if it has one.
    fn name(&self) -> &'static str {
        let mut ops = self.region.graph.nodes.iter().map(|node| &node.op);
        ops.find(|op| !matches!(op, Op::Pointwise(..))).map_or("pointwise", Op::name)
    }

    /// The bytes of the tensors that it reads and writes.
    pub fn bytes_moved(&self) -> usize {
        let tensors = &self.arguments[..self.region.graph.ports.len()];
        tensors
            .iter()
            .map(|tensor| {
                tensor.spec.bytes().min(tensor.spec.layout.len() * tensor.spec.data_type.size())
            })
            .sum()
    }

    /// The positions of the steps that it waits for. In a replay it runs beside all others.
    pub fn after(&self) -> &[usize] {
        &self.after
    }
}
