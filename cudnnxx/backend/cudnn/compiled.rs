//! An execution plan, as a kernel.

use std::ffi::c_void;
use std::sync::Arc;

use cudnn_sys::*;

use super::Engine;
use super::descriptor::{Builder, Descriptor, execute};
use super::expand::Expanded;
use super::heuristics::Candidate;
use super::lower::uid;
use crate::cuda::DeviceBuffer;
use crate::data::element::HostScalar;
use crate::data::sizes::widen;
use crate::error::report;
use crate::graph::{Id, Node, Storage};
use crate::launch::kernel::{Call, Kernel, Pointers, WORKSPACE_ALIGNMENT};
use crate::native::ffi::cuda;
use crate::{Error, Handle, Result};

/// An execution plan. Any handle of its device can run it.
#[derive(Clone)]
pub(super) struct Built {
    plan: Descriptor,
    pub engine: Engine,
    /// cuDNN does not promise that a plan outlives the handle that made it.
    maker: Handle,
}

impl Built {
    /// Finalizes a plan, which compiles its kernel if the engine does that.
    pub fn new(handle: &Handle, candidate: &Candidate) -> Result<Self> {
        Self::finalize(handle, &candidate.engine, |plan| {
            plan.link(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, &candidate.config)
        })
    }

    /// The inverse of [`serialize`](Self::serialize).
    pub fn restore(handle: &Handle, engine: &Engine, json: &[u8]) -> Result<Self> {
        Self::finalize(handle, engine, |plan| {
            plan.set_all(CUDNN_ATTR_EXECUTION_PLAN_JSON_REPRESENTATION, json)
        })
    }

    fn finalize(
        handle: &Handle,
        engine: &Engine,
        set: impl FnOnce(Builder) -> Result<Builder>,
    ) -> Result<Self> {
        let plan = handle.with_raw(|raw| {
            set(Builder::new(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR)?
                .set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, raw)?)?
            .finalize()
        })?;
        let workspace_size = widen(plan.get::<i64>(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE)?)?;
        Ok(Self {
            plan,
            engine: Engine { workspace_size, ..engine.clone() },
            maker: handle.clone(),
        })
    }

    /// cuDNN's own form of the plan, compiled kernels included.
    pub fn serialize(&self) -> Result<Vec<u8>> {
        self.maker.with_raw(|_| self.plan.get_all(CUDNN_ATTR_EXECUTION_PLAN_JSON_REPRESENTATION))
    }

    /// A kernel for launches on `handle`. It takes the graph's ports, then its scalars.
    pub fn kernel(self, handle: &Handle, expanded: &Expanded<'_>) -> Result<Arc<Kernel>> {
        let graph = &expanded.graph;
        let mut shown: Vec<_> =
            graph.nodes.iter().flat_map(Node::values).map(|(_, id)| id).collect();
        shown.extend(shown.clone().into_iter().filter_map(|id| graph.values[id].ragged));
        shown.sort_unstable();
        shown.dedup();
        let position = |id: Id| {
            let position =
                graph.ports.iter().chain(&graph.scalars).position(|&argument| argument == id);
            position.ok_or_else(|| Error::invalid("plan", "a tensor has no memory"))
        };
        let cleared =
            expanded.cleared.iter().map(|&id| Ok((position(id)?, graph.spec(id).bytes())));
        let mut execution = Execution {
            uids: Vec::new(),
            sources: Vec::new(),
            cleared: cleared.collect::<Result<_>>()?,
            cleared_workspace: 0,
            handle: handle.clone(),
            built: self,
        };
        let mut workspace = execution.built.engine.workspace_size;
        let mut reserve = |bytes| {
            let start = workspace.next_multiple_of(WORKSPACE_ALIGNMENT);
            workspace = start + bytes;
            Source::Workspace(start)
        };
        for id in shown {
            let spec = graph.spec(id);
            let table = |element: &dyn Fn(usize) -> f64| {
                let mut buffer = DeviceBuffer::lasting(&execution.built.maker, spec.bytes())?;
                buffer.initialise(&spec.data_type.encode((0..spec.layout.span()).map(element)))?;
                Ok::<_, Error>(Source::Table(buffer))
            };
            let source = match graph.values[id].storage {
                Storage::Virtual => continue,
                Storage::Constant(number) => Source::Constant(number),
                Storage::Filled(number) => table(&|_| number.into())?,
                Storage::Ramp(step) => table(&|position| position as f64 * f64::from(step))?,
                Storage::Scratch => reserve(spec.bytes()),
                Storage::RaggedScratch(bytes) => reserve(bytes),
                Storage::Alias(port) => Source::Argument(position(port)?),
                _ => Source::Argument(position(id)?),
            };
            execution.sources.push(source);
            execution.uids.push(uid(id)?);
        }
        if expanded.reads_workspace {
            execution.cleared_workspace = workspace;
        }
        let run = move |call: Call, arguments: &[*mut c_void]| execution.run(call, arguments);
        Ok(Kernel::new("plan", crate::backend::ports(graph), graph.scalars.len(), workspace, run))
    }
}

/// Where a launch finds one of the pointers that cuDNN wants.
enum Source {
    /// Among the kernel's own pointers.
    Argument(usize),
    /// So many bytes into the workspace.
    Workspace(usize),
    Constant(HostScalar),
    /// In device memory that never changes.
    Table(DeviceBuffer<u8>),
}

struct Execution {
    built: Built,
    uids: Vec<i64>,
    sources: Vec<Source>,
    /// The position and the bytes of each dense output that the engine leaves partly unwritten.
    cleared: Vec<(usize, usize)>,
    /// The bytes of the workspace that the engine may read before it writes them.
    cleared_workspace: usize,
    handle: Handle,
}

impl Execution {
    #[inline]
    fn run(&self, call: Call, arguments: &[*mut c_void]) -> Result<()> {
        let outputs = self.cleared.iter().map(|&(position, bytes)| (arguments[position], bytes));
        for (start, bytes) in outputs.chain([(call.workspace, self.cleared_workspace)]) {
            if bytes > 0 {
                // SAFETY: the bytes are those of an output that has no gaps, or of the workspace.
                unsafe { cuda!(cuMemsetD8Async(start as u64, 0, bytes, call.stream)) }?;
            }
        }
        let mut pointers = Pointers::new();
        for source in &self.sources {
            pointers.push(match source {
                Source::Argument(position) => arguments[*position],
                Source::Workspace(bytes) => call.workspace.wrapping_byte_add(*bytes),
                Source::Constant(number) => number.as_ptr().cast_mut(),
                Source::Table(buffer) => buffer.address() as *mut c_void,
            });
        }
        // SAFETY: the plan was made for the kernel's ports, which the arguments match.
        unsafe { execute(call, &self.built.plan, &self.uids, &pointers) }
    }
}

impl Drop for Execution {
    /// The plan owns the code and the tables that its last launch may still be using.
    fn drop(&mut self) {
        report(self.handle.stream().drain());
    }
}
