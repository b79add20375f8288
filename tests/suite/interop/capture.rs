//! A framework's own work inside our recordings, and our work inside its captures.

use std::sync::Arc;

use cudarc::driver::sys::{CUgraphInstantiate_flags, CUstreamCaptureMode};
use cudarc::driver::{CudaContext, CudaGraph, CudaStream, LaunchConfig, PushKernelArg, result};
use cudnnxx::params::UnaryOp;
use cudnnxx::*;
use googletest::prelude::{contains_substring, expect_eq, expect_that, gtest};

use crate::reference::convolution::Case;
use crate::support::*;

const TRIPLE: &str = r#"extern "C" __global__ void triple(const float* x, float* y) {
    if (threadIdx.x < 64) y[threadIdx.x] = 3 * x[threadIdx.x];
}"#;

fn streams() -> [Arc<CudaStream>; 3] {
    let context = CudaContext::new(0).unwrap();
    [context.new_stream().unwrap(), context.per_thread_stream(), context.default_stream()]
}

#[gtest]
#[ignore = "needs a GPU"]
fn own_kernels_and_copies_join_a_recording_in_order() -> anyhow::Result<()> {
    for stream in streams() {
        let dnn = Cudnn::on_cudarc(&stream)?;
        let module = stream.context().load_module(cudarc::nvrtc::compile_ptx(TRIPLE)?)?;
        let kernel = module.load_function("triple")?;
        let layout = Layout::packed([64])?;
        let mut x = Tensor::<f32>::zeros(&dnn, layout)?;
        let mut y = Guarded::<f32>::output(&dnn, layout)?;
        let launches = stream.cu_stream().addr() > 1;
        let step = dnn.record(|dnn| -> anyhow::Result<()> {
            let mut negated = Tensor::uninit(dnn, layout)?;
            let mut copied = Tensor::<f32>::uninit(dnn, layout)?;
            dnn.unary(UnaryOp::Neg, &x, &mut negated)?;
            let mut work = dnn.own_work();
            let (from, to) = (work.input(&negated)?, work.output(&mut copied)?);
            // SAFETY: both tensors have 256 bytes.
            unsafe {
                work.enqueue(|raw| {
                    anyhow::Ok(result::memcpy_dtod_async(to, from, 256, raw.cast())?)
                })
            }?;
            drop(negated);
            if launches {
                let mut tripled = Tensor::uninit(dnn, layout)?;
                let mut work = dnn.own_work();
                let (from, to) = (work.input(&copied)?, work.output(&mut tripled)?);
                work.keep(kernel.clone());
                let mut launch = stream.launch_builder(&kernel);
                launch.arg(&from).arg(&to);
                // SAFETY: the kernel reads and writes 64 elements, and the replay keeps it.
                unsafe {
                    work.enqueue(|_| {
                        anyhow::Ok(launch.launch(LaunchConfig::for_num_elems(64)).map(drop)?)
                    })
                }?;
                copied = tripled;
            }
            Ok(dnn.activation(Activation::Relu, &copied, &mut *y)?)
        })?;
        drop((kernel, module));
        expect_eq!(y.read()?.data.iter().find(|y| !y.is_nan()), None, "recording runs nothing");
        for seed in 0..2 {
            let values = Array::random::<f32>(&[64], seed);
            x.memory_mut().copy_from_host(&values.elements())?;
            step.replay()?;
            y.expect(&values.map(|x| (-x * if launches { 3.0 } else { 1.0 }).max(0.0)), seed)?;
        }
    }
    Ok(())
}

#[gtest]
#[ignore = "needs a GPU"]
fn work_that_has_not_joined_fails_the_recording() -> anyhow::Result<()> {
    // It breaks captures of the legacy default stream, which every thread shares.
    Ok(alone(|| {
        for stream in streams() {
            let dnn = Cudnn::on_cudarc(&stream)?;
            let x = Tensor::from_host(&dnn, Layout::packed([2])?, &[1f32, -2.0])?;
            let mut y = Tensor::<f32>::zeros(&dnn, *x.layout())?;
            for first in [false, true] {
                let from = stream.clone_htod(&[1f32, 2.0]).unwrap();
                let mut to = stream.alloc_zeros::<f32>(2).unwrap();
                let recorded = dnn.record(|dnn| {
                    let mut stray = || stream.memcpy_dtod(&from, &mut to).ok();
                    first.then(&mut stray);
                    dnn.activation(Activation::Relu, &x, &mut y)?;
                    (!first).then(stray);
                    Ok::<_, Error>(())
                });
                expect_error(recorded, &["has not run", "own_work"]);
                drop((from, to));
                let _ = stream.context().check_err();
            }
            dnn.record(|dnn| dnn.activation(Activation::Relu, &x, &mut y))?.replay()?;
            expect_eq!(y.to_host()?, [1.0, 0.0]);
        }
        Ok(())
    })?)
}

