//! Elementwise functions on run-time compiled kernels.

use super::fusion::Fusion;
use crate::descriptor::route::{Route, Slot, Way, try_map};
use crate::graph::Value;
use crate::{Cudnn, Format, Layout, Result};

/// A long vector is shown as rows of at most this many elements.
const ROW: usize = 512;

/// The result from the inputs.
pub(super) type Formula<'f> = &'f dyn Fn(&mut Fusion, &[Value]) -> Result<Value>;

/// Adds `formula`. The first slot is the output, and the others are broadcast to it.
pub(super) fn compiled<const N: usize>(
    route: &mut Route,
    dnn: &Cudnn,
    slots: [Slot; N],
    formula: Formula<'_>,
) -> Result<()> {
    each_part(route, slots, &|route, slots| {
        route.first_of(&[&|route| direct(route, dnn, slots, formula), &|route| {
            padded(route, dnn, slots, formula)
        }])
    })
}

/// Like [`compiled`] where that pays and needs no copy, and otherwise `classic`.
pub(super) fn faster<const N: usize>(
    route: &mut Route,
    dnn: &Cudnn,
    slots: [Slot; N],
    formula: Formula<'_>,
    classic: Way<'_>,
) -> Result<()> {
    let compiled = |route: &mut Route| {
        each_part(route, slots, &|route, slots| direct(route, dnn, slots, formula))
    };
    route.prefer(dnn.is_worth_compiling(slots[0]), &compiled, classic)
}

fn each_part<const N: usize>(
    route: &mut Route,
    slots: [Slot; N],
    body: &dyn Fn(&mut Route, [Slot; N]) -> Result<()>,
) -> Result<()> {
    route.elementwise(try_map(slots, |slot| slot.stretched_to(slots[0].dims()))?, body)
}

fn direct<const N: usize>(
    route: &mut Route,
    dnn: &Cudnn,
    slots: [Slot; N],
    formula: Formula<'_>,
) -> Result<()> {
    let plain = |slot: &Slot| slot.is_aligned() && slot.layout().is_packed(Format::RowMajor);
    if slots[0].rank() > 3 || slots[1].dims() != slots[0].dims() || !slots.iter().all(plain) {
        return Err(route.refusal("the compiled kernel needs packed tensors of one layout"));
    }
    let slots = try_map(slots, |slot| match *slot.dims() {
        [len] if len % 16 == 0 => slot.reshape([
            len / ROW.min(1 << len.trailing_zeros()),
            ROW.min(1 << len.trailing_zeros()),
        ]),
        _ => slot.with_rank(2),
    })?;
    route.fuse(dnn, &|fusion| {
        let inputs: Vec<_> = slots[1..].iter().map(|&slot| fusion.read(slot)).collect();
        let result = formula(fusion, &inputs)?;
        fusion.write(result, slots[0])
    })
}

/// Through vectors whose length is rounded up, so that nearby sizes share a kernel.
fn padded<const N: usize>(
    route: &mut Route,
    dnn: &Cudnn,
    slots: [Slot; N],
    formula: Formula<'_>,
) -> Result<()> {
    let output = slots[0];
    let step = (output.len().next_power_of_two() / 8).max(8 * ROW);
    let layout = Layout::packed([output.len().next_multiple_of(step)])?;
    let vectors = try_map(slots, |slot| route.scratch(slot.data_type(), layout))?;
    let used = |vector: Slot| vector.narrow(0, 0..output.len())?.reshape(output.dims());
    (1..N).try_for_each(|input| route.copy(slots[input], used(vectors[input])?))?;
    direct(route, dnn, vectors, formula)?;
    route.copy(used(vectors[0])?, output)
}
