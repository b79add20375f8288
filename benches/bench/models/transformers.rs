//! Whisper-small's encoder, and a step of Llama's decoding.

use std::cell::RefCell;

use anyhow::Result;
use cudnnxx::Activation::{self, Gelu};
use cudnnxx::indices::Lengths;
use cudnnxx::ops::{Affine, Angles, AttentionInputs, Statistics};
use cudnnxx::params::{BinaryOp, LengthsSpec, Rotary};
use cudnnxx::{Attention, Element, Epilogue, Float, Layout, Norm, Tensor, TensorView, bf16, f16};

use super::net::{Conv, In, Net, Results, last, then};

pub const HEAD: usize = 64;

/// `[batch, heads, tokens, size]`, of rows that each have the heads of one token.
pub fn heads<T: Element>(rows: &Tensor<T>, batch: usize) -> Result<TensorView<'_, T>> {
    let count = last(rows) / HEAD;
    let tokens = rows.layout().len() / last(rows) / batch;
    Ok(rows.view().reshape([batch, tokens, count, HEAD])?.transpose(1, 2)?)
}

/// The three equal parts of a projection.
pub fn qkv<T: Element>(rows: &Tensor<T>, batch: usize) -> Result<[TensorView<'_, T>; 3]> {
    let all = heads(rows, batch)?;
    let count = all.dims()[1] / 3;
    let part = |at: usize| all.narrow(1, at * count..(at + 1) * count);
    Ok([part(0)?, part(1)?, part(2)?])
}

/// The rows, with `dims`, of attention's result.
fn attend<T: Float>(
    net: &Net<'_>,
    inputs: &AttentionInputs<'_, T>,
    q: &Layout,
    dims: &[usize],
) -> Result<Tensor<T>> {
    let attended = net.make(*q, |o| net.dnn.attention(&Attention::new(), inputs, o, None))?;
    Ok(attended.transpose(1, 2)?.reshape(dims)?)
}

const SPECTROGRAMS: [usize; 3] = [8, 80, 3000];
const WHISPER_WIDTH: usize = 768;
const WHISPER_LAYERS: usize = 12;

pub fn whisper(net: &Net<'_>) -> Result<Results> {
    let mut x =
        net.conv(&*net.image::<f16>(&SPECTROGRAMS)?, Conv::new(WHISPER_WIDTH, 3), then(Gelu))?;
    x = net.conv(&x, Conv::new(WHISPER_WIDTH, 3).stride(2), then(Gelu))?.transpose(1, 2)?;
    x =
        net.binary(BinaryOp::Add, &x, &*net.constant(Layout::packed(&x.dims()[1..])?, 0.0, 0.5)?)?;
    for _ in 0..WHISPER_LAYERS {
        let projected = net.linear(&net.layer_norm(&x)?, 3 * WHISPER_WIDTH, Epilogue::new())?;
        let [q, k, v] = qkv(&projected, SPECTROGRAMS[0])?;
        let attended = attend(net, &AttentionInputs::new(&q, &k, &v), q.layout(), x.dims())?;
        x = net.linear(&attended, WHISPER_WIDTH, Epilogue::new().residual(&x))?;
        let hidden = net.linear(&net.layer_norm(&x)?, 4 * WHISPER_WIDTH, then(Gelu))?;
        x = net.linear(&hidden, WHISPER_WIDTH, Epilogue::new().residual(&x))?;
    }
    Ok(Results::of(net.layer_norm(&x)?))
}

const LLAMA_WIDTH: usize = 2048;
const LLAMA_WORDS: usize = 128_256;
const LONGEST: usize = 2048;
/// With the new token.
const LENGTHS: [usize; 8] = [17, 120, 333, 512, 800, 1100, 1500, 2000];

/// Four layers and the head of Llama 3.2 1B.
pub fn llama_decode(net: &Net<'_>) -> Result<Results> {
    let dnn = net.dnn;
    let batch = LENGTHS.len();
    let count = LLAMA_WIDTH / HEAD;
    let shared = count / 4;
    let hidden = 4 * LLAMA_WIDTH;
    let normalize = |x: In<'_, bf16>| -> Result<_> {
        let scale = net.vector::<bf16>(LLAMA_WIDTH, 1.0)?;
        let norm = Norm::rms(1).epsilon(1e-5);
        net.make(*x.layout(), |y| dnn.norm(&norm, x, Affine::scale(&*scale), Statistics::none(), y))
    };
    let linear = |x: In<'_, bf16>, outputs, after: Epilogue<'_, bf16>| {
        net.product(x, &*net.weights(&[outputs, last(x)])?, after)
    };
    let sequences = net.keep(|_| {
        let positions = LENGTHS.map(|length| length as i32 - 1);
        Ok((
            Tensor::from_host(dnn, Layout::packed([batch, 1])?, &positions)?,
            Lengths::new(dnn, LengthsSpec::padded(batch, 1), &LENGTHS.map(|_| 1))?,
            Lengths::new(dnn, LengthsSpec::padded(batch, LONGEST), &LENGTHS)?,
        ))
    })?;
    let (positions, ones, lengths) = &*sequences;
    let table = || net.constant::<f32>(Layout::packed([LONGEST, HEAD / 2])?, 0.0, 1.0);
    let [cos, sin] = [table()?, table()?];
    let angles = Angles::new(&*cos, &*sin).at(positions);
    let cache = || {
        let layout = Layout::packed([batch, shared, LONGEST, HEAD])?;
        net.keep(|seed| net.filled::<bf16>(layout, seed, 0.0, 1.0).map(RefCell::new))
    };

    let mut x = net.cast::<bf16, bf16>(&*net.image(&[batch, LLAMA_WIDTH])?)?;
    for _ in 0..4 {
        let projected = linear(&normalize(&x)?, (count + 2 * shared) * HEAD, Epilogue::new())?;
        let all = heads(&projected, batch)?;
        let plain = all.narrow(1, 0..count + shared)?;
        let turned =
            net.make(*plain.layout(), |y| dnn.rotate(Rotary::Halves, &plain, angles, y))?;
        let [keys, values] = [cache()?, cache()?];
        let [mut keys, mut values] = [keys.borrow_mut(), values.borrow_mut()];
        dnn.write_rows(&turned.view().narrow(1, count..count + shared)?, 2, positions, &mut *keys)?;
        dnn.write_rows(
            &all.narrow(1, count + shared..count + 2 * shared)?,
            2,
            positions,
            &mut *values,
        )?;
        let q = turned.narrow(1, 0..count)?;
        let inputs = AttentionInputs::new(&q, &*keys, &*values).lengths(ones, lengths);
        let attended = attend(net, &inputs, q.layout(), x.dims())?;
        x = linear(&attended, LLAMA_WIDTH, Epilogue::new().residual(&x))?;

        let wide = linear(&normalize(&x)?, 2 * hidden, Epilogue::new())?;
        let gate = net.activation(Activation::SILU, &wide.view().narrow(1, 0..hidden)?)?;
        let gated = net.binary(BinaryOp::Mul, &gate, &wide.narrow(1, hidden..2 * hidden)?)?;
        x = linear(&gated, LLAMA_WIDTH, Epilogue::new().residual(&x))?;
    }
    Ok(Results::of(linear(&normalize(&x)?, LLAMA_WORDS, Epilogue::new())?))
}
