//! Attention, and every other operation on shapes that nothing was tuned to. `benches/operations.py`
//! has the same cases.

use std::path::Path;
use std::time::Instant;

use anyhow::Result;
use cudnnxx::descriptor::rnn::{Cell, Rnn, RnnDescriptor, Sequences, State, StateMut};
use cudnnxx::descriptor::{
    CtcLossDescriptor, CtcTargets, LrnDescriptor, SpatialTransformerDescriptor, set_tensor,
};
use cudnnxx::indices::Lengths;
use cudnnxx::ops::*;
use cudnnxx::params::*;
use cudnnxx::{Cudnn, Float, Format, Layout, Options, Tensor, bf16, f16};

use crate::measure::{checked, pattern, scaled, time};

const CAUSAL: Attention = Attention::new().causal(Diagonal::TopLeft);
const HEADS: [usize; 4] = [4, 32, 4096, 128];

pub fn attention() -> Result<()> {
    let b = Bench::new(&Cudnn::new(0)?, Format::RowMajor, "");
    let ([q, k, v, d_o], dnn) = (b.inputs::<bf16, 4>([&HEADS; 4])?, &b.dnn);
    let ([mut o, mut dq, mut dk, mut dv], [mut statistics]) =
        (b.inputs([&HEADS; 4])?, b.inputs([&HEADS[..3]])?);
    let inputs = AttentionInputs::new(&q, &k, &v);
    checked(
        dnn,
        "attention/forward",
        "cudnnxx",
        time(dnn, || dnn.attention(&CAUSAL, &inputs, &mut o, None))?,
        &o,
    )?;
    let train = || {
        dnn.attention(&CAUSAL, &inputs, &mut o, Some(&mut statistics))?;
        dnn.attention_backward(
            &CAUSAL,
            &inputs,
            (&o, &statistics),
            &d_o,
            AttentionGradients { dq: &mut dq, dk: &mut dk, dv: &mut dv, dbias: None },
        )
    };
    checked(dnn, "attention/train", "cudnnxx", time(dnn, train)?, &dq)
}

/// From the first call to its result. The cold run fills the store.
pub fn start_attention(folder: &Path, name: &str) -> Result<()> {
    let b = Bench::new(
        &Cudnn::new(0)?.with_options(Options::new().plan_store(folder.join("plans"))),
        Format::RowMajor,
        "",
    );
    let [q, k, v, mut o] = b.inputs::<bf16, 4>([&HEADS; 4])?;
    b.dnn.synchronize()?;
    let start = Instant::now();
    b.dnn.attention(&CAUSAL, &AttentionInputs::new(&q, &k, &v), &mut o, None)?;
    b.dnn.synchronize()?;
    checked(&b.dnn, "start/attention", name, start.elapsed().as_secs_f64() * 1e6, &o)
}

/// One layout and one size of the cases.
pub struct Bench {
    pub dnn: Cudnn,
    pub format: Format,
    pub suffix: String,
}

impl Bench {
    pub fn new(dnn: &Cudnn, format: Format, suffix: &str) -> Self {
        Self { dnn: dnn.clone(), format, suffix: suffix.into() }
    }

    /// Patterns with the seeds 1, 2 and so on. They also serve as places for results.
    pub fn inputs<T: Float, const N: usize>(&self, dims: [&[usize]; N]) -> Result<[Tensor<T>; N]> {
        let tensors = dims
            .into_iter()
            .zip(1..)
            .map(|(dims, seed)| pattern(&self.dnn, Layout::new(dims, self.format)?, seed));
        Ok(tensors.collect::<Result<Vec<_>>>()?.try_into().expect("there are N"))
    }

    pub fn case<T: Float>(
        &self,
        name: &str,
        y: &mut Tensor<T>,
        mut call: impl FnMut(&Cudnn, &mut Tensor<T>) -> cudnnxx::Result<()>,
    ) -> Result<()> {
        let micros = time(&self.dnn, || call(&self.dnn, y))?;
        checked(&self.dnn, &format!("wide/{name}{}", self.suffix), "cudnnxx", micros, y)
    }

