//! Chooses an engine for a graph, and remembers the choice.

use std::num::NonZeroUsize;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc;

use lru::LruCache;
use parking_lot::Mutex;

use super::compiled::{Built, Compiled};
use super::expand::{Expanded, expand};
use super::heuristics::{Search, Target};
use super::kernels::KernelCaches;
use super::store::Entry;
use super::{Engine, Options, tune};
use crate::cuda::Stream;
use crate::{Error, Graph, Handle, Result};

/// What a [`Cudnn`](crate::Cudnn) has planned so far.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct PlanStatistics {
    /// Graphs that cuDNN was asked to plan.
    pub planned: usize,
    /// Plans that were read from a store instead.
    pub restored: usize,
    /// Engines that tuning timed.
    pub timed: usize,
    /// Engines that tuning rejected, because their output disagreed with the others'.
    pub rejected: usize,
    /// Plans and refusals now in the cache.
    pub cached: usize,
}

pub(crate) struct Planner {
    handle: Handle,
    /// Refusals are kept too: they take as long to get.
    plans: Mutex<LruCache<(Graph, Options), Result<Compiled>>>,
    kernels: KernelCaches,
    statistics: Mutex<PlanStatistics>,
}

impl Planner {
    pub fn new(handle: Handle, capacity: NonZeroUsize) -> Self {
        let plans = Mutex::new(LruCache::sparse(capacity));
        Self { handle, plans, kernels: KernelCaches::new(), statistics: Mutex::default() }
    }

    #[inline]
    pub fn handle(&self) -> &Handle {
        &self.handle
    }

    pub fn resize(&self, capacity: NonZeroUsize) {
        self.plans.lock().resize(capacity);
    }

    pub fn statistics(&self) -> PlanStatistics {
        let cached = self.plans.lock().len();
        PlanStatistics { cached, ..*self.statistics.lock() }
    }

    pub fn plan(&self, graph: &Graph, options: &Options) -> Result<Compiled> {
        self.cached(graph, options)
            .unwrap_or_else(|| self.keep(graph, options, self.choose(&self.handle, graph, options)))
    }

    /// Plans the graphs on several threads, and tells `done` of each on this one.
    pub fn plan_all(
        &self,
        graphs: &[Graph],
        options: &Options,
        done: &mut dyn FnMut(usize, Result<Compiled>),
    ) {
        let mut waiting: Vec<Vec<usize>> = Vec::new();
        for (position, graph) in graphs.iter().enumerate() {
            match (
                self.cached(graph, options),
                waiting.iter_mut().find(|equal| graphs[equal[0]] == *graph),
            ) {
                (Some(known), _) => done(position, known),
                (None, Some(equal)) => equal.push(position),
                (None, None) => waiting.push(vec![position]),
            }
        }
        let threads = super::cores().min(waiting.len());
        let (next, (sender, results)) = (AtomicUsize::new(0), mpsc::channel());
        std::thread::scope(|scope| {
            for sender in std::iter::repeat_n(sender, threads) {
                let (next, waiting) = (&next, &waiting);
                scope.spawn(move || {
                    // A handle compiles one kernel at a time.
                    let handle =
                        Stream::new(self.handle.device()).and_then(|stream| Handle::new(&stream));
                    while let Some(equal) = waiting.get(next.fetch_add(1, Ordering::Relaxed)) {
                        let chosen = handle
                            .clone()
                            .and_then(|handle| self.choose(&handle, &graphs[equal[0]], options));
                        if sender.send((equal, chosen)).is_err() {
                            return;
                        }
                    }
                });
            }
            for (equal, chosen) in results {
                let compiled = self.keep(&graphs[equal[0]], options, chosen);
                equal.iter().for_each(|&position| done(position, compiled.clone()));
            }
        });
    }

    pub fn engines(&self, graph: &Graph, options: &Options) -> Result<Vec<Engine>> {
        Search::new(Target::Device(&self.handle), &expand(graph, options)?, options)?.engines()
    }

    /// A plan on `engine`, which is not kept.
    pub fn plan_on(&self, graph: &Graph, options: &Options, engine: &Engine) -> Result<Compiled> {
        let expanded = expand(graph, options)?;
        let mut search = Search::new(Target::Device(&self.handle), &expanded, options)?;
        let built = search.build_like(&self.handle, engine, &self.kernels)?;
        Compiled::new(&self.handle, &expanded, built.ok_or_else(|| search.failure())?)
    }

    fn cached(&self, graph: &Graph, options: &Options) -> Option<Result<Compiled>> {
        self.plans.lock().get(&(graph.clone(), options.clone())).cloned()
    }

    fn keep(
        &self,
        graph: &Graph,
        options: &Options,
        chosen: Result<(Expanded<'_>, Built)>,
    ) -> Result<Compiled> {
        let result =
            chosen.and_then(|(expanded, built)| Compiled::new(&self.handle, &expanded, built));
        if result.as_ref().err().is_none_or(Error::is_unsupported) {
            // Dropping a plan waits for the stream, so it happens after the lock is released.
            let _evicted =
                { self.plans.lock().push((graph.clone(), options.clone()), result.clone()) };
        }
        result
    }

    /// From the store, or else by the heuristic or by tuning.
    fn choose<'g>(
        &self,
        handle: &Handle,
        graph: &'g Graph,
        options: &Options,
    ) -> Result<(Expanded<'g>, Built)> {
        crate::cuda::foreign_capture::refuse(handle.stream(), "plan")?;
        let mut expanded = expand(graph, options)?;
        let entry = Entry::of(handle, &expanded, options);
        if let Some(built) = entry.as_ref().and_then(|entry| entry.load(handle)) {
            self.statistics.lock().restored += 1;
            return Ok((expanded, built));
        }
        self.statistics.lock().planned += 1;
        let build = |expanded: &Expanded<'_>| {
            let mut search = Search::new(Target::Device(handle), expanded, options)?;
            match options.tuning.filter(|_| tune::can_time(graph)) {
                Some(tuning) => {
                    tune::fastest(handle, &mut search, &self.kernels, tuning, &self.statistics)
                }
                None => search.first(handle, &self.kernels),
            }
        };
        let built = match build(&expanded) {
            Err(error) if error.is_unsupported() && std::mem::take(&mut expanded.any_shape) => {
                build(&expanded)
            }
            built => built,
        }?;
        tracing::debug!(engine = %built.engine, %graph, "planned");
        entry.inspect(|entry| entry.save(&built));
        Ok((expanded, built))
    }
}
