//! Tensors of over 2^31 elements. Inputs are constant, so results are known in closed form.

use cudnnxx::descriptor::set_tensor;
use cudnnxx::params::{BinaryOp, Reduction, Softmax};
use cudnnxx::*;
use googletest::prelude::{expect_eq, expect_that, gtest, near};

use crate::support::*;

fn filled<T: Float>(dnn: &Cudnn, layout: Layout, value: f64) -> Result<Tensor<T>> {
    let mut tensor = Tensor::uninit(dnn, layout)?;
    set_tensor(dnn, T::from_f64(value), &mut tensor).map(|()| tensor)
}

/// The second element along each dim but the first, in the first, a middle and the last sample.
fn probes<T: Float>(dnn: &Cudnn, tensor: &Tensor<T>) -> Result<Vec<f64>> {
    let (batch, rank) = (tensor.dims()[0], tensor.dims().len());
    let probe = |sample| {
        let view = (1..rank)
            .try_fold(tensor.view().narrow(0, sample..sample + 1)?, |view, axis| {
                view.narrow(axis, 1..2)
            })?;
        Ok(view.to_row_major(dnn)?[0].to_f64())
    };
    [0, batch * 2 / 3, batch - 1].into_iter().map(probe).collect()
}

#[gtest]
#[ignore = "needs a GPU"]
fn a_huge_batch_is_split() -> Result<()> {
    let (dnn, conv, nan) = (gpu(), Convolution::new().padding([1, 1]), f64::NAN);
    let (x, w) = (
        filled::<f16>(&dnn, Layout::nhwc([1024, 3, 224, 224])?, 1.0)?,
        filled(&dnn, Layout::nhwc([64, 3, 3, 3])?, 0.5)?,
    );
    let huge = conv.output_layout(x.layout(), w.layout())?;
    let (mut y, mut z) = (filled(&dnn, huge, nan)?, filled::<f16>(&dnn, huge, nan)?);
    dnn.conv(&conv, &x, &w, &mut y)?;
    expect_eq!(probes(&dnn, &y)?, [13.5; 3]);
    dnn.binary(BinaryOp::Add, &y, &y, &mut z)?;
    expect_eq!(probes(&dnn, &z)?, [27.0; 3]);
    dnn.softmax(&Softmax::over(1), &y, &mut z)?;
    expect_eq!(probes(&dnn, &z)?, [1.0 / 64.0; 3]);
    dnn.activation(Activation::RELU6, &y, &mut z)?;
    expect_eq!(probes(&dnn, &z)?, [6.0; 3]);

    let mut pooled = filled(&dnn, Layout::nhwc([1024, 64, 56, 56])?, nan)?;
    dnn.pool(&Pooling::max([4, 4]), &y, &mut pooled)?;
    expect_eq!(probes(&dnn, &pooled)?, [13.5; 3]);
    let mut means = filled::<f32>(&dnn, Layout::nhwc([1024, 64, 1, 1])?, nan)?;
    dnn.reduce(Reduction::Mean, &z, &mut means)?;
    expect_that!(f64::from(means.to_host()?[1024 * 64 - 1]), near(6.0, 1e-4));

    set_tensor(&dnn, f16::from_f64(2f64.powi(-14)), &mut z)?;
    let (mut dx, mut dw) = (filled(&dnn, *x.layout(), nan)?, filled(&dnn, *w.layout(), nan)?);
    dnn.conv_backward_data(&conv, &z, &w, &mut dx)?;
    expect_eq!(probes(&dnn, &dx)?, [288.0 / 16384.0; 3]);
    dnn.conv_backward_filter(&conv, &x, &z, &mut dw)?;
    expect_eq!(probes(&dnn, &dw)?, [3136.0; 3]);
    Ok(())
}

#[gtest]
#[ignore = "needs a GPU"]
fn a_huge_16_bit_volume_is_right() -> Result<()> {
    let (dnn, conv) = (gpu(), Convolution::new());
    let (x, w) = (
        filled::<bf16>(&dnn, Layout::packed([1, 16, 124, 1282, 722])?, 1.0)?,
        filled(&dnn, Layout::packed([16, 16, 1, 3, 3])?, 0.25)?,
    );
    let mut y = filled(&dnn, conv.output_layout(x.layout(), w.layout())?, f64::NAN)?;
    dnn.conv(&conv, &x, &w, &mut y)?;
    expect_all(&dnn, &y, 36.0)
}

fn expect_all<T: Float<Compute = f32>>(dnn: &Cudnn, tensor: &Tensor<T>, value: f64) -> Result<()> {
    let mut extreme = filled::<f32>(dnn, Layout::packed(vec![1; tensor.dims().len()])?, 0.0)?;
    for reduction in [Reduction::Min, Reduction::Max] {
        dnn.reduce(reduction, tensor, &mut extreme)?;
        expect_that!(f64::from(extreme.to_host()?[0]), near(value, 1e-6));
    }
    Ok(())
}

#[gtest]
#[ignore = "needs a GPU"]
fn a_graph_pools_a_dim_of_over_two_billion() -> Result<()> {
    let dnn = gpu();
    let x = filled::<f16>(&dnn, Layout::packed([1, 1, (1 << 31) + 10])?, 3.0)?;
    let mut g = Graph::new();
    let gx = g.input("x", &x);
    let pooled = g.pool(&Pooling::average([2]).stride([1]), gx)?;
    let gy = g.output::<f16>("y", pooled)?;
    let mut y = filled::<f16>(&dnn, *g.layout(gy)?, f64::NAN)?;
    dnn.plan(&g)?.bind().input(gx, &x).output(gy, &mut y).launch()?;
    expect_all(&dnn, &y, 3.0)
}
