use cudnnxx::*;
use googletest::prelude::{expect_eq, gtest};

use crate::reference::convolution::Case;
use crate::support::*;

fn check<T: Float>(
    dnn: &Cudnn,
    [batch, rows, inputs, outputs]: [usize; 4],
    transposed: bool,
) -> Result<()> {
    let (x, x_values) = Guarded::<T>::random(dnn, Layout::packed([batch, rows, inputs])?, 1)?;
    let stored = Layout::packed([inputs, outputs])?.transpose(0, 1)?;
    let (w, w_values) = Guarded::random(
        dnn,
        if transposed { stored } else { Layout::packed([outputs, inputs])? },
        2,
    )?;
    let (bias, bias_values) = Guarded::random(dnn, Layout::packed([outputs])?, 3)?;
    let mut y = Guarded::output(dnn, Layout::packed([batch, rows, outputs])?)?;
    dnn.linear(&*x, &*w, &Epilogue::new().bias(&*bias).activation(Activation::Relu), &mut *y)?;

    let case = Case::new(&[batch * rows, inputs, 1], &[outputs, inputs, 1], 0, 1, 1);
    let bias_values = Array { dims: case.bias(), ..bias_values };
    let expected =
        case.forward(&x_values, &w_values).zip(&bias_values, |y, bias| (y + bias).max(0.0));
    expect_close::<T>(
        &y.read()?,
        &Array { dims: y.dims().to_vec(), ..expected },
        (case, transposed),
    );
    Ok(())
}

#[gtest]
#[ignore = "needs a GPU"]
fn linear_matches_the_reference() {
    let dnn = gpu();
    for sizes in [[2, 16, 64, 40], [1, 1, 512, 1000], [3, 5, 7, 11], [0, 4, 8, 8]] {
        for transposed in [false, true] {
            each_float!(check(&dnn, sizes, transposed));
        }
    }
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
    let mut y = Tensor::uninit(&dnn, square)?;
    for (tf32, expected) in [(false, fine), (true, 1.0), (false, fine)] {
        dnn.with_options(Options::new().tf32(tf32)).linear(&x, &w, &Epilogue::new(), &mut y)?;
        expect_eq!(y.to_host()?.into_iter().find(|&y| y != expected), None, "tf32: {tf32}");
    }
    Ok(())
}
