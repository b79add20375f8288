//! Attention as a language model is served: new lengths, decoding and the variants.
//! `benches/serving.py` has PyTorch's side of the stream of prompts.

use std::time::Instant;

use anyhow::Result;
use cudnnxx::indices::{Lengths, PageTable};
use cudnnxx::ops::*;
use cudnnxx::params::*;
use cudnnxx::{Cudnn, Layout, Tensor, bf16};
use serde_json::json;

use crate::measure::{checked, median, pattern, report, round, scaled, time, time_replayed};

const CAUSAL: Attention = Attention::new().causal(Diagonal::BottomRight);
const PAGE: usize = 16;

/// A pattern of `[batch, heads, tokens, size]`, in which each token has its heads together.
fn tokens(
    dnn: &Cudnn,
    [batch, heads, tokens, size]: [usize; 4],
    seed: usize,
) -> Result<Tensor<bf16>> {
    Ok(pattern(dnn, Layout::packed([batch, tokens, heads, size])?, seed)?.transpose(1, 2)?)
}

/// `[q, k, v, o]` for 32 heads of 128 on 8.
fn operands(dnn: &Cudnn, batch: usize, queries: usize, keys: usize) -> Result<[Tensor<bf16>; 4]> {
    let [of_queries, of_keys] = [[batch, 32, queries, 128], [batch, 8, keys, 128]];
    Ok([
        tokens(dnn, of_queries, 1)?,
        tokens(dnn, of_keys, 2)?,
        tokens(dnn, of_keys, 3)?,
        tokens(dnn, of_queries, 4)?,
    ])
}

pub fn run() -> Result<()> {
    let dnn = &Cudnn::new(0)?;
    new_lengths(dnn)?;
    for (batch, keys) in [(1, 100), (1, 2000), (1, 100_000), (8, 2000), (64, 100), (64, 8000)] {
        decoding(dnn, batch, keys)?;
    }
    variants(dnn)
}

/// The first call on each of 200 lengths, and then the plan for any length beside exact ones.
fn new_lengths(dnn: &Cudnn) -> Result<()> {
    let [q, k, v, mut o] = operands(dnn, 1, 4500, 4500)?;
    let mut attend = |length| {
        let [q, k, v] = [&q, &k, &v].map(|tensor| tensor.view().narrow(2, 0..length));
        dnn.attention(
            &CAUSAL,
            &AttentionInputs::new(&q?, &k?, &v?),
            &mut o.view_mut().narrow(2, 0..length)?,
            None,
        )
    };
    let mut lengths: Vec<_> = (17..2000).collect();
    fastrand::Rng::with_seed(1).shuffle(&mut lengths);
    let times = lengths[..200].iter().map(|&length| round(dnn, 1, &mut || Ok(attend(length)?)));
    let micros = median(times.collect::<Result<_>>()?);
    report(
        "serve/new-length",
        "cudnnxx",
        micros,
        json!({"planned": dnn.plan_statistics().planned}),
    );
    for length in [77, 1381, 4500] {
        let case = &format!("serve/prefill/{length}");
        report(case, "cudnnxx-eager", time(dnn, || attend(length))?, json!({}));
        report(case, "cudnnxx", time_replayed(dnn, || attend(length))?, json!({}));
    }
    Ok(())
}

