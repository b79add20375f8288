//! What the examples share.
#![allow(dead_code)]

use cudnnxx::{Cudnn, Element, Layout, Result, Tensor};
use fastrand::Rng;

/// Uniform in `-range..range`.
pub fn random<T: Element>(
    dnn: &Cudnn,
    random: &mut Rng,
    layout: Layout,
    range: f64,
) -> Result<Tensor<T>> {
    let values: Vec<_> =
        (0..layout.len()).map(|_| T::from_f64((random.f64() * 2.0 - 1.0) * range)).collect();
    Tensor::from_row_major(dnn, layout, &values)
}

/// A packed tensor for a result.
pub fn empty<T: Element>(dnn: &Cudnn, dims: &[usize]) -> Result<Tensor<T>> {
    Tensor::uninit(dnn, Layout::packed(dims)?)
}

/// A tensor for a result, with the layout of `model`.
pub fn like<T: Element>(dnn: &Cudnn, model: &Tensor<T>) -> Result<Tensor<T>> {
    Tensor::uninit(dnn, *model.layout())
}

/// The elements, in row-major order.
pub fn values<T: Element>(dnn: &Cudnn, tensor: &dyn cudnnxx::AsTensor<T>) -> Result<Vec<f64>> {
    let (memory, offset, layout) = tensor.parts();
    Ok(Tensor::with_offset(memory, offset, *layout)?
        .to_row_major(dnn)?
        .into_iter()
        .map(T::to_f64)
        .collect())
}

/// Prints the relative L2 error, and fails if it is over `limit`.
pub fn check(what: &str, actual: &[f64], expected: &[f64], limit: f64) -> anyhow::Result<()> {
    let difference = actual.iter().zip(expected).fold(0f64, |norm, (a, b)| norm.hypot(a - b));
    let error = difference / expected.iter().fold(0f64, |norm, x| norm.hypot(*x));
    println!("{what}: relative error {error:.1e}");
    anyhow::ensure!(
        actual.len() == expected.len() && error <= limit,
        "that is more than {limit:.0e}"
    );
    Ok(())
}

/// The share of rows of `scores` whose largest element is at their label.
pub fn accuracy(scores: &[f64], labels: &[usize]) -> f64 {
    let rows = scores.chunks(scores.len() / labels.len()).zip(labels);
    rows.filter(|&(row, &label)| {
        (0..row.len()).all(|other| other == label || row[other] < row[label])
    })
    .count() as f64
        / labels.len() as f64
}

/// The gradient of the mean cross-entropy of `logits`, which is `[batch, classes]`.
pub fn cross_entropy_gradient(
    dnn: &Cudnn,
    logits: &Tensor<f32>,
    labels: &[usize],
) -> Result<Tensor<f32>> {
    let classes = logits.dims()[1];
    let one_hot: Vec<_> = (0..labels.len() * classes)
        .map(|i| f32::from(labels[i / classes] == i % classes))
        .collect();
    let (mut gradient, share) =
        (Tensor::from_host(dnn, *logits.layout(), &one_hot)?, 1.0 / labels.len() as f64);
    cudnnxx::descriptor::softmax_forward(
        dnn,
        &cudnnxx::params::Softmax::over(1),
        cudnnxx::Blend::new(share, -share),
        logits,
        &mut gradient,
    )?;
    Ok(gradient)
}

/// One step of gradient descent.
pub fn descend(
    dnn: &Cudnn,
    rate: f64,
    weights: &mut Tensor<f32>,
    gradient: &Tensor<f32>,
) -> Result<()> {
    cudnnxx::descriptor::transform_tensor(dnn, cudnnxx::Blend::new(-rate, 1.0), gradient, weights)
}
