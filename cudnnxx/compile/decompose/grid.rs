//! Grid sampling and its gradients, as a gather with a further dim for the taps along each side.

use super::{padding, scatter};
use crate::DataType::{I32, I64};
use crate::compile::build::Builder;
use crate::graph::{Id, Node, Pointwise};
use crate::layout::Dims;
use crate::params::BinaryOp::{Add, Mul};
use crate::params::{Comparison, GridSampling, Outside, Reduction, UnaryOp};
use crate::{Activation, Result};

/// The taps along one spatial dim, for each point.
struct Taps {
    index: Id,
    /// A tap's weight, and how fast that changes with the grid's coordinate. One tap has neither.
    weight: Option<[Id; 2]>,
}

/// The image with the dims of the taps, and those along each of its sides.
fn locate(b: &mut Builder, node: &Node, sampling: &GridSampling) -> Result<(Id, Vec<Taps>)> {
    let [x, grid] = [0, 1].map(|position| node.input(position));
    let image = b.dims(x);
    let rank = image.len() - 2;
    let count = sampling.interpolation.taps();
    let mut points = b.dims(grid);
    points.insert(1, 1);
    points[rank + 2] = 1;
    points.resize(2 * rank + 2, 1);
    let compute = b.data_type(x).computed();
    let coordinates = (0..rank)
        .rev()
        .map(|at| b.slice(grid, rank + 1, at..at + 1).and_then(|part| b.reshape(part, &points)));
    let coordinates = coordinates.collect::<Result<Vec<_>>>()?;
    let x = b.unsqueezed(x, rank + 2, rank)?;
    let along = |(axis, coordinate): (usize, Id)| {
        let extent = image[2 + axis];
        let half = (extent - usize::from(sampling.align_corners)) as f64 / 2.0;
        let coordinate = b.cast(coordinate, compute)?;
        let point = b.affine(coordinate, half, (extent - 1) as f64 / 2.0)?;
        let (index_type, far) = if extent < 1 << 28 { (I32, 1e9) } else { (I64, 1e18) };
        let within_range = Pointwise::Activation(Activation::Clamp((-far).into(), far.into()));
        let point = b.pointwise(within_range, compute, compute, &[("x", point)])?;
        let whole = b.unary(if count == 1 { UnaryOp::Round } else { UnaryOp::Floor }, point)?;
        let mut taps = Dims::from_elem(1, points.len());
        taps[rank + 2 + axis] = count;
        let tap = b.coordinate(&taps, -i64::from(count == 4), &[(rank + 2 + axis, 1)])?;
        let index = b.cast(whole, index_type)?;
        let index = b.combined(Add, index, tap)?;
        let index = match sampling.outside {
            Outside::Zeros => index,
            Outside::Border => padding::clamped(b, index, extent)?,
            Outside::Reflection => padding::reflected(b, index, extent, !sampling.align_corners)?,
        };
        let fraction = b.sub(point, whole)?;
        let weight = (count > 1).then(|| weight(b, fraction, tap, count, half)).transpose()?;
        Ok(Taps { index, weight })
    };
    Ok((x, coordinates.into_iter().enumerate().map(along).collect::<Result<_>>()?))
}

/// The weight of the pixel `tap` after the one before the point, and its slope times `pace`.
fn weight(b: &mut Builder, fraction: Id, tap: Id, count: usize, pace: f64) -> Result<[Id; 2]> {
    let offset = b.sub(fraction, tap)?;
    let distance = b.unary(UnaryOp::Abs, offset)?;
    let is_before = b.test(Comparison::LessOrEqual, tap, 0.0)?;
    let towards = b.number_for(fraction, pace);
    let outwards = b.or_number(is_before, towards, -pace)?;
    let polynomial = |b: &mut Builder, coefficients: &[f64]| {
        let start = b.affine(distance, coefficients[0], coefficients[1])?;
        coefficients[2..].iter().try_fold(start, |sum, &next| {
            let product = b.mul(sum, distance)?;
            b.with_number(Add, product, next)
        })
    };
    if count == 2 {
        return Ok([polynomial(b, &[-1.0, 1.0])?, b.with_number(Mul, outwards, -1.0)?]);
    }
    let is_near = b.test(Comparison::LessOrEqual, distance, 1.0)?;
    let mut piecewise = |near: &[f64], far: &[f64]| {
        let [near, far] = [polynomial(b, near)?, polynomial(b, far)?];
        b.select(is_near, near, far)
    };
    let weight = piecewise(&[1.25, -2.25, 0.0, 1.0], &[-0.75, 3.75, -6.0, 3.0])?;
    let slope = piecewise(&[3.75, -4.5, 0.0], &[-2.25, 7.5, -6.0])?;
    Ok([weight, b.mul(slope, outwards)?])
}

fn indices(taps: &[Taps]) -> Vec<(usize, Id)> {
    (2..).zip(taps).map(|(axis, taps)| (axis, taps.index)).collect()
}

/// `x` times the weight along each side, but times the slope along the side that is `sloped`.
fn weighted(b: &mut Builder, x: Id, taps: &[Taps], sloped: Option<usize>) -> Result<Id> {
    let mut factors = taps
        .iter()
        .enumerate()
        .filter_map(|(axis, taps)| Some(taps.weight?[usize::from(sloped == Some(axis))]));
    factors.try_fold(x, |x, factor| b.mul(x, factor))
}

pub(super) fn forward(b: &mut Builder, node: &Node, sampling: &GridSampling) -> Result<Id> {
    let (x, taps) = locate(b, node, sampling)?;
    let pixels = b.gather(x, &indices(&taps))?;
    let terms = weighted(b, pixels, &taps, None)?;
    let dims = b.dims(node.result());
    let mut kept = dims.clone();
    kept.resize(b.dims(x).len(), 1);
    let sums = b.reduce(Reduction::Sum, terms, &kept)?;
    b.reshape(sums, &dims)
}

pub(super) fn backward(
    b: &mut Builder,
    node: &Node,
    sampling: &GridSampling,
    ordered: bool,
) -> Result<()> {
    let (x, taps) = locate(b, node, sampling)?;
    let rank = taps.len();
    let dy = b.unsqueezed(node.input(2), rank + 2, rank)?;
    let dy = b.cast(dy, b.data_type(x).computed())?;
    b.replace_role(node, "dx", |b| {
        let terms = weighted(b, dy, &taps, None)?;
        let dx = b.spec(node.result()).layout;
        let sums = scatter::sums(b, terms, &indices(&taps), dx.reshape(b.dims(x))?, ordered)?;
        b.reshape(sums, dx.dims())
    })?;
    b.replace_role(node, "dgrid", |b| {
        let mut column = b.dims(node.input(1));
        if taps[0].weight.is_none() {
            return b.fill(b.data_type(x).computed(), &column, 0.0);
        }
        column[rank + 1] = 1;
        let mut kept = b.dims(dy);
        kept[1] = 1;
        let pixels = b.gather(x, &indices(&taps))?;
        let products = b.mul(pixels, dy)?;
        let sum = |axis| {
            let terms = weighted(b, products, &taps, Some(axis))?;
            b.reduce(Reduction::Sum, terms, &kept)
        };
        let sums = (0..rank).rev().map(sum).collect::<Result<Vec<_>>>()?;
        let columns =
            sums.into_iter().map(|sum| b.reshape(sum, &column)).collect::<Result<Vec<_>>>()?;
        b.concat(&columns, rank + 1)
    })
}
