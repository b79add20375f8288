//! Graphs of every kind of operation, each with what it should compute. They are planned for the
//! H100's profile everywhere, and run where there is a GPU.

use cudnnxx::graph::{Running, Value};
use cudnnxx::params::{Comparison, PoolingMode, Reduction};
use cudnnxx::*;
use googletest::prelude::gtest;

use super::pattern::{Build, Pattern, each, named};
use crate::reference::activation::{ALL, apply, derivative};
use crate::reference::dense::{self, matmul, reduce};
use crate::reference::{convolution, local, norm, pooling};
use crate::support::*;

fn pointwise() -> Vec<(String, Build)> {
    use Comparison::*;
    let backward = ALL[1..].iter().map(|&function| {
        named(function, move |p| {
            let ((x, xs), (dy, dys)) =
                (p.given::<f32>(Layout::packed([8, 64]), |x| x * 8.0)?, p.rows::<f32>(&[8, 64])?);
            let dx = p.g.activation_backward(function, x, dy)?;
            p.result::<f32>(dx, dys.zip(&xs, |dy, x| dy * derivative(function, x)))
        })
    });
    let comparisons =
        [Equal, NotEqual, Greater, GreaterOrEqual, Less, LessOrEqual].map(|comparison| {
            named(comparison, move |p| {
                let [(a, lefts), (b, rights)] = [0; 2].map(|_| {
                    p.given::<f16>(Layout::packed([8, 64]), |x| (x * 2.0).round()).unwrap()
                });
                let (test, nine) = (p.g.compare(comparison, a, b)?, p.g.constant(9f32));
                let y = p.g.select(test, a, nine)?;
                let holds = |a: f64, b: f64| {
                    [a == b, a != b, a > b, a >= b, a < b, a <= b][comparison as usize]
                };
                p.result::<f16>(y, lefts.zip(&rights, |a, b| if holds(a, b) { a } else { 9.0 }))
            })
        });
    let logic = named("logic and positions", |p| {
        let (x, xs) = p.rows::<f32>(&[32, 64])?;
        let (row, column, zero) = (p.g.positions(x, 0)?, p.g.positions(x, 1)?, p.g.constant(0f32));
        let (below, positive) =
            (p.g.compare(Greater, row, column)?, p.g.compare(Greater, x, zero)?);
        let (both, either) =
            (p.g.compare(And, below, positive)?, p.g.compare(Or, below, positive)?);
        let not_both = p.g.not(both)?;
        let one = p.g.compare(And, either, not_both)?;
        let y = p.g.select(one, x, zero)?;
        p.result::<f32>(
            y,
            Array::from_fn(&xs.dims, |i| {
                if (i[0] > i[1]) != (xs.at(i) > 0.0) { xs.at(i) } else { 0.0 }
            }),
        )
    });
    backward.chain(comparisons).chain([logic]).collect()
}

