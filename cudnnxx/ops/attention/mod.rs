//! One-call attention.

mod composed;
mod fused;
mod problem;

use problem::{Key, Problem};

use crate::descriptor::route::{Arguments, Route};
use crate::graph::RAGGED_ROLES;
use crate::indices::{Lengths, PageTable};
use crate::kernel::Port;
use crate::{AsTensor, AsTensorMut, Attention, Cudnn, Element, Float, Layout, Result, TensorSpec};

const BACKWARD: &str = "attention backward";

/// What attention reads.
#[derive(Clone, Copy)]
#[must_use = "its methods give a new value, and leave the old one as it is"]
pub struct AttentionInputs<'a, T: Float> {
    qkv: [&'a dyn AsTensor<T>; 3],
    bias: Option<&'a dyn AsTensor<T>>,
    mask: Option<&'a dyn AsTensor<u8>>,
    lengths: Option<[&'a Lengths; 2]>,
    pages: Option<&'a PageTable>,
    seed: Option<&'a dyn AsTensor<i64>>,
}

impl<'a, T: Float> AttentionInputs<'a, T> {
    /// Queries, keys and values.
    pub fn new(q: &'a dyn AsTensor<T>, k: &'a dyn AsTensor<T>, v: &'a dyn AsTensor<T>) -> Self {
        Self { qkv: [q, k, v], bias: None, mask: None, lengths: None, pages: None, seed: None }
    }

    /// Added to the scores, which are `[batch, heads, queries, keys]`, and broadcast to them.
    pub fn bias(self, bias: &'a dyn AsTensor<T>) -> Self {
        Self { bias: Some(bias), ..self }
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

    /// Lends the tensors, with offsets for the first `ragged` roles where those are ragged.
    fn lend(&self, call: &mut Arguments<'a>, attention: &Attention, ragged: usize) -> Result<Key> {
        let [q, k, v] = self.qkv;
        call.input("q", q)?.input("k", k)?.input("v", v)?.optional_input("bias", self.bias)?;
        call.optional_input("mask", self.mask)?.optional_input("seed", self.seed)?;
        if let Some(table) = self.pages {
            call.lent("pages", |lend, name| table.lend(lend, name))?;
        }
        if let Some(pair @ [queries, keys]) = self.lengths {
            call.lent("q lengths", |lend, name| queries.lend(lend, name))?
                .lent("kv lengths", |lend, name| keys.lend(lend, name))?;
            // The tensors that give each role its heads and its size.
            let models = [(q, q), (k, k), (v, v), (q, v), (q, v), (q, q), (k, k), (v, v)];
            for (&(_, name, side), (heads, size)) in RAGGED_ROLES[..ragged].iter().zip(models) {
                if let (Some(_), &[_, heads, _], Some(&size)) =
                    (pair[side].spec().tokens, heads.layout().dims(), size.layout().dims().last())
                {
                    let stride = heads.saturating_mul(fused::padded_size(
                        size,
                        q.layout().dims().last().copied().unwrap_or(0),
                    ));
                    call.lent(name, |lend, name| pair[side].lend_offsets(lend, name, stride))?;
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

/// Where attention's gradients go.
pub struct AttentionGradients<'a, T: Float> {
    /// That of the queries.
    pub dq: &'a mut dyn AsTensorMut<T>,
    /// That of the keys.
    pub dk: &'a mut dyn AsTensorMut<T>,
    /// That of the values.
    pub dv: &'a mut dyn AsTensorMut<T>,
    /// That of the bias, if it is wanted.
    pub dbias: Option<&'a mut dyn AsTensorMut<T>>,
}

impl Cudnn {
    /// Attention into `o`. For training, also give `statistics`, of `[batch, heads, queries, 1]`:
    /// it gets each query's log-sum-exp.
    ///
    /// 16-bit types with head sizes up to 256 run on cuDNN's flash kernels. Anything else runs as
    /// separate products, which keep all the scores in the workspace and take neither lengths nor
    /// dropout.
    pub fn attention<T: Float>(
        &self,
        attention: &Attention,
        inputs: &AttentionInputs<'_, T>,
        o: &mut dyn AsTensorMut<T>,
        statistics: Option<&mut dyn AsTensorMut<T::Compute>>,
    ) -> Result<()> {
        let mut call = self.call("attention");
        let key = inputs.lend(&mut call, attention, 4)?;
        self.run(call.output("o", o)?.optional_output("statistics", statistics)?, &key, recipe)
    }

    /// The gradients of [`attention`](Self::attention), from its results and the gradient of `o`.
    pub fn attention_backward<T: Float>(
        &self,
        attention: &Attention,
        inputs: &AttentionInputs<'_, T>,
        (o, statistics): (&dyn AsTensor<T>, &dyn AsTensor<T::Compute>),
        d_o: &dyn AsTensor<T>,
        gradients: AttentionGradients<'_, T>,
    ) -> Result<()> {
        let (mut call, AttentionGradients { dq, dk, dv, dbias }) = (self.call(BACKWARD), gradients);
        let key = inputs.lend(&mut call, attention, RAGGED_ROLES.len())?;
        call.input("o", o)?.input("statistics", statistics)?.input("do", d_o)?;
        self.run(
            call.output("dq", dq)?
                .output("dk", dk)?
                .output("dv", dv)?
                .optional_output("dbias", dbias)?,
            &key,
            recipe,
        )
    }

    /// Says, with no tensors, whether the backward pass for `[q, k, v]` has a flash kernel, or why
    /// not. The plan is kept for [`attention_backward`](Self::attention_backward).
    pub fn check_attention_backward<T: Float>(
        &self,
        attention: &Attention,
        [q, k, v]: [&Layout; 3],
    ) -> Result<()> {
        let shape = attention.shape([q, k, v], None, None, true)?;
        let (o, spec) =
            (attention.output_layout(q, v)?, |layout: &Layout| TensorSpec::new::<T>(*layout));
        let mut inputs =
            vec![("q", spec(q)), ("k", spec(k)), ("v", spec(v)), ("o", spec(&o)), ("do", spec(&o))];
        inputs.push((
            "statistics",
            TensorSpec::of(T::Compute::DATA_TYPE, Layout::packed(shape.statistics())?),
        ));
        inputs.extend(
            attention
                .has_dropout()
                .then_some(("seed", TensorSpec::new::<i64>(Layout::packed([1])?))),
        );
        let mut ports: Vec<_> =
            inputs.into_iter().map(|(name, spec)| (name, Port::input(spec))).collect();
        for (name, like) in [("dq", q), ("dk", k), ("dv", v)] {
            ports.push((name, Port::output(spec(&attention.output_layout(like, like)?))));
        }
        let key = Key { attention: *attention, lengths: None, pages: None };
        Route::build(self, BACKWARD, ports, 0, &mut |route| {
            Problem::of(route, self, &key)?
                .map_or(Ok(()), |problem| fused::add(route, self, &problem))
        })
        .map(drop)
    }
}

fn recipe(route: &mut Route, dnn: &Cudnn, key: &Key) -> Result<()> {
    let Some(problem) = Problem::of(route, dnn, key)? else { return Ok(()) };
    let composed = |route: &mut Route| composed::add(route, dnn, &problem);
    // The flash kernels overflow on the lowest bias of bf16.
    let sinks =
        route.optional("bias").is_some_and(|bias| bias.data_type() == crate::DataType::Bf16);
    route.prefer(sinks, &composed, &|route| {
        route.first_of(&[&|route| fused::add(route, dnn, &problem), &composed])
    })?;
    problem.finish(route, dnn)
}
