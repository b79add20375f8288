//! Convolution, as a sum over every product.

use crate::support::array::{Array, indices};

#[derive(Clone, Debug)]
pub struct Case {
    pub x: Vec<usize>,
    pub w: Vec<usize>,
    pub before: Vec<usize>,
    pub after: Vec<usize>,
    pub stride: Vec<usize>,
    pub dilation: Vec<usize>,
    pub flipped: bool,
}

impl Case {
    /// The same padding, stride and dilation in every dim. The channels imply the groups.
    pub fn new(x: &[usize], w: &[usize], padding: usize, stride: usize, dilation: usize) -> Self {
        let each = |value| vec![value; x.len() - 2];
        let (before, after, stride, dilation) =
            (each(padding), each(padding), each(stride), each(dilation));
        Self { x: x.to_vec(), w: w.to_vec(), before, after, stride, dilation, flipped: false }
    }

    fn groups(&self) -> usize {
        self.x[1] / self.w[1]
    }

    pub fn parameters(&self) -> cudnnxx::Convolution {
        use cudnnxx::params::ConvolutionMode::{Convolution, CrossCorrelation};
        cudnnxx::Convolution::new()
            .asymmetric_padding(&self.before, &self.after)
            .stride(&self.stride)
            .dilation(&self.dilation)
            .groups(self.groups())
            .mode(if self.flipped { Convolution } else { CrossCorrelation })
    }

    pub fn y(&self) -> Vec<usize> {
        let spatial = (0..self.x.len() - 2).map(|d| {
            let padded = self.x[d + 2] + self.before[d] + self.after[d];
            (padded - self.dilation[d] * (self.w[d + 2] - 1) - 1) / self.stride[d] + 1
        });
        [self.x[0], self.w[0]].into_iter().chain(spatial).collect()
    }

    pub fn forward(&self, x: &Array, w: &Array) -> Array {
        let mut y = Array::filled(&self.y(), 0.0);
        self.each_product(|xi, wi, yi| y.data[yi] += x.data[xi] * w.data[wi]);
        y
    }

    /// Visits the positions in `x`, `w` and `y` of every term.
    pub fn each_product(&self, mut visit: impl FnMut(usize, usize, usize)) {
        let y = self.y();
        let [x_area, w_area, y_area] =
            [&self.x, &self.w, &y].map(|dims| dims[2..].iter().product::<usize>());
        let mut taps = Vec::new();
        for (y_at, output) in indices(&y[2..]).enumerate() {
            for (w_at, tap) in indices(&self.w[2..]).enumerate() {
                let x_at = (0..tap.len()).try_fold(0, |at, d| {
                    let tap = if self.flipped { self.w[d + 2] - 1 - tap[d] } else { tap[d] };
                    let i = (output[d] * self.stride[d] + tap * self.dilation[d])
                        .checked_sub(self.before[d])?;
                    (i < self.x[d + 2]).then_some(at * self.x[d + 2] + i)
                });
                taps.extend(x_at.map(|x_at| (x_at, w_at, y_at)));
            }
        }
        for index in indices(&[self.x[0], self.w[0], self.w[1]]) {
            let (n, k, c) = (index[0], index[1], index[2]);
            let channel = k / (self.w[0] / self.groups()) * self.w[1] + c;
            let (x, w, y) = (n * self.x[1] + channel, k * self.w[1] + c, n * self.w[0] + k);
            for &(x_at, w_at, y_at) in &taps {
                visit(x * x_area + x_at, w * w_area + w_at, y * y_area + y_at);
            }
        }
    }
}
