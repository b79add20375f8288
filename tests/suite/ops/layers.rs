//! Norms with their neighbours, pooling, resizing and padding, through one call. Random graphs have
//! their options and their edges.

use cudnnxx::ops::*;
use cudnnxx::params::*;
use cudnnxx::*;
use googletest::prelude::{expect_eq, expect_near, gtest};

use crate::reference::activation::{apply, derivative};
use crate::reference::norm::{Case, EPSILON, Kind};
use crate::support::*;

/// The two directions of an operation that is linear in its input.
pub type Direction<'a> = &'a dyn Fn(&dyn AsTensor<f64>, &mut dyn AsTensorMut<f64>) -> Result<()>;

/// Checks `forward` on `x` against `expected`, and that `backward` is its transpose.
#[track_caller]
pub fn check_linear(
    p: &Placer,
    x: &Array,
    expected: &Array,
    forward: Direction<'_>,
    backward: Direction<'_>,
) -> Result<()> {
    let mut y = p.output::<f64>(&expected.dims)?;
    forward(&*p.holding(x)?, &mut *y)?;
    y.expect(expected, p)?;
    let (dy, dys) = p.input::<f64>(&expected.dims)?;
    let mut dx = p.output(&x.dims)?;
    backward(&*dy, &mut *dx)?;
    let dot = |a: &Array, b: &Array| a.zip(b, |a, b| a * b).data.iter().sum::<f64>();
    expect_near!(dot(x, &dx.read()?), dot(expected, &dys), 1e-9);
    Ok(())
}

pub fn array(dims: &[usize], data: &[f64]) -> Array {
    Array { dims: dims.to_vec(), data: data.to_vec() }
}

/// Group norm is layer norm over the channels of a group, with parameters for each channel.
fn group_norm<T: Float>(p: &Placer, has_affine: bool) -> Result<()> {
    let dims = [2, 12, 5, 7];
    let split = [2, 3, 4, 35];
    let norm = Norm::group(3).epsilon(EPSILON);
    let [(x, xs), (residual, residuals), (dy, dys), (dsum, dsums)] =
        [0; 4].map(|_| p.input::<T>(&dims).unwrap());
    let [(scale, scales), (bias, biases)] = [0; 2].map(|_| p.input::<f32>(&[12]).unwrap());
    let affine = if has_affine { Affine::new(&*scale, &*bias) } else { Affine::none() };
    let [mut y, mut sum, mut dx] = [0; 3].map(|_| p.output::<T>(&dims).unwrap());
    let [mut mean, mut inv_std] = [0; 2].map(|_| p.output::<T::Compute>(&[2, 3]).unwrap());
    let [mut dscale, mut dbias] = [0; 2].map(|_| p.output::<f32>(&[12]).unwrap());

    let fusion =
        NormFusion::new().activation(Activation::SILU).residual(&*residual).keep_sum(&mut *sum);
    p.norm_fused(&norm, &*x, affine, fusion, Statistics::save(&mut *mean, &mut *inv_std), &mut *y)?;
    let gradients =
        FusedNormGradients { dx: &mut *dx, dscale: Some(&mut *dscale), dbias: Some(&mut *dbias) };
    p.norm_fused_backward(
        &norm,
        &*sum,
        (affine, NormFusion::new().activation(Activation::SILU).sum_gradient(&*dsum)),
        Saved::new(&*mean, &*inv_std),
        &*dy,
        gradients,
    )?;

    sum.expect(&xs.zip(&residuals, |a, b| a + b), p)?;
    let case = Case::new(Kind::Layer(2), &split);
    let [scales, biases] = [(scales, 1.0), (biases, 0.0)].map(|(own, neutral)| {
        own.map(|x| if has_affine { x } else { neutral }).reshaped(&[1, 3, 4, 1])
    });
    let forward = case.forward(&sum.read()?.reshaped(&split), &scales, &biases);
    y.expect(&forward.y.map(|x| apply(Activation::SILU, x)), p)?;
    inv_std.expect(&forward.inv_std, p)?;
    let inner = dys.reshaped(&split).zip(&forward.y, |dy, x| dy * derivative(Activation::SILU, x));
    let [dxs, dscales, dbiases] = case.backward(&forward, &scales, &inner);
    dx.expect_differences(&dxs.reshaped(&dims).zip(&dsums, |a, b| a + b), p)?;
    dscale.expect_sums(&dscales, p)?;
    dbias.expect_sums(&dbiases, p)
}

