//! Queues a schedule's steps.

use std::ffi::c_void;
use std::sync::Arc;

use super::{Argument, Place, Schedule, Step};
use crate::cuda::access::Access;
use crate::cuda::{capture, raw_graph};
use crate::launch::kernel::{Call, Kernel, Pointers};
use crate::{Error, Graph, Handle, Result};

impl Schedule {
    /// The kernel that takes the ports and the scalars of `graph`, which this was compiled from.
    pub(crate) fn kernel(self: &Arc<Self>, graph: &Graph) -> Arc<Kernel> {
        let schedule = self.clone();
        // SAFETY: the kernel has the graph's ports and the schedule's workspace.
        let run = move |call: Call, given: &[*mut c_void]| unsafe {
            match call.captured && schedule.has_branches {
                true => schedule.run_in_branches(call, given),
                false => schedule.steps.iter().try_for_each(|step| step.run(call, given)),
            }
        };
        Kernel::new("plan", crate::backend::ports(graph), graph.scalars.len(), self.workspace, run)
    }

    /// Adds each step to this thread's recording, as a launch of its own.
    ///
    /// # Safety
    /// The graph has no scalars, and `ports` has memory for each of its ports, as the gate would pass it.
    pub(crate) unsafe fn record(self: &Arc<Self>, handle: &Handle, ports: &[Access]) -> Result<()> {
        let shared = capture::with(handle.stream(), |capture| {
            capture.compiled.push(self.clone());
            capture.shared_workspace(self.workspace)
        })?;
        let pointer = |access: &Access| access.bytes.start as *mut c_void;
        let given: Vec<_> = ports.iter().map(pointer).collect();
        self.steps.iter().try_for_each(|step| {
            let access = |argument: &Argument| {
                let (whole, offset) = match argument.place {
                    Place::Given(position, offset) => (&ports[position], offset),
                    Place::Workspace(offset) => (&shared, offset),
                };
                whole.part(offset, argument.spec.bytes(), argument.writes)
            };
            let scratch = shared.part(step.workspace_start, step.prepared.workspace, true);
            let accesses = step.arguments.iter().map(access).chain([scratch]).collect();
            handle.record_step(step.name(), accesses, 0, Some(self), |call| {
                // SAFETY: the caller's promise, and the workspace has the schedule's size.
                unsafe { step.run(Call { workspace: pointer(&shared), ..call }, &given) }
            })
        })
    }

    /// Captures each step to follow only those that it needs.
    ///
    /// # Safety
    /// As for [`Step::run`], and the stream is being captured.
    unsafe fn run_in_branches(&self, call: Call, given: &[*mut c_void]) -> Result<()> {
        let mut ends = Vec::<Vec<_>>::new();
        // SAFETY: the caller's promise; every node is one that the capture has given.
        unsafe {
            let (_, start) = raw_graph::position(call.stream)?;
            for step in &self.steps {
                let needed = step.after.iter().flat_map(|&earlier| &ends[earlier]).copied();
                raw_graph::follow(
                    call.stream,
                    if step.after.is_empty() { start.clone() } else { needed.collect() },
                )?;
                step.run(call, given)?;
                ends.push(raw_graph::position(call.stream)?.1);
            }
            self.steps
                .iter()
                .flat_map(|step| &step.after)
                .for_each(|&followed| ends[followed].clear());
            raw_graph::follow(call.stream, ends.concat())
        }
    }
}

impl Step {
    /// # Safety
    /// `call` and `given` are those of a launch of the schedule's [`kernel`](Schedule::kernel).
    #[inline]
    pub(crate) unsafe fn run(&self, call: Call, given: &[*mut c_void]) -> Result<()> {
        let Some(kernel) = &self.prepared.kernel else {
            return Err(Error::invalid("plan", "it was made for a GPU that is not there"));
        };
        let mut pointers = Pointers::new();
        for argument in &self.arguments {
            pointers.push(match argument.place {
                Place::Given(position, bytes) => given[position].wrapping_byte_add(bytes),
                Place::Workspace(bytes) => call.workspace.wrapping_byte_add(bytes),
            });
        }
        let workspace = call.workspace.wrapping_byte_add(self.workspace_start);
        // SAFETY: the compiler has matched each argument to its port, and checked it against its buffer.
        let result = unsafe {
            kernel.run(Call { workspace, workspace_bytes: kernel.workspace, ..call }, &pointers)
        };
        result.map_err(|error| self.blame(error))
    }

    /// Says which step a library's failure is from.
    #[cold]
    fn blame(&self, mut error: Error) -> Error {
        if let Error::Cudnn { message, .. } | Error::Cublas { message, .. } = &mut error {
            *message += &format!(", in the step {}", self.to_string().trim_end());
        }
        error
    }
}
