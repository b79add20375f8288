//! ResNet-50's 53 convolutions with a bias and a ReLU, each timed alone, beside cudarc.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use cudarc::cudnn::sys::{self, cudnnConvolutionFwdAlgo_t as Algorithm};
use cudarc::cudnn::{self as peer, ConvBiasActivationForward};
use cudarc::driver::sys::{CUgraphInstantiate_flags, CUstreamCaptureMode};
use cudarc::driver::{CudaContext, CudaSlice, CudaStream};
use cudnnxx::plan::Tuning;
use cudnnxx::{Activation, Convolution, Cudnn, Epilogue, Layout, Tensor, f16};
use serde_json::json;

use crate::measure::{checksum, pattern, report, round, time, untuned};

/// Channels, filters, the input's side, the filter's side, the stride, and how often it occurs.
pub type Layer = [usize; 6];

pub fn layers() -> Vec<Layer> {
    let mut layers = vec![[3, 64, 224, 7, 2, 1]];
    for (stage, blocks) in [3, 4, 6, 3].into_iter().enumerate() {
        let (width, side, stride) = (64 << stage, 56 >> stage, stage.min(1) + 1);
        let channels = if stage == 0 { 64 } else { 2 * width };
        layers.extend([
            [channels, width, side * stride, 1, 1, 1],
            [width, width, side * stride, 3, stride, 1],
            [channels, 4 * width, side * stride, 1, stride, 1],
        ]);
        layers.extend([
            [width, 4 * width, side, 1, 1, blocks],
            [4 * width, width, side, 1, 1, blocks - 1],
            [width, width, side, 3, 1, blocks - 1],
        ]);
    }
    layers
}

/// The parameters, and the layouts of `x`, `w`, the bias and `y`.
pub fn problem(
    [channels, filters, side, size, stride, _]: Layer,
    batch: usize,
) -> Result<(Convolution, [Layout; 4])> {
    let conv = Convolution::new().padding([size / 2; 2]).stride([stride; 2]);
    let (x, w) = (
        Layout::nhwc([batch, channels, side, side])?,
        Layout::nhwc([filters, channels, size, size])?,
    );
    Ok((conv, [x, w, Layout::nhwc([1, filters, 1, 1])?, conv.output_layout(&x, &w)?]))
}

pub fn run() -> Result<()> {
    cudnnxx::sys::cudnn()?;
    let context = CudaContext::new(0)?;
    // SAFETY: everything runs on one stream. Events would slow cudarc, and cannot be captured.
    unsafe { context.disable_event_tracking() };
    let stream = context.new_stream()?;
    // The engine that costs the host least is a compiled one, whose settings take time to try.
    let tuning = Tuning::within(Duration::from_secs(3)).with_knobs().with_host_cost();
    let (dnn, theirs) = (
        &Cudnn::on_cudarc(&stream)?.with_options(untuned().tuning(tuning)),
        peer::Cudnn::new(stream.clone())?,
    );
    for batch in [1, 32, 128] {
        let (mut totals, mut checksums) = ([0.0; 3], [const { Vec::new() }; 2]);
        for layer in layers() {
            let (conv, layouts) = problem(layer, batch)?;
            let tensor = |seed: usize| -> Result<_> {
                let mut tensor = Tensor::new(
                    stream.alloc_zeros::<f16>(layouts[seed - 1].len())?,
                    layouts[seed - 1],
                )?;
                dnn.copy(&pattern::<f16>(dnn, layouts[seed - 1], seed)?, &mut tensor)?;
                Ok(tensor)
            };
            let ([x, w, bias], mut y) = ([tensor(1)?, tensor(2)?, tensor(3)?], tensor(4)?);
            let epilogue = Epilogue::new().bias(&bias).activation(Activation::Relu);
            let ours = time(dnn, || dnn.conv_fused(&conv, &x, &w, &epilogue, &mut y))?;
            checksums[0].extend(checksum(dnn, &y)?);
            stream.memset_zeros(y.memory_mut())?;
            let [called, captured] = cudarc(
                dnn,
                &theirs,
                &stream,
                layer,
                &layouts,
                [&x, &w, &bias].map(Tensor::memory),
                y.memory_mut(),
            )?;
            checksums[1].extend(checksum(dnn, &y)?);
            totals
                .iter_mut()
                .zip([ours, called, captured])
                .for_each(|(total, micros)| *total += micros * layer[5] as f64);
        }
        for (i, name) in ["cudnnxx", "cudarc", "cudarc-captured"].into_iter().enumerate() {
            report(
                &format!("convs53/b{batch}"),
                name,
                totals[i],
                json!({"checksum": checksums[i.min(1)]}),
            );
        }
    }
    Ok(())
}

