//! What one-call attention reads.

use crate::graph::{RAGGED_ROLES, offsets_stride};
use crate::indices::{Lengths, PageTable};
use crate::launch::arguments::Arguments;
use crate::params::{LengthsSpec, PagesSpec};
use crate::{AsTensor, Attention, F8E4M3, Float, Layout, Result};

/// What decides an attention's graph, beside its tensors.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Key {
    pub attention: Attention,
    pub lengths: Option<[LengthsSpec; 2]>,
    pub pages: Option<PagesSpec>,
}

/// The tensors that attention reads. Start from [`new`](Self::new), and add what else there is.
#[derive(Clone, Copy)]
#[must_use = "its methods give a new value, and leave the old one as it is"]
pub struct AttentionInputs<'a, T: Float> {
    q: &'a dyn AsTensor<T>,
    cache: Cache<'a, T>,
    bias: Option<Bias<'a, T>>,
    mask: Option<&'a dyn AsTensor<u8>>,
    lengths: Option<[&'a Lengths; 2]>,
    pages: Option<&'a PageTable>,
    seed: Option<&'a dyn AsTensor<i64>>,
    slopes: Option<&'a dyn AsTensor<f32>>,
    sinks: Option<&'a dyn AsTensor<f32>>,
}

/// The keys and the values.
#[derive(Clone, Copy)]
enum Cache<'a, T: Float> {
    Plain([&'a dyn AsTensor<T>; 2]),
    /// With their scales.
    Fp8([&'a dyn AsTensor<F8E4M3>; 2], [&'a dyn AsTensor<f32>; 2]),
}

#[derive(Clone, Copy)]
enum Bias<'a, T: Float> {
    Plain(&'a dyn AsTensor<T>),
    F32(&'a dyn AsTensor<f32>),
}

impl<'a, T: Float> AttentionInputs<'a, T> {
    /// Queries, keys and values, each `[batch, heads, tokens, size]`.
    pub fn new(q: &'a dyn AsTensor<T>, k: &'a dyn AsTensor<T>, v: &'a dyn AsTensor<T>) -> Self {
        Self::of(q, Cache::Plain([k, v]))
    }

    /// Queries, with keys and values that are stored as FP8. Each of those comes with a tensor of one
    /// number, which it is multiplied by. There is no backward pass.
    pub fn with_fp8_cache(
        q: &'a dyn AsTensor<T>,
        (k, key_scale): (&'a dyn AsTensor<F8E4M3>, &'a dyn AsTensor<f32>),
        (v, value_scale): (&'a dyn AsTensor<F8E4M3>, &'a dyn AsTensor<f32>),
    ) -> Self {
        Self::of(q, Cache::Fp8([k, v], [key_scale, value_scale]))
    }

    fn of(q: &'a dyn AsTensor<T>, cache: Cache<'a, T>) -> Self {
        Self {
            q,
            cache,
            bias: None,
            mask: None,
            lengths: None,
            pages: None,
            seed: None,
            slopes: None,
            sinks: None,
        }
    }

    /// Adds `bias` to the scores, which are `[batch, heads, queries, keys]`. It is broadcast to them.
    pub fn bias(self, bias: &'a dyn AsTensor<T>) -> Self {
        Self { bias: Some(Bias::Plain(bias)), ..self }
    }

    /// Adds an `f32` bias instead. [`Destination::convert_to`](crate::Destination::convert_to) takes
    /// its gradient as `f32` too.
    pub fn f32_bias(self, bias: &'a dyn AsTensor<f32>) -> Self {
        Self { bias: Some(Bias::F32(bias)), ..self }
    }

    /// Adds ALiBi's bias, from `slopes` of `[heads]`. A score loses its head's slope for each key of
    /// distance from the query's own. Without a mask, that is the key with the query's position.
    pub fn alibi(self, slopes: &'a dyn AsTensor<f32>) -> Self {
        Self { slopes: Some(slopes), ..self }
    }

    /// Gives every softmax one more score, which has no value. `sinks` has it for each head: `[heads]`.
    pub fn sinks(self, sinks: &'a dyn AsTensor<f32>) -> Self {
        Self { sinks: Some(sinks), ..self }
    }

    /// Hides each score whose element here is zero. It is broadcast like a bias.
    pub fn mask(self, visible: &'a dyn AsTensor<u8>) -> Self {
        Self { mask: Some(visible), ..self }
    }

    /// How many queries and keys each sequence has. Results are zero past them. With ragged
    /// lengths, the tensors of that side are `[tokens, heads, size]`.
    pub fn lengths(self, queries: &'a Lengths, keys: &'a Lengths) -> Self {
        Self { lengths: Some([queries, keys]), ..self }
    }

    /// Makes the keys and the values paged caches. It needs lengths, and has no backward pass.
    pub fn pages(self, table: &'a PageTable) -> Self {
        Self { pages: Some(table), ..self }
    }

    /// One number, which decides what dropout drops. The backward pass needs the same.
    pub fn seed(self, seed: &'a dyn AsTensor<i64>) -> Self {
        Self { seed: Some(seed), ..self }
    }

    /// Lends the tensors. For the backward pass, `given` has the layouts of `o` and of its gradient.
    pub(super) fn lend(
        &self,
        call: &mut Arguments<'a>,
        attention: &Attention,
        given: Option<[&Layout; 2]>,
    ) -> Result<Key> {
        let q = self.q.layout();
        call.input("q", self.q)?;
        let [k, v] = match self.cache {
            Cache::Plain([k, v]) => {
                call.input("k", k)?.input("v", v)?;
                [k.layout(), v.layout()]
            }
            Cache::Fp8([k, v], [key_scale, value_scale]) => {
                call.input("k", k)?
                    .input("v", v)?
                    .input("key scale", key_scale)?
                    .input("value scale", value_scale)?;
                [k.layout(), v.layout()]
            }
        };
        match self.bias {
            Some(Bias::Plain(bias)) => call.input("bias", bias)?,
            Some(Bias::F32(bias)) => call.input("bias", bias)?,
            None => call,
        };
        call.optional_input("mask", self.mask)?.optional_input("seed", self.seed)?;
        call.optional_input("slopes", self.slopes)?.optional_input("sinks", self.sinks)?;
        if let Some(table) = self.pages {
            call.lent("pages", |lend, name| table.lend(lend, name))?;
        }
        if let Some(pair @ [queries, keys]) = self.lengths {
            call.lent("q lengths", |lend, name| queries.lend(lend, name))?
                .lent("kv lengths", |lend, name| keys.lend(lend, name))?;
            let roles = &RAGGED_ROLES[..if given.is_some() { RAGGED_ROLES.len() } else { 4 }];
            for &(role, name, side) in
                roles.iter().filter(|(.., side)| pair[*side].spec().tokens.is_some())
            {
                // Results have the strides that a graph infers for them.
                let layout = match (role, given) {
                    ("o", Some([layout, _])) | ("do", Some([_, layout])) => *layout,
                    ("q", _) => *q,
                    ("k", _) => *k,
                    ("v", _) => *v,
                    ("dq", _) => attention.output_layout(q, q)?,
                    ("dk", _) => attention.output_layout(k, k)?,
                    ("dv", _) => attention.output_layout(v, v)?,
                    _ => attention.output_layout(q, v)?,
                };
                if layout.rank() == 3 {
                    call.lent(name, |lend, name| {
                        pair[side].lend_offsets(lend, name, offsets_stride(&layout))
                    })?;
                }
            }
        }
        Ok(Key {
            attention: *attention,
            lengths: self.lengths.map(|pair| pair.map(Lengths::spec)),
            pages: self.pages.map(PageTable::spec),
        })
    }
}