/// Replayed: on cuDNN for the exact shape, and generated for lengths and for pages.
fn decoding(dnn: &Cudnn, batch: usize, keys: usize) -> Result<()> {
    let [q, k, v, mut o] = operands(dnn, batch, 1, keys)?;
    let per_sequence = keys.div_ceil(PAGE);
    let spec = PagesSpec { batch, per_sequence, pages: batch * per_sequence };
    let mut pages: Vec<_> = (0..spec.pages).collect();
    fastrand::Rng::with_seed(2).shuffle(&mut pages);
    let table = PageTable::new(dnn, spec, &pages.chunks(per_sequence).collect::<Vec<_>>())?;
    let [paged_k, paged_v] = [2, 3].map(|seed| tokens(dnn, [spec.pages, 8, PAGE, 128], seed));
    let [paged_k, paged_v] = [paged_k?, paged_v?];
    let [ones, all] = [1, keys]
        .map(|length| Lengths::new(dnn, LengthsSpec::padded(batch, length), &vec![length; batch]));
    let [ones, all] = [ones?, all?];
    let plain = AttentionInputs::new(&q, &k, &v);
    let paged = AttentionInputs::new(&q, &paged_k, &paged_v).pages(&table);
    for (name, inputs) in [
        ("cudnn-exact", plain),
        ("cudnnxx-lengths", plain.lengths(&ones, &all)),
        ("cudnnxx-paged", paged.lengths(&ones, &all)),
    ] {
        let micros = time_replayed(dnn, || dnn.attention(&CAUSAL, &inputs, &mut o, None))?;
        let rate = (2 * k.layout().len() * size_of::<bf16>()) as f64 / micros / 1e3;
        report(
            &format!("serve/decode/{batch}x{keys}"),
            name,
            micros,
            json!({"GB/s": rate.round()}),
        );
    }
    Ok(())
}

fn variants(dnn: &Cudnn) -> Result<()> {
    let [q, k, v, mut o] = operands(dnn, 1, 4096, 4096)?;
    let numbers = scaled::<f32>(dnn, Layout::packed([32])?, 5, 0.01)?;
    let bias = pattern(dnn, Layout::packed([32, 1, 4096])?, 6)?;
    let plain = AttentionInputs::new(&q, &k, &v);
    for (name, attention, inputs) in [
        ("plain", CAUSAL, plain),
        ("soft-cap", CAUSAL.soft_cap(50.0), plain),
        ("alibi", CAUSAL, plain.alibi(&numbers)),
        ("sinks", CAUSAL, plain.sinks(&numbers)),
        ("key-bias", CAUSAL, plain.bias(&bias)),
    ] {
        let micros = time(dnn, || dnn.attention(&attention, &inputs, &mut o, None))?;
        report(&format!("serve/variant/{name}"), "cudnnxx", micros, json!({}));
    }
    Ok(())
}

/// Four layers and the head of Llama 3.2 1B.
struct Llama {
    /// For each layer: `q`, `k` and `v` as one, `o`, the gate and `up` as one, and `down`.
    layers: Vec<[Tensor<bf16>; 4]>,
    caches: Vec<[Tensor<bf16>; 2]>,
    scale: Tensor<bf16>,
    head: Tensor<bf16>,
    angles: [Tensor<f32>; 2],
}

const WIDTH: usize = 2048;
const HIDDEN: usize = 8192;
const LONGEST: usize = 2048;

impl Llama {
    fn new(dnn: &Cudnn) -> Result<Self> {
        let weight = |dims: [usize; 2], seed| scaled(dnn, Layout::packed(dims)?, seed, 0.02);
        let layer = |seed| {
            Ok([
                weight([3072, WIDTH], seed)?,
                weight([WIDTH; 2], seed + 1)?,
                weight([2 * HIDDEN, WIDTH], seed + 2)?,
                weight([WIDTH, HIDDEN], seed + 3)?,
            ])
        };
        let cache = || {
            anyhow::Ok(Tensor::zeros(dnn, Layout::packed([1, LONGEST, 8, 64])?)?.transpose(1, 2)?)
        };
        let table = |seed| pattern(dnn, Layout::packed([LONGEST, 32])?, seed);
        Ok(Self {
            layers: [10, 20, 30, 40].into_iter().map(layer).collect::<Result<_>>()?,
            caches: (0..4).map(|_| Ok([cache()?, cache()?])).collect::<Result<_>>()?,
            scale: pattern(dnn, Layout::packed([WIDTH])?, 2)?,
            head: weight([128_256, WIDTH], 3)?,
            angles: [table(4)?, table(5)?],
        })
    }

