//! Convolution's gradients, and the shapes that each API is tried on.

use super::convolution::Case;
use crate::support::Array;

impl Case {
    pub fn backward_data(&self, dy: &Array, w: &Array) -> Array {
        let mut dx = Array::filled(&self.x, 0.0);
        self.each_product(|xi, wi, yi| dx.data[xi] += dy.data[yi] * w.data[wi]);
        dx
    }

    pub fn backward_filter(&self, x: &Array, dy: &Array) -> Array {
        let mut dw = Array::filled(&self.w, 0.0);
        self.each_product(|xi, wi, yi| dw.data[wi] += x.data[xi] * dy.data[yi]);
        dw
    }

    /// The dims of a bias, with the rank of the output.
    pub fn bias(&self) -> Vec<usize> {
        (0..self.x.len()).map(|axis| if axis == 1 { self.w[0] } else { 1 }).collect()
    }
}

pub fn cases() -> Vec<Case> {
    vec![
        Case::new(&[2, 16, 9, 11], &[24, 16, 3, 3], 1, 1, 1),
        Case::new(&[3, 3, 14, 13], &[5, 3, 5, 3], 2, 2, 1),
        Case::new(&[2, 32, 7, 7], &[16, 32, 1, 1], 0, 1, 1),
        Case::new(&[2, 16, 12, 12], &[16, 8, 3, 3], 2, 1, 2),
        Case::new(&[2, 8, 10, 10], &[8, 1, 3, 3], 1, 1, 1),
        Case { flipped: true, ..Case::new(&[2, 8, 8, 9], &[8, 8, 2, 3], 1, 1, 1) },
        Case::new(&[3, 8, 21], &[16, 8, 4], 1, 2, 1),
        Case::new(&[2, 8, 5, 6, 7], &[8, 8, 3, 2, 3], 1, 1, 1),
    ]
}
