//! The bounds that tensors of indices keep, which plans are made for.

use super::{Pooling, PoolingMode};
use crate::data::sizes::narrow;
use crate::error::ensure;
use crate::{Layout, Result};

/// The bounds of [`Lengths`](crate::indices::Lengths): how many sequences there are, and how long each may be.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct LengthsSpec {
    pub(crate) batch: usize,
    pub(crate) limit: usize,
    pub(crate) tokens: Option<usize>,
}

impl LengthsSpec {
    /// `batch` sequences of at most `limit` tokens, in `[batch, heads, limit, size]` or in pages.
    pub const fn padded(batch: usize, limit: usize) -> Self {
        Self { batch, limit, tokens: None }
    }

    /// `batch` sequences of at most `limit` tokens, one after another in `[tokens, heads, size]`, which they need not fill.
    pub const fn ragged(batch: usize, limit: usize, tokens: usize) -> Self {
        Self { batch, limit, tokens: Some(tokens) }
    }

    /// The layouts of the lengths, and of the offsets at which ragged sequences start.
    pub(crate) fn layouts(&self) -> Result<[Layout; 2]> {
        for size in [self.batch, self.limit, self.tokens.unwrap_or(0)] {
            narrow::<i32>("lengths", size)?;
        }
        Ok([Layout::packed([self.batch, 1, 1, 1])?, Layout::packed([self.batch + 1, 1, 1, 1])?])
    }
}

/// The bounds of a [`PageTable`](crate::indices::PageTable), which every setting of it must keep.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct PagesSpec {
    /// The number of sequences.
    pub batch: usize,
    /// The most pages that one sequence has.
    pub per_sequence: usize,
    /// The number of pages in the cache, which is `[pages, heads, tokens per page, size]`.
    pub pages: usize,
}

impl PagesSpec {
    pub(crate) fn layout(&self) -> Result<Layout> {
        ensure!(self.pages > 0, "page table", "the cache must have a page");
        let layout = Layout::packed([self.batch, 1, self.per_sequence, 1])?;
        narrow::<i32>("page table", self.pages.max(layout.len()))?;
        Ok(layout)
    }
}

/// The max pooling that some indices belong to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct PoolSpec {
    pub pooling: Pooling,
    pub x: Layout,
    pub indices: Layout,
}

impl PoolSpec {
    pub fn new(pooling: &Pooling, x: &[usize]) -> Result<Self> {
        let x = Layout::channels_last(x)?;
        let indices = Layout::channels_last(pooling.output_layout(&x)?.dims())?;
        let is_max = matches!(pooling.mode, PoolingMode::Max | PoolingMode::MaxDeterministic);
        ensure!(is_max, "pooling", "only max pooling has indices");
        let window =
            pooling.checked_size()?.iter().fold(1usize, |count, &size| count.saturating_mul(size));
        ensure!(
            !pooling.is_adaptive,
            "pooling",
            "adaptive pooling needs `max_pool_with_positions`"
        );
        narrow::<i8>("pooling with indices", window)?;
        Ok(Self { pooling: *pooling, x, indices })
    }
}