    fn convolution<T: Float>(
        &self,
        name: &str,
        x: &[usize],
        w: &[usize],
        stride: usize,
    ) -> Result<()> {
        let each = |value| vec![value; x.len() - 2];
        let conv = Convolution::new()
            .padding(each((w[2] - 1) / 2))
            .stride(each(stride))
            .groups(x[1] / w[1]);
        let y = conv.output_layout(&Layout::packed(x)?, &Layout::packed(w)?)?;
        let [x, w, dy, mut y, mut dx, mut dw] =
            self.inputs::<T, 6>([x, w, y.dims(), y.dims(), x, w])?;
        self.case(name, &mut y, |dnn, y| dnn.conv(&conv, &x, &w, y))?;
        self.case(&format!("{name}-backward"), &mut dx, |dnn, dx| {
            dnn.conv_backward_data(&conv, &dy, &w, dx)?;
            dnn.conv_backward_filter(&conv, &x, &dy, &mut dw)
        })
    }

    /// The parameters are of `P`, as PyTorch is given them.
    pub fn norm<P: Float>(&self, name: &str, norm: Norm, dims: &[usize]) -> Result<()> {
        let layout = Layout::packed(dims)?;
        let (parameters, statistics) =
            ([norm.parameter_layout(&layout)?.len()], [norm.statistics_layout(&layout)?.len()]);
        let [x, dy, mut y] = self.inputs::<f16, 3>([dims; 3])?;
        let [mut dscale, mut dbias, scale, bias] = self.inputs::<P, 4>([&parameters; 4])?;
        let ([mut mean, mut inv_std], rms) =
            (self.inputs::<f32, 2>([&statistics; 2])?, name == "rms-norm");
        self.case(name, &mut y, |dnn, y| match rms {
            true => {
                dnn.norm(&norm, &x, Affine::scale(&scale), Statistics::save_rms(&mut inv_std), y)
            }
            false => dnn.norm(
                &norm,
                &x,
                Affine::new(&scale, &bias),
                Statistics::save(&mut mean, &mut inv_std),
                y,
            ),
        })?;
        let saved = if rms { Saved::rms(&inv_std) } else { Saved::new(&mean, &inv_std) };
        self.case(&format!("{name}-backward"), &mut y, |dnn, dx| {
            dnn.norm_backward(
                &norm,
                &x,
                &scale,
                saved,
                &dy,
                NormGradients { dx, dscale: &mut dscale, dbias: (!rms).then_some(&mut dbias) },
            )
        })
    }

    fn images(&self, n: usize, side: usize) -> Result<()> {
        let (dims, half) = (&[n, 96, side, side][..], &[n, 96, side / 2, side / 2][..]);
        self.convolution::<f16>("conv", dims, &[96, 96, 3, 3], 1)?;
        self.convolution::<f32>("conv-f32", half, &[96, 96, 3, 3], 1)?;
        self.convolution::<f16>("depthwise", dims, &[96, 1, 5, 5], 1)?;
        self.convolution::<f16>("conv3d", &[n, 32, 6, side / 2, side / 2], &[32, 32, 3, 3, 3], 1)?;
        self.norm::<f32>("batch-norm", Norm::batch(), dims)?;
        self.norm::<f32>("instance-norm", Norm::instance(), dims)?;
        let [x, other, small, w, bias, mut y, mut pooled] =
            self.inputs::<f16, 7>([dims, dims, half, &[96, 96, 4, 4], &[96, 1, 1], dims, half])?;
        let up = Convolution::new().stride([2, 2]).padding([1, 1]);
        self.case("transposed", &mut y, |dnn, y| dnn.conv_transpose(&up, &small, &w, None, y))?;
        for (name, pooling) in [
            ("max-pool", Pooling::max([3, 3]).stride([2, 2]).padding([1, 1])),
            ("average-pool", Pooling::average([2, 2])),
        ] {
            self.case(name, &mut pooled, |dnn, y| dnn.pool(&pooling, &x, y))?;
            self.case(&format!("{name}-backward"), &mut y, |dnn, dx| {
                dnn.pool_backward(&pooling, &x, &pooled, &small, dx)
            })?;
        }
        self.case("channel-softmax", &mut y, |dnn, y| dnn.softmax(&Softmax::over(1), &x, y))?;
        self.case("bias-add", &mut y, |dnn, y| dnn.binary(BinaryOp::Add, &x, &bias, y))?;
        self.case("channel-sum", &mut self.inputs::<f16, 1>([&[1, 96, 1, 1]])?[0], |dnn, y| {
            dnn.reduce(Reduction::Sum, &other, y)
        })?;
        let [mut joined] = self.inputs::<f16, 1>([&[n, 160, side, side]])?;
        self.case("concat", &mut joined, |dnn, y| {
            dnn.copy(&x, &mut y.view_mut().narrow(1, 64..160)?)
        })?;
        let [mut inside] = self.inputs::<f16, 1>([&[n, 96, side - 3, side - 3]])?;
        self.case("crop", &mut inside, |dnn, y| {
            dnn.copy(&x.view().narrow(2, 3..side)?.narrow(3, 3..side)?, y)
        })?;
        let turned = if self.format == Format::RowMajor {
            Layout::channels_last(dims)
        } else {
            Layout::packed(dims)
        }?;
        self.case("relayout", &mut Tensor::<f16>::uninit(&self.dnn, turned)?, |dnn, y| {
            dnn.copy(&x, y)
        })?;
        self.image_layers(n, side)
    }

