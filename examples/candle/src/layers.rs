//! Operations of one candle tensor that has a gradient: pooling, resizing, padding, lookups and losses.

use candle_core::{Result, Tensor};
use cudnnxx::Pooling;
use cudnnxx::ops::{Angles, Targets};
use cudnnxx::params::{CrossEntropy, Padding, Resize, Rotary, Softmax, gather_output_layout};

use crate::bridge::{Number, Output, Wrap, dnn, layout, views};

/// The result `y` of an operation on `x`. `backward` gets `x`, `y` and its gradient, and writes that of `x`.
fn track<T: Number, U: Number>(
    x: &Tensor,
    y: Output<U>,
    backward: impl Fn([&Tensor; 3], &mut Output<T>) -> Result<()> + Send + Sync + 'static,
) -> Result<Tensor> {
    y.track(
        [x; 3],
        Box::new(move |[x, ..], y, dy| {
            let mut dx = Output::like(x)?;
            backward([x, y, dy], &mut dx)?;
            Ok([Some(dx.finish()?), None, None])
        }),
    )
}

pub fn pool<T: Number>(pooling: Pooling, x: &Tensor) -> Result<Tensor> {
    let mut y = Output::<T>::new(x, pooling.output_layout(&layout(x)?).wrap()?)?;
    {
        let dnn = dnn(x)?;
        views!(T: x);
        dnn.pool(&pooling, &x, &mut y.tensor).wrap()?;
    }
    track::<T, T>(x, y, move |[x, y, dy], dx| {
        let dnn = dnn(x)?;
        views!(T: x, y, dy);
        dnn.pool_backward(&pooling, &x, &y, &dy, &mut dx.tensor).wrap()
    })
}

/// For `upsample_nearest2d`, `upsample_bilinear2d` and the other `interpolate` calls.
pub fn resize<T: Number>(resize: Resize, x: &Tensor) -> Result<Tensor> {
    let mut y = Output::<T>::new(x, resize.output_layout(&layout(x)?).wrap()?)?;
    {
        let dnn = dnn(x)?;
        views!(T: x);
        dnn.resize(&resize, &x, &mut y.tensor).wrap()?;
    }
    track::<T, T>(x, y, move |[x, _, dy], dx| {
        views!(T: dy);
        dnn(x)?.resize_backward(&resize, &dy, &mut dx.tensor).wrap()
    })
}

/// For `pad_with_zeros` and `pad_with_same`, on all the dims at once.
pub fn pad<T: Number>(padding: Padding, x: &Tensor) -> Result<Tensor> {
    let mut y = Output::<T>::new(x, padding.output_layout(&layout(x)?).wrap()?)?;
    {
        let dnn = dnn(x)?;
        views!(T: x);
        dnn.pad(&padding, &x, &mut y.tensor).wrap()?;
    }
    track::<T, T>(x, y, move |[x, _, dy], dx| {
        views!(T: dy);
        dnn(x)?.pad_backward(&padding, &dy, &mut dx.tensor).wrap()
    })
}

pub fn softmax<T: Number>(softmax: Softmax, x: &Tensor) -> Result<Tensor> {
    let mut y = Output::<T>::like(x)?;
    {
        let dnn = dnn(x)?;
        views!(T: x);
        dnn.softmax(&softmax, &x, &mut y.tensor).wrap()?;
    }
    track::<T, T>(x, y, move |[x, y, dy], dx| {
        views!(T: y, dy);
        dnn(x)?.softmax_backward(&softmax, &y, &dy, &mut dx.tensor).wrap()
    })
}

/// For `index_select` and embeddings. The indices are `u32`.
pub fn gather<T: Number>(x: &Tensor, axis: usize, indices: &Tensor) -> Result<Tensor> {
    let result = gather_output_layout(&layout(x)?, axis, &layout(indices)?).wrap()?;
    let mut y = Output::<T>::new(x, result)?;
    {
        let dnn = dnn(x)?;
        views!(T: x);
        views!(u32: indices);
        dnn.gather(&x, axis, &indices, &mut y.tensor).wrap()?;
    }
    let indices = indices.clone();
    track::<T, T>(x, y, move |[x, _, dy], dx| {
        views!(T: dy);
        views!(u32: indices);
        dnn(x)?.gather_backward(&dy, axis, &indices, &mut dx.tensor).wrap()
    })
}

/// For `candle_nn::rotary_emb::rope` and `rope_i`.
pub fn rotate<T: Number>(rotary: Rotary, x: &Tensor, cos: &Tensor, sin: &Tensor) -> Result<Tensor> {
    let mut y = Output::<T>::like(x)?;
    {
        let dnn = dnn(x)?;
        views!(T: x, cos, sin);
        dnn.rotate(rotary, &x, Angles::new(&cos, &sin), &mut y.tensor).wrap()?;
    }
    let [cos, sin] = [cos, sin].map(Tensor::clone);
    track::<T, T>(x, y, move |[x, _, dy], dx| {
        views!(T: dy, cos, sin);
        dnn(x)?.rotate_backward(rotary, &dy, Angles::new(&cos, &sin), &mut dx.tensor).wrap()
    })
}

/// For `candle_nn::loss::cross_entropy`. The classes are `u32`, and the loss is `f32`.
pub fn cross_entropy<T: Number<Compute = f32>>(
    logits: &Tensor,
    classes: &Tensor,
) -> Result<Tensor> {
    const LOSS: CrossEntropy = CrossEntropy::new();
    let handle = dnn(logits)?;
    let given = layout(logits)?;
    let mut statistics =
        cudnnxx::Tensor::uninit(&handle, LOSS.statistics_layout(&given).wrap()?).wrap()?;
    let mut loss = Output::<f32>::new(logits, LOSS.output_layout(&given).wrap()?)?;
    {
        views!(T: logits);
        views!(u32: classes);
        let targets = Targets::new(&classes);
        handle
            .cross_entropy(&LOSS, &logits, targets, Some(&mut statistics), &mut loss.tensor)
            .wrap()?;
    }
    let classes = classes.clone();
    track(logits, loss, move |[logits, _, dloss], dlogits: &mut Output<T>| {
        let dnn = dnn(logits)?;
        views!(T: logits);
        views!(u32: classes);
        views!(f32: dloss);
        let targets = Targets::new(&classes);
        dnn.cross_entropy_backward(
            &LOSS,
            &logits,
            targets,
            &statistics,
            &dloss,
            &mut dlogits.tensor,
        )
        .wrap()
    })
}
