//! Pooling, window by window.

use cudnnxx::Pooling;
use cudnnxx::params::PoolingMode;

use crate::support::array::{Array, indices};

pub const MODES: [PoolingMode; 4] = [
    PoolingMode::Max,
    PoolingMode::MaxDeterministic,
    PoolingMode::Average,
    PoolingMode::AverageExcludingPadding,
];

/// The same size, stride and padding in every dim.
#[derive(Clone, Debug)]
pub struct Case {
    pub x: Vec<usize>,
    pub mode: PoolingMode,
    pub size: usize,
    pub stride: usize,
    pub padding: usize,
}

impl Case {
    pub fn parameters(&self) -> Pooling {
        let each = |value| vec![value; self.x.len() - 2];
        Pooling::new(self.mode, each(self.size))
            .stride(each(self.stride))
            .padding(each(self.padding))
    }

    pub fn y(&self) -> Vec<usize> {
        let spatial =
            self.x[2..].iter().map(|dim| (dim + 2 * self.padding - self.size) / self.stride + 1);
        self.x[..2].iter().copied().chain(spatial).collect()
    }

    /// The positions in `x` that an output is made from, and the weight of each.
    pub fn terms(&self, x: &Array, output: &[usize]) -> (Vec<usize>, f64) {
        let window = vec![self.size; self.x.len() - 2];
        let inside = indices(&window).filter_map(|tap| {
            let mut index = output.to_vec();
            for (d, tap) in tap.iter().enumerate() {
                let i = (output[d + 2] * self.stride + tap).checked_sub(self.padding);
                index[d + 2] = i.filter(|&i| i < self.x[d + 2])?;
            }
            Some(x.position(&index))
        });
        let inside: Vec<_> = inside.collect();
        let count = match self.mode {
            PoolingMode::Average => window.iter().product(),
            PoolingMode::AverageExcludingPadding => inside.len(),
            PoolingMode::Max | PoolingMode::MaxDeterministic => {
                let first_largest =
                    inside.iter().rev().max_by(|&&a, &&b| x.data[a].total_cmp(&x.data[b]));
                return (first_largest.copied().into_iter().collect(), 1.0);
            }
        };
        (inside, 1.0 / count as f64)
    }

    /// Values that every type holds exactly, of which no window of up to 3 holds two that are equal.
    pub fn distinct_input(&self) -> Array {
        let noise = Array::random::<f64>(&self.x, 1);
        let cell = |index: &[usize]| index[2..].iter().fold(0, |cell, i| cell * 3 + i % 3) as f64;
        Array::from_fn(&self.x, |index| {
            ((noise.at(index) * 4.0).floor() * 32.0 + cell(index)) / 128.0
        })
    }

    pub fn backward(&self, x: &Array, dy: &Array) -> Array {
        let mut dx = Array::filled(&self.x, 0.0);
        for (output, dy) in indices(&dy.dims).zip(&dy.data) {
            let (terms, weight) = self.terms(x, &output);
            terms.into_iter().for_each(|at| dx.data[at] += dy * weight);
        }
        dx
    }

    pub fn forward(&self, x: &Array) -> Array {
        let dims = self.y();
        let windows = indices(&dims).map(|output| self.terms(x, &output));
        let data = windows
            .map(|(terms, weight)| terms.iter().map(|&at| x.data[at] * weight).sum())
            .collect();
        Array { dims, data }
    }
}
