//! Chains cuDNN calls into one kernel, with scratch tensors between them.
//!
//! A route is worked out once for the layouts of an operation's tensors. Launching it then costs
//! only the calls.

mod slices;
mod slot;
mod stage;

use std::ffi::c_void;
use std::sync::Arc;

use slot::Place;
pub(crate) use slot::{Factors, Pointer, Slot};
pub(crate) use stage::{Stage, staged};

use crate::cuda::Allocation;
use crate::data::element::HostScalar;
use crate::error::ensure;
use crate::launch::arguments::Arguments;
use crate::launch::cache::Key;
use crate::launch::kernel::Call;
use crate::launch::kernel::{Kernel, Pointers, Port, Run, WORKSPACE_ALIGNMENT};
use crate::{DataType, Error, Handle, Layout, Result, TensorSpec};

struct Step {
    run: Box<Run>,
    places: Vec<Place>,
    workspace: usize,
}

/// The steps of one operation, being put together.
pub(crate) struct Route {
    pub handle: Handle,
    pub operation: &'static str,
    /// A slot for each port.
    pub slots: Vec<Slot>,
    steps: Vec<Step>,
    /// The bytes of scratch that are in use.
    scratch: usize,
    /// The most that `scratch` has been.
    peak: usize,
}

/// One way of doing something, for [`Route::first_of`].
pub(crate) type Way<'w> = &'w dyn Fn(&mut Route) -> Result<()>;

