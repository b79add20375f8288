//! A handle, with options and caches.

use std::fmt;
use std::hash::BuildHasher;
use std::num::NonZeroUsize;
use std::ops::Deref;
use std::sync::Arc;

use super::cache::RouteCache;
use super::recipe::{Planning, Recipe, Route};
use crate::cuda::{Device, Stream};
use crate::element::HostScalar;
use crate::operand::Operand;
use crate::plan::{Engine, PlanStatistics, Planner};
use crate::{Graph, Handle, Options, Plan, Result};

const DEFAULT_CAPACITY: NonZeroUsize = NonZeroUsize::new(1024).unwrap();

/// cuDNN on one stream: a [`Handle`], [`Options`] and a bounded cache of plans.
///
/// Clones share the handle and the cache. Any thread may use it.
#[derive(Clone)]
pub struct Cudnn {
    shared: Arc<Shared>,
    options: Arc<Options>,
    options_hash: u64,
}

struct Shared {
    routes: RouteCache,
    planner: Arc<Planner>,
}

impl Cudnn {
    /// cuDNN on a new stream of the GPU with this number.
    pub fn new(ordinal: usize) -> Result<Self> {
        cudnn_sys::cudnn()?;
        Self::on(&Stream::new(&Device::new(ordinal)?)?)
    }

    /// cuDNN on a given stream.
    pub fn on(stream: &Stream) -> Result<Self> {
        let planner = Arc::new(Planner::new(Handle::new(stream)?, DEFAULT_CAPACITY));
        let shared = Arc::new(Shared { routes: RouteCache::new(DEFAULT_CAPACITY), planner });
        Ok(Self::assemble(shared, Options::new()))
    }

    fn assemble(shared: Arc<Shared>, options: Options) -> Self {
        let options_hash = foldhash::fast::FixedState::default().hash_one(&options);
        Self { shared, options: Arc::new(options), options_hash }
    }

    /// The same handle and cache, under other options.
    pub fn with_options(&self, options: Options) -> Self {
        Self::assemble(self.shared.clone(), options)
    }

    /// The options in force.
    pub fn options(&self) -> &Options {
        &self.options
    }

    /// Keeps at most this many plans, and as many routes of one-call operations; the least
    /// recently used go first. The default is 1,024.
    pub fn set_cache_capacity(&self, capacity: NonZeroUsize) {
        self.shared.routes.resize(capacity);
        self.shared.planner.resize(capacity);
    }

    /// How much has been planned.
    pub fn plan_statistics(&self) -> PlanStatistics {
        self.shared.planner.statistics()
    }

    /// The best engine for `graph` that the options allow. An equal graph is planned only once.
    pub fn plan(&self, graph: &Graph) -> Result<Plan> {
        Ok(Plan::new(self, graph, self.shared.planner.plan(graph, &self.options)?))
    }

    /// The engines for `graph` that the options allow, best first, or why there are none.
    pub fn engines(&self, graph: &Graph) -> Result<Vec<Engine>> {
        self.shared.planner.engines(graph, &self.options)
    }

    /// A plan on one of [`engines`](Self::engines). It is not cached.
    pub fn plan_on(&self, graph: &Graph, engine: &Engine) -> Result<Plan> {
        let same =
            |other: &Engine| (other.index(), other.knobs()) == (engine.index(), engine.knobs());
        Ok(Plan::new(
            self,
            graph,
            self.shared.planner.first_that_builds(graph, &self.options, same)?,
        ))
    }

    /// Launches the route of `recipe` for these operands, building it if it is not cached.
    #[inline]
    pub(super) fn run<R: Recipe>(
        &self,
        recipe: &R,
        operands: &[Operand<'_>],
        scalars: &[HostScalar],
    ) -> Result<()> {
        let Shared { routes, planner } = &*self.shared;
        let build = || {
            Route::of(
                Planning { planner: planner.clone(), options: self.options.clone() },
                recipe,
                operands,
                scalars.len(),
            )
        };
        routes
            .get(recipe, &self.options, self.options_hash, operands, build)?
            .launch(self, operands, scalars)
    }
}

impl Deref for Cudnn {
    type Target = Handle;

    #[inline]
    fn deref(&self) -> &Handle {
        self.shared.planner.handle()
    }
}

impl AsRef<Stream> for Cudnn {
    fn as_ref(&self) -> &Stream {
        self.stream()
    }
}

impl fmt::Debug for Cudnn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cudnn")
            .field("stream", self.stream())
            .field("options", self.options())
            .finish()
    }
}
