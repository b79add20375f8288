//! Operations on an element's neighbours: response normalization and bilinear sampling.

use crate::support::array::{Array, indices};

/// `x / (k + alpha * mean((neighbour - centre)^2))^beta`, over a window along each of `axes`.
pub fn normalize(
    x: &Array,
    centres: &Array,
    axes: &[usize],
    (size, alpha, beta, k): (usize, f64, f64, f64),
) -> Array {
    let window = vec![size; axes.len()];
    Array::from_fn(&x.dims, |index| {
        let neighbours = indices(&window).filter_map(|tap| {
            let mut at = index.to_vec();
            for (&axis, tap) in axes.iter().zip(tap) {
                at[axis] =
                    (at[axis] + tap).checked_sub((size - 1) / 2).filter(|&i| i < x.dims[axis])?;
            }
            Some((x.at(&at) - centres.at(index)).powi(2))
        });
        x.at(index)
            / (k + alpha * neighbours.sum::<f64>() / size.pow(axes.len() as u32) as f64).powf(beta)
    })
}

pub fn affine_grid(theta: &Array, [n, _, h, w]: [usize; 4]) -> Array {
    Array::from_fn(&[n, h, w, 2], |index| {
        let point = [
            2.0 * index[2] as f64 / (w - 1) as f64 - 1.0,
            2.0 * index[1] as f64 / (h - 1) as f64 - 1.0,
            1.0,
        ];
        (0..3).map(|column| theta.at(&[index[0], index[3], column]) * point[column]).sum()
    })
}

/// The value at `(row, column)`, in pixels, with zeros outside the image.
pub fn bilinear(x: &Array, [n, c]: [usize; 2], point: [f64; 2]) -> f64 {
    let weight = |axis: usize, pixel: usize| (1.0 - (point[axis] - pixel as f64).abs()).max(0.0);
    indices(&x.dims[2..])
        .map(|pixel| x.at(&[n, c, pixel[0], pixel[1]]) * weight(0, pixel[0]) * weight(1, pixel[1]))
        .sum()
}

pub fn sample(x: &Array, grid: &Array) -> Array {
    Array::from_fn(&[x.dims[0], x.dims[1], grid.dims[1], grid.dims[2]], |index| {
        let pixel = |coordinate, axis: usize| {
            (grid.at(&[index[0], index[2], index[3], coordinate]) + 1.0) / 2.0
                * (x.dims[axis] - 1) as f64
        };
        bilinear(x, [index[0], index[1]], [pixel(1, 2), pixel(0, 3)])
    })
}
