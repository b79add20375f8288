//! Tuning, planning in parallel, the plan store and the kernel cache.

use std::fs;
use std::time::Duration;

use cudnnxx::plan::Tuning;
use cudnnxx::*;
use googletest::prelude::{expect_eq, expect_that, expect_true, gt, gtest, le};

use crate::attention::one_call::{self, Extras};
use crate::ops::{convolution, elementwise, norm};
use crate::reference::convolution::Case;
use crate::reference::{attention, norm::Kind};
use crate::support::*;

const BRIEF: Tuning = Tuning::within(Duration::from_millis(300));

fn placer(options: Options) -> Placer {
    Placer::new(&gpu().with_options(options), STYLES[1], 0)
}

fn case() -> Case {
    Case::new(&[2, 32, 12, 12], &[32, 32, 3, 3], 1, 1, 1)
}

#[gtest]
#[ignore = "needs a GPU"]
fn tuned_plans_are_right_and_touch_nothing_of_the_callers() -> Result<()> {
    for tuning in
        [BRIEF, BRIEF.with_host_cost(), Tuning::within(Duration::from_secs(1)).with_knobs()]
    {
        let p = placer(Options::new().tuning(tuning).runtime_compilation(false));
        convolution::forward::<f16>(&p, &case(), Some(Activation::Relu))?;
        convolution::backward::<f32>(&p, &case())?;
        expect_that!(p.plan_statistics().timed, gt(p.plan_statistics().planned));
        expect_eq!(p.plan_statistics().rejected, 0);
    }
    // Running statistics would show each extra launch.
    norm::check::<f16, f32>(
        &placer(Options::new().tuning(BRIEF)),
        &crate::reference::norm::Case::new(Kind::Batch, &[4, 16, 6, 6]),
    )
}

#[gtest]
#[ignore = "needs a GPU"]
fn a_small_convolution_is_right_after_its_knobs_are_turned() -> Result<()> {
    let tuning = Tuning::within(Duration::from_secs(4)).with_knobs().with_host_cost();
    let p = placer(Options::new().tuning(tuning));
    let case = Case::new(&[1, 128, 14, 14], &[64, 128, 3, 3], 1, 1, 1);
    convolution::forward::<f16>(&p, &case, Some(Activation::Relu))?;
    expect_that!(p.plan_statistics().timed, gt(1));
    expect_eq!(p.plan_statistics().rejected, 0);
    Ok(())
}

#[gtest]
#[ignore = "needs a GPU"]
fn tuning_keeps_to_the_workspace_limit_and_frees_its_scratch() -> Result<()> {
    alone(|| {
        let (dnn, conv, layout) =
            (gpu(), Convolution::new().padding([1, 1]), Layout::nchw([32, 256, 128, 128])?);
        let (x, w, mut y) = (
            Tensor::<f32>::zeros(&dnn, layout)?,
            Tensor::zeros(&dnn, Layout::nchw([256, 256, 3, 3])?)?,
            Tensor::zeros(&dnn, layout)?,
        );
        let tensors = dnn.device().memory_usage()?.allocated;
        for limit in [0, 32 << 20] {
            dnn.with_options(Options::new().tuning(BRIEF).workspace_limit(limit))
                .conv(&conv, &x, &w, &mut y)?;
            let usage = dnn.device().memory_usage()?;
            expect_that!(usage.allocated, le(tensors + limit));
            expect_that!(usage.peak, le(2 * tensors + limit));
        }
        Ok(())
    })
}