/// With its descriptors kept, the fused call and the best algorithm: eager, and captured.
fn cudarc(
    dnn: &Cudnn,
    handle: &Arc<peer::Cudnn>,
    stream: &Arc<CudaStream>,
    [.., size, stride, _]: Layer,
    layouts: &[Layout; 4],
    [x, w, bias]: [&CudaSlice<f16>; 3],
    y: &mut CudaSlice<f16>,
) -> Result<[f64; 2]> {
    let (nhwc, dims) = (sys::cudnnTensorFormat_t::CUDNN_TENSOR_NHWC, |i: usize| {
        std::array::from_fn(|axis| layouts[i].dims()[axis] as i32)
    });
    let tensor = |i| handle.create_4d_tensor::<f16>(nhwc, dims(i));
    let mut conv = handle.create_conv2d::<f32>(
        [size as i32 / 2; 2],
        [stride as i32; 2],
        [1; 2],
        sys::cudnnConvolutionMode_t::CUDNN_CROSS_CORRELATION,
    )?;
    conv.set_math_type(sys::cudnnMathType_t::CUDNN_TENSOR_OP_MATH)?;
    let relu = handle.create_activation::<f16>(
        sys::cudnnActivationMode_t::CUDNN_ACTIVATION_RELU,
        sys::cudnnNanPropagation_t::CUDNN_PROPAGATE_NAN,
        0.0,
    )?;
    let (xd, wd, bd, yd, z) = (
        tensor(0)?,
        handle.create_4d_filter(nhwc, dims(1))?,
        tensor(2)?,
        tensor(3)?,
        stream.alloc_zeros::<f16>(y.len())?,
    );
    let fused = ConvBiasActivationForward {
        conv: &conv,
        act: &relu,
        x: &xd,
        w: &wd,
        z: &yd,
        bias: &bd,
        y: &yd,
    };
    let mut launch = |algorithm, workspace: &mut CudaSlice<u8>| -> Result<()> {
        // SAFETY: the slices are those that the descriptors describe.
        Ok(unsafe {
            fused.launch(algorithm, Some(workspace), (f16::ONE, f16::ZERO), x, w, &z, bias, y)
        }?)
    };
    let algorithms = [
        Algorithm::CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM,
        Algorithm::CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_GEMM,
        fused.pick_algorithm()?,
    ];
    let timed = algorithms.into_iter().filter_map(|algorithm| {
        let mut workspace =
            stream.alloc_zeros(fused.get_workspace_size(algorithm).ok()?.max(1)).ok()?;
        round(dnn, 1, &mut || launch(algorithm, &mut workspace)).ok()?;
        Some((round(dnn, 3, &mut || launch(algorithm, &mut workspace)).ok()?, algorithm, workspace))
    });
    let timed: Vec<_> = timed.collect();
    let quickest =
        timed.iter().map(|timed| timed.0).reduce(f64::min).context("cudarc has no algorithm")?;
    // The host's cost hides which kernel is the faster, so each close one is captured.
    let mut best = [f64::MAX; 2];
    for (_, algorithm, mut workspace) in
        timed.into_iter().filter(|timed| timed.0 < quickest + 500.0)
    {
        let eager = time(dnn, || launch(algorithm, &mut workspace))?;
        stream.begin_capture(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED)?;
        (0..10).try_for_each(|_| launch(algorithm, &mut workspace))?;
        let graph = stream
            .end_capture(CUgraphInstantiate_flags::CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH)?
            .context("nothing was captured")?;
        best = [best[0].min(eager), best[1].min(time(dnn, || graph.launch())? / 10.0)];
    }
    Ok(best)
}