impl Route {
    /// The kernel of the steps that `describe` adds. It takes the named ports, then `scalars`.
    pub fn build(
        handle: &Handle,
        operation: &'static str,
        ports: impl IntoIterator<Item = (&'static str, Port)>,
        scalars: usize,
        describe: &mut dyn FnMut(&mut Self) -> Result<()>,
    ) -> Result<Arc<Kernel>> {
        let (slots, ports): (Vec<_>, Vec<_>) = (ports.into_iter().enumerate())
            .map(|(position, (name, port))| (Slot::of_port(name, position, port), port))
            .unzip();
        let mut route = Self {
            handle: handle.clone(),
            operation,
            slots,
            steps: Vec::new(),
            scratch: 0,
            peak: 0,
        };
        describe(&mut route).map_err(|error| error.within(operation))?;
        let Self { steps, peak, .. } = route;
        let workspace =
            peak.saturating_add(steps.iter().map(|step| step.workspace).max().unwrap_or(0));
        let first_scalar = ports.len();
        Ok(Kernel::new(operation, ports, scalars, workspace, move |call, arguments| {
            steps.iter().try_for_each(|step| step.run(call, arguments.split_at(first_scalar), peak))
        }))
    }

    /// The operand of this name, if the caller gave it.
    pub fn optional(&self, name: &str) -> Option<Slot> {
        self.slots.iter().find(|slot| slot.name == name).copied()
    }

    /// The operands of these names.
    pub fn operands<const N: usize>(&self, names: [&str; N]) -> Result<[Slot; N]> {
        try_map(names, |name| {
            self.optional(name)
                .ok_or_else(|| Error::tensor(self.operation, name, "a tensor", "none"))
        })
    }

    /// A tensor that lives until the end of the launch, or of the [`scope`](Self::scope).
    pub fn scratch(&mut self, data_type: DataType, layout: Layout) -> Result<Slot> {
        let slot = Slot::in_scratch(TensorSpec::of(data_type, layout), self.scratch);
        let end = self.scratch.checked_add(slot.spec.bytes().next_multiple_of(WORKSPACE_ALIGNMENT));
        self.scratch = (end.filter(|&end| isize::try_from(end).is_ok()))
            .ok_or(Error::OutOfMemory { call: self.operation })?;
        self.peak = self.peak.max(self.scratch);
        Ok(slot)
    }

    /// Scratch with the type and dims of `slot`, in the same order but with no gaps.
    pub fn scratch_like(&mut self, slot: Slot) -> Result<Slot> {
        self.scratch(slot.data_type(), slot.layout().like(slot.dims())?)
    }

    /// Lets later steps reuse the scratch that `body` takes.
    pub fn scope(&mut self, body: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        let scratch = self.scratch;
        let result = body(self);
        self.scratch = scratch;
        result
    }

    /// Adds a kernel. The slots must match its ports.
    pub fn step(&mut self, kernel: Arc<Kernel>, slots: &[Slot], scalars: &[Pointer]) -> Result<()> {
        let complete = slots.len() == kernel.ports.len() && scalars.len() == kernel.scalars;
        let sound = complete && slots.iter().zip(&kernel.ports).all(|(slot, port)| slot.fits(port));
        ensure!(sound, self.operation, "{slots:?} do not fit {:?}", kernel.ports);
        let pointers = slots.iter().map(Slot::at).chain(scalars.iter().copied());
        self.steps.push(Step {
            places: pointers.map(|pointer| pointer.place).collect(),
            workspace: kernel.workspace,
            // SAFETY: the slots were just matched to the ports, and a step gets its workspace.
            run: Box::new(move |call, pointers| unsafe { kernel.run(call, pointers) }),
        });
        Ok(())
    }

    /// Adds a C call. `run` may assume that the call comes from the gate, has `workspace` bytes,
    /// and that each pointer is to what the slot or number that it came from describes.
    pub fn call<const N: usize>(
        &mut self,
        pointers: [Pointer; N],
        workspace: usize,
        run: impl Fn(Call, [*mut c_void; N]) -> Result<()> + Send + Sync + 'static,
    ) -> Result<()> {
        let run = move |call, at: &[*mut c_void]| run(call, std::array::from_fn(|i| at[i]));
        let places = pointers.map(|pointer| pointer.place).to_vec();
        self.steps.push(Step { run: Box::new(run), places, workspace });
        Ok(())
    }

    /// Like [`call`](Self::call), for one whose support cuDNN tells only by running it. So it is
    /// run once now, on scratch memory: it must be harmless whatever its tensors hold.
    pub fn try_call<const N: usize>(
        &mut self,
        pointers: [Pointer; N],
        workspace: usize,
        run: impl Fn(Call, [*mut c_void; N]) -> Result<()> + Send + Sync + 'static,
    ) -> Result<()> {
        let largest = pointers.iter().map(|pointer| pointer.bytes).max().unwrap_or(0);
        let memory = Allocation::new(self.handle.stream(), largest + N * WORKSPACE_ALIGNMENT)?;
        let stand_ins = std::array::from_fn(|i| match &pointers[i].place {
            Place::Constant(number) => number.as_ptr().cast_mut(),
            Place::Scalar(_) => HostScalar::ABOUT_HALF.as_ptr().cast_mut(),
            Place::Null => std::ptr::null_mut(),
            _ => (memory.address() as usize + i * WORKSPACE_ALIGNMENT) as *mut c_void,
        });
        self.handle
            .rehearse(workspace, &|call| run(call, stand_ins))
            .map_err(Error::into_refusal)?;
        self.call(pointers, workspace, run)
    }

    /// Takes the first way that cuDNN supports. If there is none, the error has each reason.
    pub fn first_of(&mut self, ways: &[Way<'_>]) -> Result<()> {
        self.first_with(ways.iter(), &|route, way| way(route))
    }

    /// Takes `usual`, unless `better` is `wanted` and cuDNN supports it.
    pub fn prefer(&mut self, wanted: bool, better: Way<'_>, usual: Way<'_>) -> Result<()> {
        self.first_of(&[better, usual][usize::from(!wanted)..])
    }

    /// [`first_of`](Self::first_of) for one way with several choices.
    pub fn first_with<C>(
        &mut self,
        choices: impl IntoIterator<Item = C>,
        way: &dyn Fn(&mut Self, C) -> Result<()>,
    ) -> Result<()> {
        let (steps, peak) = (self.steps.len(), self.peak);
        let mut reasons = Vec::new();
        for choice in choices {
            match self.scope(|route| way(route, choice)) {
                Err(Error::Unsupported { reason, .. }) if reasons.contains(&reason) => {}
                Err(Error::Unsupported { reason, .. }) => reasons.push(reason),
                done => return done,
            }
            self.steps.truncate(steps);
            self.peak = peak;
        }
        Err(self.refusal(reasons.join("\n")))
    }

    pub fn refusal(&self, reason: impl std::fmt::Display) -> Error {
        Error::unsupported(self.operation, reason)
    }
}

impl Arguments<'_> {
    /// Launches the route that `recipe` describes, which the handle caches.
    #[inline]
    pub fn run<P: Key, R>(&self, parameters: &P, recipe: R) -> Result<()>
    where
        R: Fn(&mut Route, &P) -> Result<()> + 'static,
    {
        let build = || self.route(&mut |route| recipe(route, parameters));
        self.run_cached::<R, _, _>(self.handle.kernels(), (parameters, &()), &build)
    }

    /// Launches a route that is not kept, for a descriptor with state of its own.
    pub fn run_once(&self, describe: &mut dyn FnMut(&mut Route) -> Result<()>) -> Result<()> {
        self.launch(&self.route(describe)?)
    }

    /// The kernel, for these tensors, of the steps that `describe` adds.
    pub fn route(&self, describe: &mut dyn FnMut(&mut Route) -> Result<()>) -> Result<Arc<Kernel>> {
        let _context = self.handle.stream().enter()?;
        Route::build(self.handle, self.operation, self.ports(), self.scalars.len(), describe)
    }
}

/// `array.map`, for a function that can fail.
pub(crate) fn try_map<A, B: Copy, const N: usize>(
    array: [A; N],
    function: impl FnMut(A) -> Result<B>,
) -> Result<[B; N]> {
    let mapped = array.into_iter().map(function).collect::<Result<Vec<_>>>()?;
    Ok(std::array::from_fn(|i| mapped[i]))
}

impl Step {
    #[inline]
    fn run(
        &self,
        call: Call,
        (operands, scalars): (&[*mut c_void], &[*mut c_void]),
        scratch_bytes: usize,
    ) -> Result<()> {
        let mut pointers = Pointers::new();
        for place in &self.places {
            pointers.push(match place {
                Place::Operand(position, bytes) => operands[*position].wrapping_byte_add(*bytes),
                Place::Scratch(bytes) => call.workspace.wrapping_byte_add(*bytes),
                Place::Scalar(position) => scalars[*position],
                Place::Constant(number) => number.as_ptr().cast_mut(),
                Place::Null => std::ptr::null_mut(),
            });
        }
        let workspace = call.workspace.wrapping_byte_add(scratch_bytes);
        let call = Call { workspace, workspace_bytes: self.workspace, ..call };
        (self.run)(call, &pointers)
    }
}
