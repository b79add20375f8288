//! Gathers, scatters, padding, and the positions of extremes.

use super::{Array, Math, Number, Scope};
use crate::DataType;
use crate::check::array::indices;
use crate::graph::Pass;
use crate::layout::Dims;
use crate::params::{Padding, PaddingMode, Reduction};

/// The coordinate, if it is in a dim of `extent`.
pub(super) fn inside(coordinate: f64, extent: usize) -> Option<usize> {
    (0.0..extent as f64).contains(&coordinate).then_some(coordinate as usize)
}

/// `coordinate`, turned back at `low` and at `high` until it is between them.
pub(super) fn bounced(coordinate: f64, low: f64, high: f64) -> f64 {
    let length = high - low;
    let travelled = if length > 0.0 { (coordinate - low).abs() % (2.0 * length) } else { 0.0 };
    low + if travelled > length { 2.0 * length - travelled } else { travelled }
}

/// The place of the first maximum, or of the first or the last NaN.
pub(super) fn first_maximum(elements: &[(usize, Number)], takes_last_nan: bool) -> Number {
    let beats =
        |next: f64, best: f64| next > best || (next.is_nan() && (takes_last_nan || !best.is_nan()));
    let winner = elements
        .iter()
        .copied()
        .reduce(|best, next| if beats(next.1.value, best.1.value) { next } else { best });
    let Some((place, best)) = winner else { return Number::exact(-1.0) };
    let rivals = |&(other, rival): &(usize, Number)| {
        let doubt = best.error + rival.error;
        doubt.is_infinite() || (other != place && doubt > 0.0 && best.value - rival.value <= doubt)
    };
    Number::exact(place as f64).unknown_if(elements.iter().any(rivals))
}

impl Scope<'_> {
    /// `index`, with the node's indices in place of its coordinates along `axes` of `dims`.
    fn steered(&self, axes: &[usize], dims: &[usize], index: &[usize]) -> Option<Dims> {
        let mut steered = Dims::from_slice(index);
        for (position, &axis) in axes.iter().enumerate() {
            steered[axis] = inside(self.input(1 + position).at(index).value, dims[axis])?;
        }
        Some(steered)
    }

    fn has_doubtful_indices(&self, count: usize) -> bool {
        (1..=count).any(|position| self.input(position).data.iter().any(|index| index.error > 0.0))
    }

    pub(super) fn gather(&self, axes: &[usize]) -> Array {
        let x = self.input(0);
        Array::from_fn(self.dims(), |index| {
            let is_doubtful =
                (1..=axes.len()).any(|position| self.input(position).at(index).error > 0.0);
            self.steered(axes, &x.dims, index)
                .map_or(Number::default(), |source| x.at(&source))
                .unknown_if(is_doubtful)
        })
    }

    pub(super) fn scatter(&self, axes: &[usize], adds: bool) -> Array {
        let base = self.input(1 + axes.len());
        let updates = self.input(0);
        let placed = indices(&updates.dims).filter_map(|index| {
            Some((self.steered(axes, &base.dims, &index)?, updates.at(&index)))
        });
        let stored = self.graph.spec(self.node.result()).data_type;
        let result = match adds {
            true => Scope {
                math: Math(if stored == DataType::F32 { stored } else { DataType::F64 }),
                ..*self
            }
            .add_up(&base.dims, indices(&base.dims).zip(base.data.clone()).chain(placed)),
            false => overwritten(base, placed, stored),
        };
        let is_doubtful = self.has_doubtful_indices(axes.len());
        result.map(|x| x.unknown_if(is_doubtful))
    }

    pub(super) fn write_rows(&self, axis: usize) -> Array {
        let [cache, rows, positions] = [0, 1, 2].map(|position| self.input(position));
        let placed = indices(&rows.dims).filter_map(|mut index| {
            let row = rows.at(&index);
            index[axis] = inside(positions.at(&index).value, cache.dims[axis])?;
            Some((index, row))
        });
        overwritten(cache, placed, self.data_type(0))
    }

    /// A forward pass in which each element is a copy of its `source` or else `fill`, or the gradient of that.
    fn moved(
        &self,
        pass: Pass,
        fill: Number,
        source: impl Fn(&[usize], &[usize]) -> Option<Dims>,
    ) -> Array {
        let given = self.input(0);
        match pass {
            Pass::Forward => Array::from_fn(self.dims(), |index| {
                source(&given.dims, index).map_or(fill, |at| given.at(&at))
            }),
            Pass::Backward => self.add_up(
                self.dims(),
                indices(&given.dims)
                    .filter_map(|index| Some((source(self.dims(), &index)?, given.at(&index)))),
            ),
        }
    }

    pub(super) fn take(&self, axis: usize, pass: Pass) -> Array {
        let chosen = self.input(1);
        self.moved(pass, Number::default(), |dims, index| {
            let (own, after) = index[axis..].split_at(chosen.dims.len());
            let at = chosen.at(own).value;
            let at = inside(if at < 0.0 { at + dims[axis] as f64 } else { at }, dims[axis])?;
            Some([&index[..axis], &[at], after].concat().into())
        })
    }

    pub(super) fn pad(&self, padding: &Padding, pass: Pass) -> Array {
        let fill =
            if let PaddingMode::Constant(number) = padding.mode { number.get() } else { 0.0 };
        self.moved(pass, Number::exact(fill).cast(self.data_type(0)), |dims, index| {
            let mut source = Dims::from_slice(index);
            for (axis, [before, _]) in padding.padded(dims.len()) {
                let at = index[axis] as f64 - before as f64;
                let last = dims[axis] as f64 - 1.0;
                let at = match padding.mode {
                    PaddingMode::Constant(_) => at,
                    PaddingMode::Edge => at.clamp(0.0, last),
                    PaddingMode::Reflect => bounced(at, 0.0, last),
                    PaddingMode::Wrap => at.rem_euclid(last + 1.0),
                };
                source[axis] = inside(at, dims[axis])?;
            }
            Some(source)
        })
    }

    pub(super) fn extreme(&self, reduction: Reduction) -> Array {
        let sign = if reduction == Reduction::Max { 1.0 } else { -1.0 };
        self.input(0).fold(self.dims(), |group| {
            let signed = group.iter().map(|x| Number { value: sign * x.value, ..*x });
            first_maximum(&signed.enumerate().collect::<Vec<_>>(), false)
        })
    }
}

/// `base` with these elements in place of its own. One that is written twice may be either.
fn overwritten(
    base: &Array,
    elements: impl Iterator<Item = (Dims, Number)>,
    stored: DataType,
) -> Array {
    let mut result = base.clone();
    let mut is_written = vec![false; base.data.len()];
    for (index, element) in elements {
        let position = base.position(&index);
        result.data[position] =
            element.cast(stored).unknown_if(std::mem::replace(&mut is_written[position], true));
    }
    result
}
