//! What fuses, on which executor, and in how much memory.

use cudnnxx::graph::Value;
use cudnnxx::params::{Reduction, UnaryOp};
use cudnnxx::plan::Executor::{self, CublasLt, Cudnn, Generated};
use cudnnxx::plan::{DeviceProfile, Schedule, Step};
use cudnnxx::{Activation, Convolution, Graph, Layout, Norm, Options, Result, TensorSpec, f16};
use googletest::prelude::{contains_substring, expect_eq, expect_that, expect_true, gtest, le};

use crate::reference::dense;
use crate::support::*;

fn rows(g: &mut Graph, dims: &[usize]) -> Result<Value> {
    Ok(g.input_spec::<f16>("rows", TensorSpec::new::<f16>(Layout::packed(dims)?))?.into())
}

fn image(g: &mut Graph, dims: [usize; 4]) -> Result<Value> {
    super::building::nhwc(g, "image", dims).map(Value::from)
}

/// The schedule of a graph whose `f16` output is what `build` gives.
fn schedule(build: impl FnOnce(&mut Graph) -> Result<Value>) -> Result<Schedule> {
    let mut g = Graph::new();
    let result = build(&mut g)?;
    g.output::<f16>("y", result)?;
    DeviceProfile::h100()?.schedule(&g, &Options::new())
}

fn executors(schedule: &Schedule) -> Vec<Executor> {
    schedule.steps().iter().map(Step::executor).collect()
}

fn biased_convolution(g: &mut Graph, x: Value, filter: [usize; 4], groups: usize) -> Result<Value> {
    let w = image(g, filter)?;
    let bias = image(g, [1, filter[0], 1, 1])?;
    let product = g.conv(&Convolution::new().padding([filter[2] / 2; 2]).groups(groups), x, w)?;
    g.add(product, bias)
}

#[gtest]
fn a_convolution_fuses_only_what_is_proven() -> Result<()> {
    let block = |groups: usize, activation| {
        let schedule = schedule(|g| {
            let x = image(g, [8, 64, 14, 14])?;
            let t = biased_convolution(g, x, [64, 64 / groups, 3, 3], groups)?;
            let t = g.add(x, t)?;
            g.activation(activation, t)
        });
        schedule.map(|schedule| executors(&schedule))
    };
    expect_eq!(block(1, Activation::Relu)?, [Cudnn]);
    expect_eq!(block(4, Activation::Relu)?, [Cudnn, Generated]);
    // A depthwise filter is turned, and then the rest is one kernel.
    expect_eq!(block(64, Activation::Relu)?, [Generated; 2]);
    for activation in
        [Activation::RELU6, Activation::SILU, Activation::Gelu, Activation::LeakyRelu(0.2.into())]
    {
        expect_eq!(block(1, activation)?, [Cudnn, Generated], "{activation:?}");
    }
    Ok(())
}

#[gtest]
fn products_of_matrices_and_of_single_pixels_run_on_cublaslt() -> Result<()> {
    let linear = schedule(|g| {
        let [x, w, bias, residual] = [
            rows(g, &[3, 32, 512])?,
            rows(g, &[1, 512, 1000])?,
            rows(g, &[1, 1, 1000])?,
            rows(g, &[3, 32, 1000])?,
        ];
        let t = g.matmul(x, w)?;
        let t = g.add(t, bias)?;
        g.add(t, residual)
    })?;
    let gate = schedule(|g| {
        let x = image(g, [4, 960, 1, 1])?;
        biased_convolution(g, x, [240, 960, 1, 1], 1)
    })?;
    expect_eq!([executors(&linear), executors(&gate)], [[CublasLt]; 2]);
    expect_eq!([linear.workspace_size(), gate.workspace_size()], [0; 2]);
    Ok(())
}

#[gtest]
fn a_product_is_rounded_only_on_its_way_to_its_own_type() -> Result<()> {
    let bytes_of_each = |after: fn(&mut Graph, Value) -> Result<Value>| {
        let schedule = schedule(|g| {
            let x = rows(g, &[64, 64])?;
            let product = g.matmul(x, x)?;
            after(g, product)
        });
        schedule.map(|schedule| schedule.workspace_size() / (64 * 64))
    };
    expect_eq!(bytes_of_each(|g, t| g.activation(Activation::Gelu, t))?, 2);
    expect_eq!(bytes_of_each(|g, t| g.unary(UnaryOp::Exp, t))?, 4);
    expect_eq!(bytes_of_each(|g, t| g.reduce(Reduction::Sum, t, [1]))?, 4);
    Ok(())
}

