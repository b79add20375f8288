//! Networks of convolutions, group norms and SiLU, in `f16`.

use anyhow::Result;
use cudnnxx::params::BinaryOp;
use cudnnxx::{Activation, Epilogue, Layout, Norm, Pooling, Tensor, f16};

use super::net::{Conv, In, Net, Results};

const VOLUME: [usize; 5] = [1, 1, 96, 96, 96];
const LATENTS: [usize; 4] = [8, 640, 32, 32];

pub fn unet3d(net: &Net<'_>) -> Result<Results> {
    let once = |x: In<'_, f16>, channels| {
        net.norm(
            Norm::group(8),
            &net.conv(x, Conv::new(channels, 3), Epilogue::new())?,
            Activation::SILU,
        )
    };
    let twice = |x: In<'_, f16>, channels| once(&once(x, channels)?, channels);
    let down = |x: &Tensor<f16>, channels| {
        twice(&net.pool(&Pooling::max([2; 3]).stride([2; 3]), x)?, channels)
    };
    let up = |x: Tensor<f16>, skip: Tensor<f16>| {
        let mut dims = skip.dims().to_vec();
        let channels = dims[1];
        dims[1] += x.dims()[1];
        let large = net.upsample(&x)?;
        let joined =
            net.make(Layout::channels_last(dims)?, |y| net.dnn.concat(&[&large, &skip], 1, y))?;
        drop((x, large, skip));
        twice(&joined, channels)
    };
    let top = twice(&*net.image(&VOLUME)?, 32)?;
    let middle = down(&top, 64)?;
    let bottom = down(&middle, 128)?;
    let x = up(up(bottom, middle)?, top)?;
    Ok(Results::of(net.conv(&x, Conv::new(3, 1), Epilogue::new())?))
}

pub fn resblock(net: &Net<'_>) -> Result<Results> {
    let [batch, channels, ..] = LATENTS;
    let layer = Conv::new(channels, 3);
    let activate = |x: In<'_, f16>| net.norm(Norm::group(32), x, Activation::SILU);
    let x = net.image::<f16>(&LATENTS)?;
    let time = net.image::<f16>(&[batch, channels, 1, 1])?;
    let mut t = net.conv(&activate(&*x)?, layer, Epilogue::new())?;
    t = net.binary(BinaryOp::Add, &t, &*time)?;
    t = net.conv(&activate(&t)?, layer, Epilogue::new().residual(&*x))?;
    Ok(Results::of(net.conv(&net.upsample(&t)?, layer, Epilogue::new())?))
}
