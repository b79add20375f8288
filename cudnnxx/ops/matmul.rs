//! The best steps that cuDNN has for a matrix product.

use super::convolve::Convolve;
use super::epilogue::EpilogueSlots;
use crate::descriptor::route::{Route, Slot, Stage, Way};
use crate::layout::Dims;
use crate::params::Direction;
use crate::{Convolution, Cudnn, Format, Layout, Result};

/// Below this many products, a precompiled convolution is as fast as a matmul and starts sooner.
const LARGE: usize = 1 << 29;

/// Adds `y = epilogue(a b)`, for slots of one rank whose dims have been checked.
pub(super) fn multiply(
    route: &mut Route,
    dnn: &Cudnn,
    [a, b, y]: [Slot; 3],
    epilogue: EpilogueSlots,
) -> Result<()> {
    if y.is_empty() {
        return Ok(());
    }
    if a.is_empty() {
        return epilogue.separately(route, dnn, y, &|route, y| route.zero(y));
    }
    let (batch, &[m, n]) =
        y.dims().split_last_chunk().ok_or_else(|| y.mismatch("at least 2 dims"))?;
    let (k, count) = (a.dims()[batch.len() + 1], batch.iter().product::<usize>());
    // With one `b` for the whole batch, the batch is only more rows.
    let (count, rows, of_b) =
        if b.len() == k * n { (1, count * m, &b.dims()[..batch.len()]) } else { (count, m, batch) };
    route.stage(Format::RowMajor, &|stage| {
        let (a, b) =
            (stacked(stage, a, batch, [count, rows, k])?, stacked(stage, b, of_b, [count, k, n])?);
        let y = stage.output(y)?.reshape([count, rows, n])?;
        let staged = epilogue.staged(stage)?;
        let epilogue = EpilogueSlots {
            bias: staged.bias.map(|bias| bias.reshape([1, 1, n])).transpose()?,
            residual: staged.residual.map(|residual| residual.reshape(y.dims())).transpose()?,
            ..epilogue
        };
        let fused = |route: &mut Route| by_graph(route, dnn, [a, b, y], epilogue);
        let separate = |route: &mut Route| {
            epilogue.separately(route, dnn, y, &|route, y| {
                by_graph(route, dnn, [a, b, y], EpilogueSlots::default())
            })
        };
        let is_filter = count == 1 && b.transpose(1, 2)?.layout().is_packed(Format::RowMajor);
        let convolved = |route: &mut Route| match is_filter {
            true => as_pixels(route, dnn, [a, b, y], epilogue),
            false => {
                epilogue.separately(route, dnn, y, &|route, y| as_groups(route, dnn, [a, b, y]))
            }
        };
        let split = |route: &mut Route| {
            epilogue
                .separately(route, dnn, y, &|route, y| as_filter_gradient(route, dnn, [a, b, y]))
        };
        let exact = dnn.is_exact(y.data_type());
        let ways: &[Way<'_>] = if exact && count == 1 && rows <= 16 && k >= 1024 {
            &[&split, &convolved]
        } else if exact || (is_filter && y.len().saturating_mul(k) < LARGE) {
            &[&convolved]
        } else {
            &[&fused, &separate, &convolved]
        };
        stage.first_of(ways)
    })
}

/// `slot`, broadcast to `batch`, as a stack of `dims` whose rows or columns are contiguous.
fn stacked(stage: &mut Stage<'_>, slot: Slot, batch: &[usize], dims: [usize; 3]) -> Result<Slot> {
    let contiguous = |view: &Slot| {
        let turned = view.layout().transpose(1, 2);
        view.layout().is_rows_of(Format::RowMajor)
            || turned.is_ok_and(|turned| turned.is_rows_of(Format::RowMajor))
    };
    if let Some(view) = slot
        .reshape(dims)
        .ok()
        .filter(|view| view.is_aligned() && view.layout().is_disjoint() && contiguous(view))
    {
        return Ok(view);
    }
    let full: Dims = batch.iter().chain(&slot.dims()[batch.len()..]).copied().collect();
    let mut copy = stage.scratch(slot.data_type(), Layout::packed(full)?)?;
    copy.name = slot.name;
    stage.copy(slot, copy)?;
    copy.reshape(dims)
}

fn by_graph(
    route: &mut Route,
    dnn: &Cudnn,
    [a, b, y]: [Slot; 3],
    epilogue: EpilogueSlots,
) -> Result<()> {
    route.fuse(dnn, &|fusion| {
        let (a, b) = (fusion.read(a), fusion.read(b));
        let product = fusion.matmul(a, b)?;
        epilogue.fuse(fusion, product, y)
    })
}

/// A 1x1 convolution, with each row of `a` as a pixel and `bᵀ` as the filter.
fn as_pixels(
    route: &mut Route,
    dnn: &Cudnn,
    [a, b, y]: [Slot; 3],
    epilogue: EpilogueSlots,
) -> Result<()> {
    route.stage(Format::RowMajor, &|stage| {
        let samples = |slot: Slot| slot.reshape([slot.dims()[1], slot.dims()[2], 1, 1]);
        // The exact kernels are faster on one long image than on many of one pixel.
        let is_one_image =
            dnn.is_exact(y.data_type()) && y.dims()[1] >= 1024 && a.len().max(y.len()) < 1 << 31;
        let pixels = |slot: Slot| match is_one_image {
            true => slot.transpose(1, 2)?.lifted(),
            false => samples(slot),
        };
        let filter = samples(b.transpose(1, 2)?)?;
        let slots = [pixels(stage.input(a)?)?, filter, pixels(y)?];
        Convolve { conv: Convolution::new(), direction: Direction::Forward }.route(
            stage,
            dnn,
            slots,
            epilogue.map(pixels)?,
        )
    })
}

/// The gradient of a 1x1 filter, with a pixel for each term. Its kernels share a sum among blocks,
/// which keeps the GPU busy when there are few results.
fn as_filter_gradient(route: &mut Route, dnn: &Cudnn, [a, b, y]: [Slot; 3]) -> Result<()> {
    let (x, dy) = (b.transpose(1, 2)?.lifted()?, a.lifted()?);
    route.stage(x.layout().format(), &|stage| {
        let [x, dy] = stage.inputs([x, dy])?;
        let dw = y.reshape([y.dims()[1], y.dims()[2], 1, 1])?;
        let convolve = Convolve { conv: Convolution::new(), direction: Direction::BackwardFilter };
        convolve.route(stage, dnn, [x, dy, dw], EpilogueSlots::default())
    })
}

/// A 1x1 convolution with a group for each product, `b` as the image and `a` as the filter.
fn as_groups(route: &mut Route, dnn: &Cudnn, [a, b, y]: [Slot; 3]) -> Result<()> {
    route.stage(Format::RowMajor, &|stage| {
        let ([a, b], groups) = (stage.inputs([a, b])?, y.dims()[0]);
        let image = |slot: Slot| slot.reshape([1, groups * slot.dims()[1], 1, slot.dims()[2]]);
        let slots = [image(b)?, a.reshape([groups * a.dims()[1], a.dims()[2], 1, 1])?, image(y)?];
        let convolve =
            Convolve { conv: Convolution::new().groups(groups), direction: Direction::Forward };
        convolve.route(stage, dnn, slots, EpilogueSlots::default())
    })
}
