use cudnnxx::params::{BinaryOp, UnaryOp};
use cudnnxx::*;
use googletest::prelude::{expect_eq, gtest};

use crate::reference::convolution::Case;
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
    let steps = step.schedules().flat_map(|schedule| schedule.steps());
    let convolutions = steps.filter(|step| step.executor() == plan::Executor::Cudnn).count();
    expect_eq!(convolutions, 2, "nothing reads `other`");
    expect_eq!((step.launches(), step.parallel_launches()), (3, 1));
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
    let dnn = gpu();
    let layout = Layout::packed([2, 999])?;
    let (x, values) = Guarded::<f32>::random(&dnn, layout, 1)?;
    for branches in [false, true] {
        let mut y = Guarded::output(&dnn, layout)?;
        let mut half = |dnn: &Cudnn, row| {
            let mut copy = Tensor::uninit(dnn, Layout::packed([1, 999])?)?;
            let given = x.view().narrow(0, row..row + 1)?;
            planned_copy(dnn, &given, &mut copy)?;
            planned_copy(dnn, &copy, &mut y.view_mut().narrow(0, row..row + 1)?)
        };
        let step = dnn.record(|dnn| {
            half(dnn, 0)?;
            if branches { dnn.branch(|dnn| half(dnn, 1)) } else { half(dnn, 1) }
        })?;
        expect_eq!(step.parallel_launches(), usize::from(branches));
        step.replay()?;
        y.expect(&values, branches)?;
    }
    Ok(())
}

/// A launch that is not compiled with its neighbours.
fn planned_copy(dnn: &Cudnn, x: &dyn AsTensor<f32>, y: &mut dyn AsTensorMut<f32>) -> Result<()> {
    let mut g = Graph::new();
    let input = g.input("x", x);
    let output = g.output_like("y", input.into(), y)?;
    dnn.plan(&g)?.bind().input(input, x).output(output, y).launch()
}

#[gtest]
#[ignore = "needs a GPU"]
fn separate_calls_become_one_launch() -> Result<()> {
    let p = &Placer::plain(&gpu());
    let image = Layout::nhwc([2, 32, 9, 9])?;
    let (x, xs) = Guarded::<f16>::random(p, image, 1)?;
    let (w, ws) = Guarded::<f16>::random(p, Layout::nhwc([32, 32, 1, 1])?, 2)?;
    let (bias, biases) = Guarded::<f16>::random(p, Layout::nhwc([1, 32, 1, 1])?, 3)?;
    let mut y = Guarded::output(p, image)?;
    let step = p.record(|dnn| {
        let [mut product, mut biased, mut sum] =
            [x.uninit_like(dnn)?, x.uninit_like(dnn)?, x.uninit_like(dnn)?];
        dnn.conv(&Convolution::new(), &*x, &*w, &mut product)?;
        dnn.binary(BinaryOp::Add, &product, &*bias, &mut biased)?;
        dnn.binary(BinaryOp::Add, &*x, &biased, &mut sum)?;
        dnn.activation(Activation::Relu, &sum, &mut *y)
    })?;
    expect_eq!(step.launches(), 1);
    step.replay()?;
    let product = Case::new(&xs.dims, &ws.dims, 0, 1, 1).forward(&xs, &ws);
    let biases = biases.stretched(&xs.dims);
    let expected =
        Array::from_fn(&xs.dims, |at| (product.at(at) + biases.at(at) + xs.at(at)).max(0.0));
    expect_close::<f16>(&y.read()?, &expected, "y");
    Ok(())
}

