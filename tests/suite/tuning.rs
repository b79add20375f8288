//! Tuning, planning in parallel, the plan store and the reuse of kernels.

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
    expect_eq!((progress, p.plan_statistics().planned), (vec![1, 2, 3, 4, 5], 1));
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
        elementwise::activation::<f16>(&p, &[8, 63], Activation::Softplus(2.0.into()))?;
        let statistics = p.plan_statistics();
        Ok((statistics.planned, statistics.restored, statistics.compiled > 0))
    };
    if let Some(store) = child_scenario() {
        expect_eq!(run(&store)?, (0, 2, false));
    } else {
        let store = tempfile::tempdir().unwrap();
        expect_eq!(run(store.path().to_str().unwrap())?, (2, 0, true));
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
fn new_lengths_reuse_compiled_kernels() -> Result<()> {
    type Operation = fn(&Cudnn, &Tensor<bf16>, &Tensor<bf16>, &mut Tensor<bf16>) -> Result<()>;
    let operations: [(&str, Operation); 5] = [
        ("GELU", |dnn, x, _, y| dnn.activation(Activation::Gelu, x, y)),
        ("bias", |dnn, x, row, y| dnn.binary(params::BinaryOp::Add, x, row, y)),
        ("softmax", |dnn, x, _, y| dnn.softmax(&params::Softmax::over(1), x, y)),
        ("RMS norm", |dnn, x, row, y| {
            dnn.norm(&Norm::rms(1), x, ops::Affine::scale(row), ops::Statistics::none(), y)
        }),
        ("sum", |dnn, x, _, y| {
            let mut sums = Tensor::<f32>::uninit(dnn, Layout::packed([y.layout().dims()[0], 1])?)?;
            dnn.reduce(params::Reduction::Sum, x, &mut sums)
        }),
    ];
    let mut random = fastrand::Rng::with_seed(7);
    for ((name, operation), varied) in
        operations.into_iter().flat_map(|operation| [(operation, 0), (operation, 1)])
    {
        let dnn = &gpu();
        for _ in 0..1000 {
            let mut dims = [48, 1024];
            dims[varied] = random.usize(1..20_000);
            let x = Tensor::zeros(dnn, Layout::packed(dims)?)?;
            let row = Tensor::zeros(dnn, Layout::packed([dims[1]])?)?;
            operation(dnn, &x, &row, &mut Tensor::uninit(dnn, *x.layout())?)?;
        }
        dnn.synchronize()?;
        expect_that!(dnn.plan_statistics().compiled, le(4), "{name}, varying dim {varied}");
        expect_eq!(dnn.plan_statistics().planned, 0);
    }
    Ok(())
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
