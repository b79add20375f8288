//! Attention on cuDNN's flash kernels.

use std::marker::PhantomData;

use super::problem::{Key, Problem};
use crate::descriptor::route::{Route, Slot};
use crate::graph::{Attended, AttentionValues, Input, RAGGED_ROLES};
use crate::layout::Dims;
use crate::plan::is_addressable;
use crate::{Cudnn, Format, Layout, Result};

/// Heads are filled with zeros up to a size that the kernels take.
pub(super) fn padded_size(size: usize, head_size: usize) -> usize {
    if head_size > 192 && (65..=128).contains(&size) {
        136
    } else {
        size.max(1).next_multiple_of(8)
    }
}

pub(super) fn add(route: &mut Route, dnn: &Cudnn, problem: &Problem) -> Result<()> {
    route.stage(Format::RowMajor, &|stage| {
        let (mut shown, mut results) = (Vec::new(), Vec::new());
        for slot in
            RAGGED_ROLES.iter().filter_map(|(role, ..)| stage.optional(role)).collect::<Vec<_>>()
        {
            let (whole, used) = addressable(stage, slot)?;
            shown.push(whole);
            results.extend(used.filter(|_| slot.writable).map(|used| (used, slot)));
        }
        let statistics = problem
            .statistics
            .map(|slot| if problem.backward { stage.input(slot) } else { stage.output(slot) })
            .transpose()?;
        let (dbias, seed) = (stage.optional_output(problem.dbias)?, stage.optional("seed"));
        plan(stage, dnn, problem, &shown, [statistics, dbias, seed])?;
        results.into_iter().try_for_each(|(used, slot)| stage.copy(used, slot))
    })
}

/// `slot` as the kernels take it, and if that is a copy, the part of it that `slot` has.
fn addressable(route: &mut Route, slot: Slot) -> Result<(Slot, Option<Slot>)> {
    let (last, mut dims) = (slot.rank() - 1, Dims::from_slice(slot.dims()));
    let size = dims[last];
    dims[last] = padded_size(size, route.slots[0].dims().last().copied().unwrap_or(0));
    // The offsets of a ragged tensor are those of a packed one.
    if size == dims[last]
        && is_addressable(&slot.spec)
        && (slot.rank() == 4 || slot.layout().is_packed(Format::RowMajor))
    {
        return Ok((slot, None));
    }
    let mut whole = route.scratch(slot.data_type(), Layout::packed(dims)?)?;
    whole.name = slot.name;
    let used = whole.narrow(last, 0..size)?;
    if !slot.writable {
        if used.len() < whole.len() {
            route.zero(whole)?;
        }
        route.copy(slot, used)?;
    }
    Ok((whole, Some(used)))
}

/// `shown` are in the order of `RAGGED_ROLES`.
fn plan(
    route: &mut Route,
    dnn: &Cudnn,
    problem: &Problem,
    shown: &[Slot],
    [statistics, dbias, seed]: [Option<Slot>; 3],
) -> Result<()> {
    let Key { attention, lengths, pages } = &problem.key;
    route.fuse(dnn, &|fusion| {
        let mut values = AttentionValues::new(
            fusion.read(shown[0]),
            fusion.read(shown[1]),
            fusion.read(shown[2]),
        );
        values.bias = problem.bias.map(|bias| fusion.read(bias));
        values.seed = seed
            .filter(|_| attention.has_dropout())
            .map(|seed| Input(fusion.read(seed), PhantomData));
        values.pages = pages.map(|spec| fusion.pages("pages", spec)).transpose()?;
        if let Some([queries, keys]) = *lengths {
            values.lengths =
                Some([fusion.lengths("q lengths", queries)?, fusion.lengths("kv lengths", keys)?]);
        }
        let Some(statistics) = statistics.filter(|_| problem.backward) else {
            let attended = fusion.attention(attention, &values)?;
            fusion.write(attended.o, shown[3])?;
            return fusion.write_optional(Some(attended.statistics), statistics);
        };
        let (forward, d_o) = (
            Attended { o: fusion.read(shown[3]), statistics: fusion.read(statistics) },
            fusion.read(shown[4]),
        );
        let gradients = fusion.attention_backward(attention, &values, forward, d_o)?;
        for (gradient, &slot) in
            [gradients.dq, gradients.dk, gradients.dv].into_iter().zip(&shown[5..])
        {
            fusion.write(gradient, slot)?;
        }
        fusion.write_optional(gradients.dbias, dbias)
    })
}
