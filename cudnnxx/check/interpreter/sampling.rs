//! Resizing and grid sampling.

use super::indexing::{bounced, inside};
use super::{Array, Math, Number, Scope};
use crate::DataType::{F32, F64};
use crate::check::array::indices;
use crate::graph::{Pass, Sampled};
use crate::layout::Dims;
use crate::params::{GridSampling, Interpolation, Outside, Resize};

/// A pixel along one dim, its weight, and the slope of that.
#[derive(Clone, Copy)]
pub(super) struct Tap {
    pixel: f64,
    weight: Number,
    slope: Number,
}

/// The pixels that an interpolation of `count` taps may read at `point`. One tap is the pixel at or before it.
fn taps_at(math: Math, count: usize, point: Number) -> Vec<Tap> {
    let whole = point.value.floor();
    let is_near_pixel =
        (point.value - point.value.round()).abs() <= point.error && point.error > 0.0;
    if count == 1 {
        return vec![Tap {
            pixel: whole,
            weight: Number::exact(1.0).unknown_if(is_near_pixel),
            slope: Number::default(),
        }];
    }
    let radius = count as f64 / 2.0;
    let tap = |step: i32| {
        let pixel = whole + f64::from(step);
        let offset = point.value - pixel;
        let d = offset.abs();
        let [weight, slope] = match count {
            _ if d >= radius => [0.0; 2],
            2 => [1.0 - d, -1.0],
            _ if d <= 1.0 => [1.25 * d.powi(3) - 2.25 * d * d + 1.0, 3.75 * d * d - 4.5 * d],
            _ => [-0.75 * (d - 1.0) * (d - 2.0).powi(2), -0.75 * (d - 2.0) * (3.0 * d - 4.0)],
        };
        let error = 5.0 * point.error + Number::exact(1.0).rounded(math.0, 32.0).error;
        let slope = Number::exact(slope * offset.signum())
            .loosened(error)
            .unknown_if(count == 2 && is_near_pixel);
        (d < radius + error).then_some(Tap {
            pixel,
            weight: Number::exact(weight).loosened(error),
            slope,
        })
    };
    (-2..=3).filter_map(tap).collect()
}

/// Every choice of one tap along each side.
fn choices(sides: &[Vec<Tap>]) -> impl Iterator<Item = Vec<Tap>> {
    indices(&sides.iter().map(Vec::len).collect::<Dims>())
        .map(|choice| sides.iter().zip(choice).map(|(side, at)| side[at]).collect())
}

/// The taps of the window at `position`, as the compiler describes it.
pub(super) fn sampled(math: Math, side: &Sampled, position: usize) -> Vec<Tap> {
    let [before, scale, after] = [side.before, side.scale, side.after].map(|number| number.get());
    let point = match (side.taps, side.precision) {
        (1, F32) => {
            Number::exact(((position as f32 + before as f32) * scale as f32 + after as f32).into())
        }
        (1, _) => Number::exact((position as f64 + before) * scale + after),
        _ => Number::exact((position as f64 + before) * scale)
            .rounded(side.precision, 2.0)
            .loosened(1e-7 * f64::from(side.precision == F32)),
    };
    let shifted = Number { value: point.value + if side.taps > 1 { after } else { 0.0 }, ..point };
    // A fused multiply-add may round a half the other way.
    let doubt = if side.taps == 1 && after != 0.0 { 1e-6 * point.value } else { 0.0 };
    taps_at(math, side.taps, shifted.loosened(doubt))
}

