//! Random numbers and dropout.

use cudnnxx::params::Distribution;
use cudnnxx::*;
use googletest::prelude::{expect_eq, expect_ne, expect_near, expect_true, gtest};

use crate::support::*;

const DIMS: [usize; 4] = [10, 16, 25, 50];

fn key(dnn: &Cudnn) -> Result<Tensor<i64>> {
    Tensor::from_host(dnn, Layout::packed([2])?, &[-7, 0])
}

fn mean(values: &Array, function: impl Fn(f64) -> f64) -> f64 {
    values.data.iter().map(|&x| function(x)).sum::<f64>() / values.data.len() as f64
}

/// Each bound is over four standard errors.
fn moments<T: Float>(p: &Placer) -> Result<()> {
    let mut key = key(p)?;
    let mut draw = |distribution| {
        let mut y = p.output::<T>(&DIMS)?;
        p.random(&distribution, &mut key, &mut *y)?;
        y.read()
    };
    let uniform = draw(Distribution::uniform(0.0, 1.0))?;
    expect_true!(uniform.data.iter().all(|x| (0.0..1.0).contains(x)));
    expect_near!(mean(&uniform, |x| f64::from(x < 0.25)), 0.25, 0.007);
    let normal = draw(Distribution::normal(1.0, 2.0))?.map(|x| (x - 1.0) / 2.0);
    for (power, expected, bound) in [(1, 0.0, 0.01), (2, 1.0, 0.015), (4, 3.0, 0.1)] {
        expect_near!(mean(&normal, |x| x.powi(power)), expected, bound);
    }
    expect_near!(mean(&normal.zip(&uniform, |a, b| a * b), |x| x), 0.0, 0.006);
    expect_near!(mean(&draw(Distribution::bernoulli(0.1))?, |x| x), 0.1, 0.003);
    expect_eq!(key.to_host()?, [-7, 3]);
    Ok(())
}

#[gtest]
#[ignore = "needs a GPU"]
fn numbers_have_their_distributions() {
    each_float!(moments(&Placer::plain(&gpu())));
}

#[gtest]
#[ignore = "needs a GPU"]
fn each_replay_drops_other_elements_whatever_the_layout() -> Result<()> {
    let mut first_masks = Vec::new();
    for p in &Placer::each(&gpu()) {
        let x = p.holding::<f16>(&Array::filled(&DIMS, 3.0))?;
        let [mut y, mut dx] = [0; 2].map(|_| p.output(&DIMS).unwrap());
        let [mut state, mut used] = [key(p)?, key(p)?];
        let step = p.record(|dnn| {
            dnn.dropout(0.25, &*x, &mut state, Some(&mut used), &mut *y)?;
            dnn.dropout_backward(0.25, &*x, &used, &mut *dx)
        })?;
        step.replay()?;
        let first = y.read()?;
        step.replay()?;
        let second = y.read()?;
        expect_ne!(first.error_from(&second), 0.0);
        expect_eq!(dx.read()?.error_from(&second), 0.0);
        expect_true!(first.data.iter().all(|x| [0.0, 4.0].contains(x)));
        expect_near!(mean(&first, |x| x), 3.0, 0.02);
        first_masks.push(first);
        expect_error(p.dropout(1.5, &*x, &mut state, None, &mut *y), &["dropout", "1.5"]);
    }
    expect_true!(first_masks.windows(2).all(|pair| pair[0] == pair[1]));
    Ok(())
}
