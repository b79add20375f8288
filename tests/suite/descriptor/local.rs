use cudnnxx::descriptor::*;
use cudnnxx::*;
use googletest::prelude::{expect_true, gtest};

use crate::reference::gradient;
use crate::reference::local::{affine_grid, normalize, sample};
use crate::support::*;

fn response<T: Float>(p: &Placer, dims: &[usize], size: usize) -> Result<()> {
    let (lrn, zeros, spatial) = (
        LrnDescriptor::new(size, 1.5, 0.75, 2.0)?,
        Array::filled(dims, 0.0),
        Vec::from_iter(2..dims.len()),
    );
    let ((x, xs), (means, centres), (dy, dys)) =
        (p.input::<T>(dims)?, p.input::<T>(dims)?, p.input::<T>(dims)?);
    let (mut dx, mut dmeans, what) =
        (p.output(dims)?, p.output(dims)?, |name| (name, dims, size, p));
    let across = |x: &Array| normalize(x, &zeros, &[1], lrn.settings());
    blended::<T>(p, &across(&xs), what("across"), |blend, y| lrn.forward(p, blend, &*x, y))?;
    lrn.backward(p, Blend::REPLACE, &*x, &*p.holding(&across(&xs))?, &*dy, &mut *dx)?;
    dx.expect_differences(&gradient(&xs, &dys, across), what("across, dx"))?;

    let divisive = |x: &Array, means: &Array| normalize(x, means, &spatial, lrn.settings());
    blended::<T>(p, &divisive(&xs, &zeros), what("no means"), |blend, y| {
        lrn.divisive_forward(p, blend, &*x, None, y)
    })?;
    blended::<T>(p, &divisive(&xs, &centres), what("means"), |blend, y| {
        lrn.divisive_forward(p, blend, &*x, Some(&*means), y)
    })?;
    let backward = lrn.divisive_backward(p, Blend::REPLACE, &*x, None, &*dy, &mut *dx);
    if size.is_multiple_of(2) {
        expect_error(backward, &["even size"]);
        return Ok(());
    }
    backward?;
    dx.expect_differences(&gradient(&xs, &dys, |x| divisive(x, &zeros)), what("no means, dx"))?;
    lrn.divisive_backward(p, Blend::REPLACE, &*x, Some((&*means, &mut *dmeans)), &*dy, &mut *dx)?;
    dx.expect_differences(&gradient(&xs, &dys, |x| divisive(x, &centres)), what("means, dx"))?;
    dmeans
        .expect_differences(&gradient(&centres, &dys, |means| divisive(&xs, means)), what("dmeans"))
}

#[gtest]
#[ignore = "needs a GPU"]
fn response_normalization_matches_the_reference() {
    for (p, (dims, size)) in Placer::each(&gpu()).iter().zip([
        (&[2, 5, 3, 4][..], 3),
        (&[1, 6, 4, 4], 4),
        (&[1, 3, 2, 3, 3], 3),
    ]) {
        each_float!(response(p, dims, size));
    }
}

fn transformer<T: Float>(p: &Placer) -> Result<()> {
    let (output, points) = ([2, 3, 4, 5], &[2, 4, 5, 2]);
    let st = SpatialTransformerDescriptor::<T>::new(output)?;
    let ((theta, thetas), (x, xs), (dy, dys), (upstream, upstreams)) =
        (p.input(&[2, 2, 3])?, p.input(&[2, 3, 6, 4])?, p.input(&output)?, p.input(points)?);
    let (mut grid, mut dtheta, mut dx, mut dgrid) =
        (p.output(points)?, p.output(&thetas.dims)?, p.output(&xs.dims)?, p.output(points)?);
    st.grid(p, &*theta, &mut *grid)?;
    grid.expect(&affine_grid(&thetas, output), ("grid", p))?;
    st.grid_backward(p, &*upstream, &mut *dtheta)?;
    dtheta.expect_differences(
        &gradient(&thetas, &upstreams, |theta| affine_grid(theta, output)),
        ("dtheta", p),
    )?;

    // Some points are outside the image, and none is on the edge of a pixel.
    let grids = p.values::<T>(points).map(|x| ((x * 20.0).round() + 0.5) / 16.0);
    let grid = p.holding::<T>(&grids)?;
    blended::<T>(p, &sample(&xs, &grids), "sample", |blend, y| {
        st.sample(p, blend, &*x, &*grid, y)
    })?;
    st.sample_backward(p, &*x, &*grid, &*dy, &mut *dx, &mut *dgrid)?;
    dx.expect_differences(&gradient(&xs, &dys, |x| sample(x, &grids)), ("dx", p))?;
    dgrid.expect_differences(&gradient(&grids, &dys, |grid| sample(&xs, grid)), ("dgrid", p))
}

