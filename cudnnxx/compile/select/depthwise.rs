//! Depthwise convolutions, as generated kernels.

use crate::compile::build::Builder;
use crate::graph::{Fold, Id, Node, Side, Sliding, Window};
use crate::layout::Dims;
use crate::params::{ConvolutionMode, Direction, Reduction};
use crate::{Convolution, Layout, Result, TensorSpec};

/// cuDNN's precompiled filter gradients are fast only on NCHW images, and up to windows of 5x5.
const MOST_PRECOMPILED_TAPS: usize = 25;
/// The filter gradient has operations for each tap of a row.
const LONGEST_ROW: usize = 32;

/// Whether it is a depthwise convolution on which a generated kernel beats cuDNN's.
pub(super) fn suits(
    b: &Builder,
    conv: &Convolution,
    direction: Direction,
    [x, w, y]: [Id; 3],
) -> bool {
    let filter = b.dims(w);
    let is_depthwise = conv.groups > 1 && [b.dims(x)[1], b.dims(y)[1]] == [conv.groups; 2];
    let is_plain = conv.mode == ConvolutionMode::CrossCorrelation
        && conv.window.dilation.get(filter.len() - 2).iter().all(|&dilation| dilation == 1);
    let cudnn_is_slow =
        b.spec(x).layout.strides()[1] == 1 || b.len(w) / filter[0] > MOST_PRECOMPILED_TAPS;
    is_depthwise
        && b.data_type(x).is_float()
        && match direction {
            Direction::BackwardFilter => cudnn_is_slow && filter[filter.len() - 1] <= LONGEST_ROW,
            _ => is_plain,
        }
}

pub(super) fn convolution(
    b: &mut Builder,
    product: &Node,
    conv: &Convolution,
    direction: Direction,
) -> Result<Id> {
    if direction == Direction::BackwardFilter {
        return filter_gradient(b, product, conv);
    }
    let [source, w] = [0, 1].map(|position| product.input(position));
    let mut filter = b.dims(w);
    let rank = filter.len() - 2;
    let axis = |axis: usize| {
        Side::Sliding(Sliding {
            dilation: conv.window.dilation.get(rank)[axis],
            size: filter[2 + axis],
            stride: conv.window.stride.get(rank)[axis],
            padding: conv.window.before.get(rank)[axis],
        })
    };
    let axes: Vec<_> = (0..rank).map(axis).collect();
    filter.swap(0, 1);
    let layout = b.spec(product.result()).layout;
    let weights = b.reshape(w, &filter)?;
    let weights =
        b.fit(weights, TensorSpec::of(b.data_type(w), Layout::new(filter, layout.format())?));
    let window = Window {
        transposed: direction == Direction::BackwardData,
        ..Window::new(Fold::WeightedSum, &axes)
    };
    b.window(window, &[source, weights], b.data_type(w).computed(), layout)
}

/// A sum over all pixels for each tap of the filter's rows. The filter's other dims follow those of `dy`.
fn filter_gradient(b: &mut Builder, product: &Node, conv: &Convolution) -> Result<Id> {
    let filter = b.dims(product.result());
    let rank = filter.len() - 2;
    let rows = &filter[2..rank + 1];
    let x = b.unsqueezed(product.input(0), rank + 2, rows.len())?;
    let dy = b.unsqueezed(product.input(1), rank + 2, rows.len())?;
    let mut space = b.dims(dy);
    space[rank + 2..].copy_from_slice(rows);
    let mut kept = space.clone();
    kept[..rank + 2].fill(1);
    kept[1] = filter[0];

    // Along each side, where the first tap of the first window is, and how far a window and a tap move it.
    let side = |axis: usize| {
        let window = &conv.window;
        let [padding, stride, dilation] = [&window.before, &window.stride, &window.dilation]
            .map(|setting| setting.get(rank)[axis] as i64);
        match conv.mode {
            ConvolutionMode::CrossCorrelation => [-padding, stride, dilation],
            ConvolutionMode::Convolution => {
                [(filter[2 + axis] as i64 - 1) * dilation - padding, stride, -dilation]
            }
        }
    };
    let mut indices = Vec::new();
    for axis in 0..rank - 1 {
        let [start, stride, dilation] = side(axis);
        indices.push((
            2 + axis,
            b.coordinate(&space, start, &[(2 + axis, stride), (rank + 2 + axis, dilation)])?,
        ));
    }
    let [start, stride, dilation] = side(rank - 1);
    let column: Dims = filter[..rank + 1].iter().copied().chain([1]).collect();
    let mut sums = Vec::new();
    for tap in 0..filter[rank + 1] as i64 {
        let index = b.coordinate(&space, start + tap * dilation, &[(rank + 1, stride)])?;
        let pixels = b.gather(x, &[&indices[..], &[(rank + 1, index)]].concat())?;
        let terms = b.mul(pixels, dy)?;
        sums.push(b.reduce(Reduction::Sum, terms, &kept)?);
    }
    let columns =
        sums.into_iter().map(|sum| b.reshape(sum, &column)).collect::<Result<Vec<_>>>()?;
    b.concat(&columns, rank + 1)
}
