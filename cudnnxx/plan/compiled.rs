//! An execution plan, as a kernel.

use std::ffi::c_void;
use std::sync::Arc;

use cudnn_sys::*;

use super::Engine;
use super::backend::{Builder, Descriptor, execute};
use super::expand::Expanded;
use super::heuristics::Candidate;
use super::lower::uid;
use crate::descriptor::route::{Pointer, Route};
use crate::element::HostScalar;
use crate::error::report;
use crate::ffi::cuda;
use crate::graph::{Node, Storage};
use crate::handle::Call;
use crate::kernel::{Kernel, Pointers, Port};
use crate::sizes::widen;
use crate::{Error, Handle, Result};

/// An execution plan. Any handle of its device can run it.
#[derive(Clone)]
pub(super) struct Built {
    plan: Descriptor,
    pub engine: Engine,
    /// cuDNN does not promise that a plan outlives the handle that made it.
    _maker: Handle,
}

impl Built {
    /// Finalizes a plan, which compiles its kernel if the engine does that and `kernels` lacks it.
    pub fn new(
        handle: &Handle,
        candidate: &Candidate,
        kernels: Option<&Descriptor>,
    ) -> Result<Self> {
        Self::finalize(handle, &candidate.engine, |plan| {
            let plan = plan.link(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, &candidate.config)?;
            kernels.into_iter().try_fold(plan, |plan, kernels| {
                plan.link(CUDNN_ATTR_EXECUTION_PLAN_KERNEL_CACHE, kernels)
            })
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
            _maker: handle.clone(),
        })
    }

    /// cuDNN's own form of the plan, compiled kernels included.
    pub fn serialize(&self) -> Result<Vec<u8>> {
        self._maker.with_raw(|_| self.plan.get_all(CUDNN_ATTR_EXECUTION_PLAN_JSON_REPRESENTATION))
    }
}

/// Takes a graph's ports and scalars, in their order of declaration.
#[derive(Clone)]
pub(crate) struct Compiled {
    pub kernel: Arc<Kernel>,
    /// None if the graph runs in several parts.
    pub engine: Option<Engine>,
}

/// Where a launch finds one of the pointers that cuDNN wants.
enum Source {
    /// Among the kernel's own pointers.
    Argument(usize),
    Constant(HostScalar),
}

struct Execution {
    built: Built,
    uids: Vec<i64>,
    sources: Vec<Source>,
    handle: Handle,
}

impl Compiled {
    /// `built`, for launches on `handle`, with the tensors that the expansion added.
    pub(super) fn new(handle: &Handle, expanded: &Expanded<'_>, built: Built) -> Result<Self> {
        let (graph, engine) = (&expanded.graph, Some(built.engine.clone()));
        let is_added = |&index: &usize| {
            matches!(
                graph.values[index].storage,
                Storage::Scratch | Storage::Filled(_) | Storage::Ramp(_)
            )
        };
        let added: Vec<_> = (0..graph.values.len()).filter(is_added).collect();
        let execution =
            Execution::kernel(handle, expanded, built, &[&graph.ports[..], &added].concat())?;
        if added.is_empty() && expanded.cleared.is_empty() {
            return Ok(Self { kernel: execution, engine });
        }
        let ports = execution.ports[..graph.ports.len()].iter().map(|&port| ("tensor", port));
        let kernel = Route::build(handle, "plan", ports, graph.scalars.len(), &mut |route| {
            let mut slots = route.slots.clone();
            for (index, &slot) in graph.ports.iter().zip(&slots) {
                if expanded.cleared.contains(index) {
                    route.zero(slot)?;
                }
            }
            for value in added.iter().map(|&index| &graph.values[index]) {
                let (data_type, layout) = (value.spec.data_type, value.spec.layout);
                slots.push(match value.storage {
                    Storage::Filled(number) => {
                        route.constant(data_type, layout, &|_| number.into())?
                    }
                    Storage::Ramp(step) => route.constant(data_type, layout, &|position| {
                        position as f64 * f64::from(step)
                    })?,
                    _ => route.scratch(data_type, layout)?,
                });
            }
            route.step(
                execution.clone(),
                &slots,
                &(0..graph.scalars.len()).map(Pointer::scalar).collect::<Vec<_>>(),
            )
        })?;
        Ok(Self { kernel, engine })
    }
}

impl Execution {
    /// Takes the values `tensors`, then the graph's scalars.
    fn kernel(
        handle: &Handle,
        expanded: &Expanded<'_>,
        built: Built,
        tensors: &[usize],
    ) -> Result<Arc<Kernel>> {
        let (graph, workspace) = (&expanded.graph, built.engine.workspace_size);
        let mut shown: Vec<_> =
            graph.nodes.iter().flat_map(Node::values).map(|(_, index)| index).collect();
        shown.extend(shown.clone().into_iter().filter_map(|index| graph.values[index].ragged));
        shown.sort_unstable();
        shown.dedup();
        let argument = |index| {
            let position =
                tensors.iter().chain(&graph.scalars).position(|&argument| argument == index);
            position
                .map(Source::Argument)
                .ok_or_else(|| Error::invalid("plan", "a tensor has no memory"))
        };
        let mut execution =
            Self { built, uids: Vec::new(), sources: Vec::new(), handle: handle.clone() };
        for index in shown {
            execution.sources.push(match graph.values[index].storage {
                Storage::Virtual => continue,
                Storage::Constant(number) => Source::Constant(number),
                Storage::Alias(port) => argument(port)?,
                _ => argument(index)?,
            });
            execution.uids.push(uid(index)?);
        }
        let ports: Vec<_> = tensors.iter().map(|&index| port(&graph.values[index])).collect();
        let clears = expanded.reads_workspace && workspace > 0;
        Ok(Kernel::new("plan", ports, graph.scalars.len(), workspace, move |call, arguments| {
            if clears {
                // SAFETY: the gate supplies a workspace of this size, for this stream.
                unsafe {
                    cuda!(cuMemsetD8Async(call.workspace as u64, 0, workspace, call.stream))
                }?;
            }
            execution.run(call, arguments)
        }))
    }

    #[inline]
    fn run(&self, call: Call, arguments: &[*mut c_void]) -> Result<()> {
        let mut pointers = Pointers::new();
        for source in &self.sources {
            pointers.push(match source {
                Source::Argument(position) => arguments[*position],
                Source::Constant(number) => number.as_ptr().cast_mut(),
            });
        }
        // SAFETY: the plan was made for the kernel's ports, which the arguments match.
        unsafe { execute(call, &self.built.plan, &self.uids, &pointers) }
    }
}

/// The port of a value that is in memory.
pub(crate) fn port(value: &crate::graph::ValueInfo) -> Port {
    Port { spec: value.spec, writes: matches!(value.storage, Storage::Output | Storage::Scratch) }
}

impl Drop for Execution {
    /// The plan may own the code that its last launch is still running.
    fn drop(&mut self) {
        report(self.handle.stream().drain());
    }
}
