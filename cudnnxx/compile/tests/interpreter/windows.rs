//! Pooling, upsampling, and the windows that the compiler makes of them.

use super::{Array, Number, Scope, maximum};
use crate::Pooling;
use crate::compile::tests::array::indices;
use crate::graph::{Fold, Window, WindowAxis};
use crate::layout::Dims;
use crate::params::PoolingMode;

/// Each element of a tensor with `dims` that is in the window at `index`, with its place in the window.
fn taps(axes: &[WindowAxis], dims: &[usize], index: &[usize]) -> Vec<(usize, Dims)> {
    let sizes: Dims = axes.iter().map(|axis| axis.size).collect();
    let locate = |(place, tap): (usize, Dims)| {
        let mut at = Dims::from_slice(index);
        for (dim, axis) in (2..).zip(axes) {
            at[dim] = (index[dim] * axis.stride + tap[dim - 2])
                .checked_sub(axis.padding)
                .filter(|&at| at < dims[dim])?;
        }
        Some((place, at))
    };
    indices(&sizes).enumerate().filter_map(locate).collect()
}

fn axes_of(pooling: &Pooling) -> Vec<WindowAxis> {
    let rank = pooling.size.given().unwrap_or(0);
    let [size, stride, padding] = [&pooling.size, &pooling.window.stride, &pooling.window.before]
        .map(|setting| setting.get(rank));
    (0..rank)
        .map(|axis| WindowAxis { size: size[axis], stride: stride[axis], padding: padding[axis] })
        .collect()
}

/// The place of the first maximum, or of the last NaN.
fn chosen(x: &Array, taps: &[(usize, Dims)]) -> Number {
    let elements = || taps.iter().map(|(place, at)| (*place, x.at(at)));
    let (place, best) = elements()
        .reduce(
            |best, next| {
                if next.1.value > best.1.value || next.1.value.is_nan() { next } else { best }
            },
        )
        .unwrap_or_default();
    let rivals = |(other, rival): (usize, Number)| {
        let doubt = best.error + rival.error;
        doubt.is_infinite() || (other != place && doubt > 0.0 && best.value - rival.value <= doubt)
    };
    Number::exact(place as f64).unknown_if(elements().any(rivals))
}

impl Scope<'_> {
    fn slide(&self, axes: &[WindowAxis], fold: impl Fn(&[(usize, Dims)]) -> Number) -> Array {
        Array::from_fn(self.dims(), |index| fold(&taps(axes, &self.input(0).dims, index)))
    }

    /// Gives each element of the result the `share` of each window that it is in, and folds those.
    fn spread(
        &self,
        axes: &[WindowAxis],
        share: impl Fn(&[usize], usize, usize) -> Number,
        averages: bool,
    ) -> Array {
        let mut result = Array::from_fn(self.dims(), |_| Number::default());
        let mut shares = vec![Vec::new(); result.data.len()];
        for index in indices(&self.input(0).dims) {
            let taps = taps(axes, self.dims(), &index);
            taps.iter().for_each(|(place, at)| {
                shares[result.position(at)].push(share(&index, *place, taps.len()))
            });
        }
        let fold = |shares: Vec<Number>| {
            let count = if averages { shares.len() } else { 1 };
            self.math.scale(self.math.sum(shares), 1.0 / count as f64)
        };
        result.data = shares.into_iter().map(fold).collect();
        result
    }

    fn mean(&self, taps: &[(usize, Dims)], count: usize) -> Number {
        self.math.scale(
            self.math.sum(taps.iter().map(|(_, at)| self.input(0).at(at))),
            1.0 / count as f64,
        )
    }

    fn if_chosen(&self, index: &[usize], place: usize, chosen: Number) -> Number {
        if chosen.value == place as f64 { self.input(0).at(index) } else { Number::default() }
            .unknown_if(!chosen.is_known())
    }

    pub(super) fn pool(&self, pooling: &Pooling) -> Vec<Array> {
        let axes = axes_of(pooling);
        let x = self.input(0);
        let pooled = self.slide(&axes, |taps| match pooling.mode {
            PoolingMode::Average => self.mean(taps, axes.iter().map(|axis| axis.size).product()),
            PoolingMode::AverageExcludingPadding => self.mean(taps, taps.len()),
            _ => maximum(taps.iter().map(|(_, at)| x.at(at))),
        });
        vec![pooled, self.slide(&axes, |taps| chosen(x, taps))]
    }

    pub(super) fn pool_backward(&self, pooling: &Pooling) -> Array {
        let axes = axes_of(pooling);
        let size: usize = axes.iter().map(|axis| axis.size).product();
        let share = |index: &[usize], place, inside: usize| match (pooling.mode, self.find("x")) {
            (PoolingMode::Average, _) => {
                self.math.scale(self.input(0).at(index), 1.0 / size as f64)
            }
            (PoolingMode::AverageExcludingPadding, _) => {
                self.math.scale(self.input(0).at(index), 1.0 / inside as f64)
            }
            (_, Some(x)) => self.if_chosen(index, place, chosen(x, &taps(&axes, &x.dims, index))),
            (_, None) => self.if_chosen(index, place, self.input(1).at(index)),
        };
        self.spread(&axes, share, false)
    }

    pub(super) fn upsample(&self) -> Array {
        let x = self.input(0);
        Array::from_fn(self.dims(), |index| {
            let near = |dim: usize, side: usize| ((index[dim] + side) / 2).min(x.dims[dim] - 1);
            let corners = [(0, 0), (0, 1), (1, 0), (1, 1)]
                .map(|(down, right)| x.at(&[index[0], index[1], near(2, down), near(3, right)]));
            self.math.scale(self.math.sum(corners), 0.25)
        })
    }

    pub(super) fn window(&self, Window { fold, transposed, axes }: &Window) -> Array {
        let x = self.input(0);
        let share = |index: &[usize], place, _| {
            self.find("indices")
                .map_or(x.at(index), |indices| self.if_chosen(index, place, indices.at(index)))
        };
        let weight = |channel: usize, place: usize| {
            self.find("weights")
                .map(|w| w.data[channel * w.data.len() / w.dims[1] + place])
                .unwrap()
        };
        let weighted =
            |index: &[usize], place, _| self.math.mul(x.at(index), weight(index[1], place));
        match fold {
            Fold::WeightedSum if !self.find("weights").unwrap().is_ordinary() => {
                Array::from_fn(self.dims(), |_| Number::default().unknown_if(true))
            }
            Fold::WeightedSum if *transposed => self.spread(axes, weighted, false),
            Fold::WeightedSum => self.slide(axes, |taps| {
                self.math.sum(taps.iter().map(|(place, at)| weighted(at, *place, 0)))
            }),
            _ if *transposed => self.spread(axes, share, *fold == Fold::Mean),
            Fold::Max => self.slide(axes, |taps| maximum(taps.iter().map(|(_, at)| x.at(at)))),
            Fold::ArgMax => self.slide(axes, |taps| chosen(x, taps)),
            _ => self.slide(axes, |taps| {
                self.mean(taps, if *fold == Fold::Mean { taps.len() } else { 1 })
            }),
        }
    }
}
