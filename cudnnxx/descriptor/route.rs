//! Chains kernels into one, with scratch tensors between them.

use std::ffi::c_void;
use std::sync::Arc;

use crate::descriptor::transform::{scale_kernel, transform_kernel};
use crate::element::HostScalar;
use crate::error::ensure;
use crate::handle::Call;
use crate::kernel::{Kernel, Pointers, Port};
use crate::spec::FULL_ALIGNMENT;
use crate::tensor::expect_room;
use crate::{Blend, DataType, Error, Format, Layout, Result, TensorSpec};

/// Scratch tensors and workspaces start on boundaries of this many bytes.
const SCRATCH_ALIGNMENT: usize = 256;

/// Where a step finds a pointer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Place {
    /// So many bytes past one of the route's own pointers: its operands, then its scalars.
    Argument(usize, usize),
    /// So many bytes into the workspace.
    Scratch(usize),
    Constant(HostScalar),
}

/// A tensor within an operand or a scratch tensor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Slot {
    pub spec: TensorSpec,
    place: Place,
    writable: bool,
}

impl Slot {
    pub fn layout(&self) -> &Layout {
        &self.spec.layout
    }

    /// Other elements of this tensor's span: those of `layout`, from `offset` elements in.
    pub fn view_at(self, offset: usize, layout: Layout) -> Result<Self> {
        expect_room("view", "slot", &layout, offset, self.layout().span())?;
        let bytes = offset * self.spec.data_type.size();
        let place = match self.place {
            Place::Argument(position, start) => Place::Argument(position, start + bytes),
            Place::Scratch(start) => Place::Scratch(start + bytes),
            constant => constant,
        };
        Ok(Self { spec: self.spec.with_layout(layout).offset(offset), place, ..self })
    }

    /// The same elements under another layout.
    pub fn view(self, layout: Layout) -> Result<Self> {
        self.view_at(0, layout)
    }

    fn fits(&self, port: &Port) -> bool {
        self.spec.data_type == port.spec.data_type
            && self.layout().is_equivalent(&port.spec.layout)
            && self.spec.alignment >= port.spec.alignment
            && (!port.writes || (self.writable && self.layout().is_disjoint()))
    }

    /// Whether it is as a fresh tensor in `format` would be.
    pub fn is_plain(&self, format: Format) -> bool {
        self.layout().is_packed(format) && self.spec.alignment == FULL_ALIGNMENT
    }
}

struct Step {
    kernel: Arc<Kernel>,
    places: Vec<Place>,
}

/// The steps of one operation, being put together with the help of `C`.
pub(crate) struct Route<C> {
    pub context: C,
    operation: &'static str,
    ports: usize,
    scalars: usize,
    steps: Vec<Step>,
    scratch_bytes: usize,
}

/// One way of doing something, for [`Route::first_of`].
pub(crate) type Way<'w, C> = &'w dyn Fn(&mut Route<C>) -> Result<()>;

impl<C> Route<C> {
    /// The kernel of the steps that `describe` adds, given a slot for each port.
    pub fn build(
        context: C,
        operation: &'static str,
        ports: &[Port],
        scalars: usize,
        describe: impl FnOnce(&mut Self, &[Slot]) -> Result<()>,
    ) -> Result<Arc<Kernel>> {
        let slot = |(position, port): (usize, &Port)| Slot {
            spec: port.spec,
            place: Place::Argument(position, 0),
            writable: port.writes,
        };
        let mut route = Self {
            context,
            operation,
            ports: ports.len(),
            scalars,
            steps: Vec::new(),
            scratch_bytes: 0,
        };
        describe(&mut route, &ports.iter().enumerate().map(slot).collect::<Vec<_>>())?;
        let Self { steps, scratch_bytes, .. } = route;
        let workspace =
            scratch_bytes + steps.iter().map(|step| step.kernel.workspace).max().unwrap_or(0);
        Ok(Kernel::new(operation, ports, scalars, workspace, move |call, arguments| {
            steps.iter().try_for_each(|step| step.run(call, arguments, scratch_bytes))
        }))
    }

    /// The host scalars that each launch of the route is given.
    pub fn scalars(&self) -> Vec<Place> {
        (0..self.scalars).map(|position| Place::Argument(self.ports + position, 0)).collect()
    }

    /// A tensor that lives for the length of one launch.
    pub fn scratch(&mut self, data_type: DataType, layout: Layout) -> Result<Slot> {
        let spec = TensorSpec::of(data_type, layout);
        let place = Place::Scratch(self.scratch_bytes);
        let end = self.scratch_bytes.checked_add(spec.bytes().next_multiple_of(SCRATCH_ALIGNMENT));
        self.scratch_bytes = end
            .filter(|&end| isize::try_from(end).is_ok())
            .ok_or(Error::OutOfMemory { call: self.operation })?;
        Ok(Slot { spec, place, writable: true })
    }

