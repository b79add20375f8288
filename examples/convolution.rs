//! One convolution with bias and ReLU, through descriptors and through a fused plan, checked
//! against the CPU. With no GPU it shows the engines that an H100 would use.
#![forbid(unsafe_code)]

#[path = "../tests/suite/reference/convolution.rs"]
mod reference;
#[path = "../tests/suite/support"]
#[allow(dead_code)]
mod support {
    pub mod array;
}

use anyhow::{Result, ensure};
use cudnnxx::descriptor::{ConvolutionDescriptor, FilterDescriptor, TensorDescriptor};
use cudnnxx::plan::DeviceProfile;
use cudnnxx::{
    Activation, Blend, Cudnn, Error, Graph, Layout, Options, Tensor, TensorSpec, Version, f16,
};
use support::array::Array;

fn main() -> Result<()> {
    let case = reference::Case::new(&[4, 32, 28, 28], &[64, 32, 3, 3], 1, 1, 1);
    let conv = case.parameters();
    let (x_layout, w_layout) = (Layout::channels_last(&case.x)?, Layout::channels_last(&case.w)?);
    let bias_layout = Layout::nhwc([1, 64, 1, 1])?;
    let y_layout = conv.output_layout(&x_layout, &w_layout)?;

    let mut g = Graph::new();
    let gx = g.input_spec::<f16>("x", TensorSpec::new::<f16>(x_layout))?;
    let gw = g.input_spec::<f16>("w", TensorSpec::new::<f16>(w_layout))?;
    let gb = g.input_spec::<f16>("bias", TensorSpec::new::<f16>(bias_layout))?;
    let t = g.conv(&conv, gx, gw)?;
    let t = g.add(t, gb)?;
    let t = g.relu(t)?;
    let gy = g.output::<f16>("y", t)?;
    println!("cuDNN {}\n\n{g}", Version::loaded()?);

    let dnn = match Cudnn::new(0) {
        Err(error @ Error::NoDevice { .. }) => {
            println!("Nothing was computed: {error}.\nOn an H100, cuDNN would choose from:");
            for engine in DeviceProfile::h100()?.engines(&g, &Options::new())?.iter().take(5) {
                println!("  {engine}");
            }
            return Ok(());
        }
        dnn => dnn?,
    };

    let random = |layout: Layout, seed| {
        let values = Array::random::<f16>(layout.dims(), seed);
        Tensor::<f16>::from_row_major(&dnn, layout, &values.elements())
            .map(|tensor| (tensor, values))
    };
    let ((x, x_values), (w, w_values)) = (random(x_layout, 1)?, random(w_layout, 2)?);
    let (bias, bias_values) = random(bias_layout, 3)?;
    let expected = case
        .forward(&x_values, &w_values)
        .zip(&bias_values, |y, bias| y + bias)
        .map(|y| y.max(0.0));
    let check = |route: String, y: &Tensor<f16>| {
        let error = Array::from_elements(y.dims(), &y.to_row_major(&dnn)?).error_from(&expected);
        println!("{route}: differs from the CPU by {error:.1e} of the largest value");
        ensure!(error < 2e-3, "that is too much");
        Ok(())
    };

    let (xd, wd) = (TensorDescriptor::new(&x_layout)?, FilterDescriptor::new(&w_layout)?);
    let forward = ConvolutionDescriptor::new(&conv)?.forward(
        &dnn,
        &xd,
        &wd,
        &TensorDescriptor::new(&y_layout)?,
    )?;
    let mut y = Tensor::zeros(&dnn, y_layout)?;
    forward.launch_bias_activation(
        Blend::REPLACE,
        &x,
        &w,
        None,
        &bias,
        Activation::Relu,
        &mut y,
    )?;
    check(format!("descriptors, {:?}", forward.algorithm()), &y)?;

    let plan = dnn.plan(&g)?;
    let mut y = Tensor::zeros(&dnn, y_layout)?;
    plan.bind().input(gx, &x).input(gw, &w).input(gb, &bias).output(gy, &mut y).launch()?;
    check(format!("{plan:?}"), &y)
}
