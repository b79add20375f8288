//! Trains a small network to tell which way the stripes in a noisy image run.
#![forbid(unsafe_code)]

mod support;

use std::f32::consts::{PI, TAU};

use cudnnxx::descriptor::DropoutDescriptor;
use cudnnxx::ops::{Affine, LinearGradients, NormGradients, Saved, Statistics};
use cudnnxx::{Activation, Convolution, Cudnn, Epilogue, Layout, Norm, Pooling, Result, Tensor};
use fastrand::Rng;
use indicatif::ProgressIterator;
use support::*;

const CLASSES: usize = 4;
const SIDE: usize = 16;
const CHANNELS: usize = 16;
const FEATURES: usize = CHANNELS * 4 * 4;

fn samples(dnn: &Cudnn, rng: &mut Rng, count: usize) -> Result<(Tensor<f32>, Vec<usize>)> {
    let labels: Vec<_> = (0..count).map(|_| rng.usize(..CLASSES)).collect();
    let mut pixels = Vec::new();
    for &label in &labels {
        let ((down, across), phase) =
            ((label as f32 * PI / CLASSES as f32).sin_cos(), rng.f32() * TAU);
        let stripe = |i: usize| {
            (1.3 * (down * (i / SIDE) as f32 + across * (i % SIDE) as f32) + phase).sin()
        };
        pixels.extend((0..SIDE * SIDE).map(|i| stripe(i) + 3.0 * (rng.f32() - 0.5)));
    }
    Ok((Tensor::from_host(dnn, Layout::nchw([count, 1, SIDE, SIDE])?, &pixels)?, labels))
}

fn main() -> anyhow::Result<()> {
    let (dnn, rng) = (&Cudnn::new(0)?, &mut Rng::with_seed(1));
    let (conv, norm, pooling, dropout) = (
        Convolution::new().padding([2, 2]),
        Norm::batch(),
        Pooling::max([4, 4]),
        DropoutDescriptor::new(dnn, 0.2, 1)?,
    );
    let (mut filter, mut head) = (
        random(dnn, rng, Layout::nchw([CHANNELS, 1, 5, 5])?, 0.2)?,
        random(dnn, rng, Layout::packed([CLASSES, FEATURES])?, 0.05)?,
    );
    let per_channel =
        |value| Tensor::from_host(dnn, Layout::packed([CHANNELS])?, &[value; CHANNELS]);
    let (mut scale, mut bias, mut running_mean, mut running_variance) =
        (per_channel(1f32)?, per_channel(0.0)?, per_channel(0.0)?, per_channel(1.0)?);

    for _ in (0..400).progress() {
        let (x, labels) = samples(dnn, rng, 64)?;
        let [mut convolved, mut normal, mut active, mut dactive, mut dnormal, mut dconvolved] =
            tensors(dnn, &[64, CHANNELS, SIDE, SIDE])?;
        let [mut pooled, mut kept, mut dkept, mut dpooled] = tensors(dnn, &[64, CHANNELS, 4, 4])?;
        let [mut mean, mut inv_std, mut dscale, mut dbias] = tensors(dnn, &[CHANNELS])?;
        let (mut logits, mut dhead, mut dfilter) =
            (empty(dnn, &[64, CLASSES])?, like(dnn, &head)?, like(dnn, &filter)?);

        dnn.conv(&conv, &x, &filter, &mut convolved)?;
        let statistics = Statistics::save(&mut mean, &mut inv_std).running(
            &mut running_mean,
            &mut running_variance,
            0.1,
        );
        dnn.norm(&norm, &convolved, Affine::new(&scale, &bias), statistics, &mut normal)?;
        dnn.activation(Activation::Relu, &normal, &mut active)?;
        dnn.pool(&pooling, &active, &mut pooled)?;
        let mask = dropout.forward(&pooled, &mut kept)?;
        let features = kept.reshape([64, FEATURES])?;
        dnn.linear(&features, &head, &Epilogue::new(), &mut logits)?;

        let dlogits = cross_entropy_gradient(dnn, &logits, &labels)?;
        let gradients = LinearGradients {
            dx: Some(&mut dkept.view_mut().reshape([64, FEATURES])?),
            dw: Some(&mut dhead),
            dbias: None,
        };
        dnn.linear_backward(&features, &head, &dlogits, gradients)?;
        dropout.backward(&mask, &dkept, &mut dpooled)?;
        dnn.pool_backward(&pooling, &active, &pooled, &dpooled, &mut dactive)?;
        dnn.activation_backward(Activation::Relu, &normal, &dactive, &mut dnormal)?;
        let gradients =
            NormGradients { dx: &mut dconvolved, dscale: &mut dscale, dbias: Some(&mut dbias) };
        dnn.norm_backward(
            &norm,
            &convolved,
            &scale,
            Saved::new(&mean, &inv_std),
            &dnormal,
            gradients,
        )?;
        dnn.conv_backward_filter(&conv, &x, &dconvolved, &mut dfilter)?;
        for (weights, gradient) in
            [(&mut filter, dfilter), (&mut scale, dscale), (&mut bias, dbias), (&mut head, dhead)]
        {
            descend(dnn, 0.02, weights, &gradient)?;
        }
    }

    let (x, labels) = samples(dnn, rng, 2000)?;
    let [mut a, mut b] = tensors(dnn, &[2000, CHANNELS, SIDE, SIDE])?;
    let (mut pooled, mut logits) =
        (empty(dnn, &[2000, CHANNELS, 4, 4])?, empty(dnn, &[2000, CLASSES])?);
    dnn.conv(&conv, &x, &filter, &mut a)?;
    dnn.batch_norm_inference(
        &norm,
        &a,
        Affine::new(&scale, &bias),
        (&running_mean, &running_variance),
        &mut b,
    )?;
    dnn.activation(Activation::Relu, &b, &mut a)?;
    dnn.pool(&pooling, &a, &mut pooled)?;
    dnn.linear(&pooled.reshape([2000, FEATURES])?, &head, &Epilogue::new(), &mut logits)?;
    let right = accuracy(&values(dnn, &logits)?, &labels);
    println!("{:.1}% of 2,000 held-out images are right", 100.0 * right);
    anyhow::ensure!(right > 0.95, "that is too few");
    Ok(())
}

fn tensors<const N: usize>(dnn: &Cudnn, dims: &[usize]) -> Result<[Tensor<f32>; N]> {
    let tensors = (0..N).map(|_| empty(dnn, dims)).collect::<Result<Vec<_>>>()?;
    Ok(tensors.try_into().expect("there are N"))
}
