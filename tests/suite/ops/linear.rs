use cudnnxx::ops::LinearGradients;
use cudnnxx::*;
use googletest::prelude::{expect_eq, gtest};

use super::convolution::Ending;
use crate::reference::dense::{matmul as product, sum, transposed};
use crate::support::*;

pub fn linear<T: Float>(
    p: &Placer,
    [batch, rows, inputs, outputs]: [usize; 4],
    activation: Activation,
) -> Result<()> {
    let dims = [batch, rows, outputs];
    let ((x, xs), (w, ws), (dy, dys)) =
        (p.input::<T>(&[batch, rows, inputs])?, p.input(&[outputs, inputs])?, p.input(&dims)?);
    let (mut y, mut dx, mut dw, mut db) =
        (p.output(&dims)?, p.output(&xs.dims)?, p.output(&ws.dims)?, p.output(&[outputs])?);
    let (ending, ws) = (Ending::new(p, &dims, 2, activation)?, ws.reshaped(&[1, outputs, inputs]));
    p.linear(&*x, &*w, &ending.epilogue(), &mut *y)?;
    p.linear_backward(
        &*x,
        &*w,
        &*dy,
        LinearGradients { dx: Some(&mut *dx), dw: Some(&mut *dw), dbias: Some(&mut *db) },
    )?;
    ending.expect(&y, &product(&xs, &transposed(&ws)), (&xs.dims, p))?;
    dx.expect_sums(&product(&dys, &ws), ("dx", p))?;
    dw.expect_sums(&sum(&product(&transposed(&dys), &xs), &ws.dims), ("dw", p))?;
    db.expect_sums(&sum(&dys, &[1, 1, outputs]), ("db", p))
}

pub fn matmul<T: Float>(p: &Placer, a: &[usize], b: &[usize]) -> Result<()> {
    let rank = a.len().max(b.len());
    let ((left, lefts), (right, rights)) = (p.input::<T>(a)?, p.input(b)?);
    let (lefts, rights) = (lefts.with_rank(rank), rights.with_rank(rank));
    let expected = product(&lefts, &rights);
    let ((dy, dys), mut y, mut da, mut db) =
        (p.input(&expected.dims)?, p.output(&expected.dims)?, p.output(a)?, p.output(b)?);
    p.matmul(&*left, &*right, &Epilogue::new(), &mut *y)?;
    p.matmul_backward(
        &*left,
        &*right,
        &*dy,
        LinearGradients { dx: Some(&mut *da), dw: Some(&mut *db), dbias: None },
    )?;
    y.expect_sums(&expected, (a, b, p))?;
    da.expect_sums(&sum(&product(&dys, &transposed(&rights)), &lefts.dims), ("da", a, b, p))?;
    db.expect_sums(&sum(&product(&transposed(&lefts), &dys), &rights.dims), ("db", a, b, p))
}

#[gtest]
#[ignore = "needs a GPU"]
fn linear_and_its_gradients_match_the_reference() {
    for p in &Placer::each(&gpu()) {
        for sizes in [[2, 16, 64, 40], [1, 1, 512, 1000], [3, 5, 7, 11], [0, 4, 8, 8], [2, 3, 0, 4]]
        {
            each_float!(linear(p, sizes, Activation::Relu));
        }
    }
}

#[gtest]
#[ignore = "needs a GPU"]
fn matmul_and_its_gradients_match_the_reference() {
    let shapes: [[&[usize]; 2]; 5] = [
        [&[24, 32], &[32, 16]],
        [&[3, 5, 7], &[3, 7, 9]],
        [&[2, 1, 8, 16], &[3, 16, 8]],
        [&[4, 8, 16], &[16, 1]],
        [&[1, 16], &[2, 16, 24]],
    ];
    for p in &Placer::each(&gpu()) {
        shapes.into_iter().for_each(|[a, b]| each_float!(matmul(p, a, b)));
    }
}

