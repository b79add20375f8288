use cudnnxx::ops::{Affine, NormGradients, Saved, Statistics};
use cudnnxx::*;
use googletest::prelude::gtest;

use crate::reference::norm::{Case, Forward, Kind};
use crate::support::*;

/// Training, its gradients, and inference. The parameters are of `P`.
pub fn check<T: Float, P: Float>(p: &Placer, case: &Case) -> Result<()> {
    let (norm, statistics, what) = (case.parameters(), case.statistics(), |name| (name, case, p));
    let ((x, xs), (dy, dys), (scale, scales), (bias, biases)) = (
        p.input::<T>(&case.x)?,
        p.input(&case.x)?,
        p.input::<P>(&case.scale())?,
        p.input(&case.scale())?,
    );
    let (mut y, mut dx, mut dscale, mut dbias) =
        (p.output(&case.x)?, p.output(&case.x)?, p.output(&scales.dims)?, p.output(&scales.dims)?);
    let (mut mean, mut inv_std) = (p.output(&statistics)?, p.output(&statistics)?);
    let before = [p.values::<T>(&statistics), p.values::<T>(&statistics).map(f64::abs)];
    let (mut running_mean, mut running_variance) = (p.holding(&before[0])?, p.holding(&before[1])?);
    let (affine, biases) = if case.has_mean() {
        (Affine::new(&*scale, &*bias), biases)
    } else {
        (Affine::scale(&*scale), biases.map(|_| 0.0))
    };
    let expected = case.forward(&xs, &scales, &biases);

    let wanted = match case.kind {
        Kind::Rms(_) => Statistics::save_rms(&mut *inv_std),
        Kind::Batch => Statistics::save(&mut *mean, &mut *inv_std).running(
            &mut *running_mean,
            &mut *running_variance,
            0.25,
        ),
        _ => Statistics::save(&mut *mean, &mut *inv_std),
    };
    p.norm(&norm, &*x, affine, wanted, &mut *y)?;
    y.expect_sums(&expected.y, what("y"))?;
    inv_std.expect(&expected.inv_std, what("inv_std"))?;

    let saved = if case.has_mean() { Saved::new(&*mean, &*inv_std) } else { Saved::rms(&*inv_std) };
    let gradients = NormGradients {
        dx: &mut *dx,
        dscale: &mut *dscale,
        dbias: case.has_mean().then_some(&mut *dbias),
    };
    p.norm_backward(&norm, &*x, &*scale, saved, &*dy, gradients)?;
    let [dxs, dscales, dbiases] = case.backward(&expected, &scales, &dys);
    dx.expect_sums(&dxs, what("dx"))?;
    dscale.expect_sums(&dscales, what("dscale"))?;
    if case.has_mean() {
        mean.expect_sums(&expected.mean, what("mean"))?;
        dbias.expect_sums(&dbiases, what("dbias"))?;
    }
    if case.kind == Kind::Batch {
        let [means, variances] = expected.running(before.each_ref(), 0.25);
        running_mean.expect_sums(&means, what("running mean"))?;
        running_variance.expect(&variances, what("running variance"))?;
        p.batch_norm_inference(&norm, &*x, affine, (&*running_mean, &*running_variance), &mut *y)?;
        y.expect_sums(
            &Forward::given(&xs, &scales, &biases, means, variances).y,
            what("inference"),
        )?;
    }
    Ok(())
}

pub fn with_wide_parameters<T: Float>(p: &Placer, case: &Case) -> Result<()> {
    check::<T, T::Compute>(p, case)
}

fn check_kind(kind: Kind, shapes: [&[usize]; 2]) -> Result<()> {
    let [nchw, nhwc, wild] = &Placer::each(&gpu());
    let [even, odd] = shapes.map(|dims| Case::new(kind, dims));
    each_float!(with_wide_parameters(nhwc, &even));
    each_float!(with_wide_parameters(
        &Placer::new(&wild.with_options(Options::new().runtime_compilation(false)), Style::Wild, 2),
        &odd
    ));
    check::<f32, f32>(wild, &odd)?;
    check::<bf16, bf16>(nchw, &even)
}

#[gtest]
#[ignore = "needs a GPU"]
fn batch_norm_matches_the_reference() -> Result<()> {
    check::<f32, f32>(&Placer::plain(&gpu()), &Case::new(Kind::Batch, &[9, 6]))?;
    check_kind(Kind::Batch, [&[4, 16, 6, 6], &[3, 5, 2, 3, 3]])
}

#[gtest]
#[ignore = "needs a GPU"]
fn instance_norm_matches_the_reference() -> Result<()> {
    for dims in [[8, 8, 1, 8], [3, 16, 16, 32], [2, 3, 70, 70]] {
        check::<f16, f32>(&Placer::plain(&gpu()), &Case::new(Kind::Instance, &dims))?;
    }

    check_kind(Kind::Instance, [&[4, 16, 8, 8], &[3, 5, 11]])
}

#[gtest]
#[ignore = "needs a GPU"]
fn many_large_instances_match_the_reference() -> Result<()> {
    let [_, nhwc, _] = &Placer::each(&gpu());
    check::<bf16, bf16>(nhwc, &Case::new(Kind::Instance, &[3, 43, 181, 181]))
}

#[gtest]
#[ignore = "needs a GPU"]
fn layer_norm_matches_the_reference() -> Result<()> {
    check_kind(Kind::Layer(2), [&[6, 8, 32], &[2, 3, 5, 7]])
}

#[gtest]
#[ignore = "needs a GPU"]
fn rms_norm_matches_the_reference() -> Result<()> {
    check_kind(Kind::Rms(1), [&[2, 12, 256], &[5, 37]])
}

#[gtest]
#[ignore = "needs a GPU"]
fn a_norm_needs_neither_a_bias_nor_statistics_nor_elements() -> Result<()> {
    let p = &Placer::plain(&gpu());
    for kind in [Kind::Batch, Kind::Instance, Kind::Layer(1)] {
        for case in [[4, 8, 16], [0, 8, 16]].map(|dims| Case::new(kind, &dims)) {
            let ((x, xs), (scale, scales), mut y) =
                (p.input::<f16>(&case.x)?, p.input::<f32>(&case.scale())?, p.output(&case.x)?);
            p.norm(&case.parameters(), &*x, Affine::scale(&*scale), Statistics::none(), &mut *y)?;
            y.expect(&case.forward(&xs, &scales, &scales.map(|_| 0.0)).y, &case)?;
        }
    }
    Ok(())
}

#[gtest]
#[ignore = "needs a GPU"]
fn a_batch_of_65536_is_normalized() -> Result<()> {
    check::<f32, f32>(&Placer::plain(&gpu()), &Case::new(Kind::Batch, &[65536, 1, 1, 1]))
}
