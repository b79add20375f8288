//! Operations on candle's tensors, with gradients. Each takes any view, and keeps its format.

use candle_core::{Result, Tensor};
use cudnnxx::ops::{Affine, AttentionGradients, AttentionInputs, NormGradients, Saved, Statistics};
use cudnnxx::{Activation, Attention, Convolution, Epilogue, Format, Layout, Norm};

use crate::bridge::{Number, Output, Wrap, dnn, layout, views};

/// Any convolution: 1-d to 3-d, grouped or not. `transposed` gives its transpose.
pub fn conv<T: Number>(
    conv: Convolution,
    transposed: bool,
    x: &Tensor,
    w: &Tensor,
) -> Result<Tensor> {
    let shape =
        if transposed { Convolution::transposed_output_layout } else { Convolution::output_layout };
    let (handle, mut y) =
        (dnn(x)?, Output::<T>::new(x, shape(&conv, &layout(x)?, &layout(w)?).wrap()?)?);
    {
        views!(T: x, w);
        if transposed {
            handle.conv_transpose(&conv, &x, &w, &Epilogue::new(), &mut y.tensor)
        } else {
            handle.conv(&conv, &x, &w, &mut y.tensor)
        }
        .wrap()?;
    }
    y.track(
        [x, w, w],
        Box::new(move |[x, w, _], _, dy| {
            let (dnn, mut dx, mut dw) = (dnn(x)?, Output::<T>::like(x)?, Output::<T>::like(w)?);
            views!(T: x, w, dy);
            if transposed {
                dnn.conv_transpose_backward_data(&conv, &dy, &w, &mut dx.tensor).wrap()?;
                dnn.conv_transpose_backward_filter(&conv, &x, &dy, &mut dw.tensor).wrap()?;
            } else {
                dnn.conv_backward_data(&conv, &dy, &w, &mut dx.tensor).wrap()?;
                dnn.conv_backward_filter(&conv, &x, &dy, &mut dw.tensor).wrap()?;
            }
            Ok([Some(dx.finish()?), Some(dw.finish()?), None])
        }),
    )
}

/// `activation(conv(x, w) + bias + residual)` in one kernel, for inference.
pub fn conv_fused<T: Number>(
    conv: Convolution,
    [x, w, bias]: [&Tensor; 3],
    residual: Option<&Tensor>,
    activation: Activation,
) -> Result<Tensor> {
    let (dnn, mut y) =
        (dnn(x)?, Output::<T>::new(x, conv.output_layout(&layout(x)?, &layout(w)?).wrap()?)?);
    let addend = residual.unwrap_or(x);
    views!(T: x, w, bias, addend);
    let epilogue = Epilogue::new().bias(&bias).activation(activation);
    dnn.conv_fused(
        &conv,
        &x,
        &w,
        &if residual.is_some() { epilogue.residual(&addend) } else { epilogue },
        &mut y.tensor,
    )
    .wrap()?;
    y.finish()
}

/// Any norm, by the statistics of `x`. Give a bias to every norm but RMS norm.
pub fn norm<T: Number>(
    norm: Norm,
    x: &Tensor,
    scale: &Tensor,
    bias: Option<&Tensor>,
) -> Result<Tensor> {
    let (handle, mut y, has_mean, offset) =
        (dnn(x)?, Output::<T>::like(x)?, bias.is_some(), bias.unwrap_or(scale));
    let statistic =
        || cudnnxx::Tensor::uninit(&handle, norm.statistics_layout(&layout(x)?).wrap()?).wrap();
    let (mut mean, mut inv_std) = (statistic()?, statistic()?);
    {
        views!(T: x, scale, offset);
        match has_mean {
            true => handle.norm(
                &norm,
                &x,
                Affine::new(&scale, &offset),
                Statistics::save(&mut mean, &mut inv_std),
                &mut y.tensor,
            ),
            false => handle.norm(
                &norm,
                &x,
                Affine::scale(&scale),
                Statistics::save_rms(&mut inv_std),
                &mut y.tensor,
            ),
        }
        .wrap()?;
    }
    y.track(
        [x, scale, offset],
        Box::new(move |[x, scale, _], _, dy| {
            let (dnn, mut dx, mut dscale, mut dbias) = (
                dnn(x)?,
                Output::<T>::like(x)?,
                Output::<T>::like(scale)?,
                Output::<T>::like(scale)?,
            );
            views!(T: x, scale, dy);
            let saved = if has_mean { Saved::new(&mean, &inv_std) } else { Saved::rms(&inv_std) };
            let gradients = NormGradients {
                dx: &mut dx.tensor,
                dscale: &mut dscale.tensor,
                dbias: has_mean.then_some(&mut dbias.tensor),
            };
            dnn.norm_backward(&norm, &x, &scale, saved, &dy, gradients).wrap()?;
            Ok([
                Some(dx.finish()?),
                Some(dscale.finish()?),
                has_mean.then(|| dbias.finish()).transpose()?,
            ])
        }),
    )
}

pub fn attention<T: Number>(
    attention: Attention,
    inputs @ [q, k, v]: [&Tensor; 3],
) -> Result<Tensor> {
    let (handle, mut o) =
        (dnn(q)?, Output::<T>::new(q, attention.output_layout(&layout(q)?, &layout(v)?).wrap()?)?);
    let (batch, heads, queries, _) = q.dims4()?;
    let mut statistics =
        cudnnxx::Tensor::uninit(&handle, Layout::packed([batch, heads, queries]).wrap()?).wrap()?;
    {
        views!(T: q, k, v);
        handle
            .attention(
                &attention,
                &AttentionInputs::new(&q, &k, &v),
                &mut o.tensor,
                Some(&mut statistics),
            )
            .wrap()?;
    }
    o.track(
        inputs,
        Box::new(move |[q, k, v], o, d_o| {
            let (dnn, mut dq, mut dk, mut dv) =
                (dnn(q)?, Output::<T>::like(q)?, Output::<T>::like(k)?, Output::<T>::like(v)?);
            views!(T: q, k, v, o, d_o);
            let gradients = AttentionGradients {
                dq: &mut dq.tensor,
                dk: &mut dk.tensor,
                dv: &mut dv.tensor,
                dbias: None,
            };
            dnn.attention_backward(
                &attention,
                &AttentionInputs::new(&q, &k, &v),
                (&o, &statistics),
                &d_o,
                gradients,
            )
            .wrap()?;
            Ok([Some(dq.finish()?), Some(dk.finish()?), Some(dv.finish()?)])
        }),
    )
}

/// The same tensor in another format, for inference.
pub fn convert<T: Number>(x: &Tensor, format: Format) -> Result<Tensor> {
    let (dnn, mut y) = (dnn(x)?, Output::<T>::new(x, Layout::new(x.dims(), format).wrap()?)?);
    views!(T: x);
    dnn.copy(&x, &mut y.tensor).wrap()?;
    y.finish()
}
