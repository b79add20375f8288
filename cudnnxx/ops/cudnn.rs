//! A handle, with options and caches.

use std::fmt;
use std::hash::{BuildHasher, Hash, Hasher};
use std::num::NonZeroUsize;
use std::ops::Deref;
use std::sync::Arc;

use super::attention_plans::FirstShapes;
use super::recipe::Recipe;
use crate::backend::Backends;
use crate::backend::once::OnceCache;
use crate::compile::Purpose;
use crate::cuda::{Device, Stream, capture};
use crate::launch::arguments::Arguments;
use crate::launch::cache::{DEFAULT_CAPACITY, KernelCache, Key};
use crate::plan::{PlanStatistics, Schedule};
use crate::{Graph, Handle, Options, Result};

/// cuDNN on one stream: a [`Handle`], [`Options`] and a bounded cache of plans.
///
/// Clones share the handle and the cache. Any thread may use it.
#[derive(Clone)]
pub struct Cudnn {
    shared: Arc<Shared>,
    options: HashedOptions,
}

struct Shared {
    /// Those of one-call operations.
    kernels: KernelCache,
    /// Those of the user's graphs.
    schedules: OnceCache<(Graph, Options), Arc<Schedule>>,
    first_shapes: FirstShapes,
    backends: Backends,
}

/// Options that cost a cache lookup next to nothing.
#[derive(Clone, PartialEq, Eq)]
struct HashedOptions(u64, Arc<Options>);

impl Hash for HashedOptions {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.0);
    }
}

impl Cudnn {
    /// cuDNN on a new stream of the GPU with this number.
    pub fn new(ordinal: usize) -> Result<Self> {
        cudnn_sys::cudnn()?;
        Self::on(&Stream::new(&Device::new(ordinal)?)?)
    }

    /// cuDNN on a given stream.
    pub fn on(stream: &Stream) -> Result<Self> {
        let shared = Shared {
            kernels: KernelCache::new(),
            schedules: OnceCache::new(DEFAULT_CAPACITY),
            first_shapes: FirstShapes::new(),
            backends: Backends::new(&Handle::new(stream)?, DEFAULT_CAPACITY),
        };
        Ok(Self::assemble(shared.into(), Options::new()))
    }

    fn assemble(shared: Arc<Shared>, options: Options) -> Self {
        let hash = foldhash::fast::FixedState::default().hash_one(&options);
        Self { shared, options: HashedOptions(hash, Arc::new(options)) }
    }

    /// The same handle and cache, under other options.
    #[must_use = "the options are those of the result"]
    pub fn with_options(&self, options: Options) -> Self {
        Self::assemble(self.shared.clone(), options)
    }

    /// The options in force.
    pub fn options(&self) -> &Options {
        &self.options.1
    }

    /// Keeps at most this many plans, and as many one-call operations and descriptor calls; the
    /// least recently used go first. The default is 1,024.
    pub fn set_cache_capacity(&self, capacity: NonZeroUsize) {
        self.shared.kernels.resize(capacity);
        self.shared.schedules.resize(capacity);
        self.kernels().resize(capacity);
        self.backends().planner.resize(capacity);
    }

    /// How much has been planned.
    pub fn plan_statistics(&self) -> PlanStatistics {
        self.backends().statistics()
    }

    pub(crate) fn backends(&self) -> &Backends {
        &self.shared.backends
    }

    pub(super) fn schedules(&self) -> &OnceCache<(Graph, Options), Arc<Schedule>> {
        &self.shared.schedules
    }

    /// What the graph of a one-call operation is compiled for.
    pub(super) fn purpose_of_call(&self, graph: &Graph) -> Result<Purpose> {
        if self.options().tuning.is_some() {
            Ok(Purpose::Plan)
        } else {
            self.shared.first_shapes.purpose(graph)
        }
    }

    /// Starts the arguments of a one-call operation.
    #[inline]
    pub(super) fn call(&self, operation: &'static str) -> Arguments<'_> {
        let mut call = Handle::call(self, operation);
        call.redirects = true;
        call
    }

    /// Whether the two have the same handle and options.
    pub(super) fn is_same(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.shared, &other.shared) && self.options == other.options
    }

    /// Launches the graph that `describe` builds, which is compiled if it is not cached.
    /// A recording compiles it later, with its neighbours.
    #[inline]
    pub(super) fn run<P: Key, R>(
        &self,
        call: &Arguments<'_>,
        parameters: &P,
        describe: R,
    ) -> Result<()>
    where
        R: Fn(&mut Recipe<'_>, &P) -> Result<()> + 'static,
    {
        let describe = |recipe: &mut Recipe<'_>| describe(recipe, parameters);
        if capture::is_active() {
            return self.defer(call, &describe);
        }
        let build = || Recipe::kernel(self, call, &describe);
        call.run_cached::<R, _, _>(&self.shared.kernels, (parameters, &self.options), &build)
    }
}

impl Deref for Cudnn {
    type Target = Handle;

    #[inline]
    fn deref(&self) -> &Handle {
        &self.shared.backends.handle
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
