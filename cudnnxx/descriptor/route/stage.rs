//! Copies of tensors in a layout and a type that cuDNN takes.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use super::{Factors, Pointer, Route, Slot, try_map};
use crate::descriptor::tensor::RawTensor;
use crate::launch::kernel::{Kernel, Port};
use crate::{DataType, Format, Handle, Layout, Result, TensorSpec};

/// Part of a route whose tensors are packed and aligned. Those that already are are not copied.
pub(crate) struct Stage<'r> {
    route: &'r mut Route,
    pub format: Format,
    /// Whether 16-bit tensors become `f32`.
    widens: bool,
    /// Copies, and the outputs that they go to at the end.
    pending: Vec<(Slot, Slot)>,
}

type Body<'b> = &'b dyn Fn(&mut Stage<'_>) -> Result<()>;

impl Route {
    /// Runs `body` on tensors in `format`.
    pub fn stage(&mut self, format: Format, body: Body<'_>) -> Result<()> {
        self.stage_widened(format, false, body)
    }

    /// Like [`stage`](Self::stage), and if `widens` with 16-bit tensors as `f32`.
    pub fn stage_widened(&mut self, format: Format, widens: bool, body: Body<'_>) -> Result<()> {
        self.scope(|route| {
            let mut stage = Stage { route, format, widens, pending: Vec::new() };
            body(&mut stage)?;
            let Stage { route, pending, .. } = stage;
            pending.into_iter().try_for_each(|(copy, output)| route.copy(copy, output))
        })
    }

    /// Runs `body` in the first form that cuDNN supports: `format`, row-major, or that widened.
    pub fn any_stage(&mut self, format: Format, body: Body<'_>) -> Result<()> {
        let mut forms = vec![(format, false), (Format::RowMajor, false), (Format::RowMajor, true)];
        forms.dedup();
        self.first_with(forms, &|route, (format, widens)| route.stage_widened(format, widens, body))
    }
}

impl Stage<'_> {
    fn plain(&self, slot: Slot) -> Result<TensorSpec> {
        let widens = self.widens && slot.data_type().size() == 2;
        let data_type = if widens { DataType::F32 } else { slot.data_type() };
        Ok(TensorSpec::of(data_type, Layout::new(slot.dims(), self.format)?))
    }

    pub fn input(&mut self, slot: Slot) -> Result<Slot> {
        self.input_as(slot, self.plain(slot)?)
    }

    pub fn inputs<const N: usize>(&mut self, slots: [Slot; N]) -> Result<[Slot; N]> {
        try_map(slots, |slot| self.input(slot))
    }

    pub fn optional_input(&mut self, slot: Option<Slot>) -> Result<Option<Slot>> {
        slot.map(|slot| self.input(slot)).transpose()
    }

    /// An output that is overwritten.
    pub fn output(&mut self, slot: Slot) -> Result<Slot> {
        self.blended(slot, Factors::REPLACE)
    }

    /// An output whose contents are kept if `factors` read them.
    pub fn blended(&mut self, slot: Slot, factors: Factors) -> Result<Slot> {
        self.output_as(slot, self.plain(slot)?, factors)
    }

    pub fn input_as(&mut self, slot: Slot, spec: TensorSpec) -> Result<Slot> {
        self.stand_in(slot, spec, true)
    }

    pub fn output_as(&mut self, slot: Slot, spec: TensorSpec, factors: Factors) -> Result<Slot> {
        let copy = self.stand_in(slot, spec, factors.reads_output())?;
        if copy != slot {
            self.pending.push((copy, slot));
        }
        Ok(copy)
    }

    /// The spec of `slot` in this stage's format, with another type.
    pub fn typed(&self, slot: Slot, data_type: DataType) -> Result<TensorSpec> {
        Ok(TensorSpec { data_type, ..self.plain(slot)? })
    }

    pub fn describe(&self, slot: Slot) -> Result<RawTensor> {
        slot.describe(self.format)
    }

    fn stand_in(&mut self, slot: Slot, spec: TensorSpec, filled: bool) -> Result<Slot> {
        if slot.fits(&Port::input(spec)) {
            return Ok(slot);
        }
        let mut copy = self.scratch(spec.data_type, spec.layout)?;
        copy.name = slot.name;
        if filled {
            self.copy(slot, copy)?;
        }
        Ok(copy)
    }
}

impl Deref for Stage<'_> {
    type Target = Route;

    fn deref(&self) -> &Route {
        self.route
    }
}

impl DerefMut for Stage<'_> {
    fn deref_mut(&mut self) -> &mut Route {
        self.route
    }
}

/// `kernel`, for tensors of `specs`: those that differ from its ports go through copies.
pub(crate) fn staged(
    handle: &Handle,
    kernel: Arc<Kernel>,
    specs: &[TensorSpec],
) -> Result<Arc<Kernel>> {
    let ports = kernel.ports.iter().zip(specs).map(|(port, &spec)| Port { spec, ..*port });
    if ports.clone().eq(kernel.ports.iter().copied()) {
        return Ok(kernel);
    }
    let ports = ports.map(|port| ("tensor", port));
    Route::build(handle, kernel.operation, ports, kernel.scalars, &mut |route| {
        route.stage(Format::RowMajor, &|stage| {
            let copies = stage.slots.clone().into_iter().zip(&kernel.ports).map(|(slot, port)| {
                match port.writes {
                    true => stage.output_as(slot, port.spec, Factors::Given),
                    false => stage.input_as(slot, port.spec),
                }
            });
            let copies = copies.collect::<Result<Vec<_>>>()?;
            let scalars: Vec<_> = (0..kernel.scalars).map(Pointer::scalar).collect();
            stage.step(kernel.clone(), &copies, &scalars)
        })
    })
}
