//! Attention in a graph.

use super::{Graph, Indices, Input, LengthsInput, Op, PagesInput, Value};
use crate::error::ensure;
use crate::layout::{expect_dims, stretches};
use crate::params::AttentionShape;
use crate::{Attention, DataType, Error, Layout, Result, TensorSpec};

const OPERATION: &str = "attention";

/// For each tensor that can be ragged, its role, that of its offsets, and which lengths it has.
pub(crate) const RAGGED_ROLES: [(&str, &str, usize); 8] = [
    ("q", "q offsets", 0),
    ("k", "k offsets", 1),
    ("v", "v offsets", 1),
    ("o", "o offsets", 0),
    ("do", "do offsets", 0),
    ("dq", "dq offsets", 0),
    ("dk", "dk offsets", 1),
    ("dv", "dv offsets", 1),
];

/// The role of the offsets of ragged statistics, which only the compiler makes.
pub(crate) const STATISTICS_OFFSETS: &str = "statistics offsets";

/// What attention reads. Start from [`new`](Self::new) and set what else there is.
#[derive(Clone, Copy, Debug)]
pub struct AttentionValues {
    /// The queries.
    pub q: Value,
    /// The keys.
    pub k: Value,
    /// The values.
    pub v: Value,
    /// Added to the scores, which are `[batch, heads, queries, keys]`. Any of its four dims may be 1.
    pub bias: Option<Value>,
    /// The lengths of the queries and of the keys. Results are zero past them.
    pub lengths: Option<[LengthsInput; 2]>,
    /// With it, `k` and `v` are paged caches.
    pub pages: Option<PagesInput>,
    /// One number, which decides what dropout drops. The backward pass needs the same.
    pub seed: Option<Input<i64>>,
    /// ALiBi's slopes, `[heads]`. A score loses its head's slope for each key of distance from the
    /// query's own. Without a mask, that is the key with the query's position.
    pub slopes: Option<Value>,
    /// A score for each head, `[heads]`, that takes part in every softmax and has no value.
    pub sinks: Option<Value>,
    /// With them, `k` and `v` are FP8, and are multiplied by these two numbers. It has no backward pass.
    pub cache_scales: Option<[Input<f32>; 2]>,
}

impl AttentionValues {
    /// Only queries, keys and values.
    pub fn new(q: impl Into<Value>, k: impl Into<Value>, v: impl Into<Value>) -> Self {
        Self {
            q: q.into(),
            k: k.into(),
            v: v.into(),
            bias: None,
            lengths: None,
            pages: None,
            seed: None,
            slopes: None,
            sinks: None,
            cache_scales: None,
        }
    }
}

/// The results of attention.
#[derive(Clone, Copy, Debug)]
pub struct Attended {
    /// The output.
    pub o: Value,
    /// Each query's log-sum-exp, `[batch, heads, queries, 1]` of `f32`, or of `f64` for `f64`.
    /// The backward pass needs it. It means nothing for a query that sees no key, or is padding.
    pub statistics: Value,
}

/// The factors of FP8 attention, each a tensor of one `f32`.
#[derive(Clone, Copy, Debug)]
pub struct Fp8Scales {
    /// What the stored queries are multiplied by.
    pub descale_q: Input<f32>,
    /// What the stored keys are multiplied by.
    pub descale_k: Input<f32>,
    /// What the stored values are multiplied by.
    pub descale_v: Input<f32>,
    /// What the softmax's weights are multiplied by before they are rounded to FP8.
    pub scale_s: Input<f32>,
    /// The reciprocal of `scale_s`.
    pub descale_s: Input<f32>,
    /// What the output is multiplied by before it is rounded.
    pub scale_o: Input<f32>,
}

/// The results of attention's backward pass.
#[derive(Clone, Copy, Debug)]
pub struct AttentionGradients {
    /// The gradient of the queries.
    pub dq: Value,
    /// The gradient of the keys.
    pub dk: Value,
    /// The gradient of the values.
    pub dv: Value,
    /// The gradient of the bias, if there is one. It is computed only if it is made an output.
    pub dbias: Option<Value>,
    /// The gradient of the sinks, if there are any. It too is computed only if it is used.
    pub dsinks: Option<Value>,
}

