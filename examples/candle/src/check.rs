//! Holds each operation and its gradients against candle's own, on the CPU.

use anyhow::ensure;
use candle_core::{D, DType, Device, Result, Tensor, Var};
use cudnnxx::params::{Diagonal, Interpolation, Padding, PaddingMode, Resize, Rotary, Softmax};
use cudnnxx::{Attention, Convolution, Norm, Pooling, f16};

use crate::{layers, ops};

type Function<'f> = &'f dyn Fn(&[Tensor]) -> Result<Tensor>;

/// The relative L2 error.
pub fn error(actual: &Tensor, expected: &Tensor) -> Result<f32> {
    let [actual, expected] =
        [actual, expected].map(|tensor| tensor.to_dtype(DType::F32)?.to_device(&Device::Cpu));
    let (expected, norm) =
        (expected?, |tensor: &Tensor| tensor.sqr()?.sum_all()?.sqrt()?.to_scalar::<f32>());
    Ok(norm(&(actual? - &expected)?)? / norm(&expected)?)
}

/// Each input is a view with an offset and a gap: part of a tensor that is larger in its last dim.
fn compare(
    gpu: &Device,
    name: &str,
    dtype: DType,
    dims: &[&[usize]],
    ours: Function<'_>,
    theirs: Function<'_>,
) -> anyhow::Result<()> {
    let random = |dims: &[usize]| {
        Tensor::rand(-1f32, 1.0, dims, &Device::Cpu)?.to_dtype(dtype)?.to_dtype(DType::F32)
    };
    let wider = dims
        .iter()
        .map(|dims| random(&[&dims[..dims.len() - 1], &[dims[dims.len() - 1] + 1]].concat()))
        .collect::<Result<Vec<_>>>()?;
    let mut weights = None;
    let mut run = |device: &Device, dtype, function: Function<'_>| -> Result<Vec<Tensor>> {
        let variables = wider
            .iter()
            .map(|tensor| Var::from_tensor(&tensor.to_dtype(dtype)?.to_device(device)?))
            .collect::<Result<Vec<_>>>()?;
        let views = variables
            .iter()
            .map(|variable| variable.narrow(D::Minus1, 1, variable.dim(D::Minus1)? - 1))
            .collect::<Result<Vec<_>>>()?;
        let y = function(&views)?;
        let weights =
            weights.get_or_insert(random(y.dims())?).to_dtype(dtype)?.to_device(device)?;
        let gradients = (&y * weights)?.backward()?;
        Ok(variables
            .iter()
            .filter_map(|variable| gradients.get(variable).cloned())
            .chain([y])
            .collect())
    };
    let (actual, expected) = (run(gpu, dtype, ours)?, run(&Device::Cpu, DType::F32, theirs)?);
    let errors = actual
        .iter()
        .zip(&expected)
        .map(|(actual, expected)| error(actual, expected))
        .collect::<Result<Vec<_>>>()?;
    eprintln!("{name}: errors of the gradients and the result {errors:?}");
    ensure!(
        errors.len() == dims.len() + 1
            && errors.iter().all(|&error| error < if dtype == DType::F32 { 1e-5 } else { 2e-3 }),
        "{name} is wrong"
    );
    Ok(())
}

/// candle has no 3-d convolution, so this sums 2-d ones over the filter's depth.
fn conv3d(x: &Tensor, w: &Tensor) -> Result<Tensor> {
    let slice = |tensor: &Tensor, depth| tensor.narrow(2, depth, 1)?.squeeze(2)?.contiguous();
    let plane = |depth| {
        let terms =
            (0..w.dim(2)?).map(|tap| slice(x, depth + tap)?.conv2d(&slice(w, tap)?, 0, 1, 1, 1));
        Tensor::stack(&terms.collect::<Result<Vec<_>>>()?, 0)?.sum(0)
    };
    Tensor::stack(&(0..=x.dim(2)? - w.dim(2)?).map(plane).collect::<Result<Vec<_>>>()?, 2)
}

/// With a third tensor it subtracts the mean and adds a bias.
fn norm(t: &[Tensor], axes: &[usize]) -> Result<Tensor> {
    let centred =
        if t.len() == 3 { t[0].broadcast_sub(&t[0].mean_keepdim(axes)?)? } else { t[0].clone() };
    let scaled = centred
        .broadcast_div(&(centred.sqr()?.mean_keepdim(axes)? + 1e-5)?.sqrt()?)?
        .broadcast_mul(&t[1])?;
    t.get(2).map_or(Ok(scaled.clone()), |bias| scaled.broadcast_add(bias))
}

fn causal_attention(t: &[Tensor]) -> Result<Tensor> {
    let (tokens, size) = (t[0].dim(2)?, t[0].dim(3)?);
    let scores = (t[0].contiguous()?.matmul(&t[1].t()?.contiguous()?)? / (size as f64).sqrt())?;
    let masked = scores.broadcast_add(&Tensor::tril2(tokens, DType::F32, &Device::Cpu)?.log()?)?;
    candle_nn::ops::softmax(&masked, 3)?.matmul(&t[2].contiguous()?)
}

