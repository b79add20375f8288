//! A bounded cache of what is slow to make.

use std::hash::Hash;
use std::num::NonZeroUsize;
use std::sync::{Arc, OnceLock};

use lru::LruCache;
use parking_lot::Mutex;

use crate::Result;

/// Threads that want the same entry wait for the first. Refusals are kept too: they take as long.
pub(crate) struct OnceCache<K, V>(Mutex<LruCache<K, Arc<OnceLock<Result<V>>>>>);

impl<K: Clone + Eq + Hash, V: Clone> OnceCache<K, V> {
    pub fn new(capacity: NonZeroUsize) -> Self {
        Self(Mutex::new(LruCache::sparse(capacity)))
    }

    pub fn resize(&self, capacity: NonZeroUsize) {
        self.0.lock().resize(capacity);
    }

    pub fn len(&self) -> usize {
        self.0.lock().len()
    }

    pub fn contains(&self, key: &K) -> bool {
        self.0.lock().contains(key)
    }

    pub fn get(&self, key: K, make: impl FnOnce() -> Result<V>) -> Result<V> {
        let mut entries = self.0.lock();
        let known = entries.get(&key).cloned();
        let entry = known.clone().unwrap_or_default();
        // Dropping an entry can wait for the GPU, so it happens after the lock is released.
        let _evicted = known.is_none().then(|| entries.push(key.clone(), entry.clone()));
        drop(entries);
        let result = entry.get_or_init(make).clone();
        if result.as_ref().is_err_and(|error| !error.is_unsupported()) {
            self.0.lock().pop(&key);
        }
        result
    }
}