fn products() -> Vec<(String, Build)> {
    let case = || convolution::Case::new(&[2, 32, 8, 8], &[32, 32, 3, 3], 1, 1, 1);
    fn fp8<T: Element>(p: &mut Pattern, product: Value, expected: Array) -> Result<()> {
        let (scale, scales) =
            p.given::<f32>(Layout::packed(vec![1; expected.dims.len()]), |_| 0.5)?;
        let (y, amax) = (
            p.g.mul(product, scale)?,
            p.g.reduce(Reduction::AbsMax, product, Vec::from_iter(0..expected.dims.len()))?,
        );
        p.result::<T>(y, expected.map(|y| y * 0.5))?;
        p.result::<f32>(amax, Array::filled(&scales.dims, expected.largest()))
    }
    // Tensor cores keep FP8 sums to about 14 bits, which hold those of quarters exactly.
    let quarters = |x: f64| (x * 4.0).round() / 4.0;
    vec![
        named("broadcast matmul, bias, GELU", |p| {
            let ((a, lefts), (b, rights), (bias, biases)) = (
                p.rows::<bf16>(&[3, 32, 64])?,
                p.rows::<bf16>(&[1, 64, 48])?,
                p.rows::<f32>(&[1, 1, 48])?,
            );
            let t = p.g.matmul(a, b)?;
            let t = p.g.add(t, bias)?;
            let t = p.g.activation(Activation::Gelu, t)?;
            p.result::<bf16>(
                t,
                matmul(&lefts, &rights).zip(&biases, |y, bias| apply(Activation::Gelu, y + bias)),
            )
        }),
        named("reshaped matmul", |p| {
            let ((a, lefts), (b, rights)) =
                (p.rows::<f16>(&[4, 8, 64])?, p.rows::<f16>(&[64, 16])?);
            let a = p.g.reshape(a, [32, 64])?;
            let t = p.g.matmul(a, b)?;
            let t = p.g.reshape(t, [4, 8, 16])?;
            p.result::<f16>(t, matmul(&lefts, &rights.with_rank(3)))
        }),
        named("inference batch norm, ReLU, convolution", move |p| {
            let (x, xs) = p.nhwc::<f16>(&case().x)?;
            let [scale, bias, mean] = [0; 3].map(|_| p.nhwc::<f32>(&[1, 32, 1, 1]).unwrap());
            let variance = p.given::<f32>(Layout::nhwc([1, 32, 1, 1]), |x| x + 1.0)?;
            let (w, ws) = p.nhwc::<f16>(&case().w)?;
            let t = p.g.conv(&case().parameters(), x, w)?;
            let running = Running { mean: mean.0, variance: variance.0 };
            let t = p.g.batch_norm_inference(
                &Norm::batch().epsilon(0.1),
                t,
                (scale.0, bias.0),
                running,
            )?;
            let normal = case()
                .forward(&xs, &ws)
                .zip(&mean.1, |y, mean| y - mean)
                .zip(&variance.1, |y, variance| y / (variance + 0.1).sqrt());
            p.result::<f16>(
                t,
                normal.zip(&scale.1, |y, scale| y * scale).zip(&bias.1, |y, bias| y + bias),
            )
        }),
        named("convolution and a sum", move |p| {
            let ((x, xs), (w, ws)) = (p.nhwc::<f16>(&case().x)?, p.nhwc::<f16>(&case().w)?);
            let t = p.g.conv(&case().parameters(), x, w)?;
            let t = p.g.reduce(Reduction::Sum, t, [0, 2, 3])?;
            p.result::<f32>(t, dense::sum(&case().forward(&xs, &ws), &[1, 32, 1, 1]))
        }),
        named("FP8 convolution", move |p| {
            let ((x, xs), (w, ws)) = (
                p.given::<F8E4M3>(Layout::channels_last(case().x), quarters)?,
                p.given::<F8E4M3>(Layout::channels_last(case().w), quarters)?,
            );
            let t = p.g.conv(&case().parameters(), x, w)?;
            fp8::<F8E4M3>(p, t, case().forward(&xs, &ws))
        }),
        named("FP8 matmul", move |p| {
            let (a, lefts) = p.given::<F8E5M2>(Layout::packed([2, 32, 64]), quarters)?;
            let (b, rights) =
                p.given::<F8E4M3>(Layout::packed([2, 48, 64])?.transpose(1, 2), quarters)?;
            let t = p.g.matmul(a, b)?;
            fp8::<bf16>(p, t, matmul(&lefts, &rights))
        }),
        named("int8 convolution", move |p| {
            let [(x, xs), (w, ws)] = [case().x, case().w]
                .map(|dims| p.given::<i8>(Layout::channels_last(dims), |x| x * 100.0).unwrap());
            let t = p.g.conv(&case().parameters(), x, w)?;
            p.result::<f32>(t, case().forward(&xs, &ws))
        }),
    ]
}