/// An attention node, checked so far.
struct Draft {
    shape: AttentionShape,
    inputs: Vec<(&'static str, Value)>,
    /// Those of `q`, `k`, `v` and the output, without gaps.
    specs: [TensorSpec; 4],
    statistics: TensorSpec,
}

impl Graph {
    /// Adds attention of `f16`, `bf16`, `f32` or `f64`.
    ///
    /// `q` is `[batch, heads, queries, size]`. `k` and `v` have the keys in place of the queries,
    /// and may have fewer heads.
    ///
    /// ```
    /// # use cudnnxx::{*, graph::*, params::*};
    /// # let mut g = Graph::new();
    /// let q = g.input_spec::<f32>("q", TensorSpec::new::<f32>(Layout::packed([2, 8, 100, 64])?))?;
    /// let k = g.input_spec::<f32>("k", TensorSpec::new::<f32>(Layout::packed([2, 2, 300, 64])?))?;
    /// let v = g.input_spec::<f32>("v", TensorSpec::new::<f32>(Layout::packed([2, 2, 300, 32])?))?;
    /// let result = g.attention(&Attention::new(), &AttentionValues::new(q, k, v))?.o;
    /// assert_eq!(g.layout(result)?.dims(), [2, 8, 100, 32]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    /// It fails if the types differ, the dims do not fit, or a setting is out of range.
    pub fn attention(
        &mut self,
        attention: &Attention,
        values: &AttentionValues,
    ) -> Result<Attended> {
        let draft = self.draft(attention, values, false)?;
        let outputs = [("o", draft.specs[3]), ("statistics", draft.statistics)];
        let results =
            self.push_attention(Op::Attention(*attention, draft.shape), draft, values, &outputs)?;
        Ok(Attended { o: results[0], statistics: results[1] })
    }

    /// Adds attention of FP8, with the dims of [`attention`](Self::attention).
    ///
    /// It also gives the largest magnitudes, before scaling, of the softmax's weights and of the
    /// output, each `[1, 1, 1, 1]`.
    ///
    /// ```
    /// # use cudnnxx::{*, graph::*, params::*};
    /// # let mut g = Graph::new();
    /// let x = g.input_spec::<F8E4M3>("x", TensorSpec::new::<F8E4M3>(Layout::packed([2, 8, 128, 64])?))?;
    /// let one = g.input_spec::<f32>("one", TensorSpec::new::<f32>(Layout::packed([1])?))?;
    /// let scales = Fp8Scales { descale_q: one, descale_k: one, descale_v: one, scale_s: one, descale_s: one, scale_o: one };
    /// let result = g.attention_fp8(&Attention::new(), &AttentionValues::new(x, x, x), &scales)?.0.o;
    /// assert_eq!(g.layout(result)?.dims(), [2, 8, 128, 64]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    /// It fails if the types are not FP8, the dims do not fit, or a scale is not one number.
    pub fn attention_fp8(
        &mut self,
        attention: &Attention,
        values: &AttentionValues,
        scales: &Fp8Scales,
    ) -> Result<(Attended, [Value; 2])> {
        let mut draft = self.draft(attention, values, true)?;
        let &Fp8Scales { descale_q, descale_k, descale_v, scale_s, descale_s, scale_o } = scales;
        let roles = ["descale q", "descale k", "descale v", "scale s", "descale s", "scale o"];
        for (role, factor) in
            roles.into_iter().zip([descale_q, descale_k, descale_v, scale_s, descale_s, scale_o])
        {
            draft.inputs.push((role, self.single(OPERATION, factor.into())?));
        }
        let amax = TensorSpec::of(DataType::F32, Layout::packed([1; 4])?);
        let outputs = [
            ("o", draft.specs[3]),
            ("statistics", draft.statistics),
            ("amax s", amax),
            ("amax o", amax),
        ];
        let results =
            self.push_attention(Op::Attention(*attention, draft.shape), draft, values, &outputs)?;
        Ok((Attended { o: results[0], statistics: results[1] }, [results[2], results[3]]))
    }

