//! Pooling, its gradients and upsampling, as windows.

use crate::DataType::{I8, I32};
use crate::compile::build::Builder;
use crate::graph::{Fold, Id, Node, WindowAxis};
use crate::params::{BinaryOp, PoolingMode, Reduction};
use crate::{Layout, Pooling, Result};

pub(super) fn forward(b: &mut Builder, node: &Node, pooling: &Pooling) -> Result<()> {
    let x = node.input(0);
    let y = b.spec(node.result()).layout;
    let axes = axes(pooling, &y)?;
    let data_type = b.data_type(x);
    let is_global =
        axes.iter().zip(&b.dims(x)[2..]).all(|(axis, &dim)| axis.size == dim && axis.padding == 0);
    b.replace_role(node, "indices", |b| b.window(Fold::ArgMax, false, &axes, &[x], I8, y))?;
    b.replace_role(node, "result", |b| match pooling.mode {
        _ if is_global && pooling.averages() => b.mean(x, y.dims()),
        _ if is_global && !data_type.is_integer() => b.reduce(Reduction::Max, x, y.dims()),
        PoolingMode::Max | PoolingMode::MaxDeterministic => {
            b.window(Fold::Max, false, &axes, &[x], data_type, y)
        }
        PoolingMode::AverageExcludingPadding => {
            b.window(Fold::Mean, false, &axes, &[x], data_type.computed(), y)
        }
        PoolingMode::Average => {
            let sum = b.window(Fold::Sum, false, &axes, &[x], data_type.computed(), y)?;
            b.with_number(BinaryOp::Div, sum, taps(&axes))
        }
    })
}

pub(super) fn backward(b: &mut Builder, node: &Node, pooling: &Pooling) -> Result<Id> {
    let dy = node.input(0);
    let dx = b.spec(node.result()).layout;
    let pooled = dx.like(b.dims(dy))?;
    let axes = axes(pooling, &pooled)?;
    let compute = b.data_type(dy).computed();
    let spread =
        |b: &mut Builder, fold, inputs: &[Id]| b.window(fold, true, &axes, inputs, compute, dx);
    if !pooling.averages() {
        let index_type = if taps(&axes) <= i8::MAX.into() { I8 } else { I32 };
        let found_again =
            node.find("x").map(|x| b.window(Fold::ArgMax, false, &axes, &[x], index_type, pooled));
        let indices = found_again.transpose()?.unwrap_or(node.input(1));
        return spread(b, Fold::SumOfChosen, &[dy, indices]);
    }
    if pooling.mode == PoolingMode::Average || axes.iter().all(|axis| axis.padding == 0) {
        let sum = spread(b, Fold::Sum, &[dy])?;
        return b.with_number(BinaryOp::Div, sum, taps(&axes));
    }
    let mut shares = dy;
    for (dim, axis) in (2..).zip(&axes) {
        let position = b.positions(dx.rank(), dim, pooled.dims()[dim])?;
        let start = b.with_size(BinaryOp::Mul, position, axis.stride)?;
        let end = b.with_size(BinaryOp::Add, start, axis.size)?;
        let start = b.with_size(BinaryOp::Max, start, axis.padding)?;
        let end = b.with_size(BinaryOp::Min, end, axis.padding + dx.dims()[dim])?;
        let count = b.integer(BinaryOp::Sub, end, start)?;
        shares = b.binary(BinaryOp::Div, shares, count)?;
    }
    spread(b, Fold::Sum, &[shares])
}

/// Each pixel is the mean of the old ones that are at most one new pixel away.
pub(super) fn upsample(b: &mut Builder, node: &Node) -> Result<Id> {
    let x = node.input(0);
    let axes = [WindowAxis { size: 3, stride: 2, padding: 1 }; 2];
    b.window(Fold::Mean, true, &axes, &[x], b.data_type(x).computed(), b.spec(node.result()).layout)
}

fn axes(pooling: &Pooling, pooled: &Layout) -> Result<Vec<WindowAxis>> {
    let sizes = pooling.checked_size()?;
    let strides = pooling.window.stride.get(sizes.len());
    let paddings = pooling.window.before.get(sizes.len());
    // A window with one position never steps, and a long step is the least work for its gradient.
    let stride =
        |axis: usize| if pooled.dims()[2 + axis] == 1 { sizes[axis] } else { strides[axis] };
    Ok((0..sizes.len())
        .map(|axis| WindowAxis { size: sizes[axis], stride: stride(axis), padding: paddings[axis] })
        .collect())
}

fn taps(axes: &[WindowAxis]) -> f64 {
    axes.iter().map(|axis| axis.size as f64).product()
}