impl Scope<'_> {
    /// A resizing with these taps for each side and position, or its gradient.
    pub(super) fn interpolate(
        &self,
        pass: Pass,
        taps: impl Fn(usize, usize, usize, usize) -> Vec<Tap>,
    ) -> Array {
        let given = self.input(0);
        let [old, new] = if pass == Pass::Forward {
            [&given.dims[..], self.dims()]
        } else {
            [self.dims(), &given.dims[..]]
        };
        let mut terms = Vec::new();
        let mut is_doubtful = false;
        for index in indices(new) {
            let sides: Vec<_> =
                (2..new.len()).map(|dim| taps(dim - 2, index[dim], old[dim], new[dim])).collect();
            for choice in choices(&sides) {
                let pixels = (2..)
                    .zip(&choice)
                    .map(|(dim, tap)| tap.pixel.clamp(0.0, old[dim] as f64 - 1.0) as usize);
                let source: Dims = index[..2].iter().copied().chain(pixels).collect();
                let [from, to] = if pass == Pass::Forward {
                    [source, index.clone()]
                } else {
                    [index.clone(), source]
                };
                let element = given.at(&from);
                let term = choice.iter().fold(element, |term, tap| self.math.mul(term, tap.weight));
                is_doubtful |=
                    pass == Pass::Backward && choice.iter().any(|tap| !tap.weight.is_known());
                terms.push((to, term.unknown_if(!element.is_ordinary())));
            }
        }
        self.add_up(self.dims(), terms).map(|sum| sum.unknown_if(is_doubtful))
    }

    pub(super) fn resize(&self, resize: &Resize, pass: Pass) -> Array {
        self.interpolate(pass, |axis, position, old, new| {
            let is_long = old.max(new) > 8192;
            let [position, old, new] = [position, old, new].map(|size| size as f64);
            let step = resize.scales.map_or(old / new, |scales| scales[axis].get().recip());
            let count = resize.interpolation.taps();
            let precision = if is_long { F64 } else { self.math.0 };
            let rough = |point: f64| {
                Number::exact(point)
                    .loosened(Number::exact(point.abs() + 1.0).rounded(precision, 2.0).error)
            };
            let single = |centre: f64| {
                Number::exact(if is_long {
                    centre * step * (1.0 + 1e-15)
                } else {
                    (centre as f32 * step as f32).into()
                })
            };
            let between_corners = position * (old - 1.0) / (new - 1.0).max(1.0);
            let point = match resize.interpolation {
                _ if resize.align_corners && count == 1 => {
                    Number::exact(between_corners + 0.5).rounded(F32, 4.0)
                }
                _ if resize.align_corners => rough(between_corners),
                Interpolation::Nearest => single(position),
                Interpolation::NearestExact => single(position + 0.5),
                _ => rough((position + 0.5) * step - 0.5),
            };
            taps_at(self.math, count, point)
        })
    }

    pub(super) fn sample_grid(&self, sampling: &GridSampling, pass: Pass) -> Vec<Array> {
        let math = self.math;
        let [x, grid] = [0, 1].map(|position| self.input(position));
        let rank = x.dims.len() - 2;
        let count = sampling.interpolation.taps();
        let margin = if sampling.align_corners { 0.0 } else { 0.5 };
        let pace = |axis: usize| (x.dims[2 + axis] as f64 - 1.0) / 2.0 + margin;
        let coordinate = |index: &[usize], axis: usize| -> Dims {
            [&index[..1], &index[2..], &[rank - 1 - axis]].concat().into()
        };
        let mut terms: [Vec<(Dims, Number)>; 3] = Default::default();
        let mut is_doubtful = false;
        let y_dims: Dims = [&x.dims[..2], &grid.dims[1..=rank]].concat().into();
        for index in indices(&y_dims) {
            let side = |axis: usize| {
                let given = grid.at(&coordinate(&index, axis));
                let point = math.sum([
                    math.scale(given, pace(axis)),
                    Number::exact(pace(axis) - margin + if count == 1 { 0.5 } else { 0.0 }),
                ]);
                (point.is_ordinary() && point.error < 0.1 && point.value.abs() < 1e8)
                    .then(|| taps_at(math, count, point))
            };
            let sides = (0..rank).map(side).collect::<Option<Vec<_>>>();
            let Some(sides) =
                sides.filter(|sides| sides.iter().flatten().all(|tap| tap.weight.is_known()))
            else {
                let unknown = Number::default().unknown_if(true);
                is_doubtful = true;
                terms[0].push((index.clone(), unknown));
                terms[2].extend((0..rank).map(|axis| (coordinate(&index, axis), unknown)));
                continue;
            };
            for choice in choices(&sides) {
                let pixel = |(axis, tap): (usize, &Tap)| {
                    let last = x.dims[2 + axis] as f64 - 1.0;
                    let pixel = match sampling.outside {
                        Outside::Zeros => tap.pixel,
                        Outside::Border => tap.pixel.clamp(0.0, last),
                        Outside::Reflection => bounced(tap.pixel, -margin, last + margin),
                    };
                    inside(pixel, x.dims[2 + axis])
                };
                let source: Option<Dims> = index[..2]
                    .iter()
                    .copied()
                    .map(Some)
                    .chain(choice.iter().enumerate().map(pixel))
                    .collect();
                let weighted = |start: Number, sloped: Option<usize>| {
                    let factor = |(axis, tap): (usize, &Tap)| {
                        if sloped == Some(axis) {
                            math.scale(tap.slope, pace(axis))
                        } else {
                            tap.weight
                        }
                    };
                    choice
                        .iter()
                        .enumerate()
                        .map(factor)
                        .fold(start, |term, factor| math.mul(term, factor))
                        .unknown_if(!start.is_ordinary())
                };
                let element = source.as_ref().map_or(Number::default(), |source| x.at(source));
                terms[0].push((index.clone(), weighted(element, None)));
                if let Some(dy) = self.find("dy").map(|dy| dy.at(&index)) {
                    terms[1].extend(source.map(|source| (source, weighted(dy, None))));
                    terms[2].extend((0..rank).map(|axis| {
                        (coordinate(&index, axis), weighted(math.mul(element, dy), Some(axis)))
                    }));
                }
            }
        }
        let [y, dx, dgrid] = terms;
        match pass {
            Pass::Forward => vec![self.add_up(&y_dims, y)],
            Pass::Backward => vec![
                self.add_up(&x.dims, dx).map(|sum| sum.unknown_if(is_doubtful)),
                self.add_up(&grid.dims, dgrid),
            ],
        }
    }
}
