//! Values and lengths at which approximate or size-limited kernels go wrong. The expected values
//! are PyTorch's, and ONNX's for FP8.

use cudnnxx::params::{BinaryOp, Reduction, Softmax, UnaryOp};
use cudnnxx::*;
use googletest::prelude::{expect_eq, expect_that, expect_true, gtest, near};

use crate::support::*;

fn vector<T: Element>(dnn: &Cudnn, values: &[f64]) -> Result<Tensor<T>> {
    let elements: Vec<_> = values.iter().map(|&value| T::from_f64(value)).collect();
    Tensor::from_host(dnn, Layout::packed([values.len()])?, &elements)
}

fn read<T: Element>(tensor: &Tensor<T>) -> Result<Vec<f64>> {
    Ok(tensor.to_host()?.into_iter().map(T::to_f64).collect())
}

#[gtest]
#[ignore = "needs a GPU"]
fn long_and_odd_lengths_launch() -> Result<()> {
    let p = &Placer::plain(&gpu());
    let (x, xs) = p.input::<f32>(&[2_000_003])?;
    let mut y = p.output(&xs.dims)?;
    p.unary(UnaryOp::Exp, &*x, &mut *y)?;
    y.expect(&xs.map(f64::exp), "exp")?;
    super::elementwise::activation::<f32>(p, &[50, 50_257], Activation::Gelu)?;
    super::elementwise::binary::<f32>(p, [&[2, 3_000_000], &[2, 1], &[2, 3_000_000]], BinaryOp::Div)
}

#[gtest]
#[ignore = "needs a GPU"]
fn math_is_accurate_at_the_extremes() -> Result<()> {
    let dnn = &gpu();
    let mut y = vector::<f32>(dnn, &[f64::NAN])?;
    dnn.activation(Activation::Softplus(1.0.into()), &vector(dnn, &[-15.0])?, &mut y)?;
    expect_that!(read(&y)?[0] / (-15f64).exp().ln_1p(), near(1.0, 1e-6));
    dnn.unary(UnaryOp::Sin, &vector(dnn, &[1000.0])?, &mut y)?;
    expect_that!(read(&y)?[0], near(1000f64.sin(), 2e-7));
    let huge = vector(dnn, &[3e38])?;
    dnn.binary(BinaryOp::Div, &huge, &huge, &mut y)?;
    expect_eq!(read(&y)?, [1.0]);

    for length in [8, 100, 40_000] {
        let hidden = vector::<f32>(dnn, &vec![f64::NEG_INFINITY; length])?;
        dnn.reduce(Reduction::Max, &hidden, &mut y)?;
        expect_eq!(read(&y)?, [f64::NEG_INFINITY]);
        let mut pooled = Tensor::zeros(dnn, Layout::packed([1, 1, length / 2])?)?;
        dnn.pool(&Pooling::max([2]), &hidden.view().reshape([1, 1, length])?, &mut pooled)?;
        expect_true!(read(&pooled)?.iter().all(|&x| x == f64::NEG_INFINITY));
        let mut weights = Tensor::zeros(dnn, *hidden.layout())?;
        dnn.softmax(&Softmax::over(0), &hidden, &mut weights)?;
        expect_true!(read(&weights)?.iter().all(|x| x.is_nan()));
    }
    Ok(())
}

#[gtest]
#[ignore = "needs a GPU"]
fn copies_saturate_and_broadcast_in_every_type() -> Result<()> {
    fn converted<T: Element, U: Element>(dnn: &Cudnn, values: &[f64]) -> Result<Vec<f64>> {
        let mut y = Tensor::<U>::zeros(dnn, Layout::packed([2, values.len()])?)?;
        dnn.copy(&vector::<T>(dnn, values)?, &mut y)?;
        read(&y)
    }
    let dnn = &gpu();
    expect_eq!(converted::<f32, F8E4M3>(dnn, &[470.0, -1e9])?, [448.0, -448.0].repeat(2));
    expect_eq!(converted::<f32, F8E5M2>(dnn, &[1e6])?, [57_344.0; 2]);
    expect_eq!(converted::<f32, i8>(dnn, &[300.0, -2.7, f64::NAN])?, [127.0, -2.0, 0.0].repeat(2));
    expect_eq!(converted::<u8, u8>(dnn, &[255.0, 3.0])?, [255.0, 3.0].repeat(2));
    expect_eq!(converted::<i32, i32>(dnn, &[2_147_483_647.0])?, [2_147_483_647.0; 2]);
    expect_eq!(converted::<i32, f64>(dnn, &[16_777_217.0])?, [16_777_217.0; 2]);
    expect_eq!(converted::<F8E4M3, F8E4M3>(dnn, &[1.75])?, [1.75; 2]);
    Ok(())
}
