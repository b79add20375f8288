//! Inputs on which other wrappers' convolutions have gone wrong.

use cudnnxx::*;
use googletest::prelude::{expect_eq, expect_that, gtest, le};

use super::convolution::forward;
use crate::reference::activation::apply;
use crate::reference::convolution::Case;
use crate::support::*;

fn check(dnn: &Cudnn, case: &Case, layout: Layout, shift: usize) -> Result<()> {
    let (p, values) = (Placer::new(dnn, STYLES[1], 0), Array::random::<f16>(&case.x, 1));
    let (x, (w, ws), mut y) = (
        Guarded::<f16>::shifted(dnn, layout, shift, Some(&values))?,
        p.input(&case.w)?,
        p.output(&case.y())?,
    );
    dnn.conv(&case.parameters(), &*x, &*w, &mut *y)?;
    y.expect(&case.forward(&values, &ws), (layout, shift))
}

#[gtest]
#[ignore = "needs a GPU"]
fn the_stride_of_a_size_one_dim_changes_nothing() -> Result<()> {
    let (dnn, case) = (gpu(), Case::new(&[2, 8, 1, 16], &[8, 8, 1, 3], 0, 1, 1));
    [0, 1, 8, 128, 999].into_iter().try_for_each(|stride| {
        check(&dnn, &case, Layout::strided(&case.x, [128, 1, stride, 8])?, 0)
    })
}

#[gtest]
#[ignore = "needs a GPU"]
fn a_misaligned_view_does_not_reuse_the_aligned_plan() -> Result<()> {
    let (dnn, case) = (gpu(), Case::new(&[2, 64, 16, 16], &[8, 64, 3, 3], 1, 1, 1));
    [0, 1, 0]
        .into_iter()
        .try_for_each(|shift| check(&dnn, &case, Layout::channels_last(&case.x)?, shift))
}

#[gtest]
#[ignore = "needs a GPU"]
fn a_filter_stretched_by_a_zero_stride_is_read_as_it_looks() -> Result<()> {
    let dnn = gpu();
    let x = Tensor::from_host(&dnn, Layout::packed([1, 1, 3])?, &[1f64; 3])?;
    let w = Tensor::from_host(&dnn, Layout::packed([1, 1, 1])?, &[1.0])?.broadcast_to([1, 1, 2])?;
    let mut y = Guarded::output(&dnn, Layout::packed([1, 1, 2])?)?;
    dnn.conv(&Convolution::new(), &x, &w, &mut *y)?;
    expect_eq!(y.read()?.data, [2.0, 2.0]);
    Ok(())
}

#[gtest]
#[ignore = "needs a GPU"]
fn nan_survives_a_fused_relu() {
    fn check<T: Float>(p: &Placer) -> Result<()> {
        let case = Case::new(&[2, 32, 7, 7], &[16, 32, 1, 1], 0, 1, 1);
        let mut values = p.values::<T>(&case.x);
        values.data[5] = f64::NAN;
        let (x, (w, ws), mut y) =
            (p.holding::<T>(&values)?, p.input(&case.w)?, p.output(&case.y())?);
        let bias = Tensor::zeros(&**p, Layout::packed([16])?)?;
        p.conv_fused(
            &case.parameters(),
            &*x,
            &*w,
            &Epilogue::new().bias(&bias).activation(Activation::Relu),
            &mut *y,
        )?;
        y.expect(&case.forward(&values, &ws).map(|y| apply(Activation::Relu, y)), p)
    }
    Placer::each(&gpu()).iter().for_each(|p| each_float!(check(p)));
}

#[gtest]
#[ignore = "needs a GPU"]
fn thousands_of_groups_are_one_plan() -> Result<()> {
    let p = Placer::plain(&gpu());
    forward::<f16>(&p, &Case::new(&[1, 2048, 19], &[2048, 1, 3], 1, 1, 1), None)?;
    expect_eq!(p.plan_statistics().planned, 0, "a depthwise convolution is generated");
    forward::<f16>(&p, &Case::new(&[1, 4096, 19], &[4096, 2, 3], 1, 1, 1), None)?;
    expect_eq!(p.plan_statistics().planned, 1);
    expect_that!(p.workspace_size(), le(1 << 20));
    Ok(())
}
