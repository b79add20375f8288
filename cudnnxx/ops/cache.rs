//! The routes of one-call operations, found without an allocation.

use std::any::{Any, TypeId};
use std::hash::{BuildHasher, Hash, Hasher};
use std::num::NonZeroUsize;
use std::sync::Arc;

use foldhash::fast::FixedState;
use lru::LruCache;
use parking_lot::Mutex;

use super::recipe::Recipe;
use crate::kernel::Kernel;
use crate::operand::Operand;
use crate::{Error, Options, Result, TensorSpec};

/// Entries by the hash of their key. Two keys of one hash replace each other.
pub(super) struct RouteCache(Mutex<LruCache<u64, Entry, FixedState>>);

/// The key is all that building a route can see, so it cannot miss anything.
struct Entry {
    recipe: Box<dyn Any + Send + Sync>,
    options: Arc<Options>,
    specs: Vec<TensorSpec>,
    route: Result<Arc<Kernel>>,
}

impl RouteCache {
    pub fn new(capacity: NonZeroUsize) -> Self {
        let cache = Self(Mutex::new(LruCache::unbounded_with_hasher(FixedState::default())));
        cache.resize(capacity);
        cache
    }

    pub fn resize(&self, capacity: NonZeroUsize) {
        self.0.lock().resize(capacity);
    }

    #[inline]
    pub fn get<R: Recipe>(
        &self,
        recipe: &R,
        options: &Arc<Options>,
        options_hash: u64,
        operands: &[Operand<'_>],
        build: impl FnOnce() -> Result<Arc<Kernel>>,
    ) -> Result<Arc<Kernel>> {
        let mut hasher = FixedState::default().build_hasher();
        (TypeId::of::<R>(), recipe, options_hash).hash(&mut hasher);
        for operand in operands {
            (operand.data_type, operand.layout, operand.alignment()).hash(&mut hasher);
        }
        let hash = hasher.finish();

        if let Some(entry) = self.0.lock().get(&hash)
            && entry.recipe.downcast_ref() == Some(recipe)
            && entry.options == *options
            && operands.iter().map(Operand::spec).eq(entry.specs.iter().copied())
        {
            return entry.route.clone();
        }
        let route = build();
        if route.as_ref().err().is_none_or(Error::is_unsupported) {
            let entry = Entry {
                recipe: Box::new(recipe.clone()),
                options: options.clone(),
                specs: operands.iter().map(Operand::spec).collect(),
                route: route.clone(),
            };
            // Dropping a plan waits for the stream, so it happens after the lock is released.
            let _evicted = { self.0.lock().push(hash, entry) };
        }
        route
    }
}
