//! One-call reductions.

use crate::descriptor::reduce::check_reduction;
use crate::descriptor::route::{Factors, Route, Slot, needs_slices};
use crate::layout::collapse;
use crate::params::Reduction;
use crate::{AsTensor, AsTensorMut, Blend, Cudnn, DataType, Float, Format, Layout, Result};

/// From this many elements on, the precompiled kernels take ten to a thousand times as long as
/// compiled ones.
const LARGE: usize = 1 << 17;

/// The compiled kernel fails to launch on rows that are much longer.
pub(super) const LONGEST_ROW: usize = 1 << 19;

impl Cudnn {
    /// Reduces `x` over the dims that are 1 in `y`, which may be `f32` for a 16-bit `x`.
    pub fn reduce<T: Float, U: Float<Compute = T::Compute>>(
        &self,
        reduction: Reduction,
        x: &dyn AsTensor<T>,
        y: &mut dyn AsTensorMut<U>,
    ) -> Result<()> {
        self.run(
            self.call("reduction").input("x", x)?.output("y", y)?,
            &reduction,
            |route, dnn, &reduction| reduce(route, dnn, reduction, route.slots[0], route.slots[1]),
        )
    }

    /// The gradient of a convolution's bias, or of a transposed one's.
    pub fn conv_backward_bias<T: Float>(
        &self,
        dy: &dyn AsTensor<T>,
        dbias: &mut dyn AsTensorMut<T>,
    ) -> Result<()> {
        self.run(
            self.call("convolution backward bias").input("dy", dy)?.output("dbias", dbias)?,
            &(),
            |route, dnn, ()| {
                let dy = route.slots[0];
                if dy.rank() < 2 {
                    return Err(dy.mismatch("a batch and channels"));
                }
                reduce(
                    route,
                    dnn,
                    Reduction::Sum,
                    dy,
                    route.slots[1].shaped_as(&dy.layout().channel_dims())?,
                )
            },
        )
    }
}

pub(super) fn reduce(
    route: &mut Route,
    dnn: &Cudnn,
    reduction: Reduction,
    x: Slot,
    y: Slot,
) -> Result<()> {
    check_reduction(reduction, x, y)?;
    let large = x.len() >= LARGE && x.len() >= 16 * y.len() && !needs_slices(&[x]);
    let sums = matches!(reduction, Reduction::Sum | Reduction::Mean);
    let compiles = large && sums && x.data_type() != DataType::F64;
    let factor = if reduction == Reduction::Mean { y.len() as f64 / x.len() as f64 } else { 1.0 };
    let as_bias = |route: &mut Route| sum_as_bias(route, x, y, factor, compiles);
    route.prefer(sums && !x.is_empty(), &as_bias, &|route| {
        route.prefer(compiles, &|route| sum(route, dnn, x, y, factor), &|route| {
            route.reduce(reduction, x, y, Factors::REPLACE)
        })
    })
}

/// By the kernel for a bias's gradient, where that is the fastest. It gives each result one block.
fn sum_as_bias(
    route: &mut Route,
    x: Slot,
    y: Slot,
    factor: f64,
    could_compile: bool,
) -> Result<()> {
    let layouts = collapse(&[*x.layout(), *y.layout()])?;
    let (x, y) = (x.view(layouts[0])?, y.view(layouts[1])?);
    let [outer, kept, inner] = match (x.dims(), y.dims()) {
        (&[inner], [1]) => [1, 1, inner],
        (&[kept, inner], [(2..), 1]) => [1, kept, inner],
        (&[outer, kept], [1, (2..)]) => [outer, kept, 1],
        (&[outer, kept, inner], [1, (2..), 1]) => [outer, kept, inner],
        _ => return Err(route.refusal("a bias has one run of dims")),
    };
    let fills_blocks = outer == 1 && inner >= 512;
    let suits =
        outer * inner <= 1 << 15 && (inner == 1 || outer <= 32) && (fills_blocks || !could_compile);
    if !suits || x.data_type() != y.data_type() {
        return Err(route.refusal("the kernel for a bias takes short sums of one type"));
    }
    let factors = Factors::Fixed(Blend::new(factor, 0.0));
    route.sum_channels(x.reshape([outer, kept, inner])?, y.reshape([1, kept, 1])?, factors)
}

/// Sums over each run of reduced dims in turn, from the innermost.
fn sum(route: &mut Route, dnn: &Cudnn, x: Slot, y: Slot, factor: f64) -> Result<()> {
    let layouts = collapse(&[*x.layout(), *y.layout()])?;
    let (x, y) = (x.view(layouts[0])?, y.view(layouts[1])?);
    route.stage(Format::RowMajor, &|stage| {
        let (x, last) = (stage.input(x)?, x.rank() - 1);
        let (columns, along_rows) = (x.dims()[last], y.dims()[last] == 1);
        if !along_rows && y.len() != columns {
            return Err(stage.refusal("the compiled kernel sums whole rows or whole columns"));
        }
        if columns > LONGEST_ROW {
            return match along_rows {
                true => sum_long_rows(stage, dnn, x, y, factor),
                false => Err(stage.refusal("there are too many columns")),
            };
        }
        let (matrix, axis) = (x.reshape([x.len() / columns, columns])?, usize::from(along_rows));
        let kept: Vec<_> = (0..=last)
            .map(|dim| if (dim == last) == along_rows { 1 } else { x.dims()[dim] })
            .collect();
        let sums = stage.scratch(DataType::F32, Layout::packed(kept)?)?;
        stage.fuse(dnn, &|fusion| {
            let matrix = fusion.read(matrix);
            let total = fusion.reduce(Reduction::Sum, matrix, [axis])?;
            let slot = sums.reshape(fusion.layout(total)?.dims())?;
            fusion.write(total, slot)
        })?;
        finish(stage, dnn, sums, y, factor)
    })
}

/// Sums equal pieces of each row of a packed `x` first.
fn sum_long_rows(route: &mut Route, dnn: &Cudnn, x: Slot, y: Slot, factor: f64) -> Result<()> {
    let (mut dims, last) = (x.dims().to_vec(), x.rank() - 1);
    let piece = (16..=4096).rev().find(|piece| dims[last] % piece == 0);
    let piece = piece.ok_or_else(|| route.refusal("the rows are too long"))?;
    dims[last] /= piece;
    let sums = route.scratch(DataType::F32, Layout::packed(dims)?)?;
    let pieces = x.reshape([sums.len(), piece])?;
    reduce(route, dnn, Reduction::Sum, pieces, sums.reshape([sums.len(), 1])?)?;
    finish(route, dnn, sums, y, factor)
}

/// Sums what is left of the reduced dims.
fn finish(route: &mut Route, dnn: &Cudnn, sums: Slot, y: Slot, factor: f64) -> Result<()> {
    let mut total = sums;
    if sums.len() > y.len() {
        total = route.scratch(DataType::F32, Layout::packed(y.dims())?)?;
        reduce(route, dnn, Reduction::Sum, sums, total)?;
    }
    route.transform(total, y, Factors::Fixed(Blend::new(factor, 0.0)))
}
