use cudnnxx::*;
use googletest::prelude::{expect_eq, gtest};

use crate::support::*;

fn convolve(dnn: &Cudnn, side: usize) -> Result<()> {
    let x = Tensor::<f16>::zeros(dnn, Layout::nhwc([1, 8, side, side])?)?;
    let w = Tensor::zeros(dnn, Layout::nhwc([8, 8, 1, 1])?)?;
    dnn.conv(&Convolution::new(), &x, &w, &mut Tensor::uninit(dnn, *x.layout())?)
}

#[gtest]
#[ignore = "needs a GPU"]
fn a_second_cycle_of_shapes_plans_nothing() -> Result<()> {
    let dnn = gpu();
    for _ in 0..2 {
        (4..9).try_for_each(|side| convolve(&dnn, side))?;
        expect_eq!(dnn.plan_statistics().planned, 5);
    }
    Ok(())
}

#[gtest]
#[ignore = "needs a GPU"]
fn the_cache_is_bounded() -> Result<()> {
    let dnn = gpu();
    dnn.set_cache_capacity(3.try_into().unwrap());
    (4..12).chain([4]).try_for_each(|side| convolve(&dnn, side))?;
    expect_eq!((dnn.plan_statistics().planned, dnn.plan_statistics().cached), (9, 3));
    Ok(())
}