#[gtest]
#[ignore = "needs a GPU"]
fn a_matmul_takes_an_epilogue() -> Result<()> {
    let p = &Placer::plain(&gpu());
    let ((a, lefts), (b, rights), mut y) =
        (p.input::<bf16>(&[3, 32, 64])?, p.input(&[3, 64, 48])?, p.output(&[3, 32, 48])?);
    let ending = Ending::new(p, y.dims(), 2, Activation::Gelu)?;
    p.matmul(&*a, &*b, &ending.epilogue(), &mut *y)?;
    ending.expect(&y, &product(&lefts, &rights), p)
}

#[gtest]
#[ignore = "needs a GPU"]
fn f32_is_exact_unless_tf32_is_allowed() -> Result<()> {
    const SIZE: usize = 256;
    let (dnn, square, fine) = (gpu(), Layout::packed([SIZE, SIZE])?, 1.0 + 2f32.powi(-12));
    let identity: Vec<f32> = (0..SIZE * SIZE).map(|i| f32::from(i % (SIZE + 1) == 0)).collect();
    let (x, w) = (
        Tensor::from_host(&dnn, square, &[fine; SIZE * SIZE])?,
        Tensor::from_host(&dnn, square, &identity)?,
    );
    let mut g = Graph::new();
    let (gx, gw) = (g.input("x", &x), g.input("w", &w));
    let product = g.matmul(gx, gw)?;
    let gy = g.output::<f32>("y", product)?;
    for (tf32, expected) in [(false, fine), (true, 1.0), (false, fine)] {
        let dnn = dnn.with_options(Options::new().tf32(tf32));
        for api in ["linear", "matmul", "graph"] {
            let mut y = Guarded::output(&dnn, square)?;
            match api {
                "linear" => dnn.linear(&x, &w, &Epilogue::new(), &mut *y),
                "matmul" => dnn.matmul(&x, &w, &Epilogue::new(), &mut *y),
                _ => dnn.plan(&g)?.bind().input(gx, &x).input(gw, &w).output(gy, &mut *y).launch(),
            }?;
            expect_eq!(
                y.read()?.data.into_iter().find(|&y| y != f64::from(expected)),
                None,
                "{api}, tf32: {tf32}"
            );
        }
    }
    Ok(())
}

#[gtest]
#[ignore = "needs a GPU"]
fn exact_layers_of_many_rows_match_the_reference() -> Result<()> {
    let [plain, _, wild] = &Placer::each(&gpu());
    linear::<f32>(plain, [2, 600, 24, 40], Activation::Relu)?;
    linear::<f32>(plain, [1, 70_000, 1, 3], Activation::Identity)?;
    linear::<f64>(wild, [3, 401, 7, 1], Activation::Tanh)
}

#[gtest]
#[ignore = "needs a GPU"]
fn exact_products_of_few_rows_match_the_reference() -> Result<()> {
    for p in &Placer::each(&gpu()) {
        linear::<f32>(p, [2, 3, 1100, 37], Activation::Relu)?;
        matmul::<f32>(p, &[1, 2048], &[2048, 48])?;
        matmul::<f64>(p, &[16, 1025], &[1025, 1])?;
    }
    Ok(())
}

#[gtest]
#[ignore = "needs a GPU"]
fn an_activation_keeps_its_parameters_without_a_bias() -> Result<()> {
    let p = &Placer::plain(&gpu());
    let (a, lefts) = p.input::<f16>(&[64, 64])?;
    let (b, rights) = p.input::<f16>(&[64, 64])?;
    let (x, xs) = p.input::<f16>(&[8192, 256])?;
    let (w, ws) = p.input::<f16>(&[256, 256])?;
    let (small, large) = (product(&lefts, &rights), product(&xs, &transposed(&ws)));
    for activation in [Activation::LeakyRelu(0.2.into()), Activation::ClippedRelu(1.0.into())] {
        let epilogue = Epilogue::new().activation(activation);
        let mut c = p.output(&small.dims)?;
        let mut y = p.output(&large.dims)?;
        p.matmul(&*a, &*b, &epilogue, &mut *c)?;
        p.linear(&*x, &*w, &epilogue, &mut *y)?;
        c.expect(&small.map(|y| crate::reference::activation::apply(activation, y)), activation)?;
        y.expect(&large.map(|y| crate::reference::activation::apply(activation, y)), activation)?;
    }
    Ok(())
}
