use cudnnxx::params::{PoolingMode, Softmax};
use cudnnxx::*;
use googletest::prelude::gtest;

use crate::reference::dense::{log_softmax, sum};
use crate::reference::pooling::{Case, MODES};
use crate::support::*;

pub fn pool<T: Float>(p: &Placer, case: &Case) -> Result<()> {
    let xs = case.distinct_input();
    let (x, (dy, dys), mut y, mut dx) =
        (p.holding::<T>(&xs)?, p.input(&case.y())?, p.output(&case.y())?, p.output(&case.x)?);
    p.pool(&case.parameters(), &*x, &mut *y)?;
    p.pool_backward(&case.parameters(), &*x, &*y, &*dy, &mut *dx)?;
    y.expect_sums(&case.forward(&xs), (case, p))?;
    dx.expect_sums(&case.backward(&xs, &dys), ("dx", case, p))
}

/// With no axis, over all but the first.
pub fn softmax<T: Float>(p: &Placer, dims: &[usize], axis: Option<usize>, log: bool) -> Result<()> {
    let settings = axis.map_or(Softmax::per_instance(), Softmax::over);
    let settings = if log { settings.log() } else { settings };
    let totals: Vec<_> = (0..dims.len())
        .map(|other| if axis.map_or(other > 0, |axis| axis == other) { 1 } else { dims[other] })
        .collect();
    let ((x, xs), (dy, dys), mut y, mut dx) =
        (p.input::<T>(dims)?, p.input(dims)?, p.output(dims)?, p.output(dims)?);
    p.softmax(&settings, &*x, &mut *y)?;
    p.softmax_backward(&settings, &*y, &*dy, &mut *dx)?;
    y.expect(
        &log_softmax(&xs, &totals).map(|y| if log { y } else { y.exp() }),
        (dims, settings, p),
    )?;
    let ys = y.read()?;
    let expected = match log {
        true => dys
            .zip(&ys.map(f64::exp).zip(&sum(&dys, &totals), |y, total| y * total), |dy, share| {
                dy - share
            }),
        false => dys
            .zip(&sum(&dys.zip(&ys, |dy, y| dy * y), &totals), |dy, mean| dy - mean)
            .zip(&ys, |dy, y| dy * y),
    };
    // The terms that cancel are as large as the probabilities.
    expect_within::<T>(
        &dx.read()?,
        &expected,
        if log { 1.0 } else { ys.largest() },
        ("dx", dims, settings, p),
    );
    Ok(())
}

#[gtest]
#[ignore = "needs a GPU"]
fn every_mode_and_rank_of_pooling_matches_the_reference() {
    for p in &Placer::each(&gpu()) {
        for x in [vec![2, 8, 11, 9], vec![3, 5, 12], vec![2, 4, 5, 6, 7], vec![0, 4, 5, 5]] {
            MODES.into_iter().for_each(|mode| {
                each_float!(pool(p, &Case { x: x.clone(), mode, size: 3, stride: 2, padding: 1 }))
            });
        }
        // Some elements are in no window.
        each_float!(pool(
            p,
            &Case { x: vec![2, 8, 8, 8], mode: PoolingMode::Max, size: 2, stride: 5, padding: 0 }
        ));
    }
}

#[gtest]
#[ignore = "needs a GPU"]
fn softmax_over_any_dim_matches_the_reference() {
    let shapes: [(&[usize], _); 6] = [
        (&[3, 10, 4, 5], Some(1)),
        (&[3, 10, 4, 5], Some(3)),
        (&[3, 4, 5], None),
        (&[7, 3000], Some(1)),
        (&[33], Some(0)),
        (&[0, 4], Some(1)),
    ];
    for p in &Placer::each(&gpu()) {
        for (dims, axis) in shapes {
            [false, true].into_iter().for_each(|log| each_float!(softmax(p, dims, axis, log)));
        }
    }
}

#[gtest]
#[ignore = "needs a GPU"]
fn softmax_of_long_rows_is_right_with_extreme_values() -> Result<()> {
    let p = &Placer::plain(&gpu());
    for dims in [[3, 19, 20_008], [1, 2, 128_257]] {
        [false, true].into_iter().try_for_each(|log| softmax::<bf16>(p, &dims, Some(2), log))?;
        let mut xs = p.values::<f32>(&dims).map(|x| x * 8.0 - 1000.0);
        xs.data[..2000].fill(f64::NEG_INFINITY);
        xs.data[200_000] = f64::NAN;
        let x = p.holding::<f32>(&xs)?;
        let mut y = p.output::<f32>(&dims)?;
        p.softmax(&params::Softmax::over(2), &*x, &mut *y)?;
        let expected = crate::reference::dense::log_softmax(&x.read()?, &[dims[0], dims[1], 1]);
        y.expect(&expected.map(f64::exp), "extremes")?;
    }
    Ok(())
}
