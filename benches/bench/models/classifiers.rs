//! Image classifiers in `f16`, with their batch norms folded.

use anyhow::Result;
use cudnnxx::Activation::{self, Gelu, Hardsigmoid, Hardswish, Relu};
use cudnnxx::params::BinaryOp;
use cudnnxx::{Epilogue, Pooling, Tensor, f16};

use super::net::{Conv, In, Net, Results, then};

pub const SIDE: usize = 224;
pub const CLASSES: usize = 1000;

/// For each block of ResNet-50: its width, its stride, and whether its shortcut is a convolution.
pub fn bottlenecks() -> impl Iterator<Item = (usize, usize, bool)> {
    [(64, 3, 1), (128, 4, 2), (256, 6, 2), (512, 3, 2)].into_iter().flat_map(
        |(width, blocks, stride)| {
            (0..blocks).map(move |block| (width, if block == 0 { stride } else { 1 }, block == 0))
        },
    )
}

pub fn stem_pooling() -> Pooling {
    Pooling::max([3, 3]).stride([2, 2]).padding([1, 1])
}

fn features(net: &Net<'_>, x: &Tensor<f16>) -> Result<Tensor<f16>> {
    Ok(net.mean(x)?.reshape(&x.dims()[..2])?)
}

pub fn resnet50(net: &Net<'_>, batch: usize) -> Result<Results> {
    let images = net.image::<f16>(&[batch, 3, SIDE, SIDE])?;
    let mut x = net.conv(&*images, Conv::new(64, 7).stride(2), then(Relu))?;
    x = net.pool(&stem_pooling(), &x)?;
    for (width, stride, projects) in bottlenecks() {
        let mut t = net.conv(&x, Conv::new(width, 1), then(Relu))?;
        t = net.conv(&t, Conv::new(width, 3).stride(stride), then(Relu))?;
        if projects {
            x = net.conv(&x, Conv::new(4 * width, 1).stride(stride), Epilogue::new())?;
        }
        x = net.conv(&t, Conv::new(4 * width, 1), then(Relu).residual(&x))?;
    }
    Ok(Results::of(net.linear(&features(net, &x)?, CLASSES, Epilogue::new())?))
}

/// ConvNeXt-T. Its tensors have the channels as their last dim, except around a convolution.
pub fn convnext(net: &Net<'_>, batch: usize) -> Result<Results> {
    let conv = |x: In<'_, f16>, layer| {
        Ok::<_, anyhow::Error>(net.conv(x, layer, Epilogue::new())?.permute([0, 2, 3, 1])?)
    };
    let images = net.image::<f16>(&[batch, 3, SIDE, SIDE])?;
    let mut x = net.layer_norm(&conv(&*images, Conv::new(96, 4).stride(4))?)?;
    for (width, blocks) in [(96, 3), (192, 3), (384, 9), (768, 3)] {
        if width > 96 {
            x = conv(&net.layer_norm(&x)?.permute([0, 3, 1, 2])?, Conv::new(width, 2).stride(2))?;
        }
        for _ in 0..blocks {
            let mut t = conv(&x.view().permute([0, 3, 1, 2])?, Conv::new(width, 7).depthwise())?;
            t = net.layer_norm(&t)?;
            t = net.linear(&t, 4 * width, then(Gelu))?;
            t = net.linear(&t, width, Epilogue::new())?;
            t = net.binary(BinaryOp::Mul, &t, &*net.vector(width, 0.2)?)?;
            x = net.binary(BinaryOp::Add, &x, &t)?;
        }
    }
    let features = net.layer_norm(&features(net, &x.permute([0, 3, 1, 2])?)?)?;
    Ok(Results::of(net.linear(&features, CLASSES, Epilogue::new())?))
}

/// The window, the wide channels, the result's, the gate's (zero for none), the activation and the stride.
const INVERTED_RESIDUALS: [(usize, usize, usize, usize, Activation, usize); 15] = [
    (3, 16, 16, 0, Relu, 1),
    (3, 64, 24, 0, Relu, 2),
    (3, 72, 24, 0, Relu, 1),
    (5, 72, 40, 24, Relu, 2),
    (5, 120, 40, 32, Relu, 1),
    (5, 120, 40, 32, Relu, 1),
    (3, 240, 80, 0, Hardswish, 2),
    (3, 200, 80, 0, Hardswish, 1),
    (3, 184, 80, 0, Hardswish, 1),
    (3, 184, 80, 0, Hardswish, 1),
    (3, 480, 112, 120, Hardswish, 1),
    (3, 672, 112, 168, Hardswish, 1),
    (5, 672, 160, 168, Hardswish, 2),
    (5, 960, 160, 240, Hardswish, 1),
    (5, 960, 160, 240, Hardswish, 1),
];

/// MobileNetV3-Large.
pub fn mobilenet(net: &Net<'_>, batch: usize) -> Result<Results> {
    let images = net.image::<f16>(&[batch, 3, SIDE, SIDE])?;
    let mut x = net.conv(&*images, Conv::new(16, 3).stride(2), then(Hardswish))?;
    for (size, wide, channels, squeezed, activation, stride) in INVERTED_RESIDUALS {
        let expands = wide != x.dims()[1];
        let expanded =
            expands.then(|| net.conv(&x, Conv::new(wide, 1), then(activation))).transpose()?;
        let depthwise = Conv::new(wide, size).stride(stride).depthwise();
        let mut t = net.conv(expanded.as_ref().unwrap_or(&x), depthwise, then(activation))?;
        if squeezed > 0 {
            let gate = net.conv(&net.mean(&t)?, Conv::new(squeezed, 1), then(Relu))?;
            let gate = net.conv(&gate, Conv::new(wide, 1), then(Hardsigmoid))?;
            t = net.binary(BinaryOp::Mul, &t, &gate)?;
        }
        let is_residual = stride == 1 && channels == x.dims()[1];
        let after = if is_residual { Epilogue::new().residual(&x) } else { Epilogue::new() };
        x = net.conv(&t, Conv::new(channels, 1), after)?;
    }
    x = net.conv(&x, Conv::new(960, 1), then(Hardswish))?;
    x = net.linear(&features(net, &x)?, 1280, then(Hardswish))?;
    Ok(Results::of(net.linear(&x, CLASSES, Epilogue::new())?))
}
