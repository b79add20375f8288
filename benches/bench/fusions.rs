//! Fusions beside their parts, and shapes on which cuDNN's own kernels are slow.
//! `benches/fusions.py` has the cases that PyTorch runs too.

use std::time::Instant;

use anyhow::Result;
use cudnnxx::params::{BinaryOp, Reduction, Softmax};
use cudnnxx::{Activation, Convolution, Cudnn, Epilogue, Graph, Layout, Tensor, bf16, f16};

use crate::measure::{checked, median, pattern, report, scaled, time, time_replayed};

/// A convolution with a bias and an activation, in one call and in three.
fn convolution(
    dnn: &Cudnn,
    name: &str,
    x: [usize; 4],
    w: [usize; 4],
    activation: Activation,
) -> Result<()> {
    let case = &format!("fusions/{name}");
    let conv = Convolution::new().padding([w[2] / 2; 2]).groups(x[1] / w[1]);
    let bias = pattern::<f16>(dnn, Layout::packed([w[0], 1, 1])?, 3)?;
    let x = pattern::<f16>(dnn, Layout::nhwc(x)?, 1)?;
    let w = pattern::<f16>(dnn, Layout::nhwc(w)?, 2)?;
    let layout = conv.output_layout(x.layout(), w.layout())?;
    let [mut y, mut sum] = [Tensor::uninit(dnn, layout)?, Tensor::uninit(dnn, layout)?];
    let epilogue = Epilogue::new().bias(&bias).activation(activation);
    let micros = time_replayed(dnn, || dnn.conv_fused(&conv, &x, &w, &epilogue, &mut y))?;
    checked(dnn, case, "cudnnxx", micros, &y)?;
    let activates = activation != Activation::Identity;
    let micros = time_replayed(dnn, || {
        dnn.conv(&conv, &x, &w, &mut y)?;
        dnn.binary(BinaryOp::Add, &y, &bias, &mut sum)?;
        if activates { dnn.activation(activation, &sum, &mut y) } else { Ok(()) }
    })?;
    checked(dnn, case, "cudnnxx-parts", micros, if activates { &y } else { &sum })
}

/// The gate of a squeeze-and-excitation block, as a convolution and as a linear layer.
fn gate(dnn: &Cudnn) -> Result<()> {
    let [inputs, outputs] = [960, 240];
    let x = pattern::<f16>(dnn, Layout::nhwc([1, inputs, 1, 1])?, 1)?;
    let w = pattern::<f16>(dnn, Layout::nhwc([outputs, inputs, 1, 1])?, 2)?;
    let bias = pattern::<f16>(dnn, Layout::packed([outputs])?, 3)?;
    let mut y = Tensor::uninit(dnn, Layout::nhwc([1, outputs, 1, 1])?)?;
    let epilogue = Epilogue::new().bias(&bias).activation(Activation::Relu);
    let micros =
        time_replayed(dnn, || dnn.conv_fused(&Convolution::new(), &x, &w, &epilogue, &mut y))?;
    checked(dnn, "fusions/gate", "cudnnxx", micros, &y)?;
    let [x, w, mut y] =
        [x.reshape([1, inputs])?, w.reshape([outputs, inputs])?, y.reshape([1, outputs])?];
    let micros = time_replayed(dnn, || dnn.linear(&x, &w, &epilogue, &mut y))?;
    checked(dnn, "fusions/gate", "cudnnxx-linear", micros, &y)
}

