//! cuDNN's kernel caches, which let a new shape reuse a kernel compiled for another.

use std::num::NonZeroUsize;
use std::sync::Arc;

use cudnn_sys::*;
use lru::LruCache;
use parking_lot::Mutex;

use super::backend::{Builder, Descriptor};
use crate::graph::Storage;
use crate::{DataType, Graph, Result};

const CAPACITY: NonZeroUsize = NonZeroUsize::new(128).unwrap();

/// A graph without its sizes. cuDNN's cache serves graphs of one topology.
type Topology = (
    Vec<(String, Vec<(&'static str, usize)>)>,
    Vec<(DataType, usize, std::mem::Discriminant<Storage>)>,
);

pub(super) struct KernelCaches(Mutex<LruCache<Topology, Arc<Mutex<Descriptor>>>>);

impl KernelCaches {
    pub fn new() -> Self {
        Self(Mutex::new(LruCache::sparse(CAPACITY)))
    }

    /// The cache for graphs like `graph`, which lowers to `operations`.
    pub fn of(&self, graph: &Graph, operations: &Descriptor) -> Result<Arc<Mutex<Descriptor>>> {
        let nodes = graph.nodes.iter().map(|node| (node.op.to_string(), node.values().collect()));
        let values = graph.values.iter().map(|value| {
            (value.spec.data_type, value.spec.layout.rank(), std::mem::discriminant(&value.storage))
        });
        let create = || {
            let cache = Builder::new(CUDNN_BACKEND_KERNEL_CACHE_DESCRIPTOR)?
                .link(CUDNN_ATTR_KERNEL_CACHE_OPERATION_GRAPH, operations)?;
            Ok(Arc::new(Mutex::new(cache.finalize()?)))
        };
        self.0.lock().try_get_or_insert((nodes.collect(), values.collect()), create).cloned()
    }
}