#[gtest]
#[ignore = "needs a GPU"]
fn graphs_are_planned_in_parallel_with_progress() -> Result<()> {
    let (p, case) = (placer(Options::new().tuning(BRIEF)), case());
    let ((x, xs), (w, ws)) = (p.input::<f16>(&case.x)?, p.input::<f16>(&case.w)?);
    let (mut graphs, mut handles) = (vec![Graph::new()], Vec::new());
    for factor in [1f32, 2.0, 3.0, 2.0] {
        let mut g = Graph::new();
        let (gx, gw, scale) = (g.input("x", &*x), g.input("w", &*w), g.constant(factor));
        let t = g.conv(&case.parameters(), gx, gw)?;
        let t = g.mul(t, scale)?;
        handles.push((gx, gw, g.output::<f16>("y", t)?, factor));
        graphs.push(g);
    }
    let mut progress = Vec::new();
    let mut plans = p.plan_all(&graphs, |done| progress.push(done));
    expect_eq!((progress, p.plan_statistics().planned), (vec![1, 2, 3, 4, 5], 3));
    expect_error(plans.remove(0), &["no output"]);
    for (plan, (gx, gw, gy, factor)) in plans.into_iter().zip(handles) {
        let mut y = p.output(&case.y())?;
        plan?.bind().input(gx, &*x).input(gw, &*w).output(gy, &mut *y).launch()?;
        y.expect(&case.forward(&xs, &ws).map(|y| y * f64::from(factor)), factor)?;
    }
    Ok(())
}

/// How many plans a new handle had to make, and how many it restored.
fn convolve(options: Options) -> Result<(usize, usize)> {
    let p = placer(options);
    convolution::forward::<f16>(&p, &case(), Some(Activation::Relu))?;
    Ok((p.plan_statistics().planned, p.plan_statistics().restored))
}

#[gtest]
#[ignore = "needs a GPU"]
fn a_second_process_restores_compiled_plans() -> Result<()> {
    let run = |store: &str| -> Result<_> {
        let p = Placer::plain(&gpu().with_options(Options::new().plan_store(store)));
        one_call::check::<f16>(
            &p,
            &attention::Case::new(1, [2, 2], [70, 70], 32),
            &Extras::default(),
        )?;
        elementwise::activation::<f16>(&p, &[8, 64], Activation::Gelu)?;
        Ok((p.plan_statistics().planned, p.plan_statistics().restored))
    };
    if let Some(store) = child_scenario() {
        expect_eq!(run(&store)?, (0, 4));
    } else {
        let store = tempfile::tempdir().unwrap();
        expect_eq!(run(store.path().to_str().unwrap())?, (4, 0));
        expect_success(&run_child(store.path().to_str().unwrap(), |_| {}));
    }
    Ok(())
}

#[gtest]
#[ignore = "needs a GPU"]
fn a_damaged_or_unwritable_store_fails_nothing() -> Result<()> {
    let store = tempfile::tempdir().unwrap();
    let options = Options::new().plan_store(store.path());
    expect_eq!((convolve(options.clone())?, convolve(options.clone())?), ((1, 0), (0, 1)));
    let file = fs::read_dir(store.path().join("v1")).unwrap().next().unwrap().unwrap().path();
    let whole = fs::read(&file).unwrap();
    fs::write(&file, &whole[..whole.len() / 2]).unwrap();
    expect_eq!((convolve(options.clone())?, convolve(options.clone())?), ((1, 0), (0, 1)));
    expect_eq!(convolve(options.deterministic(true))?, (1, 0));
    expect_eq!(convolve(Options::new().plan_store(file.join("under a file")))?, (1, 0));
    Ok(())
}

#[gtest]
#[ignore = "needs a GPU"]
fn the_kernel_cache_serves_new_shapes() -> Result<()> {
    let p = Placer::plain(&gpu().with_options(Options::new().kernel_cache(true)));
    for [m, k, n] in [[64, 64, 64], [80, 128, 72], [300, 40, 256], [7, 9, 5]] {
        let ((a, lefts), (b, rights), mut y) =
            (p.input::<f16>(&[2, m, k])?, p.input(&[2, k, n])?, p.output(&[2, m, n])?);
        let ending = convolution::Ending::new(&p, y.dims(), 2, Activation::Gelu)?;
        p.matmul(&*a, &*b, &ending.epilogue(), &mut *y)?;
        ending.expect(&y, &crate::reference::dense::matmul(&lefts, &rights), [m, k, n])?;
    }
    // cuDNN's cache would give these the kernel of another shape.
    [16, 20].into_iter().try_for_each(|tokens| {
        one_call::check::<f16>(
            &p,
            &attention::Case::new(1, [2, 2], [tokens; 2], 32),
            &Extras::default(),
        )
    })
}