#[gtest]
#[ignore = "needs a GPU"]
fn views_state_and_other_launches_keep_their_order() -> Result<()> {
    let dnn = &gpu();
    let layout = Layout::packed([2, 3])?;
    let upload = |numbers: [f32; 6]| Tensor::from_host(dnn, layout, &numbers);
    let mut a = upload([1.0, 2.0, 3.0, 4.0, 5.0, 6.0])?;
    let mut b = upload([10.0, 20.0, 30.0, 40.0, 50.0, 60.0])?;
    let mut total = upload([0.0; 6])?;
    let mut escaped = None;
    let step = dnn.record(|dnn| {
        // The two swap, and `b` is negated on the way.
        let mut old = a.uninit_like::<f32>(dnn)?;
        dnn.copy(&a, &mut old)?;
        dnn.unary(UnaryOp::Neg, &b, &mut a)?;
        dnn.copy(&old.view().reshape([6])?, &mut b.view_mut().reshape([6])?)?;
        let mut seen = a.uninit_like(dnn)?;
        planned_copy(dnn, &a, &mut seen)?;
        // Each row is written apart, and then the whole is read.
        for row in 0..2 {
            let other = seen.view().narrow(0, 1 - row..2 - row)?;
            dnn.copy(&other, &mut old.view_mut().narrow(0, row..row + 1)?)?;
        }
        dnn.copy::<f32, f32>(&old, &mut Destination::add_to(&mut total))?;
        let mut turned = Tensor::<f32>::uninit(dnn, Layout::packed([3, 2])?)?;
        dnn.copy(&total.view().transpose(0, 1)?, &mut turned)?;
        escaped = Some(turned);
        Ok::<_, Error>(())
    })?;
    (0..2).try_for_each(|_| step.replay())?;
    expect_eq!(a.to_host()?, [-1.0, -2.0, -3.0, -4.0, -5.0, -6.0]);
    expect_eq!(b.to_host()?, [-10.0, -20.0, -30.0, -40.0, -50.0, -60.0]);
    expect_eq!(escaped.unwrap().to_host()?, [-44.0, -11.0, -55.0, -22.0, -66.0, -33.0]);
    Ok(())
}

/// A stored plan is found by the same key.
#[gtest]
#[ignore = "needs a GPU"]
fn a_recorded_call_has_the_plan_that_it_has_alone() -> Result<()> {
    let dnn = &gpu();
    let zeros = |layout: Result<Layout>| Tensor::<f16>::zeros(dnn, layout?);
    let x = zeros(Layout::nhwc([2, 32, 8, 8]))?;
    let w = zeros(Layout::nhwc([32, 32, 1, 1]))?;
    let bias = zeros(Layout::packed([32]))?;
    let q = zeros(Layout::packed([2, 2, 64, 32]))?;
    let scores = zeros(Layout::packed([1, 2, 64, 64]))?;
    let lengths = indices::Lengths::new(dnn, params::LengthsSpec::padded(2, 64), &[64, 20])?;
    let mut y = x.uninit_like(dnn)?;
    let mut statistics = Tensor::uninit(dnn, Layout::packed([2, 2, 64, 1])?)?;
    let [mut o, mut dq, mut dk, mut dv] = [0; 4].map(|_| q.uninit_like(dnn).unwrap());
    let mut layers = |dnn: &Cudnn| {
        let epilogue = Epilogue::new().bias(&bias).residual(&x).activation(Activation::Relu);
        dnn.conv_fused(&Convolution::new(), &x, &w, &epilogue, &mut y)?;
        let inputs =
            ops::AttentionInputs::new(&q, &q, &q).bias(&scores).lengths(&lengths, &lengths);
        dnn.attention(&Attention::new(), &inputs, &mut o, Some(&mut statistics))?;
        let gradients =
            ops::AttentionGradients { dq: &mut dq, dk: &mut dk, dv: &mut dv, dbias: None };
        dnn.attention_backward(&Attention::new(), &inputs, (&o, &statistics), &q, gradients)
    };
    layers(dnn)?;
    expect_eq!(dnn.plan_statistics().planned, 3);
    dnn.record(layers)?;
    expect_eq!(dnn.plan_statistics().planned, 3);
    Ok(())
}
