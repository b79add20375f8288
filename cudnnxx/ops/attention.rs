//! One-call attention.

use std::marker::PhantomData;

use super::recipe::Recipe;
use crate::compile::Purpose;
use crate::error::ensure;
use crate::graph::{Attended, AttentionValues, Input, RAGGED_ROLES, Value, offsets_stride};
use crate::indices::{Lengths, PageTable};
use crate::launch::arguments::Arguments;
use crate::layout::{Dims, broadcast_dims};
use crate::params::{AttentionShape, LengthsSpec, PagesSpec};
use crate::plan::Executor;
use crate::{
    AsTensor, AsTensorMut, Attention, Cudnn, DataType, Error, Float, Graph, Layout, Result,
    TensorSpec,
};

const BACKWARD: &str = "attention backward";

/// What decides an attention's graph, beside its tensors.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Key {
    attention: Attention,
    lengths: Option<[LengthsSpec; 2]>,
    pages: Option<PagesSpec>,
}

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

    /// Lends the tensors. For the backward pass, `given` has the layouts of `o` and of its gradient.
    fn lend(
        &self,
        call: &mut Arguments<'a>,
        attention: &Attention,
        given: Option<[&Layout; 2]>,
    ) -> Result<Key> {
        let [q, k, v] = self.qkv;
        call.input("q", q)?.input("k", k)?.input("v", v)?.optional_input("bias", self.bias)?;
        call.optional_input("mask", self.mask)?.optional_input("seed", self.seed)?;
        if let Some(table) = self.pages {
            call.lent("pages", |lend, name| table.lend(lend, name))?;
        }
        if let Some(pair @ [queries, keys]) = self.lengths {
            call.lent("q lengths", |lend, name| queries.lend(lend, name))?
                .lent("kv lengths", |lend, name| keys.lend(lend, name))?;
            let [q, k, v] = self.qkv.map(|tensor| tensor.layout());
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

/// Where attention's gradients go.
pub struct AttentionGradients<'a, T: Float> {
    /// The gradient of the queries.
    pub dq: &'a mut dyn AsTensorMut<T>,
    /// The gradient of the keys.
    pub dk: &'a mut dyn AsTensorMut<T>,
    /// The gradient of the values.
    pub dv: &'a mut dyn AsTensorMut<T>,
    /// The gradient of the bias, if it is wanted.
    pub dbias: Option<&'a mut dyn AsTensorMut<T>>,
}

impl Cudnn {
    /// Attention into `o`. For training, also give `statistics`, of `[batch, heads, queries, 1]`:
    /// it gets each query's log-sum-exp.
    ///
    /// 16-bit types with head sizes up to 256 run on cuDNN's flash kernels. Anything else runs as
    /// separate products, which keep all the scores in the workspace.
    pub fn attention<T: Float>(
        &self,
        attention: &Attention,
        inputs: &AttentionInputs<'_, T>,
        o: &mut dyn AsTensorMut<T>,
        statistics: Option<&mut dyn AsTensorMut<T::Compute>>,
    ) -> Result<()> {
        let mut call = self.call("attention");
        let key = inputs.lend(&mut call, attention, None)?;
        self.run(call.output("o", o)?.optional_output("statistics", statistics)?, &key, attend)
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
        let AttentionGradients { dq, dk, dv, dbias } = gradients;
        let mut call = self.call(BACKWARD);
        let key = inputs.lend(&mut call, attention, Some([o.layout(), d_o.layout()]))?;
        call.input("o", o)?.input("statistics", statistics)?.input("do", d_o)?;
        self.run(
            call.output("dq", dq)?
                .output("dk", dk)?
                .output("dv", dv)?
                .optional_output("dbias", dbias)?,
            &key,
            attend,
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
        let o = attention.output_layout(q, v)?;
        let mut g = Graph::new();
        let [q, k, v] =
            [q, k, v].map(|layout| g.push_input("input", TensorSpec::new::<T>(*layout)));
        let mut values = AttentionValues::new(q, k, v);
        if attention.has_dropout() {
            values.seed = Some(g.input_spec("seed", TensorSpec::new::<i64>(Layout::packed([1])?))?);
        }
        let forward = Attended {
            o: g.push_input("o", TensorSpec::new::<T>(o)),
            statistics: g.push_input(
                "statistics",
                TensorSpec::new::<T::Compute>(Layout::packed(shape.statistics())?),
            ),
        };
        let d_o = g.push_input("do", TensorSpec::new::<T>(o));
        let gradients = g.attention_backward(attention, &values, forward, d_o)?;
        for gradient in [gradients.dq, gradients.dk, gradients.dv] {
            g.output::<T>("gradient", gradient)?;
        }
        let schedule = self.compile(&g, Purpose::Call)?;
        if schedule.steps().iter().any(|step| step.executor() == Executor::CublasLt) {
            self.first_cudnn_region(&g).map_err(|error| error.within(BACKWARD))?;
            let reason = "flash kernels need f16 or bf16, head sizes up to 256, more than one key or query, and run-time compilation";
            return Err(Error::unsupported(BACKWARD, reason));
        }
        Ok(())
    }
}

fn attend(r: &mut Recipe<'_>, key: &Key) -> Result<()> {
    let given = r.given;
    let [q, k, v, o] = given.operands(["q", "k", "v", "o"])?;
    let seed = given.optional("seed").map(|seed| seed.shaped_as(&[1])).transpose()?;
    let shape = key.attention.shape(
        [q.layout(), k.layout(), v.layout()],
        key.lengths,
        key.pages,
        seed.is_some(),
    )?;
    check_results(r, key)?;
    let statistics =
        given.optional("statistics").map(|slot| slot.shaped_as(&shape.statistics())).transpose()?;

    // Stored plans rely on the order of these inputs.
    let mut values = AttentionValues::new(r.read(q), r.read(k), r.read(v));
    values.bias = whole_bias(r, &shape)?;
    values.seed =
        seed.filter(|_| key.attention.has_dropout()).map(|seed| Input(r.read(seed), PhantomData));
    values.pages = key.pages.map(|spec| r.pages("pages", spec)).transpose()?;
    if let Some([queries, keys]) = key.lengths {
        values.lengths = Some([r.lengths("q lengths", queries)?, r.lengths("kv lengths", keys)?]);
    }
    let Some((d_o, statistics)) = given.optional("do").zip(statistics) else {
        let attended = r.attention(&key.attention, &values)?;
        r.write(attended.o, o)?;
        return r.write_optional(Some(attended.statistics), statistics);
    };
    let forward = Attended { o: r.read(o), statistics: r.read(statistics) };
    let d_o = r.read(d_o);
    let gradients = r.attention_backward(&key.attention, &values, forward, d_o)?;
    for (gradient, slot) in [gradients.dq, gradients.dk, gradients.dv]
        .into_iter()
        .zip(given.operands(["dq", "dk", "dv"])?)
    {
        r.write(gradient, slot)?;
    }
    gradients
        .dbias
        .zip(given.optional("dbias"))
        .map_or(Ok(()), |(gradient, slot)| r.write_sum(gradient, slot.with_rank(4)?))
}

fn check_results(r: &Recipe<'_>, key: &Key) -> Result<()> {
    let [q, k, v] = r.given.operands(["q", "k", "v"])?;
    let o = key.attention.output_layout(q.layout(), v.layout())?;
    let bias = r.given.optional("bias");
    ensure!(
        bias.is_some() || r.given.optional("dbias").is_none(),
        BACKWARD,
        "there is no bias to take the gradient of"
    );
    r.given.slots.iter().try_for_each(|slot| match slot.name {
        "o" | "do" => slot.expect_dims(o.dims()),
        "dq" => slot.expect_dims(q.dims()),
        "dk" => slot.expect_dims(k.dims()),
        "dv" => slot.expect_dims(v.dims()),
        "dbias" => bias.map_or(Ok(()), |bias| slot.expect_dims(bias.dims())),
        _ => Ok(()),
    })
}

/// The bias and the mask together, with an element for each query and key.
fn whole_bias(r: &mut Recipe<'_>, shape: &AttentionShape) -> Result<Option<Value>> {
    let data_type = r.given.slots[0].data_type();
    let stretched =
        |name| r.given.optional(name).map(|slot| slot.stretched_to(&shape.scores())).transpose();
    let [bias, mask, dbias] = [stretched("bias")?, stretched("mask")?, stretched("dbias")?];
    let mut dims = Dims::from_slice(&[1, 1, shape.queries, shape.keys]);
    for slot in [bias, mask, dbias].into_iter().flatten() {
        dims = broadcast_dims(&dims, slot.dims()).unwrap_or(dims);
    }
    let mut whole = bias.map(|slot| r.read(slot));
    if let Some(mask) = mask {
        let visible = r.read(mask);
        let shown = whole.unwrap_or_else(|| r.push_constant(DataType::F32, 0.0));
        let hidden = r.push_constant(DataType::F32, f64::NEG_INFINITY);
        whole = Some(r.select(visible, shown, hidden)?);
    }
    let spec = TensorSpec::of(data_type, Layout::packed(dims)?);
    whole.map(|whole| r.push_cast(whole, spec)).transpose()
}