    /// Adds a step. The slots must match the kernel's ports.
    pub fn step(&mut self, kernel: Arc<Kernel>, slots: &[Slot], scalars: &[Place]) -> Result<()> {
        let complete = slots.len() == kernel.ports.len() && scalars.len() == kernel.scalars;
        let sound = complete && slots.iter().zip(&kernel.ports).all(|(slot, port)| slot.fits(port));
        ensure!(
            sound,
            self.operation,
            "{slots:?} do not fit {}: {:?}",
            kernel.operation,
            kernel.ports
        );
        let places = slots.iter().map(|slot| slot.place).chain(scalars.iter().copied()).collect();
        self.steps.push(Step { kernel, places });
        Ok(())
    }

    /// Adds a step whose scalars are alpha and beta, for data of the first slot's type.
    pub fn blended(&mut self, kernel: Arc<Kernel>, slots: &[Slot], blend: Blend) -> Result<()> {
        self.step(kernel, slots, &blend.factors(slots[0].spec.data_type).map(Place::Constant))
    }

    /// Takes the first way that cuDNN supports. If there is none, the error has each reason.
    pub fn first_of(&mut self, ways: &[Way<'_, C>]) -> Result<()> {
        let (steps, scratch_bytes) = (self.steps.len(), self.scratch_bytes);
        let mut reasons = Vec::new();
        for way in ways {
            match way(self) {
                Err(Error::Unsupported { reason, .. }) if reasons.contains(&reason) => {}
                Err(Error::Unsupported { reason, .. }) => reasons.push(reason),
                done => return done,
            }
            self.steps.truncate(steps);
            self.scratch_bytes = scratch_bytes;
        }
        Err(Error::unsupported(self.operation, reasons.join("\n")))
    }

    /// `to = alpha * from + beta * to`, between any strides, broadcasting `from`.
    pub fn transform(&mut self, from: Slot, to: Slot, blend: Blend) -> Result<()> {
        self.blended(transform_kernel(from.spec, to.spec)?, &[from, to], blend)
    }

    pub fn zero(&mut self, slot: Slot) -> Result<()> {
        self.step(scale_kernel(slot.spec)?, &[slot], &[Place::Constant(HostScalar::default())])
    }

    /// `input` itself if it is plain in `format`, or else a copy that is.
    pub fn plain_input(&mut self, input: Slot, format: Format) -> Result<Slot> {
        if input.is_plain(format) {
            return Ok(input);
        }
        let copy = self.scratch(input.spec.data_type, Layout::new(input.spec.dims(), format)?)?;
        self.transform(input, copy, Blend::REPLACE)?;
        Ok(copy)
    }

    /// Has `write` fill a tensor that is plain in `format`: `output`, or one then copied to it.
    pub fn plain_output(
        &mut self,
        output: Slot,
        format: Format,
        write: impl FnOnce(&mut Self, Slot) -> Result<()>,
    ) -> Result<()> {
        if output.is_plain(format) {
            return write(self, output);
        }
        let staged =
            self.scratch(output.spec.data_type, Layout::new(output.spec.dims(), format)?)?;
        write(self, staged)?;
        self.transform(staged, output, Blend::REPLACE)
    }
}

/// `kernel`, for tensors of `specs`: those that differ from its ports go through copies.
pub(crate) fn staged(kernel: Arc<Kernel>, specs: &[TensorSpec]) -> Result<Arc<Kernel>> {
    let ports: Vec<_> =
        kernel.ports.iter().zip(specs).map(|(port, &spec)| Port { spec, ..*port }).collect();
    if ports == kernel.ports {
        return Ok(kernel);
    }
    Route::build((), kernel.operation, &ports, kernel.scalars, |route, slots| {
        let mut inner = slots.to_vec();
        for (slot, port) in inner.iter_mut().zip(&kernel.ports) {
            if !slot.fits(port) {
                // Outputs are copied in as well, for beta.
                let copy = route.scratch(port.spec.data_type, port.spec.layout)?;
                route.transform(std::mem::replace(slot, copy), copy, Blend::REPLACE)?;
            }
        }
        route.step(kernel.clone(), &inner, &route.scalars())?;
        let mut copies =
            inner.iter().zip(slots).filter(|(copy, slot)| slot.writable && copy != slot);
        copies.try_for_each(|(&copy, &slot)| route.transform(copy, slot, Blend::REPLACE))
    })
}

impl Step {
    #[inline]
    fn run(&self, call: Call, arguments: &[*mut c_void], scratch_bytes: usize) -> Result<()> {
        let pointers = self.places.iter().map(|place| match place {
            Place::Argument(position, bytes) => arguments[*position].wrapping_byte_add(*bytes),
            Place::Scratch(bytes) => call.workspace.wrapping_byte_add(*bytes),
            Place::Constant(number) => number.as_ptr().cast_mut(),
        });
        let workspace = call.workspace.wrapping_byte_add(scratch_bytes);
        let call = Call { workspace, workspace_bytes: self.kernel.workspace, ..call };
        // SAFETY: each slot lies within an operand or the scratch, and `step` matched it to its
        // port. The rest of the workspace is as large as any step needs.
        unsafe { self.kernel.run(call, &pointers.collect::<Pointers>()) }
    }
}
