use cudnnxx::descriptor::*;
use cudnnxx::*;
use googletest::prelude::*;

use crate::reference::convolution::Case;
use crate::reference::convolution_cases::cases;
use crate::support::*;

type Result<T = ()> = cudnnxx::Result<T>;

struct Setup<T> {
    layouts: [Layout; 3],
    forward: PreparedConvolution<T>,
    backward_data: PreparedConvolution<T>,
    backward_filter: PreparedConvolution<T>,
}

fn setup<T: Float>(dnn: &Cudnn, case: &Case, format: Format) -> Result<Setup<T>> {
    let xd = TensorDescriptor::new(&Layout::new(&case.x, format)?)?;
    let wd = FilterDescriptor::new(&Layout::new(&case.w, format)?)?;
    let cd = ConvolutionDescriptor::new(&case.parameters())?;
    let yd = TensorDescriptor::new(&cd.output_layout(&xd, &wd)?)?;
    Ok(Setup {
        layouts: [*xd.layout(), *wd.layout(), *yd.layout()],
        forward: cd.forward(dnn, &xd, &wd, &yd)?,
        backward_data: cd.backward_data(dnn, &yd, &wd, &xd)?,
        backward_filter: cd.backward_filter(dnn, &xd, &yd, &wd)?,
    })
}

/// Checks all three directions: replacing NaN, then blending with random values.
fn check_directions<T: Float>(
    dnn: &Cudnn,
    case: &Case,
    format: Format,
    every_algorithm: bool,
) -> Result {
    let Setup { layouts: [xl, wl, yl], forward, backward_data, backward_filter } =
        setup::<T>(dnn, case, format)?;
    let (x, x_values) = Guarded::random(dnn, xl, 1)?;
    let (w, w_values) = Guarded::random(dnn, wl, 2)?;
    let (dy, dy_values) = Guarded::random(dnn, yl, 3)?;
    for (mut prepared, first, second, layout, expected) in [
        (forward, &x, &w, yl, case.forward(&x_values, &w_values)),
        (backward_data, &dy, &w, xl, case.backward_data(&dy_values, &w_values)),
        (backward_filter, &x, &dy, wl, case.backward_filter(&x_values, &dy_values)),
    ] {
        let mut algorithms = vec![prepared.algorithm()];
        if every_algorithm {
            let timed = prepared.search_algorithms()?;
            expect_true!(timed.iter().all(|candidate| candidate.time.is_some()));
            algorithms.extend(timed.iter().map(|candidate| candidate.algorithm));
        }
        for algorithm in algorithms {
            prepared.set_algorithm(algorithm)?;
            let mut output = Guarded::output(dnn, layout)?;
            prepared.launch(Blend::REPLACE, &**first, &**second, &mut *output)?;
            expect_close::<T>(&output.read()?, &expected, (&prepared, case));

            let (mut output, old) = Guarded::random(dnn, layout, 4)?;
            prepared.launch(Blend::new(0.5, -2.0), &**first, &**second, &mut *output)?;
            let blended = expected.zip(&old, |new, old| 0.5 * new - 2.0 * old);
            expect_close::<T>(&output.read()?, &blended, ("blended", &prepared, case));
        }
    }
    Ok(())
}

#[gtest]
#[ignore = "needs a GPU"]
fn every_direction_matches_the_reference() {
    let dnn = gpu();
    for case in cases() {
        for format in FORMATS {
            each_float!(check_directions(&dnn, &case, format, false));
        }
    }
}

#[gtest]
#[ignore = "needs a GPU"]
fn every_searched_algorithm_matches_the_reference() -> Result {
    check_directions::<f32>(&gpu(), &cases()[0], Format::RowMajor, true)
}

#[gtest]
#[ignore = "needs a GPU"]
fn an_empty_batch_has_a_filter_gradient_of_zero() -> Result {
    check_directions::<f16>(
        &gpu(),
        &Case::new(&[0, 3, 3, 3], &[4, 3, 3, 3], 1, 1, 1),
        Format::RowMajor,
        false,
    )
}

