//! Pooling, upsampling, and the windows that the compiler makes.

use super::indexing::first_maximum;
use super::sampling::sampled;
use super::{Array, Number, Scope, maximum};
use crate::Pooling;
use crate::check::array::indices;
use crate::graph::{Fold, Pass, Side, Sliding, Window};
use crate::layout::Dims;
use crate::params::PoolingMode;

/// An element of a window.
struct Tap {
    /// Its row-major position in the window, and in the image.
    places: [usize; 2],
    at: Dims,
}

/// The coordinates of the window at `position` of `count`, on a dim of `extent`. Padding has some too.
fn coordinates(side: &Side, position: usize, count: usize, extent: usize) -> Vec<i64> {
    match *side {
        Side::Sliding(side) => (0..side.size)
            .map(|tap| (position * side.stride + tap * side.dilation) as i64 - side.padding as i64)
            .collect(),
        _ => (position * extent / count..((position + 1) * extent).div_ceil(count))
            .map(|at| at as i64)
            .collect(),
    }
}

/// The elements of an `image` that are in the window at `index` of `pooled`.
fn taps(sides: &[Side], [image, pooled]: [&[usize]; 2], index: &[usize]) -> Vec<Tap> {
    let along: Vec<_> = (2..)
        .zip(sides)
        .map(|(dim, side)| coordinates(side, index[dim], pooled[dim], image[dim]))
        .collect();
    let locate = |(place, tap): (usize, Dims)| {
        let mut at = Dims::from_slice(index);
        for (dim, along) in (2..).zip(&along) {
            at[dim] = usize::try_from(along[tap[dim - 2]]).ok().filter(|&at| at < image[dim])?;
        }
        let in_image = (2..at.len()).fold(0, |position, dim| position * image[dim] + at[dim]);
        Some(Tap { places: [place, in_image], at })
    };
    indices(&along.iter().map(Vec::len).collect::<Dims>()).enumerate().filter_map(locate).collect()
}

fn sides_of(pooling: &Pooling) -> Vec<Side> {
    let rank = pooling.size.given().unwrap_or(0);
    let window = &pooling.window;
    let side = |axis: usize| {
        let [size, stride, padding, dilation] =
            [pooling.size, window.stride, window.before, window.dilation]
                .map(|setting| setting.get(rank)[axis]);
        if pooling.is_adaptive {
            Side::Adaptive
        } else {
            Side::Sliding(Sliding { size, stride, padding, dilation })
        }
    };
    (0..rank).map(side).collect()
}

/// What the sum of the window at `index` is divided by.
fn divisor(pooling: &Pooling, dims @ [image, pooled]: [&[usize]; 2], index: &[usize]) -> f64 {
    let sides = sides_of(pooling);
    let with_padding = |(dim, side): (usize, &Side)| {
        let end = (image[dim] + pooling.window.after.get(sides.len())[dim - 2]) as i64;
        coordinates(side, index[dim], pooled[dim], image[dim])
            .iter()
            .filter(|&&at| at < end)
            .count()
    };
    let count = if pooling.mode == PoolingMode::Average {
        (2..).zip(&sides).map(with_padding).product()
    } else {
        taps(&sides, dims, index).len()
    };
    count as f64
}

/// The place of the first maximum, or of the last NaN.
fn chosen(x: &Array, taps: &[Tap], in_image: bool) -> Number {
    first_maximum(
        &taps
            .iter()
            .map(|tap| (tap.places[usize::from(in_image)], x.at(&tap.at)))
            .collect::<Vec<_>>(),
        true,
    )
}

fn largest(x: &Array, taps: &[Tap]) -> Number {
    if taps.is_empty() {
        Number::exact(f64::NEG_INFINITY)
    } else {
        maximum(taps.iter().map(|tap| x.at(&tap.at)))
    }
}