    /// Adds the gradients of [`attention`](Self::attention), from its results and the gradient
    /// `d_o` of `o`. Each has the dims of its input.
    ///
    /// ```
    /// # use cudnnxx::{*, graph::*, params::*};
    /// # let mut g = Graph::new();
    /// let q = g.input_spec::<f32>("q", TensorSpec::new::<f32>(Layout::packed([2, 8, 100, 64])?))?;
    /// let k = g.input_spec::<f32>("k", TensorSpec::new::<f32>(Layout::packed([2, 2, 300, 64])?))?;
    /// let d_o = g.input_spec::<f32>("d_o", TensorSpec::new::<f32>(Layout::packed([2, 8, 100, 64])?))?;
    /// let values = AttentionValues::new(q, k, k);
    /// let forward = g.attention(&Attention::new(), &values)?;
    /// let result = g.attention_backward(&Attention::new(), &values, forward, d_o)?.dk;
    /// assert_eq!(g.layout(result)?.dims(), [2, 2, 300, 64]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    /// It fails if a type or the dims do not fit, or the cache is paged or FP8.
    pub fn attention_backward(
        &mut self,
        attention: &Attention,
        values: &AttentionValues,
        forward: Attended,
        d_o: impl Into<Value>,
    ) -> Result<AttentionGradients> {
        ensure!(values.pages.is_none(), OPERATION, "a paged cache has no backward pass");
        ensure!(values.cache_scales.is_none(), OPERATION, "an FP8 cache has no backward pass");
        let mut draft = self.draft(attention, values, false)?;
        let [dq, dk, dv, o] = draft.specs;
        for (role, value, like) in [
            ("o", forward.o, o),
            ("do", d_o.into(), o),
            ("statistics", forward.statistics, draft.statistics),
        ] {
            expect_dims(OPERATION, role, &self.typed(value, like.data_type)?.layout, like.dims())?;
            draft.inputs.push((role, value));
        }
        let op = Op::AttentionBackward(*attention, draft.shape);
        let mut outputs = vec![("dq", dq), ("dk", dk), ("dv", dv)];
        for (role, input) in [("dbias", values.bias), ("dsinks", values.sinks)] {
            if let Some(input) = input {
                let layout = Layout::packed(self.layout(input)?.dims())?;
                outputs.push((role, TensorSpec::of(self.data_type(input)?, layout)));
            }
        }
        let results = self.push_attention(op, draft, values, &outputs)?;
        Ok(AttentionGradients {
            dq: results[0],
            dk: results[1],
            dv: results[2],
            dbias: values.bias.map(|_| results[3]),
            dsinks: values.sinks.map(|_| results[results.len() - 1]),
        })
    }

    fn typed(&self, value: Value, data_type: DataType) -> Result<TensorSpec> {
        let info = self.tensor(OPERATION, value)?;
        match info.spec.data_type == data_type {
            true => Ok(info.spec),
            false => Err(Error::tensor(OPERATION, &info.name, data_type, info.spec.data_type)),
        }
    }

