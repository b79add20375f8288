use cudnnxx::*;
use googletest::prelude::{expect_eq, gtest};

use crate::reference::convolution_cases::cases;
use crate::support::*;

#[gtest]
#[ignore = "needs a GPU"]
fn a_replay_sees_new_inputs_and_outlives_what_it_recorded() -> Result<()> {
    let (dnn, case) = (gpu(), cases().remove(0));
    let conv = case.parameters();
    let mut x = Tensor::<f16>::zeros(&dnn, Layout::packed(&case.x)?)?;
    let (w, w_values) = Guarded::random(&dnn, Layout::packed(&case.w)?, 2)?;
    let mut y = Guarded::output(&dnn, Layout::packed(case.y())?)?;
    let step = dnn.record(|dnn| {
        let mut shortcut = Tensor::zeros(dnn, *y.layout())?;
        let mut other = Tensor::uninit(dnn, *y.layout())?;
        dnn.conv(&conv, &x, &*w, &mut shortcut)?;
        dnn.conv(&conv, &x, &*w, &mut other)?;
        dnn.conv_fused(&conv, &x, &*w, &Epilogue::new().residual(&shortcut), &mut *y)
    })?;
    expect_eq!((step.launches(), step.parallel_launches()), (4, 2));
    expect_eq!(
        y.read()?.data.iter().find(|y| !y.is_nan()),
        None,
        "recording must not run anything"
    );
    drop((w, dnn));
    for seed in 0..3 {
        let values = Array::random::<f16>(&case.x, seed);
        x.memory_mut().copy_from_host(&values.elements())?;
        step.replay()?;
        expect_close::<f16>(&y.read()?, &case.forward(&values, &w_values).map(|y| 2.0 * y), seed);
    }
    Ok(())
}

#[gtest]
#[ignore = "needs a GPU"]
fn a_branch_has_temporaries_of_its_own() -> Result<()> {
    let (dnn, layout) = (gpu(), Layout::packed([2, 999])?);
    let (x, values) = Guarded::<f32>::random(&dnn, layout, 1)?;
    for branches in [false, true] {
        let mut y = Guarded::output(&dnn, layout)?;
        let mut half = |dnn: &Cudnn, row| {
            let mut negated = Tensor::uninit(dnn, Layout::packed([1, 999])?)?;
            dnn.unary(params::UnaryOp::Neg, &x.view().narrow(0, row..row + 1)?, &mut negated)?;
            dnn.activation(Activation::Relu, &negated, &mut y.view_mut().narrow(0, row..row + 1)?)
        };
        let step = dnn.record(|dnn| {
            half(dnn, 0)?;
            if branches { dnn.branch(|dnn| half(dnn, 1)) } else { half(dnn, 1) }
        })?;
        expect_eq!(step.parallel_launches(), usize::from(branches));
        step.replay()?;
        y.expect(&values.map(|x| (-x).max(0.0)), branches)?;
    }
    Ok(())
}