fn resampling() -> Vec<(String, Build)> {
    let case = |mode| pooling::Case { x: vec![2, 16, 9, 11], mode, size: 3, stride: 2, padding: 1 };
    let forward = pooling::MODES.map(|mode| {
        named(mode, move |p| {
            let (x, xs) = p.nhwc::<f16>(&case(mode).x)?;
            let y = p.g.pool(&case(mode).parameters(), x)?;
            p.result::<f16>(y, case(mode).forward(&xs))
        })
    });
    let backward = [PoolingMode::Average, PoolingMode::AverageExcludingPadding].map(|mode| {
        named(("backward", mode), move |p| {
            let (case, (dy, dys)) = (case(mode), p.nhwc::<f16>(&case(mode).y())?);
            let dx = p.g.average_pool_backward(&case.parameters(), dy, &case.x)?;
            p.result::<f16>(dx, case.backward(&case.distinct_input(), &dys))
        })
    });
    let reductions = [Reduction::Sum, Reduction::Min, Reduction::Max].map(|reduction| {
        named(reduction, move |p| {
            let (x, xs) = p.nhwc::<f16>(&[4, 16, 9, 11])?;
            let y = p.g.reduce(reduction, x, [0, 2, 3])?;
            p.result::<f32>(y, reduce(reduction, &xs, &[1, 16, 1, 1]))
        })
    });
    let upsampling = named("upsampling", |p| {
        let (x, xs) = p.nhwc::<f32>(&[2, 8, 5, 6])?;
        let (y, source) = (p.g.upsample(x)?, |i: &[usize], axis: usize| {
            (i[axis] as f64 / 2.0).clamp(0.0, (xs.dims[axis] - 1) as f64)
        });
        p.result::<f32>(
            y,
            Array::from_fn(&[2, 8, 10, 12], |i| {
                local::bilinear(&xs, [i[0], i[1]], [source(i, 2), source(i, 3)])
            }),
        )
    });
    forward.into_iter().chain(backward).chain(reductions).chain([upsampling]).collect()
}

fn norms() -> Vec<(String, Build)> {
    use norm::{Case, Kind};
    let cases = [
        Case::new(Kind::Batch, &[4, 16, 6, 6]),
        Case::new(Kind::Instance, &[4, 16, 8, 8]),
        Case::new(Kind::Layer(1), &[12, 256]),
        Case::new(Kind::Rms(1), &[2, 6, 256]),
    ];
    fn parameter(p: &mut Pattern, case: &Case) -> Result<(Value, Array)> {
        if case.x.len() == 4 { p.rows::<f32>(&case.scale()) } else { p.rows::<f16>(&case.scale()) }
    }
    fn inputs(p: &mut Pattern, case: &Case) -> Result<[(Value, Array); 3]> {
        let format = if case.kind == Kind::Batch { Format::ChannelsLast } else { Format::RowMajor };
        let mut like_x = || p.given::<f16>(Layout::new(&case.x, format), |x| x);
        Ok([like_x()?, like_x()?, parameter(p, case)?])
    }
    let mut patterns = Vec::new();
    for case in cases {
        let other = case.clone();
        patterns.push(named(("backward", &case), move |p| {
            let [(x, xs), (dy, dys), (scale, scales)] = inputs(p, &other)?;
            let forward = other.forward(&xs, &scales, &scales);
            let mut saved = |values: &Array| {
                let next = std::cell::RefCell::new(values.data.iter());
                p.given::<f32>(Layout::packed(&values.dims), |_| *next.borrow_mut().next().unwrap())
                    .unwrap()
                    .0
            };
            let statistics =
                (other.has_mean().then(|| saved(&forward.mean)), saved(&forward.inv_std));
            let (gradients, [dx, dscale, _]) = (
                p.g.norm_backward(&other.parameters(), x, scale, statistics, dy)?,
                other.backward(&forward, &scales, &dys),
            );
            p.result::<f16>(gradients.dx, dx)?;
            if other.x.len() == 4 {
                p.result::<f32>(gradients.dscale, dscale)
            } else {
                p.result::<f16>(gradients.dscale, dscale)
            }
        }));
        patterns.push(named(case.clone(), move |p| {
            if case.kind == Kind::Instance {
                let ((x, xs), (scale, scales)) =
                    (p.nhwc::<f16>(&case.x)?, p.rows::<f32>(&case.scale())?);
                let normalized = p.g.norm(&case.parameters(), x, scale, None)?;
                return p.result::<f16>(
                    normalized.y,
                    case.forward(&xs, &scales, &scales.map(|_| 0.0)).y,
                );
            }
            let ([(x, xs), (other, others), (scale, scales)], (bias, biases)) =
                (inputs(p, &case)?, parameter(p, &case)?);
            if case.kind != Kind::Batch {
                let (x, xs) = (p.g.add(x, other)?, xs.zip(&others, |x, other| x + other));
                let (normalized, expected) = (
                    p.g.norm(&case.parameters(), x, scale, Some(bias))?,
                    case.forward(&xs, &scales, &biases),
                );
                p.result::<f16>(normalized.y, expected.y)?;
                return p.result::<f32>(normalized.inv_std, expected.inv_std);
            }
            let ((mean, means), (variance, variances), momentum) = (
                p.rows::<f32>(&case.scale())?,
                p.rows::<f32>(&case.scale())?,
                p.g.constant(0.25f32),
            );
            let (normalized, next) = p.g.batch_norm_training(
                &case.parameters(),
                x,
                (scale, bias),
                Running { mean, variance },
                momentum,
            )?;
            let t = p.g.add(normalized.y, other)?;
            let (t, expected) = (p.g.relu(t)?, case.forward(&xs, &scales, &biases));
            let [means, variances] = expected.running([&means, &variances], 0.25);
            p.result::<f16>(t, expected.y.zip(&others, |y, other| (y + other).max(0.0)))?;
            p.result::<f32>(next.mean, means)?;
            p.result::<f32>(next.variance, variances)
        }));
    }
    patterns
}

