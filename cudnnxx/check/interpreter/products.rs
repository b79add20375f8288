//! Matrix products and convolutions.

use super::{Array, Number, Scope};
use crate::Convolution;
use crate::check::array::indices;
use crate::layout::Dims;
use crate::params::{ConvolutionMode, Direction};

impl Scope<'_> {
    pub(super) fn matmul(&self) -> Array {
        let [a, b] = [0, 1].map(|position| self.input(position));
        let last = a.dims.len() - 1;
        self.product(Array::from_fn(self.dims(), |index| {
            let mut left = Dims::from_slice(index);
            let mut right = left.clone();
            self.math.dot((0..a.dims[last]).map(|k| {
                left[last] = k;
                right[last - 1] = k;
                (a.at(&left), b.at(&right))
            }))
        }))
    }

    pub(super) fn convolution(&self, conv: &Convolution, direction: Direction) -> Array {
        let mut result = Array::from_fn(self.dims(), |_| Number::default());
        let [x, w, y] = direction.arrange([self.input(0), self.input(1), &result]);
        let rank = x.dims.len() - 2;
        let window = &conv.window;
        let mut terms = vec![Vec::new(); result.data.len()];
        for at_y in indices(&y.dims) {
            'taps: for tap in indices(&w.dims[1..]) {
                let group = at_y[1] / (y.dims[1] / conv.groups);
                let mut at_x = Dims::from_slice(&[at_y[0], group * w.dims[1] + tap[0]]);
                for axis in 0..rank {
                    let flips = conv.mode == ConvolutionMode::Convolution;
                    let step =
                        if flips { w.dims[2 + axis] - 1 - tap[1 + axis] } else { tap[1 + axis] };
                    let padded = at_y[2 + axis] * window.stride.get(rank)[axis]
                        + step * window.dilation.get(rank)[axis];
                    match padded
                        .checked_sub(window.before.get(rank)[axis])
                        .filter(|&at| at < x.dims[2 + axis])
                    {
                        Some(at) => at_x.push(at),
                        None => continue 'taps,
                    }
                }
                let at_w: Dims = [at_y[1]].into_iter().chain(tap).collect();
                let [a, b, sum] =
                    direction.arrange([x.position(&at_x), w.position(&at_w), y.position(&at_y)]);
                terms[sum].push([a as u32, b as u32]);
            }
        }
        let pair =
            |[a, b]: [u32; 2]| (self.input(0).data[a as usize], self.input(1).data[b as usize]);
        result.data =
            terms.into_iter().map(|terms| self.math.dot(terms.into_iter().map(pair))).collect();
        // Winograd's and Fourier's methods spread the rounding of large terms to their neighbours.
        let spread = result.data.iter().map(|sum| sum.error).fold(0.0, f64::max);
        self.product(result.map(|sum| sum.loosened(spread)))
    }

    /// Allows for the few bits that sums of FP8 have on tensor cores.
    fn product(&self, sums: Array) -> Array {
        let slack = if self.data_type(0).is_fp8() { 64.0 } else { 0.0 };
        let is_doubtful = !(self.input(0).is_ordinary() && self.input(1).is_ordinary());
        let overflows = |sum: Number| self.data_type(0).is_integer() && sum.value.abs() > 2e9;
        sums.map(|sum| sum.loosened(slack * sum.error).unknown_if(is_doubtful || overflows(sum)))
    }
}
