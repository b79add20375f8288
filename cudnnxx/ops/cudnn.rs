//! A handle, with options and caches.

use std::fmt;
use std::hash::{BuildHasher, Hash, Hasher};
use std::num::NonZeroUsize;
use std::ops::Deref;
use std::sync::Arc;

use crate::cache::{DEFAULT_CAPACITY, KernelCache, Key};
use crate::cuda::{Device, Stream};
use crate::descriptor::route::{Arguments, Route, Slot};
use crate::plan::{PlanStatistics, Planner};
use crate::{DataType, Handle, Options, Result};

/// cuDNN on one stream: a [`Handle`], [`Options`] and a bounded cache of plans.
///
/// Clones share the handle and the cache. Any thread may use it.
#[derive(Clone)]
pub struct Cudnn {
    shared: Arc<Shared>,
    options: HashedOptions,
}

struct Shared {
    routes: KernelCache,
    planner: Planner,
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
        let planner = Planner::new(Handle::new(stream)?, DEFAULT_CAPACITY);
        Ok(Self::assemble(Arc::new(Shared { routes: KernelCache::new(), planner }), Options::new()))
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

    /// Keeps at most this many plans, and as many routes of one-call operations and of descriptor
    /// calls; the least recently used go first. The default is 1,024.
    pub fn set_cache_capacity(&self, capacity: NonZeroUsize) {
        self.shared.routes.resize(capacity);
        self.kernels().resize(capacity);
        self.planner().resize(capacity);
    }

    /// How much has been planned.
    pub fn plan_statistics(&self) -> PlanStatistics {
        self.planner().statistics()
    }

    pub(super) fn planner(&self) -> &Planner {
        &self.shared.planner
    }

    /// Whether products of this type must stay off tensor cores.
    pub(super) fn is_exact(&self, data_type: DataType) -> bool {
        data_type == DataType::F64 || (data_type == DataType::F32 && !self.options().tf32)
    }

    /// Whether to spend a third of a second on a kernel that takes about half as long as the
    /// precompiled one. Tuning is the user's word that such time is well spent.
    pub(super) fn is_worth_compiling(&self, slot: Slot) -> bool {
        self.options().tuning.is_some() && (1 << 20..1 << 31).contains(&slot.len())
    }

    /// Launches the route that `recipe` describes, building it if it is not cached.
    #[inline]
    pub(super) fn run<P: Key, R>(
        &self,
        call: &Arguments<'_>,
        parameters: &P,
        recipe: R,
    ) -> Result<()>
    where
        R: Fn(&mut Route, &Self, &P) -> Result<()> + 'static,
    {
        let describe = &mut |route: &mut Route| recipe(route, self, parameters);
        call.run_cached::<R, _, _>(&self.shared.routes, (parameters, &self.options), describe)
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
