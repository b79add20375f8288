//! Times stock candle and the same work through cudnnxx. Both take and give row-major tensors.

use std::time::Instant;

use anyhow::ensure;
use candle_core::{DType, Device, Result, Tensor, Var};
use cudnnxx::params::{Interpolation, Resize};
use cudnnxx::{Activation, Convolution, Format, Pooling, f16};

use crate::check::error;
use crate::{layers, ops};

fn race(case: &str, gpu: &Device, run: &dyn Fn(bool) -> Result<Tensor>) -> anyhow::Result<()> {
    let difference = error(&run(true)?, &run(false)?)?;
    ensure!(difference < 2e-2, "{case}: the results differ by {difference}");
    for (name, ours, rounds) in [("candle", false, 5), ("candle-cudnnxx", true, 31)] {
        let timed = |_| {
            let start = Instant::now();
            run(ours)?;
            gpu.synchronize().map(|()| start.elapsed())
        };
        let mut times = (0..rounds).map(timed).collect::<Result<Vec<_>>>()?;
        times.sort();
        println!(
            "{}",
            serde_json::json!({"case": format!("candle/{case}"), "impl": name, "micros": times[rounds / 2].as_secs_f64() * 1e6})
        );
    }
    Ok(())
}

fn random(gpu: &Device, dims: &[usize], range: f32) -> Result<Tensor> {
    Tensor::rand(-range, range, dims, gpu)?.to_dtype(DType::F16)
}

/// A convolution with its batch norm folded in, and its filter in both formats.
struct Layer {
    filters: [Tensor; 2],
    bias: Tensor,
    stride: usize,
}

impl Layer {
    fn new(gpu: &Device, [channels, filters, size, stride]: [usize; 4]) -> Result<Self> {
        let w = random(
            gpu,
            &[filters, channels, size, size],
            (2.0 / (channels * size * size) as f32).sqrt(),
        )?;
        Ok(Self {
            filters: [w.clone(), ops::convert::<f16>(&w, Format::ChannelsLast)?],
            bias: random(gpu, &[1, filters, 1, 1], 0.1)?,
            stride,
        })
    }

    fn forward(
        &self,
        ours: bool,
        x: &Tensor,
        residual: Option<&Tensor>,
        activation: Activation,
    ) -> Result<Tensor> {
        let w = &self.filters[usize::from(ours)];
        let padding = w.dim(2)? / 2;
        if ours {
            return ops::conv_fused::<f16>(
                Convolution::new().padding([padding; 2]).stride([self.stride; 2]),
                [x, w, &self.bias],
                residual,
                activation,
            );
        }
        let y = x.conv2d(w, padding, self.stride, 1, 1)?.broadcast_add(&self.bias)?;
        let y = residual.map_or(Ok(y.clone()), |residual| y + residual)?;
        if activation == Activation::Relu { y.relu() } else { Ok(y) }
    }
}

fn resnet50(gpu: &Device) -> anyhow::Result<()> {
    let (stem, head, images) = (
        Layer::new(gpu, [3, 64, 7, 2])?,
        random(gpu, &[2048, 1000], 0.03)?,
        random(gpu, &[32, 3, 224, 224], 1.0)?,
    );
    let (mut blocks, mut channels) = (Vec::new(), 64);
    for (stage, number) in [3, 4, 6, 3]
        .into_iter()
        .enumerate()
        .flat_map(|(stage, count)| (0..count).map(move |number| (stage, number)))
    {
        let (width, stride) = (64 << stage, if stage > 0 && number == 0 { 2 } else { 1 });
        let sizes = [
            [channels, width, 1, 1],
            [width, width, 3, stride],
            [width, 4 * width, 1, 1],
            [channels, 4 * width, 1, stride],
        ];
        blocks.push(
            sizes
                .into_iter()
                .take(if number == 0 { 4 } else { 3 })
                .map(|sizes| Layer::new(gpu, sizes))
                .collect::<Result<Vec<_>>>()?,
        );
        channels = 4 * width;
    }
    race("resnet50/b32", gpu, &|ours| {
        let x =
            if ours { ops::convert::<f16>(&images, Format::ChannelsLast)? } else { images.clone() };
        let x = stem.forward(ours, &x, None, Activation::Relu)?;
        let mut x = match ours {
            true => layers::pool::<f16>(Pooling::max([3, 3]).stride([2, 2]).padding([1, 1]), &x)?,
            false => {
                x.pad_with_zeros(2, 1, 1)?.pad_with_zeros(3, 1, 1)?.max_pool2d_with_stride(3, 2)?
            }
        };
        for block in &blocks {
            let residual = block.get(3).map_or(Ok(x.clone()), |shortcut| {
                shortcut.forward(ours, &x, None, Activation::Identity)
            })?;
            let t = block[..2]
                .iter()
                .try_fold(x, |t, layer| layer.forward(ours, &t, None, Activation::Relu))?;
            x = block[2].forward(ours, &t, Some(&residual), Activation::Relu)?;
        }
        if ours { layers::pool::<f16>(Pooling::average([7, 7]), &x) } else { x.avg_pool2d(7) }?
            .flatten_from(1)?
            .matmul(&head)
    })
}

pub fn all(gpu: &Device) -> anyhow::Result<()> {
    let padded = Convolution::new().padding([1, 1]);
    let (x, w) = (random(gpu, &[32, 256, 56, 56], 1.0)?, random(gpu, &[256, 1, 3, 3], 1.0)?);
    race("depthwise", gpu, &|ours| {
        if ours {
            ops::conv::<f16>(padded.groups(256), false, &x, &w)
        } else {
            x.conv2d(&w, 1, 1, 1, 256)
        }
    })?;
    let (x, w) = (random(gpu, &[16, 128, 64, 64], 1.0)?, random(gpu, &[128, 64, 4, 4], 0.1)?);
    race("transposed", gpu, &|ours| {
        if ours {
            ops::conv::<f16>(padded.stride([2, 2]), true, &x, &w)
        } else {
            x.conv_transpose2d(&w, 1, 0, 2, 1)
        }
    })?;
    let (x, w) = (
        Var::from_tensor(&random(gpu, &[32, 128, 28, 28], 1.0)?)?,
        Var::from_tensor(&random(gpu, &[128, 128, 3, 3], 0.1)?)?,
    );
    race("forward-backward", gpu, &|ours| {
        let y =
            if ours { ops::conv::<f16>(padded, false, &x, &w) } else { x.conv2d(&w, 1, 1, 1, 1) }?;
        y.backward()?.remove(&x).ok_or_else(|| candle_core::Error::msg("x has no gradient"))
    })?;
    race("upsampling", gpu, &|ours| match ours {
        true => layers::resize::<f16>(Resize::to(Interpolation::Nearest, [56, 56]), &x),
        false => x.upsample_nearest2d(56, 56),
    })?;
    let logits = Var::from_tensor(&random(gpu, &[2048, 50_257], 4.0)?.to_dtype(DType::F32)?)?;
    let classes = Tensor::arange(0u32, 2048, gpu)?;
    race("cross-entropy", gpu, &|ours| {
        let loss = match ours {
            true => layers::cross_entropy::<f32>(&logits, &classes),
            false => candle_nn::loss::cross_entropy(&logits, &classes),
        }?;
        let gradient = loss.backward()?.remove(&logits);
        gradient.ok_or_else(|| candle_core::Error::msg("the logits have no gradient"))
    })?;
    resnet50(gpu)
}
