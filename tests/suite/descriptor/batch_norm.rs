use cudnnxx::descriptor::*;
use cudnnxx::*;
use googletest::prelude::gtest;

use crate::reference::norm::{Case, EPSILON, Forward, Kind};
use crate::support::*;

fn check<T: Float>(p: &Placer, mode: BatchNormMode, fused: bool) -> Result<()> {
    let case = Case::new(
        if mode == BatchNormMode::PerActivation { Kind::PerActivation } else { Kind::Batch },
        &[12, 8, 3, 5],
    );
    let (norm, dims, what) =
        (BatchNorm::new(mode, EPSILON), &case.scale(), |name| (name, mode, fused, p));
    let ((x, xs), (z, zs), (dy, dys)) =
        (p.input::<T>(&case.x)?, p.input::<T>(&case.x)?, p.input::<T>(&case.x)?);
    let ((scale, scales), (bias, biases), ones) =
        (p.input(dims)?, p.input(dims)?, Array::filled(dims, 1.0));
    let (mut mean, mut inv_std, mut running_mean, mut running_variance) =
        (p.output(dims)?, p.output(dims)?, p.holding(&ones)?, p.holding(&ones)?);
    let (mut y, mut dx, mut dz, mut dscale, mut dbias) = (
        p.output(&case.x)?,
        p.output(&case.x)?,
        p.output(&case.x)?,
        p.output(dims)?,
        p.output(dims)?,
    );
    let (affine, training, expected) = (
        Affine::new(&*scale, &*bias),
        if fused { norm.relu() } else { norm },
        case.forward(&xs, &scales, &biases),
    );

    let statistics = Statistics::save(&mut *mean, &mut *inv_std).running(
        &mut *running_mean,
        &mut *running_variance,
        0.1,
    );
    training.train(p, &*x, affine, fused.then_some(&*z), statistics, &mut *y)?;
    y.expect(
        &if fused { expected.y.zip(&zs, |y, z| (y + z).max(0.0)) } else { expected.y.clone() },
        what("y"),
    )?;

    let gradients = NormGradients { dx: &mut *dx, dscale: &mut *dscale, dbias: Some(&mut *dbias) };
    training.backward(
        p,
        &*x,
        &*scale,
        Saved::new(&*mean, &*inv_std),
        (Some(&*y), &*dy),
        gradients,
        Some(&mut *dz),
    )?;
    let dys = dys.zip(&y.read()?, |dy, y| if fused && y <= 0.0 { 0.0 } else { dy });
    let [dxs, dscales, dbiases] = case.backward(&expected, &scales, &dys);
    dz.expect(&dys, what("dz"))?;
    dx.expect(&dxs, what("dx"))?;
    dscale.expect(&dscales, what("dscale"))?;
    dbias.expect(&dbiases, what("dbias"))?;

    let [means, variances] = expected.running([&ones; 2], 0.1);
    norm.infer(p, &*x, affine, (&*running_mean, &*running_variance), &mut *y)?;
    y.expect(&Forward::given(&xs, &scales, &biases, means, variances).y, what("inference"))
}

#[gtest]
#[ignore = "needs a GPU"]
fn every_mode_matches_the_reference() {
    for p in &Placer::each(&gpu()) {
        for mode in
            [BatchNormMode::Spatial, BatchNormMode::SpatialPersistent, BatchNormMode::PerActivation]
        {
            [false, true].into_iter().for_each(|fused| each_float!(check(p, mode, fused)));
        }
    }
}