fn other_layers(gpu: &Device) -> anyhow::Result<()> {
    let check = |name, dims: &[usize], ours: Function<'_>, theirs: Function<'_>| {
        compare(gpu, name, DType::F32, &[dims], ours, theirs)
    };
    let image = &[2, 4, 6, 6];
    let indices = |like: &Tensor| Tensor::new(&[3u32, 0, 3, 1], like.device());
    let table = |like: &Tensor| Tensor::arange(0f32, 18.0, like.device())?.reshape((6, 3));
    check(
        "nearest upsampling",
        image,
        &|t| layers::resize::<f32>(Resize::to(Interpolation::Nearest, [12, 12]), &t[0]),
        &|t| t[0].contiguous()?.upsample_nearest2d(12, 12),
    )?;
    check(
        "padding",
        image,
        &|t| layers::pad::<f32>(Padding::new(PaddingMode::Edge, [[1, 0], [2, 3]]), &t[0]),
        &|t| t[0].pad_with_same(2, 1, 0)?.pad_with_same(3, 2, 3),
    )?;
    check("softmax", image, &|t| layers::softmax::<f32>(Softmax::over(1), &t[0]), &|t| {
        candle_nn::ops::softmax(&t[0], 1)
    })?;
    check("lookup", &[5, 7], &|t| layers::gather::<f32>(&t[0], 0, &indices(&t[0])?), &|t| {
        t[0].contiguous()?.index_select(&indices(&t[0])?, 0)
    })?;
    check(
        "rotary embedding",
        image,
        &|t| {
            layers::rotate::<f32>(
                Rotary::Halves,
                &t[0],
                &table(&t[0])?.cos()?,
                &table(&t[0])?.sin()?,
            )
        },
        &|t| candle_nn::rotary_emb::rope_slow(&t[0], &table(&t[0])?.cos()?, &table(&t[0])?.sin()?),
    )?;
    check(
        "cross-entropy",
        &[4, 9],
        &|t| layers::cross_entropy::<f32>(&t[0], &indices(&t[0])?)?.reshape(1),
        &|t| candle_nn::loss::cross_entropy(&t[0], &indices(&t[0])?)?.reshape(1),
    )
}

pub fn all(gpu: &Device) -> anyhow::Result<()> {
    let check = |name, dims: &[&[usize]], ours: Function<'_>, theirs: Function<'_>| {
        compare(gpu, name, DType::F32, dims, ours, theirs)
    };
    let (image, channel, padded) =
        (&[2, 4, 6, 6][..], &[1, 4, 1, 1][..], Convolution::new().padding([1, 1]));
    let packed = |tensor: &Tensor| tensor.contiguous();
    check(
        "grouped convolution",
        &[image, &[6, 2, 3, 3]],
        &|t| ops::conv::<f32>(padded.groups(2), false, &t[0], &t[1]),
        &|t| packed(&t[0])?.conv2d(&packed(&t[1])?, 1, 1, 1, 2),
    )?;
    check(
        "transposed convolution",
        &[image, &[4, 3, 4, 4]],
        &|t| ops::conv::<f32>(padded.stride([2, 2]), true, &t[0], &t[1]),
        &|t| packed(&t[0])?.conv_transpose2d(&packed(&t[1])?, 1, 0, 2, 1),
    )?;
    check(
        "3-d convolution",
        &[&[2, 3, 4, 5, 5], &[4, 3, 2, 3, 3]],
        &|t| ops::conv::<f32>(Convolution::new(), false, &t[0], &t[1]),
        &|t| conv3d(&t[0], &t[1]),
    )?;
    check(
        "average pooling",
        &[image],
        &|t| layers::pool::<f32>(Pooling::average([2, 2]), &t[0]),
        &|t| packed(&t[0])?.avg_pool2d(2),
    )?;
    check(
        "max pooling",
        &[image],
        &|t| layers::pool::<f32>(Pooling::max([2, 2]), &t[0].t()?),
        &|t| t[0].t()?.reshape((2, 4, 3, 2, 3, 2))?.max(5)?.max(3),
    )?;
    for (name, kind, parameter, axes) in [
        ("batch norm", Norm::batch(), channel, &[0, 2, 3][..]),
        ("instance norm", Norm::instance(), channel, &[2, 3]),
        ("layer norm", Norm::layer(1), &[6], &[3]),
    ] {
        check(
            name,
            &[image, parameter, parameter],
            &|t| ops::norm::<f32>(kind, &t[0], &t[1], Some(&t[2])),
            &|t| norm(t, axes),
        )?;
    }
    check(
        "RMS norm",
        &[image, &[6]],
        &|t| ops::norm::<f32>(Norm::rms(1), &t[0], &t[1], None),
        &|t| norm(t, &[3]),
    )?;
    check(
        "group norm",
        &[image, channel, channel],
        &|t| ops::norm::<f32>(Norm::group(2), &t[0], &t[1], Some(&t[2])),
        &|t| {
            let groups = t[0].reshape((2, 2, 72))?;
            let one = Tensor::ones(1, DType::F32, &Device::Cpu)?;
            let normal = norm(&[groups, one.clone(), one.zeros_like()?], &[2])?;
            normal.reshape(image)?.broadcast_mul(&t[1])?.broadcast_add(&t[2])
        },
    )?;
    other_layers(gpu)?;
    let ours = |t: &[Tensor]| {
        ops::attention::<f16>(Attention::new().causal(Diagonal::TopLeft), [&t[0], &t[1], &t[2]])
    };
    compare(gpu, "attention", DType::F16, &[&[2, 2, 40, 32][..]; 3], &ours, &causal_attention)
}