#[gtest]
#[ignore = "needs a GPU"]
fn tuning_compiles_large_elementwise_work_and_pooling() -> Result<()> {
    let (p, dims) =
        (&placer(Options::new().tuning(Tuning::within(Duration::ZERO))), &[4, 64, 65, 64]);
    elementwise::activation::<f16>(p, dims, Activation::Relu)?;
    elementwise::binary::<f16>(p, [dims, &[64, 1, 1], dims], params::BinaryOp::Sub)?;
    for mode in [params::PoolingMode::Max, params::PoolingMode::AverageExcludingPadding] {
        crate::ops::pooling::pool::<f16>(
            p,
            &crate::reference::pooling::Case {
                x: dims.to_vec(),
                mode,
                size: 3,
                stride: 2,
                padding: 1,
            },
        )?;
    }
    expect_eq!(p.plan_statistics().planned, 7);
    Ok(())
}

#[gtest]
#[ignore = "needs a GPU"]
fn tuning_compiles_softmax_of_long_rows() -> Result<()> {
    let options = Options::new().tuning(Tuning::within(Duration::ZERO));
    let (p, dims) = (&Placer::plain(&gpu().with_options(options)), &[3, 19, 20_008]);
    for log in [false, true] {
        crate::ops::pooling::softmax::<bf16>(p, dims, Some(2), log)?;
    }
    expect_eq!(p.plan_statistics().planned, 5);

    let mut xs = p.values::<f32>(dims).map(|x| x * 8.0 - 1000.0);
    xs.data[..2000].fill(f64::NEG_INFINITY);
    xs.data[30_000] = f64::NAN;
    let (x, mut y) = (p.holding::<f32>(&xs)?, p.output::<f32>(dims)?);
    p.softmax(&params::Softmax::over(2), &*x, &mut *y)?;
    y.expect(
        &crate::reference::dense::log_softmax(&x.read()?, &[3, 19, 1]).map(f64::exp),
        "extremes",
    )
}

#[gtest]
#[ignore = "needs a GPU"]
fn a_recording_may_tune() -> Result<()> {
    let (p, case) = (placer(Options::new().tuning(BRIEF)), case());
    let ((x, xs), (w, ws), mut y) =
        (p.input::<f16>(&case.x)?, p.input(&case.w)?, p.output(&case.y())?);
    let step = p.record(|dnn| dnn.conv(&case.parameters(), &*x, &*w, &mut *y))?;
    step.replay()?;
    expect_true!(step.launches() == 1 && p.plan_statistics().timed > 1);
    y.expect(&case.forward(&xs, &ws), "replayed")
}

#[gtest]
fn engines_that_narrow_sums_are_used_only_on_request() -> Result<()> {
    let (mut g, nhwc) = (Graph::new(), |dims| Layout::nhwc(dims).map(TensorSpec::new::<f16>));
    let x = g.input_spec::<f16>("x", nhwc([128, 3, 224, 224])?)?;
    let w = g.input_spec::<f16>("w", nhwc([64, 3, 7, 7])?)?;
    let bias = g.input_spec::<f16>("bias", nhwc([1, 64, 1, 1])?)?;
    let t = g.conv(&Convolution::new().padding([3, 3]).stride([2, 2]), x, w)?;
    let t = g.add(t, bias)?;
    let t = g.relu(t)?;
    g.output::<f16>("y", t)?;
    for allowed in [false, true] {
        let engines =
            plan::DeviceProfile::h100()?.engines(&g, &Options::new().narrow_sums(allowed))?;
        let narrows =
            |engine: &plan::Engine| engine.notes().contains(&plan::Note::ReducedPrecisionReduction);
        expect_eq!(engines.iter().any(narrows), allowed);
    }
    Ok(())
}

#[gtest]
#[ignore = "needs a GPU"]
fn a_tuned_bf16_average_pool_stays_inside_its_tensors() -> Result<()> {
    let mode = params::PoolingMode::Average;
    let case = crate::reference::pooling::Case {
        x: vec![8, 64, 48, 48],
        mode,
        size: 2,
        stride: 2,
        padding: 0,
    };
    crate::ops::pooling::pool::<bf16>(&placer(Options::new().tuning(BRIEF)), &case)
}
