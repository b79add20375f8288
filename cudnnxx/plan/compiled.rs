//! An execution plan, as a kernel.

use std::ffi::c_void;
use std::sync::Arc;

use cudnn_sys::*;

use super::Engine;
use super::backend::{Builder, Descriptor};
use super::heuristics::Candidate;
use super::lower::uid;
use crate::element::HostScalar;
use crate::error::report;
use crate::ffi::{cudnn, widen};
use crate::graph::Storage;
use crate::handle::Call;
use crate::kernel::{Kernel, Pointers, Port};
use crate::{Graph, Handle, Result};

/// A graph's ports and scalars, in their order of declaration, on one engine.
#[derive(Clone)]
pub(crate) struct Compiled {
    pub kernel: Arc<Kernel>,
    pub engine: Engine,
}

/// Where a launch finds one of the pointers that cuDNN wants.
enum Source {
    /// Among the kernel's own pointers.
    Argument(usize),
    Constant(HostScalar),
}

struct Execution {
    plan: Descriptor,
    uids: Vec<i64>,
    sources: Vec<Source>,
    handle: Handle,
}

impl Compiled {
    /// Finalizes a plan, which compiles its kernel if the engine does that.
    pub(super) fn new(handle: &Handle, graph: &Graph, candidate: &Candidate) -> Result<Self> {
        let plan = handle.with_raw(|raw| {
            Builder::new(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR)?
                .set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, raw)?
                .link(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, &candidate.config)?
                .finalize()
        })?;
        let workspace = widen(plan.get::<i64>(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE)?)?;

        let mut execution =
            Execution { plan, uids: Vec::new(), sources: Vec::new(), handle: handle.clone() };
        let arguments = || graph.ports.iter().chain(&graph.scalars);
        for (index, value) in graph.values.iter().enumerate() {
            let source = match value.storage {
                Storage::Constant(number) => Some(Source::Constant(number)),
                _ => arguments().position(|&argument| argument == index).map(Source::Argument),
            };
            if let Some(source) = source {
                execution.uids.push(uid(index)?);
                execution.sources.push(source);
            }
        }
        let ports = graph.ports.iter().map(|&index| &graph.values[index]);
        let ports: Vec<_> = ports
            .map(|value| Port { spec: value.spec, writes: value.storage == Storage::Output })
            .collect();
        let run = move |call, arguments: &[*mut c_void]| execution.run(call, arguments);
        Ok(Self {
            kernel: Kernel::new("plan", ports, graph.scalars.len(), workspace, run),
            engine: Engine { workspace_size: workspace, ..candidate.engine.clone() },
        })
    }
}

impl Execution {
    #[inline]
    fn run(&self, call: Call, arguments: &[*mut c_void]) -> Result<()> {
        let pointers = self.sources.iter().map(|source| match source {
            Source::Argument(position) => arguments[*position],
            Source::Constant(number) => number.as_ptr().cast_mut(),
        });
        let pack = Builder::new(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR)?
            .set_all(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, &self.uids)?
            .set_all(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, &pointers.collect::<Pointers>())?
            .set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, call.workspace)?;
        // SAFETY: the plan was made for the kernel's ports, which the arguments match.
        unsafe {
            cudnn!(cudnnBackendExecute(call.handle, self.plan.as_raw(), pack.finalize_in_place()?))
        }
    }
}

impl Drop for Execution {
    /// The plan may own the code that its last launch is still running.
    fn drop(&mut self) {
        report(self.handle.stream().drain());
    }
}
