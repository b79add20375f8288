//! Each operation in plain `f64`, from its definition. Nothing here calls cuDNN.

pub mod activation;
pub mod attention;
pub mod convolution;
pub mod convolution_cases;
pub mod dense;
pub mod local;
pub mod norm;
pub mod pooling;
pub mod sequence;

use crate::support::Array;

/// The gradient of `sum(function(x) * dy)`, by central differences.
pub fn gradient(x: &Array, dy: &Array, function: impl Fn(&Array) -> Array) -> Array {
    const STEP: f64 = 1e-6;
    let moved = |at: usize, step: f64| {
        let mut x = x.clone();
        x.data[at] += step;
        function(&x).data.iter().zip(&dy.data).map(|(y, dy)| y * dy).sum::<f64>()
    };
    Array {
        dims: x.dims.clone(),
        data: (0..x.data.len())
            .map(|at| (moved(at, STEP) - moved(at, -STEP)) / (2.0 * STEP))
            .collect(),
    }
}