    fn rows(&self, rows: usize) -> Result<()> {
        let dims = &[rows, 1536][..];
        self.convolution::<f16>("conv1d", &[rows.div_ceil(256), 192, 1000], &[192, 192, 5], 2)?;
        self.norm::<f16>("layer-norm", Norm::layer(1), dims)?;
        self.norm::<f16>("rms-norm", Norm::rms(1), dims)?;
        let [x, other, w, bias, mut y, mut dx, mut dw, mut db] = self.inputs::<f16, 8>([
            dims,
            dims,
            &[1536, 1536],
            &[1536],
            dims,
            dims,
            &[1536, 1536],
            &[1536],
        ])?;
        self.case("linear", &mut y, |dnn, y| dnn.linear(&x, &w, &Epilogue::new().bias(&bias), y))?;
        self.case("linear-backward", &mut dx, |dnn, dx| {
            dnn.linear_backward(
                &x,
                &w,
                &other,
                LinearGradients { dx: Some(dx), dw: Some(&mut dw), dbias: Some(&mut db) },
            )
        })?;
        self.case("softmax", &mut y, |dnn, y| dnn.softmax(&Softmax::over(1), &x, y))?;
        self.case("softmax-backward", &mut dx, |dnn, dx| {
            dnn.softmax_backward(&Softmax::over(1), &y, &other, dx)
        })?;
        for (name, activation) in
            [("relu", Activation::Relu), ("tanh", Activation::Tanh), ("gelu", Activation::Gelu)]
        {
            self.case(name, &mut y, |dnn, y| dnn.activation(activation, &x, y))?;
            self.case(&format!("{name}-backward"), &mut dx, |dnn, dx| {
                dnn.activation_backward(activation, &x, &other, dx)
            })?;
        }
        self.case("mul", &mut y, |dnn, y| dnn.binary(BinaryOp::Mul, &x, &other, y))?;
        self.case("exp", &mut y, |dnn, y| dnn.unary(UnaryOp::Exp, &x, y))?;
        self.case("row-sum", &mut self.inputs::<f16, 1>([&[rows, 1]])?[0], |dnn, y| {
            dnn.reduce(Reduction::Sum, &x, y)
        })?;
        let [a, b, mut wide] = self.inputs::<f32, 3>([dims, &[1536, 1536], dims])?;
        self.case("cast", &mut wide, |dnn, y| dnn.copy(&x, y))?;
        self.case("matmul-f32", &mut wide, |dnn, y| dnn.matmul(&a, &b, None, y))?;
        let batch = rows.div_ceil(256);
        let [a, b, mut c] =
            self.inputs::<f16, 3>([&[batch, 384, 96], &[batch, 96, 384], &[batch, 384, 384]])?;
        self.case("batched-matmul", &mut c, |dnn, y| dnn.matmul(&a, &b, None, y))?;
        self.token_layers(rows)
    }

