//! One-call attention.

use std::marker::PhantomData;

use super::attention_inputs::{AttentionInputs, Key};
use super::recipe::Recipe;
use crate::error::ensure;
use crate::graph::{Attended, AttentionValues, Input, Value};
use crate::layout::{Dims, broadcast_dims};
use crate::params::AttentionShape;
use crate::plan::Executor;
use crate::{
    AsTensor, AsTensorMut, Attention, Cudnn, DataType, Error, Float, Graph, Layout, Result,
    TensorSpec,
};

const BACKWARD: &str = "attention backward";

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
    /// Computes attention into `o`, which is `[batch, heads, queries, value size]`.
    ///
    /// `q` is `[batch, heads, queries, size]`. `k` and `v` have the keys in place of the queries,
    /// and may have fewer heads. For training, also give `statistics`, of
    /// `[batch, heads, queries, 1]`: it gets each query's log-sum-exp.
    ///
    /// A few queries run on a generated kernel. Otherwise 16-bit types with head sizes up to 256
    /// run on cuDNN's flash kernels, where one plan serves every batch and length after the first.
    /// Anything else runs as separate products, in tiles.
    ///
    /// ```no_run
    /// # use cudnnxx::{*, ops::*, params::*};
    /// # let dnn = &Cudnn::new(0)?;
    /// let q = Tensor::<f32>::zeros(dnn, Layout::packed([2, 8, 100, 64])?)?;
    /// let k = Tensor::<f32>::zeros(dnn, Layout::packed([2, 2, 100, 64])?)?;
    /// let v = Tensor::<f32>::zeros(dnn, Layout::packed([2, 2, 100, 64])?)?;
    /// let mut o = Tensor::<f32>::zeros(dnn, Layout::packed([2, 8, 100, 64])?)?;
    /// let causal = Attention::new().causal(Diagonal::TopLeft);
    /// dnn.attention(&causal, &AttentionInputs::new(&q, &k, &v), &mut o, None)?;
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    /// It fails if the dims of a tensor do not fit the others, or its lengths; or if a setting is
    /// out of range, or dropout has no seed.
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

    /// Computes the gradients of [`attention`](Self::attention), from its inputs, its results
    /// `(o, statistics)` and the gradient `d_o` of `o`.
    ///
    /// Each gradient has the dims of its input.
    ///
    /// ```no_run
    /// # use cudnnxx::{*, ops::*, params::*};
    /// # let dnn = &Cudnn::new(0)?;
    /// let q = Tensor::<f32>::zeros(dnn, Layout::packed([2, 8, 100, 64])?)?;
    /// let k = Tensor::<f32>::zeros(dnn, Layout::packed([2, 2, 100, 64])?)?;
    /// let v = Tensor::<f32>::zeros(dnn, Layout::packed([2, 2, 100, 64])?)?;
    /// let mut o = Tensor::<f32>::zeros(dnn, Layout::packed([2, 8, 100, 64])?)?;
    /// let d_o = Tensor::<f32>::zeros(dnn, Layout::packed([2, 8, 100, 64])?)?;
    /// let mut statistics = Tensor::<f32>::zeros(dnn, Layout::packed([2, 8, 100, 1])?)?;
    /// let [mut dq, mut dk, mut dv] = [q.uninit_like(dnn)?, k.uninit_like(dnn)?, v.uninit_like(dnn)?];
    /// let inputs = AttentionInputs::new(&q, &k, &v);
    /// dnn.attention(&Attention::new(), &inputs, &mut o, Some(&mut statistics))?;
    /// let gradients = AttentionGradients { dq: &mut dq, dk: &mut dk, dv: &mut dv, dbias: None };
    /// dnn.attention_backward(&Attention::new(), &inputs, (&o, &statistics), &d_o, gradients)?;
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    /// It fails if the dims of a tensor do not fit the others; or if the cache is paged or FP8, or
    /// there is a `dbias` and no bias.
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

    /// Computes the gradient `dsinks` of the [sinks](AttentionInputs::sinks), which is `[heads]`.
    ///
    /// The other arguments are those of [`attention_backward`](Self::attention_backward).
    ///
    /// ```no_run
    /// # use cudnnxx::{*, ops::*, params::*};
    /// # let dnn = &Cudnn::new(0)?;
    /// let x = Tensor::<f32>::zeros(dnn, Layout::packed([2, 8, 100, 64])?)?;
    /// let sinks = Tensor::<f32>::zeros(dnn, Layout::packed([8])?)?;
    /// let mut o = Tensor::<f32>::zeros(dnn, Layout::packed([2, 8, 100, 64])?)?;
    /// let d_o = Tensor::<f32>::zeros(dnn, Layout::packed([2, 8, 100, 64])?)?;
    /// let mut statistics = Tensor::<f32>::zeros(dnn, Layout::packed([2, 8, 100, 1])?)?;
    /// let mut dsinks = Tensor::<f32>::zeros(dnn, Layout::packed([8])?)?;
    /// let inputs = AttentionInputs::new(&x, &x, &x).sinks(&sinks);
    /// dnn.attention(&Attention::new(), &inputs, &mut o, Some(&mut statistics))?;
    /// dnn.attention_sinks_backward(&Attention::new(), &inputs, (&o, &statistics), &d_o, &mut dsinks)?;
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    /// It fails if the dims of a tensor do not fit the others; or if the inputs have no sinks.
    pub fn attention_sinks_backward<T: Float>(
        &self,
        attention: &Attention,
        inputs: &AttentionInputs<'_, T>,
        (o, statistics): (&dyn AsTensor<T>, &dyn AsTensor<T::Compute>),
        d_o: &dyn AsTensor<T>,
        dsinks: &mut dyn AsTensorMut<f32>,
    ) -> Result<()> {
        let mut call = self.call(BACKWARD);
        let key = inputs.lend(&mut call, attention, Some([o.layout(), d_o.layout()]))?;
        call.input("o", o)?.input("statistics", statistics)?.input("do", d_o)?;
        self.run(call.output("dsinks", dsinks)?, &key, attend)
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
        let schedule = self.compile(&g, self.purpose_of_call(&g)?)?;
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
    values.bias = bias_and_mask(r, &shape)?;
    values.seed =
        seed.filter(|_| key.attention.has_dropout()).map(|seed| Input(r.read(seed), PhantomData));
    values.pages = key.pages.map(|spec| r.pages("pages", spec)).transpose()?;
    if let Some([queries, keys]) = key.lengths {
        values.lengths = Some([r.lengths("q lengths", queries)?, r.lengths("kv lengths", keys)?]);
    }
    values.slopes = r.optional_input("slopes");
    values.sinks = r.optional_input("sinks");
    if given.optional("key scale").is_some() {
        values.cache_scales =
            Some(r.inputs(["key scale", "value scale"])?.map(|scale| Input(scale, PhantomData)));
    }
    let Some((d_o, statistics)) = given.optional("do").zip(statistics) else {
        let attended = r.attention(&key.attention, &values)?;
        r.write(attended.o, o)?;
        return r.write_optional(Some(attended.statistics), statistics);
    };
    let forward = Attended { o: r.read(o), statistics: r.read(statistics) };
    let d_o = r.read(d_o);
    let gradients = r.attention_backward(&key.attention, &values, forward, d_o)?;
    for (name, gradient) in [("dq", gradients.dq), ("dk", gradients.dk), ("dv", gradients.dv)] {
        r.give(name, gradient)?;
    }
    if let Some(dsinks) = gradients.dsinks {
        r.give("dsinks", dsinks)?;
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
    for (input, gradient) in [("bias", "dbias"), ("sinks", "dsinks")] {
        ensure!(
            r.given.optional(input).is_some() || r.given.optional(gradient).is_none(),
            BACKWARD,
            "there is no {input} to take the gradient of"
        );
    }
    r.given.slots.iter().try_for_each(|slot| match slot.name {
        "o" | "do" => slot.expect_dims(o.dims()),
        "dq" => slot.expect_dims(q.dims()),
        "dk" => slot.expect_dims(k.dims()),
        "dv" => slot.expect_dims(v.dims()),
        "dbias" => bias.map_or(Ok(()), |bias| slot.expect_dims(bias.dims())),
        _ => Ok(()),
    })
}

/// The bias and the mask together. Its dims are 1 where both are broadcast.
fn bias_and_mask(r: &mut Recipe<'_>, shape: &AttentionShape) -> Result<Option<Value>> {
    let data_type = r.given.optional("bias").unwrap_or(r.given.slots[0]).data_type();
    let stretched =
        |name| r.given.optional(name).map(|slot| slot.stretched_to(&shape.scores())).transpose();
    let [bias, mask, dbias] = [stretched("bias")?, stretched("mask")?, stretched("dbias")?];
    let mut dims = Dims::from_elem(1, 4);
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
