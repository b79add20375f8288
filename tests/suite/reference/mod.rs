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

#[test]
fn a_norms_backward_pass_matches_finite_differences() {
    use norm::{Case, Kind};
    for kind in [Kind::Batch, Kind::Instance, Kind::Layer(2), Kind::Rms(1)] {
        let case = Case::new(kind, &[2, 3, 5]);
        let (x, dy, scale) = (
            Array::random::<f64>(&case.x, 1),
            Array::random::<f64>(&case.x, 2),
            Array::random::<f64>(&case.scale(), 3),
        );
        let [dx, ..] = case.backward(&case.forward(&x, &scale, &scale), &scale, &dy);
        assert!(dx.error_from(&gradient(&x, &dy, |x| case.forward(x, &scale, &scale).y)) < 1e-7);
    }
}

#[test]
fn attentions_backward_pass_matches_finite_differences() {
    use attention::{Case, Inputs};
    use cudnnxx::params::Diagonal;
    let case = Case { causal: Some(Diagonal::BottomRight), ..Case::new(1, [4, 2], [3, 5], 4) };
    let [q, k, v, d_o] = std::array::from_fn(|i| Array::random::<f64>(&case.dims()[i], i as u64));
    let compute = |qkv| {
        case.compute(
            &Inputs { qkv, bias: None, kept: Some(Array::random::<f64>(&case.scores(), 9)) },
            &d_o,
        )
    };
    let qkv = [q, k, v];
    for (i, derived) in compute(qkv.clone()).gradients.iter().enumerate() {
        let moved = |x: &Array| {
            compute(std::array::from_fn(|j| if i == j { x.clone() } else { qkv[j].clone() })).o
        };
        assert!(derived.error_from(&gradient(&qkv[i], &d_o, moved)) < 1e-7);
    }
}