    fn sequences(&self, batch: usize, steps: usize) -> Result<()> {
        let (dnn, dims) = (&self.dnn, &[steps, batch, 320][..]);
        let (lstm, sequences) = (
            RnnDescriptor::new(dnn, &Rnn::new(Cell::Lstm, 320, 320))?,
            Sequences::time_major(dnn, steps, &vec![steps; batch])?,
        );
        let ([x, dy, mut y, mut dx], mut weights) =
            (self.inputs::<f16, 4>([dims; 4])?, Tensor::uninit(dnn, lstm.weights_layout()?)?);
        let mut dweights = scaled(dnn, *weights.layout(), 1, 0.0)?;
        set_tensor(dnn, f16::from_f64(0.002), &mut weights)?;
        self.case("lstm", &mut y, |_, y| {
            lstm.infer(&sequences, &weights, &x, State::none(), y, StateMut::none())
        })?;
        self.case("lstm-train", &mut dx, |_, dx| {
            let tape =
                lstm.train(&sequences, &weights, &x, State::none(), &mut y, StateMut::none())?;
            tape.backward_data(
                &weights,
                State::none(),
                (&y, &dy),
                State::none(),
                dx,
                StateMut::none(),
            )?
            .backward_weights(&x, State::none(), &y, &mut dweights)
        })?;

        let labels = vec![(0..steps / 4).map(|i| 1 + i % 39).collect::<Vec<_>>(); batch];
        let (ctc, targets) = (
            CtcLossDescriptor::new(false)?,
            CtcTargets::new(dnn, 40, &labels, &vec![steps; batch])?,
        );
        let [logits, mut gradient, mut losses] =
            self.inputs::<f32, 3>([&[steps, batch, 40], &[steps, batch, 40], &[batch]])?;
        self.case("ctc", &mut gradient, |dnn, gradient| {
            ctc.loss(dnn, &targets, &logits, &mut losses, Some(gradient))
        })?;

        let (query, cache) = (&[batch, 32, 1, 128][..], &[batch, 8, 20 * steps, 128][..]);
        let lengths =
            |length| Lengths::new(dnn, LengthsSpec::padded(batch, length), &vec![length; batch]);
        let ([q, k, v, mut o], one, all) = (
            self.inputs::<bf16, 4>([query, cache, cache, query])?,
            lengths(1)?,
            lengths(20 * steps)?,
        );
        let whole = AttentionInputs::new(&q, &k, &v);
        for (name, inputs) in [("decode", whole), ("decode-lengths", whole.lengths(&one, &all))] {
            self.case(name, &mut o, |dnn, o| dnn.attention(&Attention::new(), &inputs, o, None))?;
        }

        let (image, lrn) = ([batch, 24, steps, steps], LrnDescriptor::new(5, 1e-2, 0.75, 2.0)?);
        let ([x, grid, mut y], sampler) = (
            self.inputs::<f32, 3>([&image, &[batch, steps, steps, 2], &image])?,
            SpatialTransformerDescriptor::new(image)?,
        );
        self.case("lrn", &mut y, |dnn, y| lrn.forward(dnn, Blend::REPLACE, &x, y))?;
        self.case("grid-sample", &mut y, |dnn, y| sampler.sample(dnn, Blend::REPLACE, &x, &grid, y))
    }
}

pub fn wide() -> Result<()> {
    let dnn = &Cudnn::new(0)?;
    for (size, images, side, rows, steps) in
        [("tiny", 1, 12, 8, 12), ("large", 48, 72, 12_000, 100)]
    {
        Bench::new(dnn, Format::RowMajor, &format!("/nchw/{size}")).images(images, side)?;
        Bench::new(dnn, Format::ChannelsLast, &format!("/nhwc/{size}")).images(images, side)?;
        let plain = Bench::new(dnn, Format::RowMajor, &format!("/{size}"));
        plain.rows(rows)?;
        plain.sequences(images, steps)?;
    }
    Ok(())
}