fn rows(dnn: &Cudnn) -> Result<()> {
    let x = pattern::<f16>(dnn, Layout::nhwc([1, 32, 384, 288])?, 1)?;
    let mut norms = Tensor::<f16>::uninit(dnn, Layout::nhwc([1, 32, 1, 1])?)?;
    let micros = time(dnn, || dnn.reduce(Reduction::Norm2, &x, &mut norms))?;
    checked(dnn, "fusions/channel-norms", "cudnnxx", micros, &norms)?;

    let matrix = |dims: [usize; 2], seed| pattern::<bf16>(dnn, Layout::packed(dims)?, seed);
    let [x, w, residual, mut y] = [
        matrix([8, 8192], 1)?,
        matrix([2048, 8192], 2)?,
        matrix([8, 2048], 3)?,
        matrix([8, 2048], 4)?,
    ];
    let micros = time(dnn, || dnn.linear(&x, &w, &Epilogue::new().residual(&residual), &mut y))?;
    checked(dnn, "fusions/linear-residual", "cudnnxx", micros, &y)?;

    for (name, softmax, dims) in [
        ("softmax", Softmax::over(1), [1, 128_256]),
        ("log-softmax", Softmax::over(1).log(), [2048, 50_257]),
    ] {
        let [x, mut y] = [matrix(dims, 1)?, matrix(dims, 2)?];
        let micros = time(dnn, || dnn.softmax(&softmax, &x, &mut y))?;
        checked(dnn, &format!("fusions/{name}"), "cudnnxx", micros, &y)?;
    }
    Ok(())
}

/// `silu(x a) * (x b)`, as one graph.
fn gated_product(dnn: &Cudnn) -> Result<()> {
    let x = pattern::<bf16>(dnn, Layout::packed([2048, 2048])?, 1)?;
    let weights = |seed| scaled::<bf16>(dnn, Layout::packed([2048, 8192])?, seed, 0.0625);
    let [a, b] = [weights(2)?, weights(3)?];
    let mut y = Tensor::<bf16>::uninit(dnn, *a.layout())?;
    let mut g = Graph::new();
    let [gx, ga, gb] = [g.input("x", &x), g.input("a", &a), g.input("b", &b)];
    let gate = g.matmul(gx, ga)?;
    let gate = g.activation(Activation::SILU, gate)?;
    let up = g.matmul(gx, gb)?;
    let product = g.mul(gate, up)?;
    let gy = g.output("y", product)?;
    let plan = dnn.plan(&g)?;
    let micros = time(dnn, || {
        plan.bind().input(gx, &x).input(ga, &a).input(gb, &b).output(gy, &mut y).launch()
    })?;
    checked(dnn, "fusions/gated-product", "cudnnxx", micros, &y)
}

/// The first call of operations that this process has not compiled.
fn first_calls(dnn: &Cudnn) -> Result<()> {
    use Activation::*;
    let x = pattern::<f32>(dnn, Layout::packed([300, 1000])?, 1)?;
    let mut y = Tensor::uninit(dnn, *x.layout())?;
    let mut first = |call: &dyn Fn(&mut Tensor<f32>) -> cudnnxx::Result<()>| {
        let start = Instant::now();
        call(&mut y).and_then(|()| dnn.synchronize()).map(|()| start.elapsed().as_secs_f64() * 1e6)
    };
    let times = [Sigmoid, Tanh, Gelu, GeluTanh, Relu]
        .map(|activation| first(&|y| dnn.activation(activation, &x, y)));
    report(
        "fusions/first-activation",
        "cudnnxx",
        median(times.into_iter().collect::<Result<_, _>>()?),
        ().into(),
    );
    report(
        "fusions/first-softmax",
        "cudnnxx",
        first(&|y| dnn.softmax(&Softmax::over(1), &x, y))?,
        ().into(),
    );
    Ok(())
}

pub fn run() -> Result<()> {
    let dnn = &Cudnn::new(0)?;
    convolution(dnn, "depthwise-7x7", [64, 96, 56, 56], [96, 1, 7, 7], Activation::Identity)?;
    convolution(dnn, "depthwise-3x3", [64, 72, 56, 56], [72, 1, 3, 3], Activation::Identity)?;
    convolution(dnn, "pointwise-relu6", [64, 24, 56, 56], [144, 24, 1, 1], Activation::RELU6)?;
    convolution(dnn, "pointwise-relu", [64, 24, 56, 56], [144, 24, 1, 1], Activation::Relu)?;
    [gate, rows, gated_product, first_calls].iter().try_for_each(|case| case(dnn))
}
