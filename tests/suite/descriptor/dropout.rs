use cudnnxx::descriptor::DropoutDescriptor;
use cudnnxx::*;
use googletest::prelude::{expect_that, expect_true, gtest, near};

use crate::support::*;

const DIMS: &[usize] = &[4, 9, 20, 21];

fn check<T: Float>(p: &Placer, probability: f64) -> Result<()> {
    let (mut dropout, x) =
        (DropoutDescriptor::new(p, probability, 5)?, p.holding::<T>(&Array::filled(DIMS, 1.0))?);
    let (mut y, (dy, dys), mut dx) = (p.output(DIMS)?, p.input(DIMS)?, p.output(DIMS)?);
    let mask = dropout.forward(&*x, &mut *y)?;
    let first = y.read()?;
    let factors = first.map(|y| if y == 0.0 { 0.0 } else { 1.0 / (1.0 - probability) });
    y.expect(&factors, p)?;
    expect_that!(factors.data.iter().sum::<f64>() / factors.data.len() as f64, near(1.0, 0.05));
    dropout.forward(&*x, &mut *y)?;
    expect_true!((y.read()? == first) == (probability == 0.0));
    dropout.backward(&mask, &*dy, &mut *dx)?;
    dx.expect(&dys.zip(&factors, |dy, factor| dy * factor), p)?;
    dropout.reseed(5)?;
    dropout.forward(&*x, &mut *y)?;
    expect_true!(y.read()? == first);
    Ok(())
}

#[gtest]
#[ignore = "needs a GPU"]
fn the_mask_follows_the_seed_and_serves_the_backward_pass() {
    for p in &Placer::each(&gpu()) {
        [0.0, 0.5].into_iter().for_each(|probability| each_float!(check(p, probability)));
    }
}

#[gtest]
#[ignore = "needs a GPU"]
fn a_replay_draws_new_masks_after_the_descriptor_is_gone() -> Result<()> {
    let p = &Placer::plain(&gpu());
    let (dropout, (x, _), mut y) =
        (DropoutDescriptor::new(p, 0.5, 1)?, p.input::<f32>(DIMS)?, p.output(DIMS)?);
    let step = p.record(|_| dropout.forward(&*x, &mut *y).map(drop))?;
    drop(dropout);
    let draw = || step.replay().and_then(|()| y.read());
    let (first, second) = (draw()?, draw()?);
    expect_true!(first != second && second.data.iter().all(|y| y.is_finite()));
    Ok(())
}
