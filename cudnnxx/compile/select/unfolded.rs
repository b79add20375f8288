//! A convolution that cuDNN has no engine for, as a matrix product with a copy of every window.

use crate::DataType::I64;
use crate::compile::build::Builder;
use crate::graph::{Id, Node};
use crate::layout::Dims;
use crate::params::BinaryOp::{Add, Div, Mod, Mul, Sub};
use crate::params::{Comparison, ConvolutionMode, Direction, Reduction};
use crate::{Convolution, Result};

pub(super) fn convolution(
    b: &mut Builder,
    product: &Node,
    conv: &Convolution,
    direction: Direction,
) -> Result<Id> {
    let [x, w, y] = direction.arrange([product.input(0), product.input(1), product.result()]);
    let stored = b.data_type(product.input(0));
    let filter = b.dims(w);
    let groups = conv.groups;
    let filters = filter[0] / groups;
    let channels = filter[1];
    let taps: usize = filter[2..].iter().product();
    let result = match direction {
        Direction::Forward => {
            let windows = unfold(b, x, conv, &filter[2..], &b.dims(y)[2..], false)?;
            let w = b.reshape(w, &[1, groups, filters, channels * taps])?;
            b.matmul(w, windows, stored)?
        }
        Direction::BackwardData => {
            let windows = unfold(b, y, conv, &filter[2..], &b.dims(x)[2..], true)?;
            let w = b.reshape(w, &[groups, filters, channels, taps])?;
            let w = b.permute(w, &[0, 2, 1, 3])?;
            let w = b.reshape(w, &[1, groups, channels, filters * taps])?;
            b.matmul(w, windows, stored)?
        }
        Direction::BackwardFilter => {
            let windows = unfold(b, x, conv, &filter[2..], &b.dims(y)[2..], false)?;
            let dy = b.reshape(y, &[b.dims(y)[0], groups, filters, b.dims(windows)[3]])?;
            let windows = b.transposed(windows)?;
            let each_sample = b.matmul(dy, windows, stored)?;
            b.reduce(Reduction::Sum, each_sample, &[1, groups, filters, channels * taps])?
        }
    };
    b.reshape(result, &b.dims(product.result()))
}

/// `[batch, groups, channels of a group × taps, positions]`. If `transposed`, the positions are the
/// convolution's inputs, and `source` is its output's gradient.
fn unfold(
    b: &mut Builder,
    source: Id,
    conv: &Convolution,
    taps: &[usize],
    positions: &[usize],
    transposed: bool,
) -> Result<Id> {
    let rank = taps.len();
    let mut windows = source;
    let mut dims = Dims::from_slice(&b.dims(source)[..2]);
    for axis in 0..rank {
        let window = &conv.window;
        let [padding, stride, dilation] = [&window.before, &window.stride, &window.dilation]
            .map(|setting| setting.get(rank)[axis]);
        let both = b.positions(rank + 2, axis + 2, taps[axis].saturating_mul(positions[axis]))?;
        let position = b.with_size(Mod, both, positions[axis])?;
        let mut tap = b.with_size(Div, both, positions[axis])?;
        if conv.mode == ConvolutionMode::Convolution {
            let last = b.number(I64, (taps[axis] - 1) as f64);
            tap = b.integer(Sub, last, tap)?;
        }
        let reach = b.with_size(Mul, tap, dilation)?;
        let reach = b.with_size(Sub, reach, padding)?;
        let index = if transposed {
            let start = b.integer(Sub, position, reach)?;
            let step = b.with_size(Div, start, stride)?;
            let stepped = b.with_size(Mul, step, stride)?;
            let is_on_stride = b.compare(Comparison::Equal, stepped, start)?;
            b.or_number(is_on_stride, step, -1.0)?
        } else {
            let start = b.with_size(Mul, position, stride)?;
            b.integer(Add, start, reach)?
        };
        windows = b.gather(windows, &[(axis + 2, index)])?;
        dims.extend([taps[axis], positions[axis]]);
    }
    let windows = b.reshape(windows, &dims)?;
    let order: Dims = [0, 1]
        .into_iter()
        .chain((2..dims.len()).step_by(2))
        .chain((3..dims.len()).step_by(2))
        .collect();
    let windows = b.permute(windows, &order)?;
    let rows = dims[1] / conv.groups * taps.iter().product::<usize>();
    b.reshape(windows, &[dims[0], conv.groups, rows, positions.iter().product()])
}
