//! Chooses an engine for a graph, and remembers the choice.

use std::num::NonZeroUsize;
use std::ops::ControlFlow;

use lru::LruCache;
use parking_lot::Mutex;

use super::compiled::Compiled;
use super::heuristics::{Search, Target};
use super::{Engine, Options};
use crate::{Error, Graph, Handle, Result};

/// What a [`Cudnn`](crate::Cudnn) has planned so far.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct PlanStatistics {
    /// Graphs that cuDNN was asked to plan.
    pub planned: usize,
    /// Plans and refusals now in the cache.
    pub cached: usize,
}

pub(crate) struct Planner {
    handle: Handle,
    state: Mutex<State>,
}

struct State {
    /// Refusals are kept too: they take as long to get.
    plans: LruCache<(Graph, Options), Result<Compiled>>,
    planned: usize,
}

impl Planner {
    pub fn new(handle: Handle, capacity: NonZeroUsize) -> Self {
        Self { handle, state: Mutex::new(State { plans: LruCache::sparse(capacity), planned: 0 }) }
    }

    #[inline]
    pub fn handle(&self) -> &Handle {
        &self.handle
    }

    pub fn resize(&self, capacity: NonZeroUsize) {
        self.state.lock().plans.resize(capacity);
    }

    pub fn statistics(&self) -> PlanStatistics {
        let state = self.state.lock();
        PlanStatistics { planned: state.planned, cached: state.plans.len() }
    }

    pub fn plan(&self, graph: &Graph, options: &Options) -> Result<Compiled> {
        let key = (graph.clone(), options.clone());
        if let Some(known) = self.state.lock().plans.get(&key) {
            return known.clone();
        }
        let result = self.first_that_builds(graph, options, |_| true);
        if result.as_ref().err().is_none_or(Error::is_unsupported) {
            let mut state = self.state.lock();
            state.planned += 1;
            state.plans.put(key, result.clone());
        }
        result
    }

    pub fn engines(&self, graph: &Graph, options: &Options) -> Result<Vec<Engine>> {
        let candidates = Search::new(Target::Device(&self.handle), graph, options)?.all()?;
        Ok(candidates.into_iter().map(|candidate| candidate.engine).collect())
    }

    /// The best of the `wanted` engines that cuDNN can make a plan of.
    pub fn first_that_builds(
        &self,
        graph: &Graph,
        options: &Options,
        wanted: impl Fn(&Engine) -> bool,
    ) -> Result<Compiled> {
        let mut search = Search::new(Target::Device(&self.handle), graph, options)?;
        let found = search.run(|candidate| {
            if !wanted(&candidate.engine) {
                return Ok(ControlFlow::Continue(()));
            }
            let compiled = Compiled::new(&self.handle, graph, &candidate)?;
            Ok(match compiled.engine.workspace_size <= options.workspace_limit {
                true => ControlFlow::Break(compiled),
                false => ControlFlow::Continue(()),
            })
        })?;
        let compiled = found.ok_or_else(|| search.failure())?;
        tracing::debug!(engine = %compiled.engine, %graph, "planned");
        Ok(compiled)
    }
}
