use cudnnxx::*;
use googletest::prelude::{expect_eq, expect_that, gtest, ok};

use crate::reference::activation::apply;
use crate::reference::convolution::Case;
use crate::reference::convolution_cases::cases;
use crate::support::*;

/// Plain, then with a bias, a residual and `activation`, each tensor `shift` elements misaligned.
fn check<T: Float>(
    dnn: &Cudnn,
    case: &Case,
    layouts: [Layout; 3],
    shift: usize,
    activation: Activation,
) -> Result<()> {
    let input = |layout: Layout, seed| {
        let values = Array::random::<T>(layout.dims(), seed);
        Guarded::<T>::shifted(dnn, layout, shift, Some(&values)).map(|tensor| (tensor, values))
    };
    let ((x, x_values), (w, w_values)) = (input(layouts[0], 1)?, input(layouts[1], 2)?);
    let (residual, residual_values) = input(layouts[2], 3)?;
    let (bias, bias_values) = input(Layout::packed([case.w[0]])?, 4)?;
    let plain = case.forward(&x_values, &w_values);

    let mut y = Guarded::shifted(dnn, layouts[2], shift, None)?;
    dnn.conv(&case.parameters(), &*x, &*w, &mut *y)?;
    expect_close::<T>(&y.read()?, &plain, (case, layouts, shift));

    let mut y = Guarded::shifted(dnn, layouts[2], shift, None)?;
    let epilogue = Epilogue::new().bias(&*bias).residual(&*residual).activation(activation);
    dnn.conv_fused(&case.parameters(), &*x, &*w, &epilogue, &mut *y)?;
    let sum = plain.zip(&residual_values, |y, residual| y + residual);
    let expected =
        sum.zip(&Array { dims: case.bias(), ..bias_values }, |y, bias| apply(activation, y + bias));
    expect_close::<T>(&y.read()?, &expected, (case, layouts, shift, activation));
    Ok(())
}

fn layouts(case: &Case, formats: [Format; 3]) -> [Layout; 3] {
    let dims = [&case.x, &case.w, &case.y()];
    std::array::from_fn(|i| Layout::new(dims[i], formats[i]).unwrap())
}

#[gtest]
#[ignore = "needs a GPU"]
fn every_shape_matches_the_reference() {
    let dnn = gpu();
    for case in cases().into_iter().chain([Case::new(&[0, 3, 3, 3], &[4, 3, 3, 3], 1, 1, 1)]) {
        for format in FORMATS {
            each_float!(check(&dnn, &case, layouts(&case, [format; 3]), 0, Activation::Relu));
        }
    }
}

#[gtest]
#[ignore = "needs a GPU"]
fn views_and_mixed_formats_match_the_reference() -> Result<()> {
    let (dnn, case) = (gpu(), cases().remove(0));
    let [nchw, nhwc] = FORMATS;
    let plain = layouts(&case, [nhwc; 3]);
    let gapped = plain.map(|layout| {
        let wider: Vec<_> = layout.dims().iter().map(|dim| dim + 3).collect();
        Layout::strided(layout.dims(), layout.like(wider).unwrap().strides()).unwrap()
    });
    for (layouts, shift) in [
        (plain, 1),
        (gapped, 0),
        (layouts(&case, [nhwc, nchw, nhwc]), 0),
        (layouts(&case, [nchw, nchw, nhwc]), 0),
    ] {
        each_float!(check(&dnn, &case, layouts, shift, Activation::Relu));
    }
    Ok(())
}

#[gtest]
#[ignore = "needs a GPU"]
fn every_activation_matches_the_reference() {
    use Activation::*;
    let (dnn, case) = (gpu(), cases().remove(0));
    let with = |number: f64| number.into();
    let all = [
        Identity,
        Activation::RELU6,
        LeakyRelu(with(0.1)),
        Sigmoid,
        Tanh,
        Elu(with(0.7)),
        Swish(with(1.5)),
        Gelu,
        GeluTanh,
        Softplus(with(2.0)),
    ];
    for activation in all {
        let result =
            check::<f16>(&dnn, &case, layouts(&case, [Format::ChannelsLast; 3]), 0, activation);
        expect_that!(result, ok(()), "{activation:?}");
    }
}

#[gtest]
#[ignore = "needs a GPU"]
fn the_stride_of_a_size_one_dim_changes_nothing() -> Result<()> {
    let (dnn, case) = (gpu(), Case::new(&[2, 8, 1, 16], &[8, 8, 1, 3], 0, 1, 1));
    for stride in [0, 1, 8, 128, 999] {
        let mut layouts = layouts(&case, [Format::ChannelsLast; 3]);
        layouts[0] = Layout::strided(&case.x, [128, 1, stride, 8])?;
        check::<f16>(&dnn, &case, layouts, 0, Activation::Relu)?;
    }
    Ok(())
}

#[gtest]
#[ignore = "needs a GPU"]
fn a_filter_stretched_by_a_zero_stride_is_read_as_it_looks() -> Result<()> {
    let dnn = gpu();
    let x = Tensor::from_host(&dnn, Layout::packed([1, 1, 3])?, &[1f64; 3])?;
    let w = Tensor::from_host(&dnn, Layout::packed([1, 1, 1])?, &[1.0])?.broadcast_to([1, 1, 2])?;
    let mut y = Guarded::output(&dnn, Layout::packed([1, 1, 2])?)?;
    dnn.conv(&Convolution::new(), &x, &w, &mut *y)?;
    expect_eq!(y.read()?.data, [2.0, 2.0]);
    Ok(())
}

#[gtest]
#[ignore = "needs a GPU"]
fn nan_survives_a_fused_relu() {
    fn check<T: Float>(dnn: &Cudnn, format: Format) -> Result<()> {
        let case = Case::new(&[2, 32, 7, 7], &[16, 32, 1, 1], 0, 1, 1);
        let [xl, wl, yl] = layouts(&case, [format; 3]);
        let mut x_values = Array::random::<T>(&case.x, 1);
        x_values.data[5] = f64::NAN;
        let (x, (w, w_values)) =
            (Guarded::<T>::input(dnn, xl, &x_values)?, Guarded::random(dnn, wl, 2)?);
        let (bias, mut y) = (Tensor::zeros(dnn, Layout::packed([16])?)?, Guarded::output(dnn, yl)?);
        let epilogue = Epilogue::new().bias(&bias).activation(Activation::Relu);
        dnn.conv_fused(&case.parameters(), &*x, &*w, &epilogue, &mut *y)?;
        expect_close::<T>(
            &y.read()?,
            &case.forward(&x_values, &w_values).map(|y| apply(Activation::Relu, y)),
            format,
        );
        Ok(())
    }
    let dnn = gpu();
    FORMATS.into_iter().for_each(|format| each_float!(check(&dnn, format)));
}