    /// Checks the inputs, which are of FP8 or of a wider float.
    fn draft(&self, attention: &Attention, values: &AttentionValues, fp8: bool) -> Result<Draft> {
        let data_type = self.data_type(values.q)?;
        if !(if fp8 { data_type.is_fp8() } else { data_type.is_float() }) {
            let expected = if fp8 { "FP8" } else { "f16, bf16, f32 or f64" };
            return Err(Error::tensor(OPERATION, "q", expected, data_type));
        }
        let mut cached = data_type;
        if values.cache_scales.is_some() {
            ensure!(!fp8, OPERATION, "FP8 queries take `Fp8Scales`, not cache scales");
            cached = self.data_type(values.k)?;
            if !cached.is_fp8() {
                return Err(Error::tensor(
                    OPERATION,
                    "k",
                    "FP8, as there are cache scales",
                    cached,
                ));
            }
        }
        ensure!(!fp8 || values.sinks.is_none(), OPERATION, "FP8 queries take no sinks");
        let q = self.typed(values.q, data_type)?.layout;
        let k = self.typed(values.k, cached)?.layout;
        let v = self.typed(values.v, cached)?.layout;
        let mut inputs = vec![("q", values.q), ("k", values.k), ("v", values.v)];
        if let Some([queries, keys]) = values.lengths {
            inputs.extend([("q lengths", queries.0), ("kv lengths", keys.0)]);
        }
        inputs.extend(values.pages.map(|pages| ("pages", pages.0)));
        inputs.iter().try_for_each(|&(_, value)| self.info(OPERATION, value).map(drop))?;
        let lengths = values.lengths.map(|pair| pair.map(|input| input.1));
        let pages = values.pages.map(|input| input.1);
        let shape = attention.shape([&q, &k, &v], lengths, pages, values.seed.is_some())?;

        if let Some(bias) = values.bias {
            let dims = self.tensor(OPERATION, bias)?.spec.dims();
            let scores = shape.scores();
            if !stretches(dims, &scores) {
                let expected = format_args!("dims {scores:?}, or 1 for any of them");
                return Err(Error::tensor(OPERATION, "bias", expected, format_args!("{dims:?}")));
            }
            inputs.push(("bias", bias));
        }
        if let Some(seed) = values.seed {
            inputs.push(("seed", self.single(OPERATION, seed.into())?));
        }
        for (role, value) in [("slopes", values.slopes), ("sinks", values.sinks)] {
            if let Some(value) = value {
                self.expect_dims(OPERATION, value, &[shape.heads])?;
                inputs.push((role, value));
            }
        }
        for (role, scale) in
            ["descale k", "descale v"].into_iter().zip(values.cache_scales.into_iter().flatten())
        {
            inputs.push((role, self.single(OPERATION, scale.into())?));
        }
        let like = |outer, inner| {
            attention.output_layout(outer, inner).map(|layout| TensorSpec::of(data_type, layout))
        };
        let specs = [like(&q, &q)?, like(&k, &k)?, like(&v, &v)?, like(&q, &v)?];
        Ok(Draft {
            shape,
            inputs,
            specs,
            statistics: TensorSpec::of(data_type.computed(), Layout::packed(shape.statistics())?),
        })
    }

    /// Adds the node, with an input for the offsets of each ragged tensor.
    fn push_attention(
        &mut self,
        op: Op,
        Draft { mut inputs, .. }: Draft,
        values: &AttentionValues,
        outputs: &[(&'static str, TensorSpec)],
    ) -> Result<Vec<Value>> {
        self.expect_room(OPERATION, outputs.len() + RAGGED_ROLES.len())?;
        let layouts =
            inputs.iter().map(|&(role, value)| (role, self.values[value.index].spec.layout));
        let layouts: Vec<_> =
            layouts.chain(outputs.iter().map(|&(role, spec)| (role, spec.layout))).collect();
        let mut offsets = Vec::new();
        for (role, name, side) in RAGGED_ROLES {
            let ragged =
                values.lengths.map(|pair| pair[side]).filter(|lengths| lengths.1.tokens.is_some());
            if let (Some(LengthsInput(lengths, spec)), Some((_, layout))) =
                (ragged, layouts.iter().find(|(known, _)| *known == role))
            {
                let stride = offsets_stride(layout);
                offsets.push((
                    name,
                    TensorSpec::of(DataType::I32, spec.layouts()?[1]),
                    Indices::Offsets { of: lengths.index, stride },
                ));
            }
        }
        inputs.extend(
            offsets
                .into_iter()
                .map(|(name, spec, indices)| (name, self.push_indices(name, spec, indices))),
        );
        let [] = self.push_node(op, &inputs, [])?;
        Ok(outputs.iter().map(|&(role, spec)| self.push_result(role, spec)).collect())
    }
}

/// The stride between the tokens of `[tokens, heads, size]`.
pub(crate) fn token_stride(layout: &Layout) -> usize {
    layout.canonical(crate::Format::RowMajor).strides()[0]
}

/// What the offsets of a ragged tensor count in: elements if cuDNN can take that, or else tokens.
pub(crate) fn offsets_stride(layout: &Layout) -> usize {
    let stride = token_stride(layout);
    let fits = i32::try_from(stride.saturating_mul(layout.dims()[0])).is_ok();
    if fits { stride.max(1) } else { 1 }
}
