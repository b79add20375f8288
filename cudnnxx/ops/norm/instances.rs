//! Instance norm as batch norm of one sample, with a channel for each instance.

use super::classic;
use crate::descriptor::batch_norm::{BackwardSlots, ForwardSlots};
use crate::descriptor::route::{Factors, Route, Slot, Stage};
use crate::ops::reduce::reduce;
use crate::params::{NormKind, Reduction};
use crate::{Cudnn, Format, Layout, Norm, Result};

/// Batch norm's kernels give each instance one block, so they win where there are many large ones.
pub(super) fn suits(norm: &Norm, x: Slot) -> bool {
    norm.kind == NormKind::Instance && count(x) >= 128 && x.len() >= (4096 * count(x)).max(1 << 22)
}

fn count(slot: Slot) -> usize {
    slot.dims()[0] * slot.dims()[1]
}

fn as_one_sample(slot: Slot) -> Result<Slot> {
    slot.reshape([1, count(slot), slot.len() / count(slot)])
}

/// Scratch with a number for each instance of `x`.
fn each_instance(route: &mut Route, x: Slot) -> Result<Slot> {
    route.scratch(x.data_type().accumulator(), Layout::packed([x.dims()[0], x.dims()[1], 1])?)
}

fn repeated(stage: &mut Stage<'_>, parameter: Slot, x: Slot) -> Result<Slot> {
    let (parameter, copies) = (stage.parameter(parameter, x)?, each_instance(stage, x)?);
    stage.add(as_one_sample(parameter)?, copies, Factors::REPLACE)?;
    as_one_sample(copies)
}

pub(super) fn forward(route: &mut Route, norm: &Norm, slots: ForwardSlots) -> Result<()> {
    route.stage(Format::RowMajor, &|stage| {
        let (x, y) = (stage.input(slots.x)?, stage.output(slots.y)?);
        let slots = ForwardSlots {
            x: as_one_sample(x)?,
            y: as_one_sample(y)?,
            scale: repeated(stage, slots.scale, x)?,
            bias: slots.bias.map(|bias| repeated(stage, bias, x)).transpose()?,
            mean: stage.optional_output(slots.mean)?.map(as_one_sample).transpose()?,
            inv_std: stage.optional_output(slots.inv_std)?.map(as_one_sample).transpose()?,
            ..slots
        };
        stage.batch_norm_training(&classic(norm), slots)
    })
}

pub(super) fn backward(
    route: &mut Route,
    dnn: &Cudnn,
    norm: &Norm,
    slots: BackwardSlots,
) -> Result<()> {
    route.stage(Format::RowMajor, &|stage| {
        let ([x, dy, inv_std], dx) =
            (stage.inputs([slots.x, slots.dy, slots.inv_std])?, stage.output(slots.dx)?);
        let (dscales, dbiases) = (each_instance(stage, x)?, each_instance(stage, x)?);
        let one_sample = BackwardSlots {
            x: as_one_sample(x)?,
            dy: as_one_sample(dy)?,
            dx: as_one_sample(dx)?,
            scale: repeated(stage, slots.scale, x)?,
            dscale: as_one_sample(dscales)?,
            dbias: Some(as_one_sample(dbiases)?),
            mean: stage.optional_input(slots.mean)?.map(as_one_sample).transpose()?,
            inv_std: as_one_sample(inv_std)?,
        };
        stage.batch_norm_backward(&classic(norm), one_sample)?;
        for (terms, total) in
            slots.dbias.map(|dbias| (dbiases, dbias)).into_iter().chain([(dscales, slots.dscale)])
        {
            let total = stage.statistic(Some(total), terms, Factors::REPLACE)?;
            reduce(stage, dnn, Reduction::Sum, terms, as_one_sample(total)?)?;
        }
        Ok(())
    })
}