#[gtest]
#[ignore = "needs a GPU"]
fn group_norm_fuses_a_residual_and_an_activation() {
    let [plain, channels_last, wild] = &Placer::each(&gpu());
    record(group_norm::<f32>(plain, false), plain);
    record(group_norm::<f16>(channels_last, true), channels_last);
    record(group_norm::<f64>(wild, true), wild);
}

#[gtest]
#[ignore = "needs a GPU"]
fn pooling_has_pytorchs_options() -> Result<()> {
    let p = &Placer::new(&gpu(), Style::Wild, 3);
    let x = array(&[1, 1, 7], &[3., 9., 1., 4., 8., 2., 6.]);
    let overhanging =
        Pooling::average([3]).stride([2]).asymmetric_padding([1], [0]).ceil_mode(true);
    for (pooling, expected) in [
        (overhanging, &[4., 14. / 3., 14. / 3., 4.][..]),
        (Pooling::adaptive(PoolingMode::Average, [3]), &[13. / 3., 13. / 3., 16. / 3.]),
        (Pooling::average([2]).dilation([3]), &[3.5, 1.5]),
    ] {
        let backward: Direction = &|dy, dx| p.pool_backward(&pooling, &*p.holding(&x)?, dy, dy, dx);
        check_linear(
            p,
            &x,
            &array(&[1, 1, expected.len()], expected),
            &|x, y| p.pool(&pooling, x, y),
            backward,
        )?;
    }

    let pooling = Pooling::max([2]).ceil_mode(true);
    let mut positions = Tensor::<i64>::uninit(&**p, Layout::packed([1, 1, 4])?)?;
    let mut y = p.output::<f64>(&[1, 1, 4])?;
    p.max_pool_with_positions(&pooling, &*p.holding(&x)?, &mut *y, &mut positions)?;
    expect_eq!(positions.to_host()?, [1, 3, 4, 6]);
    let mut dx = p.output(&x.dims)?;
    p.max_pool_backward_at(&pooling, &positions, &*y, &mut *dx)?;
    dx.expect(&array(&x.dims, &[0., 9., 0., 4., 8., 0., 6.]), p)
}

#[gtest]
#[ignore = "needs a GPU"]
fn resizing_and_sampling_place_pixels_as_pytorch_does() -> Result<()> {
    let p = &Placer::new(&gpu(), Style::Wild, 4);
    let x = array(&[1, 1, 3], &[0., 4., 12.]);
    for (resize, expected) in [
        (Resize::by(Interpolation::Nearest, [2.0]), &[0., 0., 4., 4., 12., 12.][..]),
        (Resize::by(Interpolation::Linear, [2.0]), &[0., 1., 3., 6., 10., 12.]),
        (Resize::to(Interpolation::Linear, [5]).align_corners(true), &[0., 2., 4., 8., 12.]),
        (Resize::to(Interpolation::Cubic, [5]).align_corners(true), &[0., 1.25, 4., 8.375, 12.]),
    ] {
        let expected = array(&[1, 1, expected.len()], expected);
        check_linear(p, &x, &expected, &|x, y| p.resize(&resize, x, y), &|dy, dx| {
            p.resize_backward(&resize, dy, dx)
        })?;
    }

    let grid = p.holding::<f64>(&array(&[1, 3, 1], &[-0.5, 0.25, 1.5]))?;
    for (outside, last, slope) in
        [(Outside::Zeros, 6., -12.), (Outside::Border, 12., 0.), (Outside::Reflection, 8., -8.)]
    {
        let sampling =
            GridSampling::new(Interpolation::Linear).align_corners(true).outside(outside);
        let image = p.holding(&x)?;
        let backward: Direction = &|dy, dx| {
            p.sample_grid_backward(
                &sampling,
                &*image,
                &*grid,
                dy,
                GridGradients { dx: Some(dx), dgrid: None },
            )
        };
        check_linear(
            p,
            &x,
            &array(&[1, 1, 3], &[2., 6., last]),
            &|x, y| p.sample_grid(&sampling, x, &*grid, y),
            backward,
        )?;
        let mut dgrid = p.output(&[1, 3, 1])?;
        let ones = p.holding(&Array::filled(&[1, 1, 3], 1.0))?;
        p.sample_grid_backward(
            &sampling,
            &*image,
            &*grid,
            &*ones,
            GridGradients { dx: None, dgrid: Some(&mut *dgrid) },
        )?;
        dgrid.expect(&array(&[3], &[4., 8., slope]), outside)?;
    }
    Ok(())
}