#[gtest]
#[ignore = "needs a GPU"]
fn the_spatial_transformer_matches_the_reference() {
    Placer::each(&gpu()).iter().for_each(|p| each_float!(transformer(p)));
}

#[gtest]
#[ignore = "needs a GPU"]
fn a_wild_grid_touches_no_other_memory() -> Result<()> {
    let (p, st) = (&Placer::plain(&gpu()), SpatialTransformerDescriptor::<f32>::new([1, 2, 3, 3])?);
    let wild = [
        f64::NAN,
        f64::INFINITY,
        f64::NEG_INFINITY,
        3e38,
        -3e38,
        2147483648.0,
        -1073741825.0,
        1073741823.0,
        0.0,
    ];
    let grid =
        p.holding(&Array::from_fn(&[1, 3, 3, 2], |i| wild[(i[1] * 3 + i[2] + i[3] * i[1]) % 9]))?;
    let ((x, _), mut y, mut dx, mut dgrid) = (
        p.input(&[1, 2, 3, 3])?,
        p.output(&[1, 2, 3, 3])?,
        p.output(&[1, 2, 3, 3])?,
        p.output(&[1, 3, 3, 2])?,
    );
    st.sample(p, Blend::REPLACE, &*x, &*grid, &mut *y)?;
    st.sample_backward(p, &*x, &*grid, &*x, &mut *dx, &mut *dgrid)?;
    expect_true!(y.read()?.at(&[0, 0, 1, 2]) == 0.0);
    dx.read().and(dgrid.read()).map(drop)
}

/// Sampling is linear in `x`, so `sum(y * dy)` and `sum(x * dx)` are equal for each image.
fn long_sampling(p: &Placer, output @ [n, c, h, w]: [usize; 4]) -> Result<()> {
    let st = SpatialTransformerDescriptor::<f32>::new(output)?;
    let (theta, thetas) = p.input(&[n, 2, 3])?;
    let (x, xs) = p.input(&[n, c, 3, 3])?;
    let (dy, dys) = p.input(&output)?;
    let [mut grid, mut dgrid] = [0; 2].map(|_| p.output(&[n, h, w, 2]).unwrap());
    let mut y = p.output(&output)?;
    let mut dx = p.output(&xs.dims)?;
    st.grid(p, &*theta, &mut *grid)?;
    st.sample(p, Blend::REPLACE, &*x, &*grid, &mut *y)?;
    st.sample_backward(p, &*x, &*grid, &*dy, &mut *dx, &mut *dgrid)?;
    grid.expect(&affine_grid(&thetas, output), output)?;
    let ys = sample(&xs, &grid.read()?);
    y.expect(&ys, output)?;
    let dot = |a: &Array, b| crate::reference::dense::sum(&a.zip(b, |a, b| a * b), &[n, 1, 1, 1]);
    let terms = ((c * h * w) as f64).sqrt();
    expect_within::<f32>(&dot(&dx.read()?, &xs), &dot(&ys, &dys), terms, output);
    googletest::expect_true!(dgrid.read()?.data.iter().all(|gradient| gradient.is_finite()));
    Ok(())
}

#[gtest]
#[ignore = "needs a GPU"]
fn sampling_takes_more_images_rows_or_columns_than_a_grid_holds() {
    for output in [[65_536, 1, 2, 2], [1, 1, 66_000, 2], [1, 1, 2, 66_000]] {
        record(long_sampling(&Placer::plain(&gpu()), output), output);
    }
}
