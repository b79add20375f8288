//! Plans for the user's own graphs.

use super::parts;
use crate::plan::{Compiled, Engine};
use crate::{Cudnn, Graph, Plan, Result};

impl Cudnn {
    /// The best engine for `graph` that the options allow. An equal graph is planned only once.
    ///
    /// cuDNN has no exact `f32` or `f64` matmul, and fuses little with concatenation or random
    /// numbers. A graph that it refuses, and that has one of those, an asymmetrically padded
    /// filter gradient or a function of one number for each row, runs in parts with the
    /// intermediates in the workspace.
    pub fn plan(&self, graph: &Graph) -> Result<Plan> {
        self.finish(graph, self.planner().plan(graph, self.options()))
    }

    /// [`plan`](Self::plan) for each graph, on a thread per core. `progress` is called on this
    /// thread with the number that are done.
    pub fn plan_all(&self, graphs: &[Graph], mut progress: impl FnMut(usize)) -> Vec<Result<Plan>> {
        let mut plans = Vec::new();
        self.planner().plan_all(graphs, self.options(), &mut |position, compiled| {
            plans.push((position, self.finish(&graphs[position], compiled)));
            progress(plans.len());
        });
        plans.sort_by_key(|(position, _)| *position);
        plans.into_iter().map(|(_, plan)| plan).collect()
    }

    /// The engines for `graph` that the options allow, best first, or why there are none.
    pub fn engines(&self, graph: &Graph) -> Result<Vec<Engine>> {
        self.planner().engines(graph, self.options())
    }

    /// A plan on one of [`engines`](Self::engines). It is not cached.
    pub fn plan_on(&self, graph: &Graph, engine: &Engine) -> Result<Plan> {
        Ok(Plan::new(self, graph, self.planner().plan_on(graph, self.options(), engine)?))
    }

    fn finish(&self, graph: &Graph, whole: Result<Compiled>) -> Result<Plan> {
        let compiled = match whole {
            Err(error) if error.is_unsupported() && parts::can_split(self, graph) => {
                Compiled { kernel: parts::kernel(self, graph)?, engine: None }
            }
            whole => whole?,
        };
        Ok(Plan::new(self, graph, compiled))
    }
}
