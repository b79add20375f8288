//! Plans for the user's own graphs.

use std::sync::Arc;

use crate::backend::cudnn::allowed::Admitted;
use crate::backend::generated::Machine;
use crate::backend::{Executor, parallel};
use crate::compile::{Prepare, Purpose, Target, compile, first_cudnn_region, whole_region};
use crate::cuda::foreign_capture;
use crate::graph::Region;
use crate::plan::{Engine, Schedule};
use crate::{Cudnn, Error, Graph, Plan, Result};

impl Cudnn {
    /// Compiles `graph` into steps on cuDNN, cuBLASLt and generated kernels.
    ///
    /// Any graph that could be built can be planned. An equal graph is planned only once.
    pub fn plan(&self, graph: &Graph) -> Result<Plan> {
        self.plan_cached(graph, &|regions| self.backends().prepare_all(regions, self.options()))
    }

    /// [`plan`](Self::plan) for each graph, on a thread per core. `progress` is called on this
    /// thread with the number that are done.
    pub fn plan_all(&self, graphs: &[Graph], progress: impl FnMut(usize)) -> Vec<Result<Plan>> {
        let prepare = |regions: &[Arc<Region>]| {
            regions
                .iter()
                .map(|region| self.backends().prepare_apart(region, self.options()))
                .collect()
        };
        parallel::map(graphs, |graph| self.plan_cached(graph, &prepare), progress)
    }

    /// The engines that the options allow for the first step of `graph` that runs on cuDNN, best first.
    ///
    /// It is empty if the graph has no work for cuDNN. If cuDNN has no engine for that work, which
    /// [`plan`](Self::plan) would then give to the other executors, the error says why.
    pub fn engines(&self, graph: &Graph) -> Result<Vec<Engine>> {
        let region = self.first_cudnn_region(graph)?;
        region.map_or(Ok(Vec::new()), |region| {
            self.backends().planner.engines(&region, self.options())
        })
    }

    /// A plan whose first step on cuDNN uses one of [`engines`](Self::engines). It is not cached.
    pub fn plan_on(&self, graph: &Graph, engine: &Engine) -> Result<Plan> {
        let backends = self.backends();
        let first = self.first_cudnn_region(graph)?;
        let first = first
            .ok_or_else(|| Error::unsupported("plan", "no step of the graph runs on cuDNN"))?;
        let chosen = backends.planner.plan_on(&first, self.options(), engine)?;
        let prepare = |region: &Arc<Region>| match *region == first {
            true => vec![Ok(chosen.clone())],
            false => backends.prepare_all(std::slice::from_ref(region), self.options()),
        };
        let schedule = self.compile_with(graph, Purpose::Engines, &|regions| {
            regions.iter().flat_map(prepare).collect()
        })?;
        Ok(Plan::new(self, graph, schedule.into()))
    }

    /// Gives all of `graph` to cuDNN as one fusion, whether or not it is on the allow-list. The plan
    /// is neither tuned, cached nor stored.
    ///
    /// # Safety
    /// cuDNN's own check of support cannot be trusted: it accepts graphs for which its kernels read
    /// or write outside their tensors, and crashes while it plans others. The caller must know that
    /// the loaded cuDNN handles this very graph, with these types and layouts, on this GPU.
    pub unsafe fn plan_unchecked(&self, graph: &Graph) -> Result<Plan> {
        let _context = self.stream().enter()?;
        let region = Arc::new(whole_region(graph)?);
        // SAFETY: the caller's promise.
        let admitted = unsafe { Admitted::unchecked(&region.graph) };
        let prepared = self.backends().planner.plan_once(admitted, self.options())?;
        Ok(Plan::new(self, graph, Schedule::of_one_step(Executor::Cudnn, region, prepared).into()))
    }

    /// Compiles `graph`, and keeps only its regions' kernels.
    pub(crate) fn compile(&self, graph: &Graph, purpose: Purpose) -> Result<Schedule> {
        self.compile_with(graph, purpose, &|regions| {
            self.backends().prepare_all(regions, self.options())
        })
    }

    pub(super) fn first_cudnn_region(&self, graph: &Graph) -> Result<Option<Arc<Region>>> {
        first_cudnn_region(graph, self.options(), Machine::of(self.device()), &|region| {
            self.backends().planner.preferred(region, self.options())
        })
    }

    fn plan_cached(&self, graph: &Graph, prepare: Prepare<'_>) -> Result<Plan> {
        let key = (graph.clone(), self.options().clone());
        let schedule = self
            .schedules()
            .get(key, || self.compile_with(graph, Purpose::Plan, prepare).map(Arc::new))?;
        Ok(Plan::new(self, graph, schedule))
    }

    fn compile_with(
        &self,
        graph: &Graph,
        purpose: Purpose,
        prepare: Prepare<'_>,
    ) -> Result<Schedule> {
        let _context = self.stream().enter()?;
        foreign_capture::refuse(self.stream(), "planning")?;
        let machine = Machine::of(self.device());
        compile(graph, &Target { options: self.options(), machine, purpose, prepare })
    }
}
