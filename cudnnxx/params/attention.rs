//! Attention parameters and shapes.

use super::{LengthsSpec, PagesSpec, Real};
use crate::error::ensure;
use crate::layout::Dims;
use crate::{Error, Layout, Result};

const OPERATION: &str = "attention";

/// Which key a causal mask lines each query up with.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Diagonal {
    /// The first query sees only the first key.
    TopLeft,
    /// The last query sees every key, as when the earlier keys come from a cache.
    BottomRight,
}

/// `softmax(scale * q kᵀ + bias) v`.
///
/// Dims are `[batch, heads, tokens, size]`; only the strides tell BSHD from BHSD. Keys and values
/// may have fewer heads than queries, each serving a group. A query that sees no key gives zeros.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[must_use = "its methods give a new value, and leave the old one as it is"]
pub struct Attention {
    scale: Option<Real>,
    pub(crate) causal: Option<Diagonal>,
    pub(crate) window: Option<usize>,
    /// How many keys after its own a query sees.
    pub(crate) ahead: usize,
    pub(crate) soft_cap: Option<Real>,
    pub(crate) dropout: Real,
}

/// The sizes of one attention.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct AttentionShape {
    pub batch: usize,
    pub heads: usize,
    pub queries: usize,
    pub keys: usize,
    pub head_size: usize,
    pub value_size: usize,
    pub extent: Extent,
}

/// What the batch and the lengths of an [`AttentionShape`] are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Extent {
    /// Those of the user's tensors.
    Exact,
    /// Limits that many problems share, and so does their plan. Every tensor is ragged, the statistics too.
    Shared {
        /// Whether cuDNN may leave a token of a result unwritten.
        has_gaps: bool,
    },
}

impl Attention {
    /// No mask and no dropout, with a scale of `1 / sqrt(size)`.
    pub const fn new() -> Self {
        Self {
            scale: None,
            causal: None,
            window: None,
            ahead: 0,
            soft_cap: None,
            dropout: Real::new(0.0),
        }
    }

    /// Multiplies the products of queries and keys by `scale`.
    pub const fn scale(self, scale: f64) -> Self {
        Self { scale: Some(Real::new(scale)), ..self }
    }

    /// Hides the keys after each query's own.
    pub const fn causal(self, diagonal: Diagonal) -> Self {
        Self { causal: Some(diagonal), ahead: 0, ..self }
    }

    /// With a causal mask, shows each query only the last `keys` keys, its own included.
    pub const fn sliding_window(self, keys: usize) -> Self {
        Self { window: Some(keys), ..self }
    }

    /// Shows each query its own key, `before` keys before that and `after` keys after it. It replaces
    /// a causal mask and its window.
    pub const fn two_sided_window(self, diagonal: Diagonal, before: usize, after: usize) -> Self {
        Self {
            causal: Some(diagonal),
            window: Some(before.saturating_add(1)),
            ahead: after,
            ..self
        }
    }

    /// Turns each scaled score `s` into `cap * tanh(s / cap)`, before the bias is added.
    pub const fn soft_cap(self, cap: f64) -> Self {
        Self { soft_cap: Some(Real::new(cap)), ..self }
    }

    /// Zeroes each weight with this probability, and scales the others to make up. It needs a seed.
    pub const fn dropout(self, probability: f64) -> Self {
        Self { dropout: Real::new(probability), ..self }
    }

    /// The packed layout of the result, with its dims in the order that those of `q` are in.
    pub fn output_layout(&self, q: &Layout, v: &Layout) -> Result<Layout> {
        let (Some((_, outer)), Some(&size)) = (q.dims().split_last(), v.dims().last()) else {
            return Err(Error::invalid(OPERATION, "q and v must have dims"));
        };
        let dims: Dims = outer.iter().copied().chain([size]).collect();
        match *dims {
            [b, h, s, d] if q.strides()[1] < q.strides()[2] => {
                Layout::packed([b, s, h, d])?.transpose(1, 2)
            }
            _ => Layout::packed(dims),
        }
    }

    pub(crate) fn scale_for(&self, shape: &AttentionShape) -> f64 {
        self.scale.map_or(1.0 / (shape.head_size.max(1) as f64).sqrt(), Real::get)
    }

    pub(crate) fn has_dropout(&self) -> bool {
        self.dropout.get() > 0.0
    }

    /// Whether some query of this shape may be too far from every key to see one.
    pub(crate) fn has_blind_queries(&self, shape: &AttentionShape) -> bool {
        shape.queries > shape.keys
            && (self.causal == Some(Diagonal::BottomRight) || self.window.is_some())
    }

