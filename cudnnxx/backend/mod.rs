//! The three executors. Each takes a region of a graph, and gives a kernel.

pub(crate) mod cublas;
pub(crate) mod cudnn;
pub(crate) mod generated;
pub(crate) mod once;
pub(crate) mod options;
pub(crate) mod parallel;
pub(crate) mod store;

use std::fmt;
use std::num::NonZeroUsize;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::cuda::Stream;
use crate::graph::{Op, Region, Storage};
use crate::launch::kernel::{Kernel, Port};
use crate::{Graph, Handle, Result};
use cudnn::{Engine, Planner};
use generated::{Machine, Program};
use options::Options;

/// What runs a step of a plan.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Executor {
    /// cuDNN, for convolutions and flash attention.
    Cudnn,
    /// cuBLASLt, for matrix products.
    CublasLt,
    /// A kernel that this crate writes and NVRTC compiles, for all that is bound by memory.
    Generated,
}

impl Executor {
    pub(crate) fn of(region: &Region) -> Self {
        match &region.graph.nodes[0].op {
            Op::Matmul => Self::CublasLt,
            op if op.is_product() || op.is_attention() => Self::Cudnn,
            _ => Self::Generated,
        }
    }
}

impl fmt::Display for Executor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Cudnn => "cuDNN",
            Self::CublasLt => "cuBLASLt",
            Self::Generated => "generated",
        })
    }
}

/// What a [`Cudnn`](crate::Cudnn) has planned so far.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct PlanStatistics {
    /// Steps that cuDNN was asked to plan.
    pub planned: usize,
    /// cuDNN's plans that were read from a store instead.
    pub restored: usize,
    /// Generated kernels that were compiled. One that the process or a store had does not count.
    pub compiled: usize,
    /// Engines that tuning timed.
    pub timed: usize,
    /// Engines that tuning rejected, because their output disagreed with the others'.
    pub rejected: usize,
    /// cuDNN's plans and refusals now in the cache.
    pub cached: usize,
}

/// A region that its executor has accepted.
#[derive(Clone, Default)]
pub(crate) struct Prepared {
    /// It takes the region's ports, then its scalars. There is none for a GPU that is not there.
    pub kernel: Option<Arc<Kernel>>,
    pub workspace: usize,
    pub engine: Option<Engine>,
}

impl Prepared {
    pub fn of(kernel: Arc<Kernel>) -> Self {
        Self { workspace: kernel.workspace, kernel: Some(kernel), ..Self::default() }
    }
}

/// The ports of a kernel that runs `graph`.
pub(crate) fn ports(graph: &Graph) -> Vec<Port> {
    let values = graph.ports.iter().map(|&id| &graph.values[id]);
    values
        .map(|value| Port { spec: value.spec, writes: value.storage == Storage::Output })
        .collect()
}

/// The executors of one handle.
pub(crate) struct Backends {
    pub handle: Handle,
    pub planner: Planner,
    cublas: cublas::Library,
    statistics: Mutex<PlanStatistics>,
    /// A handle plans one graph at a time, so other threads borrow these.
    idle: Mutex<Vec<Handle>>,
}

impl Backends {
    pub fn new(handle: &Handle, capacity: NonZeroUsize) -> Self {
        Self {
            handle: handle.clone(),
            planner: Planner::new(handle, capacity),
            cublas: cublas::Library::default(),
            statistics: Mutex::default(),
            idle: Mutex::default(),
        }
    }

    pub fn statistics(&self) -> PlanStatistics {
        PlanStatistics { cached: self.planner.len(), ..*self.statistics.lock() }
    }

    /// Prepares the regions, side by side if several have code to compile.
    pub fn prepare_all(&self, regions: &[Arc<Region>], options: &Options) -> Vec<Result<Prepared>> {
        let jobs: Vec<_> = regions.iter().map(|region| (region, self.program(region))).collect();
        let is_slow = |(region, program): &&(&Arc<Region>, Option<Arc<Program>>)| match program {
            Some(program) => !program.is_loaded(self.handle.device()),
            None => {
                Executor::of(region) == Executor::Cudnn
                    && self.planner.would_compile(region, options)
            }
        };
        if jobs.iter().filter(is_slow).nth(1).is_none() {
            let prepare = |(region, program)| self.prepare(region, program, options, false);
            return jobs.into_iter().map(prepare).collect();
        }
        parallel::map(
            &jobs,
            |(region, program)| self.prepare(region, program.clone(), options, true),
            drop,
        )
    }

    /// Prepares a region on a thread that is not the handle's.
    pub fn prepare_apart(&self, region: &Arc<Region>, options: &Options) -> Result<Prepared> {
        self.prepare(region, self.program(region), options, true)
    }

    fn program(&self, region: &Region) -> Option<Arc<Program>> {
        let machine = Machine::of(self.handle.device());
        (Executor::of(region) == Executor::Generated)
            .then(|| Program::of(&region.graph, machine).into())
    }

    fn prepare(
        &self,
        region: &Arc<Region>,
        program: Option<Arc<Program>>,
        options: &Options,
        apart: bool,
    ) -> Result<Prepared> {
        let device = self.handle.device();
        if let Some(program) = program {
            let count = || self.statistics.lock().compiled += 1;
            return program
                .kernel(&region.graph, device, options.store.as_deref(), count)
                .map(Prepared::of);
        }
        if Executor::of(region) == Executor::CublasLt {
            return self.cublas.kernel(device, region, options).map(Prepared::of);
        }
        if !apart {
            return self.planner.plan(&self.handle, region, options, &self.statistics);
        }
        let idle = self.idle.lock().pop();
        let worker = idle.map_or_else(|| Handle::new(&Stream::new(device)?), Ok)?;
        let prepared = self.planner.plan(&worker, region, options, &self.statistics);
        self.idle.lock().push(worker);
        prepared
    }
}