#[gtest]
#[ignore = "needs a GPU"]
fn bias_and_activation_are_fused() {
    fn check<T: Float>(dnn: &Cudnn, case: &Case, format: Format, activation: Activation) -> Result {
        let Setup { layouts: [xl, wl, yl], forward, .. } = setup::<T>(dnn, case, format)?;
        let (x, x_values) = Guarded::random(dnn, xl, 1)?;
        let (w, w_values) = Guarded::random(dnn, wl, 2)?;
        let (z, z_values) = Guarded::random(dnn, yl, 3)?;
        let (bias, bias_values) = Guarded::random(dnn, Layout::packed(case.bias())?, 4)?;
        for (z, beta) in [(None, 0.0), (Some(&*z as &dyn AsTensor<T>), 0.5)] {
            let mut y = Guarded::output(dnn, yl)?;
            forward.launch_bias_activation(
                Blend::new(2.0, beta),
                &*x,
                &*w,
                z,
                &*bias,
                activation,
                &mut *y,
            )?;
            let sum = case.forward(&x_values, &w_values).zip(&z_values, |y, z| 2.0 * y + beta * z);
            let expected = sum.zip(&bias_values, |y, bias| {
                crate::reference::activation::apply(activation, y + bias)
            });
            expect_close::<T>(&y.read()?, &expected, (&forward, activation, beta));
        }
        Ok(())
    }
    let dnn = gpu();
    for (case, format) in
        [0, 6, 7].map(|case| cases().remove(case)).iter().flat_map(|c| FORMATS.map(|f| (c, f)))
    {
        for activation in [Activation::Relu, Activation::Identity] {
            each_float!(check(&dnn, case, format, activation));
        }
    }
}

#[gtest]
#[ignore = "needs a GPU"]
fn the_bias_gradient_sums_each_channel() {
    fn check<T: Float>(dnn: &Cudnn, dims: &[usize], format: Format) -> Result {
        let (dy, values) = Guarded::<T>::random(dnn, Layout::new(dims, format)?, 1)?;
        let mut db = Guarded::output(dnn, Layout::packed([dims[1]])?)?;
        convolution_backward_bias(dnn, Blend::REPLACE, &*dy, &mut *db)?;
        let mut expected = Array::filled(&[dims[1]], 0.0);
        array::indices(dims)
            .zip(values.data)
            .for_each(|(index, value)| expected.data[index[1]] += value);
        expect_close::<T>(&db.read()?, &expected, (dims, format));
        Ok(())
    }
    let dnn = gpu();
    for dims in [&[3, 8, 5, 7][..], &[2, 5, 9], &[2, 8, 3, 4, 5], &[0, 4, 2, 2]] {
        for format in FORMATS {
            each_float!(check(&dnn, dims, format));
        }
    }
}

#[gtest]
fn output_dims_agree_with_cudnn() -> Result {
    for case in cases().iter().filter(|case| case.x.len() > 3) {
        let xd = TensorDescriptor::<f32>::new(&Layout::packed(&case.x)?)?;
        let wd = FilterDescriptor::new(&Layout::packed(&case.w)?)?;
        let cd = ConvolutionDescriptor::new(&case.parameters())?;
        let mut dims = vec![0; case.x.len()];
        // SAFETY: the descriptors are live, and `dims` has the stated length.
        let status = unsafe {
            let (rank, out) = (dims.len().try_into().unwrap(), dims.as_mut_ptr());
            sys::cudnn()?.cudnnGetConvolutionNdForwardOutputDim(
                cd.as_raw(),
                xd.as_raw(),
                wd.as_raw(),
                rank,
                out,
            )?
        };
        expect_eq!(status, sys::CUDNN_STATUS_SUCCESS);
        let dims: Vec<usize> = dims.into_iter().map(|dim| dim.try_into().unwrap()).collect();
        expect_eq!(cd.output_layout(&xd, &wd)?.dims(), dims);
        expect_eq!(case.y(), dims);
    }
    Ok(())
}

#[gtest]
fn what_descriptors_cannot_hold_is_refused_with_the_cause() -> Result {
    expect_error(TensorDescriptor::<f16>::new(&Layout::nchw([1024, 64, 224, 224])?), &["2^31"]);
    expect_error(TensorDescriptor::<f16>::new(&Layout::packed([(1 << 32) + 1])?), &["2^31"]);
    expect_error(
        TensorDescriptor::<f64>::new(&Layout::strided([1, 1, 2], [1, 1, 0])?),
        &["stride of zero"],
    );
    expect_error(
        FilterDescriptor::<f32>::new(&Layout::strided([2, 2, 2], [16, 4, 1])?),
        &["packed"],
    );
    let lopsided = Convolution::new().asymmetric_padding([0, 0], [1, 1]);
    expect_error(ConvolutionDescriptor::<f32>::new(&lopsided), &["asymmetric"]);
    expect_error(
        ConvolutionDescriptor::<f32>::new(&Convolution::new().stride([0, 1])),
        &["stride [0, 1]"],
    );
    expect_error(
        ConvolutionDescriptor::<f32>::new(&Convolution::new().padding([1; 4])),
        &["1 to 3"],
    );
    Ok(())
}