#[gtest]
#[ignore = "needs a GPU"]
fn other_threads_go_on_using_a_stream_that_is_being_recorded() -> Result<()> {
    let dnn = gpu();
    let x = Tensor::from_host(&dnn, Layout::packed([2])?, &[1f32, -2.0])?;
    let relu = |y: &mut Tensor<f32>| dnn.activation(Activation::Relu, &x, y);
    std::thread::scope(|scope| {
        let eager = scope.spawn(|| {
            let round = |_| {
                let mut y = Tensor::zeros(&dnn, *x.layout())?;
                relu(&mut y).and_then(|()| y.to_host())
            };
            (0..500).map(round).collect::<Result<Vec<_>>>()
        });
        while !eager.is_finished() {
            let mut y = Tensor::zeros(&dnn, *x.layout())?;
            dnn.record(|_| relu(&mut y))?.replay()?;
            expect_eq!(y.to_host()?, [1.0, 0.0]);
        }
        expect_eq!(eager.join().unwrap()?, vec![vec![1.0, 0.0]; 500]);
        Ok(())
    })
}

fn captured(
    stream: &Arc<CudaStream>,
    body: impl FnOnce() -> Result<()>,
) -> anyhow::Result<CudaGraph> {
    stream.begin_capture(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)?;
    let outcome = body();
    let graph = stream
        .end_capture(CUgraphInstantiate_flags::CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH);
    outcome?;
    Ok(graph?.unwrap())
}

#[gtest]
#[ignore = "needs a GPU"]
fn our_calls_work_inside_a_frameworks_capture_or_leave_it_unharmed() -> anyhow::Result<()> {
    let [stream, ..] = streams();
    let p = &Placer::plain(&Cudnn::on_cudarc(&stream)?);
    let case = Case::new(&[2, 16, 9, 9], &[8, 16, 3, 3], 1, 1, 1);
    // A misaligned input goes through the workspace.
    let xs = p.values::<f16>(&case.x);
    let x = Guarded::<f16>::shifted(p, Layout::packed(&case.x)?, 1, Some(&xs))?;
    let (w, ws) = p.input::<f16>(&case.w)?;
    let layer = |w: &Tensor<f16>, y: &mut Tensor<f16>| {
        let mut t = Tensor::uninit(&**p, *y.layout())?;
        p.conv(&case.parameters(), &*x, w, &mut t)?;
        p.activation(Activation::Relu, &t, y)
    };
    let expected = case.forward(&xs, &ws).map(|y| y.max(0.0));
    let mut inside = p.output::<f16>(&case.y())?;
    let mut after = p.output::<f16>(&case.y())?;
    layer(&w, &mut *p.output(&case.y())?)?;
    expect_that!(p.workspace_size(), googletest::prelude::gt(0));
    p.release_workspace()?;

    let graph = captured(&stream, || {
        layer(&w, &mut inside)?;
        let refusals = [
            p.activation(Activation::Tanh, &*inside, &mut *after),
            p.synchronize(),
            x.to_host().map(drop),
            p.record(|_| Ok(())).map(drop),
        ];
        for refusal in refusals {
            expect_that!(refusal.unwrap_err().to_string(), contains_substring("being captured"));
        }
        Ok(())
    })?;
    layer(&w, &mut after)?;
    after.expect(&expected, "eager")?;
    // The graph keeps what it uses, or this would take its memory.
    drop(w);
    p.release_workspace()?;
    let others: Vec<_> = (0..8).map(|_| p.output::<f16>(&case.w)).collect::<Result<_>>()?;
    (0..2).try_for_each(|_| graph.launch())?;
    inside.expect(&expected, "captured")?;
    others.iter().try_for_each(|other| other.expect(&Array::filled(&case.w, f64::NAN), "other"))?;
    drop(graph);
    // What the graph has kept is freed at the next wait, once the driver has let go of it.
    std::thread::sleep(std::time::Duration::from_millis(200));
    Ok(p.synchronize()?)
}
