//! Chooses an engine for a region, and remembers the choice.

use std::borrow::Cow;
use std::num::NonZeroUsize;
use std::sync::Arc;

use parking_lot::Mutex;

use super::allowed::{Admitted, Engines};
use super::compiled::Built;
use super::expand::{Expanded, expand};
use super::heuristics::{Search, Target};
use super::lower::lower;
use super::{Engine, Options, PlanStatistics, stored, tune};
use crate::backend::Prepared;
use crate::backend::once::OnceCache;
use crate::graph::Region;
use crate::{Handle, Result};

pub(crate) struct Planner {
    /// The one that launches the plans.
    handle: Handle,
    plans: OnceCache<(Arc<Region>, Options), Prepared>,
    /// Plans that compile, by what cuDNN was told. Ragged regions that differ only in their tokens share one.
    compiled: OnceCache<([u8; 32], Options), Built>,
}

/// `options`, with TF32 allowed where it is exact.
pub(super) fn options_for<'o>(region: &Region, options: &'o Options) -> Cow<'o, Options> {
    if region.widened { Cow::Owned(options.clone().tf32(true)) } else { Cow::Borrowed(options) }
}

impl Planner {
    pub fn new(handle: &Handle, capacity: NonZeroUsize) -> Self {
        Self {
            handle: handle.clone(),
            plans: OnceCache::new(capacity),
            compiled: OnceCache::new(capacity),
        }
    }

    pub fn resize(&self, capacity: NonZeroUsize) {
        self.plans.resize(capacity);
        self.compiled.resize(capacity);
    }

    pub fn len(&self) -> usize {
        self.plans.len()
    }

    /// Whether [`plan`](Self::plan) may take a large part of a second.
    pub fn would_compile(&self, region: &Arc<Region>, options: &Options) -> bool {
        let compiles =
            Admitted::new(&region.graph).is_ok_and(|it| it.engines() == Engines::Compiling);
        (compiles || options.tuning.is_some())
            && !self.plans.contains(&(region.clone(), options.clone()))
    }

    /// From the cache or the store, or else by the heuristic or by tuning, on the handle `worker`.
    pub fn plan(
        &self,
        worker: &Handle,
        region: &Arc<Region>,
        options: &Options,
        statistics: &Mutex<PlanStatistics>,
    ) -> Result<Prepared> {
        self.plans.get((region.clone(), options.clone()), || {
            let options = &*options_for(region, options);
            let expanded = expand(Admitted::new(&region.graph)?, options)?;
            let build = || build(worker, &expanded, options, statistics);
            let built = match expanded.engines {
                Engines::Compiling => {
                    self.compiled.get((lower(&expanded, options)?.digest(), options.clone()), build)
                }
                _ => build(),
            };
            self.prepared(&expanded, built?)
        })
    }

    /// The engine that a plan would have without tuning.
    pub fn preferred(&self, region: &Region, options: &Options) -> Result<Engine> {
        let options = &*options_for(region, options);
        let expanded = expand(Admitted::new(&region.graph)?, options)?;
        Search::new(Target::Device(&self.handle), &expanded, options)?.preferred()
    }

    /// Every engine that the options allow, best first.
    pub fn engines(&self, region: &Region, options: &Options) -> Result<Vec<Engine>> {
        let options = &*options_for(region, options);
        let expanded = expand(Admitted::new(&region.graph)?, options)?;
        Search::new(Target::Device(&self.handle), &expanded, options)?.engines()
    }

    /// A plan on `engine`, which is not kept.
    pub fn plan_on(&self, region: &Region, options: &Options, engine: &Engine) -> Result<Prepared> {
        let options = &*options_for(region, options);
        let expanded = expand(Admitted::new(&region.graph)?, options)?;
        let mut search = Search::new(Target::Device(&self.handle), &expanded, options)?;
        let built = search.build_like(&self.handle, engine)?;
        self.prepared(&expanded, built.ok_or_else(|| search.failure())?)
    }

    /// The heuristic's plan, which is neither kept nor stored.
    pub fn plan_once(&self, admitted: Admitted<'_>, options: &Options) -> Result<Prepared> {
        let expanded = expand(admitted, options)?;
        let built =
            Search::new(Target::Device(&self.handle), &expanded, options)?.first(&self.handle)?;
        self.prepared(&expanded, built)
    }

    fn prepared(&self, expanded: &Expanded<'_>, built: Built) -> Result<Prepared> {
        let engine = Some(built.engine.clone());
        Ok(Prepared { engine, ..Prepared::of(built.kernel(&self.handle, expanded)?) })
    }
}

fn build(
    worker: &Handle,
    expanded: &Expanded<'_>,
    options: &Options,
    statistics: &Mutex<PlanStatistics>,
) -> Result<Built> {
    if let Some(built) = stored::load(worker, expanded, options) {
        statistics.lock().restored += 1;
        return Ok(built);
    }
    statistics.lock().planned += 1;
    let mut search = Search::new(Target::Device(worker), expanded, options)?;
    let built = match options.tuning.filter(|_| tune::can_time(expanded.source)) {
        Some(tuning) => tune::fastest(worker, &mut search, tuning, statistics),
        None => search.first(worker),
    }?;
    tracing::debug!(engine = %built.engine, graph = %expanded.source, "planned");
    stored::save(worker, expanded, options, &built);
    Ok(built)
}