/// These have no engine of their own, and run in parts.
fn split() -> Vec<(String, Build)> {
    vec![
        named("exact matmul, bias, tanh", |p| {
            let ((a, lefts), (b, rights), (bias, biases)) = (
                p.rows::<f32>(&[2, 16, 24])?,
                p.rows::<f32>(&[2, 24, 32])?,
                p.rows::<f32>(&[1, 1, 32])?,
            );
            let t = p.g.matmul(a, b)?;
            let t = p.g.add(t, bias)?;
            let t = p.g.activation(Activation::Tanh, t)?;
            p.result::<f32>(t, matmul(&lefts, &rights).zip(&biases, |y, bias| (y + bias).tanh()))
        }),
        named("concatenation and convolution", |p| {
            let case = convolution::Case::new(&[2, 48, 8, 8], &[16, 48, 1, 1], 0, 1, 1);
            let ((a, firsts), (b, seconds), (w, ws)) = (
                p.nhwc::<f16>(&[2, 32, 8, 8])?,
                p.nhwc::<f16>(&[2, 16, 8, 8])?,
                p.nhwc::<f16>(&case.w)?,
            );
            let t = p.g.concat(&[a, b], 1)?;
            let t = p.g.conv(&case.parameters(), t, w)?;
            let joined = Array::from_fn(&case.x, |i| {
                if i[1] < 32 { firsts.at(i) } else { seconds.at(&[i[0], i[1] - 32, i[2], i[3]]) }
            });
            p.result::<f16>(t, case.forward(&joined, &ws))
        }),
    ]
}

macro_rules! on_the_gpu {
    ($($test:ident: $patterns:ident,)*) => {$(
        #[gtest]
        #[ignore = "needs a GPU"]
        fn $test() {
            let dnn = gpu();
            each($patterns(), |pattern, name| pattern.run(&dnn, name));
        }
    )*};
}

on_the_gpu! {
    pointwise_patterns_match_the_reference: pointwise,
    products_match_the_reference: products,
    pooling_and_reductions_match_the_reference: resampling,
    norms_match_the_reference: norms,
    graphs_of_several_steps_match_the_reference: split,
}