    /// Checks the settings, and the tensors against each other and the bounds of their indices.
    pub(crate) fn shape(
        &self,
        [q, k, v]: [&Layout; 3],
        lengths: Option<[LengthsSpec; 2]>,
        pages: Option<PagesSpec>,
        has_seed: bool,
    ) -> Result<AttentionShape> {
        let dropout = self.dropout.get();
        ensure!(
            (0.0..1.0).contains(&dropout),
            OPERATION,
            "the dropout {dropout} is not from 0 to below 1"
        );
        ensure!(has_seed || !self.has_dropout(), OPERATION, "dropout needs a seed");
        ensure!(
            self.scale.is_none_or(|scale| scale.get().is_finite()),
            OPERATION,
            "the scale is not finite"
        );
        ensure!(
            self.soft_cap.is_none_or(|cap| cap.get() > 0.0 && (cap.get() as f32).is_normal()),
            OPERATION,
            "the soft cap is not a positive, finite `f32`"
        );
        let window_fits = self.window.is_none_or(|keys| keys > 0 && self.causal.is_some());
        ensure!(
            window_fits,
            OPERATION,
            "a sliding window needs a causal mask and at least one key"
        );
        let [of_queries, of_keys] = lengths.map_or([None; 2], |lengths| lengths.map(Some));
        let padded_keys = of_keys.is_some_and(|spec| spec.tokens.is_none());
        ensure!(
            pages.is_none() || padded_keys,
            OPERATION,
            "a paged cache needs padded lengths for its keys"
        );

        let [batch, heads, queries, head_size] = logical_dims("q", q, of_queries, None)?;
        let (of_k, of_v) =
            (logical_dims("k", k, of_keys, pages)?, logical_dims("v", v, of_keys, pages)?);
        for (name, dims, size) in [("k", of_k, head_size), ("v", of_v, of_v[3])] {
            if [dims[0], dims[2], dims[3]] != [batch, of_k[2], size]
                || heads.checked_rem(dims[1]).unwrap_or(heads) != 0
            {
                let expected = format_args!(
                    "{batch} sequences, heads that divide {heads}, {} tokens and a size of {size}",
                    of_k[2]
                );
                return Err(Error::tensor(OPERATION, name, expected, format_args!("{dims:?}")));
            }
        }
        Ok(AttentionShape {
            batch,
            heads,
            queries,
            keys: of_k[2],
            head_size,
            value_size: of_v[3],
            extent: Extent::Exact,
        })
    }
}

impl Default for Attention {
    fn default() -> Self {
        Self::new()
    }
}

impl AttentionShape {
    /// Whether the kernels would use their widest tiles for keys, and half as wide for values.
    pub fn has_wide_keys(&self) -> bool {
        self.head_size > 192 && (65..=128).contains(&self.value_size)
    }

    pub fn is_shared(&self) -> bool {
        self.extent != Extent::Exact
    }

    pub fn scores(&self) -> [usize; 4] {
        [self.batch, self.heads, self.queries, self.keys]
    }

    pub fn statistics(&self) -> [usize; 4] {
        [self.batch, self.heads, self.queries, 1]
    }
}

/// The `[batch, heads, tokens, size]` that a padded, ragged or paged tensor stands for.
fn logical_dims(
    name: &str,
    layout: &Layout,
    lengths: Option<LengthsSpec>,
    pages: Option<PagesSpec>,
) -> Result<[usize; 4]> {
    let mismatch = |expected: String| {
        Error::tensor(OPERATION, name, expected, format_args!("{:?}", layout.dims()))
    };
    let dims = match (lengths, pages, layout.dims()) {
        (Some(LengthsSpec { batch, limit, tokens: Some(tokens) }), _, dims) => match *dims {
            [rows, heads, size] if rows == tokens => [batch, heads, limit, size],
            _ => return Err(mismatch(format!("ragged dims [{tokens}, heads, size]"))),
        },
        (_, Some(table), &[pages, heads, page, size]) if pages == table.pages && page > 0 => {
            [table.batch, heads, page.saturating_mul(table.per_sequence), size]
        }
        (_, Some(table), _) => {
            return Err(mismatch(format!(
                "paged dims [{}, heads, tokens per page, size]",
                table.pages
            )));
        }
        (_, None, &[batch, heads, tokens, size]) => [batch, heads, tokens, size],
        _ => return Err(mismatch("dims [batch, heads, tokens, size]".into())),
    };
    match lengths {
        Some(LengthsSpec { batch, limit, .. }) if batch != dims[0] || limit > dims[2] => Err(
            mismatch(format!("room for {batch} sequences of {limit} tokens, as its lengths allow")),
        ),
        _ => Ok(dims),
    }
}
