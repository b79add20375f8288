//! Kernels by what they were built from, found without an allocation.

use std::any::{Any, TypeId};
use std::hash::{BuildHasher, Hash, Hasher};
use std::num::NonZeroUsize;
use std::sync::Arc;

use foldhash::fast::FixedState;
use lru::LruCache;
use parking_lot::Mutex;

use crate::launch::kernel::Kernel;
use crate::launch::operand::Operand;
use crate::{Error, Result, TensorSpec};

/// How many entries a cache holds, unless the user says otherwise.
pub(crate) const DEFAULT_CAPACITY: NonZeroUsize = NonZeroUsize::new(1024).unwrap();

/// What can be part of a cache's key.
pub(crate) trait Key: Clone + Eq + Hash + Send + Sync + 'static {}

impl<K: Clone + Eq + Hash + Send + Sync + 'static> Key for K {}

/// Entries by the hash of their key. Two keys of one hash replace each other.
pub(crate) struct KernelCache(Mutex<LruCache<u64, Entry, FixedState>>);

/// The function that builds a kernel, and a bit for each operand that it adds to.
type Recipe = (TypeId, u64);

struct Entry {
    recipe: Recipe,
    key: Box<dyn Any + Send + Sync>,
    operands: Vec<(Box<str>, TensorSpec)>,
    kernel: Result<Arc<Kernel>>,
}

impl KernelCache {
    pub fn new() -> Self {
        let cache = Self(Mutex::new(LruCache::unbounded_with_hasher(FixedState::default())));
        cache.resize(DEFAULT_CAPACITY);
        cache
    }

    pub fn resize(&self, capacity: NonZeroUsize) {
        self.0.lock().resize(capacity);
    }

    /// What `build` gives, which must follow from the other arguments. Refusals are kept too.
    #[inline]
    pub fn get<P: Key, C: Key>(
        &self,
        recipe: Recipe,
        (parameters, context): (&P, &C),
        operands: &[Operand<'_>],
        build: impl FnOnce() -> Result<Arc<Kernel>>,
    ) -> Result<Arc<Kernel>> {
        let mut hasher = FixedState::default().build_hasher();
        (recipe, parameters, context).hash(&mut hasher);
        for operand in operands {
            (operand.name, operand.data_type, operand.layout, operand.alignment())
                .hash(&mut hasher);
        }
        let hash = hasher.finish();

        if let Some(entry) = self.0.lock().get(&hash)
            && entry.recipe == recipe
            && entry
                .key
                .downcast_ref::<(P, C)>()
                .is_some_and(|key| (&key.0, &key.1) == (parameters, context))
            && entry.is_for(operands)
        {
            return entry.kernel.clone();
        }
        let kernel = build();
        if kernel.as_ref().err().is_none_or(Error::is_unsupported) {
            let entry = Entry {
                recipe,
                key: Box::new((parameters.clone(), context.clone())),
                operands: operands
                    .iter()
                    .map(|operand| (operand.name.into(), operand.spec()))
                    .collect(),
                kernel: kernel.clone(),
            };
            // Dropping a plan waits for the stream, so it happens after the lock is released.
            let _evicted = { self.0.lock().push(hash, entry) };
        }
        kernel
    }
}

impl Entry {
    #[inline]
    fn is_for(&self, operands: &[Operand<'_>]) -> bool {
        self.operands.len() == operands.len()
            && self.operands.iter().zip(operands).all(|((name, spec), operand)| {
                (&**name, spec.data_type, &spec.layout, spec.alignment)
                    == (operand.name, operand.data_type, operand.layout, operand.alignment())
            })
    }
}