#[gtest]
#[ignore = "needs a GPU"]
fn padding_and_concatenation_move_elements() -> Result<()> {
    let p = &Placer::new(&gpu(), Style::Wild, 5);
    let x = array(&[1, 3], &[1., 2., 3.]);
    for (mode, expected) in [
        (PaddingMode::Constant(0.0.into()), [0., 0., 1., 2., 3., 0.]),
        (PaddingMode::Reflect, [3., 2., 1., 2., 3., 2.]),
        (PaddingMode::Edge, [1., 1., 1., 2., 3., 3.]),
        (PaddingMode::Wrap, [2., 3., 1., 2., 3., 1.]),
    ] {
        let padding = Padding::new(mode, [[2, 1]]);
        check_linear(
            p,
            &x,
            &array(&[1, 6], &expected),
            &|x, y| p.pad(&padding, x, y),
            &|dy, dx| p.pad_backward(&padding, dy, dx),
        )?;
    }
    let [(a, first), (empty, _), (b, second)] =
        [5, 0, 11].map(|size| p.input::<f16>(&[3, size]).unwrap());
    let mut y = p.output(&[3, 16])?;
    p.concat(&[&*a, &*empty, &*b], 1, &mut *y)?;
    y.expect(
        &Array::from_fn(&[3, 16], |i| {
            if i[1] < 5 { first.at(i) } else { second.at(&[i[0], i[1] - 5]) }
        }),
        p,
    )?;
    expect_error(p.concat(&[&*a, &*a], 1, &mut *y), &["concatenation", "`y`", "[3, 10]"]);
    Ok(())
}

#[gtest]
#[ignore = "needs a GPU"]
fn comparisons_select_and_prelu_broadcast() -> Result<()> {
    let p = &Placer::new(&gpu(), Style::Wild, 6);
    let dims = [3, 5, 9];
    let [(x, xs), (dy, dys)] = [0; 2].map(|_| p.input::<f32>(&dims).unwrap());
    let (slope, slopes) = p.input::<f32>(&[5, 1])?;
    let slopes = slopes.with_rank(3);
    let [mut is_greater, mut is_not] = [0; 2].map(|_| p.output::<u8>(&dims).unwrap());
    let [mut y, mut dx] = [0; 2].map(|_| p.output::<f32>(&dims).unwrap());
    p.compare(Comparison::Greater, &*x, &*slope, &mut *is_greater)?;
    p.not(&*is_greater, &mut *is_not)?;
    p.select(&*is_not, &*x, &*slope, &mut *y)?;
    y.expect(&xs.zip(&slopes, f64::min), p)?;
    p.positions(1, &mut *y)?;
    y.expect(&Array::from_fn(&dims, |i| i[1] as f64), p)?;

    p.binary(BinaryOp::Prelu, &*x, &*slope, &mut *y)?;
    y.expect(&xs.zip(&slopes, |x, slope| if x > 0.0 { x } else { x * slope }), p)?;
    let mut dslope = p.output(&[5, 1])?;
    p.prelu_backward(&*x, &*slope, &*dy, &mut *dx, &mut *dslope)?;
    dx.expect(
        &Array::from_fn(&dims, |i| dys.at(i) * if xs.at(i) > 0.0 { 1.0 } else { slopes.at(i) }),
        p,
    )?;
    dslope.expect_sums(
        &crate::reference::dense::sum(&xs.zip(&dys, |x, dy| x.min(0.0) * dy), &slopes.dims),
        p,
    )
}