#[gtest]
fn a_residual_a_norm_and_an_activation_are_one_pass() -> Result<()> {
    let schedule = schedule(|g| {
        let [x, residual, scale] =
            [rows(g, &[512, 1024])?, rows(g, &[512, 1024])?, rows(g, &[1, 1024])?];
        let sum = g.add(x, residual)?;
        let normalized = g.norm(&Norm::layer(1), sum, scale, None)?;
        g.output::<f16>("sum", sum)?;
        g.activation(Activation::SILU, normalized.y)
    })?;
    expect_eq!(executors(&schedule), [Generated]);
    expect_eq!(schedule.steps()[0].bytes_moved(), 2 * (4 * 512 + 1) * 1024);
    let text = schedule.to_string();
    for part in [
        "0: generated: Add, ",
        "reads rows: f16 [512, 1024]",
        "writes sum: f16",
        "0 bytes of workspace",
    ] {
        expect_that!(text, contains_substring(part));
    }
    Ok(())
}

#[gtest]
fn branches_write_into_their_concatenation_side_by_side() -> Result<()> {
    let schedule = schedule(|g| {
        let x = rows(g, &[64, 128])?;
        let mut branch = || rows(g, &[128, 32]).and_then(|w| g.matmul(x, w));
        let parts = [branch()?, branch()?, branch()?];
        g.concat(&parts, 1)
    })?;
    expect_eq!((executors(&schedule), schedule.workspace_size()), (vec![CublasLt; 3], 0));
    expect_true!(schedule.steps().iter().all(|step| step.after().is_empty()));
    Ok(())
}

#[gtest]
fn a_graph_of_100_000_values_reuses_its_buffers() -> Result<()> {
    const LAYERS: usize = 20_000;
    let schedule = schedule(|g| {
        let w = rows(g, &[64, 64])?;
        (0..LAYERS).try_fold(w, |x, _| {
            let bias = rows(g, &[1, 64])?;
            let t = g.matmul(x, w)?;
            let t = g.add(t, bias)?;
            let t = g.activation(Activation::Tanh, t)?;
            g.cast::<f16>(t)
        })
    })?;
    expect_eq!(schedule.steps().len(), 2 * LAYERS);
    expect_that!(schedule.workspace_size(), le(2 * 2 * 64 * 64));
    Ok(())
}

#[gtest]
#[ignore = "needs a GPU"]
fn a_plan_and_a_replay_time_their_steps() -> Result<()> {
    let p = &Placer::plain(&gpu());
    let (x, xs) = p.input::<f16>(&[96, 96])?;
    let mut y = p.output::<f16>(&xs.dims)?;
    let mut g = Graph::new();
    let gx = g.input("x", &*x);
    let t = g.matmul(gx, gx)?;
    let t = g.unary(UnaryOp::Abs, t)?;
    let gy = g.output("y", t)?;
    let plan = p.plan(&g)?;
    let profile = DeviceProfile::of(p.device())?.schedule(&g, p.options())?;
    expect_eq!(executors(plan.schedule()), executors(&profile));

    let times = plan.bind().output(gy, &mut *y).input(gx, &*x).time()?;
    expect_true!(times.len() == 2 && times.iter().all(|time| !time.is_zero()), "{times:?}");
    y.expect(&dense::matmul(&xs, &xs).map(f64::abs), "timed")?;

    let mut z = p.output::<f16>(&xs.dims)?;
    let replay = p.record(|dnn| {
        plan.bind().input(gx, &*x).output(gy, &mut *y).launch()?;
        dnn.unary(UnaryOp::Neg, &*y, &mut *z)
    })?;
    for _ in 0..2 {
        let times = replay.time()?;
        expect_true!(
            matches!(times[..], [("plan", a), ("pointwise", b)] if !a.is_zero() && !b.is_zero()),
            "{times:?}"
        );
    }
    z.expect(&dense::matmul(&xs, &xs).map(|x| -x.abs()), "replayed")
}

#[gtest]
#[ignore = "needs a GPU"]
fn an_unchecked_plan_is_one_fusion_of_cudnns() -> Result<()> {
    let p = &Placer::plain(&gpu());
    let (x, xs) = p.input::<f16>(&[2, 64, 64])?;
    let (w, ws) = p.input::<f16>(&[2, 64, 64])?;
    let mut y = p.output::<f16>(&xs.dims)?;
    let mut g = Graph::new();
    let [gx, gw] = [g.input("x", &*x), g.input("w", &*w)];
    let t = g.matmul(gx, gw)?;
    let t = g.unary(UnaryOp::Abs, t)?;
    let gy = g.output("y", t)?;
    // SAFETY: a packed, aligned `f16` matmul with one pointwise operation is cuDNN's plainest fusion.
    let plan = unsafe { p.plan_unchecked(&g) }?;
    expect_eq!(executors(plan.schedule()), [Cudnn]);
    plan.bind().input(gx, &*x).input(gw, &*w).output(gy, &mut *y).launch()?;
    y.expect(&dense::matmul(&xs, &ws).map(f64::abs), "unchecked")
}