impl Scope<'_> {
    fn slide(&self, sides: &[Side], fold: impl Fn(&[usize], &[Tap]) -> Number) -> Array {
        Array::from_fn(self.dims(), |index| {
            fold(index, &taps(sides, [&self.input(0).dims, self.dims()], index))
        })
    }

    /// Gives each element of the result the sum of its `share` of each window that it is in.
    fn spread(&self, sides: &[Side], share: impl Fn(&[usize], &[Tap], &Tap) -> Number) -> Array {
        let mut shares = Vec::new();
        for index in indices(&self.input(0).dims) {
            let taps = taps(sides, [self.dims(), &self.input(0).dims], &index);
            shares.extend(taps.iter().map(|tap| (tap.at.clone(), share(&index, &taps, tap))));
        }
        self.add_up(self.dims(), shares)
    }

    fn mean(&self, taps: &[Tap], count: f64) -> Number {
        self.math
            .scale(self.math.sum(taps.iter().map(|tap| self.input(0).at(&tap.at))), count.recip())
            .unknown_if(count == 0.0)
    }

    fn if_chosen(&self, index: &[usize], place: usize, chosen: Number) -> Number {
        if chosen.value == place as f64 { self.input(0).at(index) } else { Number::default() }
            .unknown_if(!chosen.is_known())
    }

    pub(super) fn pool(&self, pooling: &Pooling) -> Vec<Array> {
        let sides = sides_of(pooling);
        let x = self.input(0);
        let pooled = self.slide(&sides, |index, taps| match pooling.averages() {
            true => self.mean(taps, divisor(pooling, [&x.dims, self.dims()], index)),
            false => largest(x, taps).unknown_if(taps.is_empty() && !self.data_type(0).is_float()),
        });
        let in_image = self.node.find("positions").is_some();
        vec![pooled, self.slide(&sides, |_, taps| chosen(x, taps, in_image))]
    }

    pub(super) fn pool_backward(&self, pooling: &Pooling) -> Array {
        let dy = self.input(0);
        self.spread(&sides_of(pooling), |index, taps, tap| match self.node.inputs.get(1) {
            _ if pooling.averages() => self
                .math
                .scale(dy.at(index), divisor(pooling, [self.dims(), &dy.dims], index).recip()),
            Some(("x", _)) => {
                self.if_chosen(index, tap.places[0], chosen(self.input(1), taps, false))
            }
            given => self.if_chosen(
                index,
                tap.places[usize::from(matches!(given, Some(("positions", _))))],
                self.input(1).at(index),
            ),
        })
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

    pub(super) fn window(
        &self,
        &Window { fold, transposed, indexes_image, ref sides }: &Window,
    ) -> Array {
        let x = self.input(0);
        if matches!(sides[0], Side::Sampled(_)) {
            return self.interpolate(
                if transposed { Pass::Backward } else { Pass::Forward },
                |axis, position, _, _| match &sides[axis] {
                    Side::Sampled(side) => sampled(self.math, side, position),
                    _ => unreachable!(),
                },
            );
        }
        let weighted = |at: &[usize], tap: &Tap| {
            let weights = self.input(1 + sides.len());
            let weight = weights.data[at[1] * weights.data.len() / weights.dims[1] + tap.places[0]];
            self.math.mul(x.at(at), weight)
        };
        match fold {
            Fold::WeightedSum if !self.input(1 + sides.len()).is_ordinary() => {
                Array::from_fn(self.dims(), |_| Number::default().unknown_if(true))
            }
            Fold::WeightedSum if transposed => {
                self.spread(sides, |index, _, tap| weighted(index, tap))
            }
            Fold::WeightedSum => self.slide(sides, |_, taps| {
                self.math.sum(taps.iter().map(|tap| weighted(&tap.at, tap)))
            }),
            Fold::SumOfChosen => self.spread(sides, |index, _, tap| {
                self.if_chosen(
                    index,
                    tap.places[usize::from(indexes_image)],
                    self.input(1 + sides.len()).at(index),
                )
            }),
            Fold::Sum if transposed => self.spread(sides, |index, _, _| x.at(index)),
            Fold::Mean if transposed => {
                let counts = self.spread(sides, |_, _, _| Number::exact(1.0));
                self.spread(sides, |index, _, _| x.at(index))
                    .zip(&counts, |sum, count| self.math.scale(sum, count.value.recip()))
            }
            Fold::Max => self.slide(sides, |_, taps| largest(x, taps)),
            Fold::ArgMax => self.slide(sides, |_, taps| chosen(x, taps, indexes_image)),
            Fold::Sum => self.slide(sides, |_, taps| self.mean(taps, 1.0)),
            Fold::Mean => self.slide(sides, |_, taps| self.mean(taps, taps.len() as f64)),
        }
    }
}
