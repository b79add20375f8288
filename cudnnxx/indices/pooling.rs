//! Where max pooling found its maxima.

use std::sync::Arc;

use crate::cuda::{Stream, capture};
use crate::params::PoolSpec;
use crate::{Pooling, Result, Tensor};

/// The position of the maximum in each window. Only a plan of the same pooling can write it.
#[derive(Debug)]
pub struct PoolIndices {
    pub(crate) spec: Arc<PoolSpec>,
    pub(crate) tensor: Tensor<i8>,
}

impl PoolIndices {
    /// For max pooling, over windows of at most 127 elements, of a tensor with the dims `x`.
    pub fn new(
        stream: &impl AsRef<Stream>,
        pooling: &Pooling,
        x: impl AsRef<[usize]>,
    ) -> Result<Self> {
        let spec = PoolSpec::new(pooling, x.as_ref())?;
        // They must be in range even if no replay ever runs.
        let _not_recorded = capture::Borrowed::take();
        Ok(Self { tensor: Tensor::zeros(stream, spec.indices)?, spec: spec.into() })
    }
}
