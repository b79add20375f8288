//! Splits work that is too large for one cuDNN call.

use super::{Route, Slot, try_map};
use crate::Result;
use crate::layout::collapse;

/// The most elements that a descriptor can span.
const MAX_SPAN: usize = i32::MAX as usize;
/// The most dims that every descriptor call takes.
const MAX_RANK: usize = 5;
const MAX_SLICES: usize = 4096;

type Body<'b, const N: usize> = &'b dyn Fn(&mut Route, [Slot; N]) -> Result<()>;

impl Route {
    /// Runs `body` on slices, of at most `rows`, of the first slot's dim `axis`. Slots that are
    /// broadcast along it go whole.
    pub fn in_slices<const N: usize>(
        &mut self,
        slots: [Slot; N],
        axis: usize,
        rows: usize,
        body: Body<'_, N>,
    ) -> Result<()> {
        let total = slots[0].dims()[axis];
        if total.div_ceil(rows) > MAX_SLICES {
            return Err(self.refusal(format_args!("it would take over {MAX_SLICES} launches")));
        }
        (0..total).step_by(rows).try_for_each(|start| {
            let slices = try_map(slots, |slot| match slot.dims()[axis] == total {
                true => slot.narrow(axis, start..total.min(start + rows)),
                false => Ok(slot),
            })?;
            self.scope(|route| body(route, slices))
        })
    }

    /// Runs `body` on slices of the first dim that are within cuDNN's limit on size, if any are.
    pub fn in_batches<const N: usize>(
        &mut self,
        slots: [Slot; N],
        body: Body<'_, N>,
    ) -> Result<()> {
        match rows_within_limit(&slots) {
            Some(rows) => self.in_slices(slots, 0, rows, body),
            None => body(self, slots),
        }
    }

    /// Runs elementwise `body` on views of few dims and few enough elements, with the first slot
    /// row-major. The others stretch to it. Nothing runs if it is empty.
    pub fn elementwise<const N: usize>(
        &mut self,
        slots: [Slot; N],
        body: Body<'_, N>,
    ) -> Result<()> {
        if slots[0].is_empty() {
            return Ok(());
        }
        let layouts = collapse(&slots.map(|slot| *slot.layout()))?;
        let slots = try_map(std::array::from_fn(|i| i), |i| slots[i].view(layouts[i]))?;
        match rows_within_limit(&slots).or((slots[0].rank() > MAX_RANK).then_some(1)) {
            Some(rows) => {
                self.in_slices(slots, 0, rows, &|route, slots| route.elementwise(slots, body))
            }
            None => body(self, slots),
        }
    }
}

/// If the slots are too large and can be split, how much of the first dim to take at once.
fn rows_within_limit(slots: &[Slot]) -> Option<usize> {
    let size = slots.iter().map(|slot| slot.layout().span().max(slot.len())).max()?;
    let total = *slots[0].dims().first().filter(|&&total| total > 1 && size > MAX_SPAN)?;
    // Half the limit leaves room for rounding, and a power of two keeps the slices aligned.
    Some(1 << (total / size.div_ceil(MAX_SPAN / 2)).max(1).ilog2())
}