    /// The logits after the tokens `x`, which follow `start` others.
    fn forward(
        &mut self,
        dnn: &Cudnn,
        x: &dyn cudnnxx::AsTensor<bf16>,
        start: usize,
    ) -> Result<Tensor<bf16>> {
        let count = x.layout().dims()[0];
        let end = start + count;
        let rows = |width| Tensor::<bf16>::uninit(dnn, Layout::packed([count, width])?);
        let normalize = |x: &dyn cudnnxx::AsTensor<bf16>| {
            let mut normal = Tensor::uninit(dnn, *x.layout())?;
            dnn.norm(
                &Norm::rms(1).epsilon(1e-5),
                x,
                Affine::scale(&self.scale),
                Statistics::none(),
                &mut normal,
            )?;
            anyhow::Ok(normal)
        };
        let [cos, sin] = self.angles.each_ref().map(|table| table.view().narrow(0, start..end));
        let [cos, sin] = [cos?, sin?];
        let mut stream = rows(WIDTH)?;
        dnn.copy(x, &mut stream)?;
        for ([qkv, o, gate_and_up, down], [keys, values]) in
            self.layers.iter().zip(&mut self.caches)
        {
            let mut projected = rows(3072)?;
            dnn.linear(&normalize(&stream)?, qkv, None, &mut projected)?;
            let heads = |range| {
                projected.view().reshape([1, count, 48, 64])?.transpose(1, 2)?.narrow(1, range)
            };
            let [q, attended] =
                [0; 2].map(|_| rows(WIDTH)?.reshape([1, count, 32, 64])?.transpose(1, 2));
            let [mut q, mut attended] = [q?, attended?];
            dnn.rotate(Rotary::Halves, &heads(0..32)?, Angles::new(&cos, &sin), &mut q)?;
            dnn.rotate(
                Rotary::Halves,
                &heads(32..40)?,
                Angles::new(&cos, &sin),
                &mut keys.view_mut().narrow(2, start..end)?,
            )?;
            dnn.copy(&heads(40..48)?, &mut values.view_mut().narrow(2, start..end)?)?;
            let [k, v] = [keys.view().narrow(2, 0..end)?, values.view().narrow(2, 0..end)?];
            dnn.attention(&CAUSAL, &AttentionInputs::new(&q, &k, &v), &mut attended, None)?;
            let mut middle = rows(WIDTH)?;
            dnn.linear(
                &attended.transpose(1, 2)?.reshape([count, WIDTH])?,
                o,
                &Epilogue::new().residual(&stream),
                &mut middle,
            )?;

            let [mut wide, mut gate, mut gated] = [rows(2 * HIDDEN)?, rows(HIDDEN)?, rows(HIDDEN)?];
            dnn.linear(&normalize(&middle)?, gate_and_up, None, &mut wide)?;
            dnn.activation(Activation::SILU, &wide.view().narrow(1, 0..HIDDEN)?, &mut gate)?;
            dnn.binary(
                BinaryOp::Mul,
                &gate,
                &wide.view().narrow(1, HIDDEN..2 * HIDDEN)?,
                &mut gated,
            )?;
            dnn.linear(&gated, down, &Epilogue::new().residual(&middle), &mut stream)?;
        }
        let mut logits = Tensor::uninit(dnn, Layout::packed([1, 128_256])?)?;
        dnn.linear(
            &normalize(&stream.narrow(0, count - 1..count)?)?,
            &self.head,
            None,
            &mut logits,
        )?;
        Ok(logits)
    }
}

/// 30 prompts of different lengths with four steps of decoding each, from cold. Making the weights is left out.
pub fn stream() -> Result<()> {
    let dnn = &Cudnn::new(0)?;
    let mut model = Llama::new(dnn)?;
    let text = pattern::<bf16>(dnn, Layout::packed([LONGEST, WIDTH])?, 1)?;
    dnn.synchronize()?;
    let began = Instant::now();
    let mut logits = Tensor::uninit(dnn, Layout::packed([0])?)?;
    for length in (0..30).map(|prompt| 17 + prompt * 751 % 1984) {
        model.forward(dnn, &text.view().narrow(0, 0..length)?, 0)?;
        for position in length..length + 4 {
            logits =
                model.forward(dnn, &text.view().narrow(0, position..position + 1)?, position)?;
        }
    }
    dnn.synchronize()?;
    checked(dnn, "serve/llama", "cudnnxx", began.elapsed().as_secs_f64() * 1e6, &logits)
}
