//! Padding, as a gather; and the coordinates that stand for those outside a dim.

use super::scatter;
use crate::Result;
use crate::compile::build::Builder;
use crate::graph::{Id, Node};
use crate::params::BinaryOp::{Add, Max, Min, Mod, Sub};
use crate::params::{Comparison, Padding, PaddingMode};

/// The nearest coordinate in a dim of `extent`.
pub(super) fn clamped(b: &mut Builder, index: Id, extent: usize) -> Result<Id> {
    let index = b.shifted(Max, index, 0)?;
    b.shifted(Min, index, extent as i64 - 1)
}

/// The remainder that is not negative.
fn wrapped(b: &mut Builder, index: Id, period: usize) -> Result<Id> {
    let remainder = b.shifted(Mod, index, period as i64)?;
    let positive = b.shifted(Add, remainder, period as i64)?;
    b.shifted(Mod, positive, period as i64)
}

/// The coordinate that `index` is reflected to. The mirrors are at the ends of the dim if it
/// `repeats` its first and last element, and otherwise at the centres of those.
pub(super) fn reflected(b: &mut Builder, index: Id, extent: usize, repeats: bool) -> Result<Id> {
    let gap = i64::from(repeats);
    let period = (2 * (extent as i64 - 1 + gap)).max(1);
    let mirrored = mirror(b, index, -gap)?;
    let ahead = b.combined(Max, index, mirrored)?;
    let phase = b.shifted(Mod, ahead, period)?;
    let mirrored = mirror(b, phase, period - gap)?;
    b.combined(Min, phase, mirrored)
}

/// `sum - index`.
fn mirror(b: &mut Builder, index: Id, sum: i64) -> Result<Id> {
    let sum = b.number(b.data_type(index), sum as f64);
    b.combined(Sub, sum, index)
}

/// For each padded dim, the coordinates in a tensor of dims `x` that the result, of dims `y`, has its elements from.
fn sources(
    b: &mut Builder,
    padding: &Padding,
    x: &[usize],
    y: &[usize],
) -> Result<Vec<(usize, Id)>> {
    let source = |(axis, [before, after]): (usize, [usize; 2])| {
        let index = b.coordinate(y, -(before as i64), &[(axis, 1)])?;
        let index = match padding.mode {
            PaddingMode::Constant(_) => index,
            PaddingMode::Edge => clamped(b, index, x[axis])?,
            PaddingMode::Wrap => wrapped(b, index, x[axis])?,
            PaddingMode::Reflect if before.max(after) >= x[axis] => {
                reflected(b, index, x[axis], false)?
            }
            // One reflection at each end needs no division.
            PaddingMode::Reflect => {
                let mirrored = mirror(b, index, 0)?;
                let ahead = b.combined(Max, index, mirrored)?;
                let mirrored = mirror(b, ahead, 2 * (x[axis] as i64 - 1))?;
                b.combined(Min, ahead, mirrored)?
            }
        };
        Ok((axis, index))
    };
    padding.padded(x.len()).map(source).collect()
}

pub(super) fn forward(b: &mut Builder, node: &Node, padding: &Padding) -> Result<Id> {
    let x = node.input(0);
    let dims = b.dims(node.result());
    let stored = b.data_type(node.result());
    let number = if let PaddingMode::Constant(number) = padding.mode { number.get() } else { 0.0 };
    if b.is_empty(x) {
        return b.fill(stored, &dims, number);
    }
    let sources = sources(b, padding, &b.dims(x), &dims)?;
    let mut y = if sources.is_empty() { x } else { b.gather(x, &sources)? };
    for &(axis, index) in sources.iter().filter(|_| number.to_bits() != 0) {
        let nearest = clamped(b, index, b.dims(x)[axis])?;
        let is_inside = b.compare(Comparison::Equal, index, nearest)?;
        let number = b.number(stored, number);
        y = b.choose(is_inside, y, number, b.data_type(x))?;
    }
    Ok(y)
}

pub(super) fn backward(
    b: &mut Builder,
    node: &Node,
    padding: &Padding,
    ordered: bool,
) -> Result<Id> {
    let dy = node.input(0);
    let dx = b.spec(node.result()).layout;
    if matches!(padding.mode, PaddingMode::Constant(_)) || *b.dims(dy) == *dx.dims() {
        let mut sides = padding.padded(dx.rank());
        return sides.try_fold(dy, |dy, (axis, [before, _])| {
            b.slice(dy, axis, before..before + dx.dims()[axis])
        });
    }
    let sources = sources(b, padding, dx.dims(), &b.dims(dy))?;
    scatter::sums(b, dy, &sources, dx, ordered)
}
