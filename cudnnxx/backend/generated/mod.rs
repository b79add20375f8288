//! The kernel generator, for all work that is bound by memory.
//!
//! A region is elementwise operations, windows and gathers on one index space, with any number of
//! reductions over the same dims among them. Its source depends on its operations, its types and
//! the kind of its layouts. Sizes and strides are arguments.

mod decode;
mod domain;
mod form;
mod formula;
mod machine;
mod module;
mod shape;
mod source;
mod stages;

use std::ffi::c_void;
use std::path::Path;
use std::ptr;
use std::sync::Arc;

pub(crate) use decode::can_decode;
use domain::Domain;
pub(crate) use machine::Machine;
use module::Module;
#[cfg(test)]
pub(crate) use module::PRELUDE;
use shape::{Launch, Shape};
pub(crate) use shape::{RESIDENT_BYTES, partial_sums};
use stages::Stages;

use crate::cuda::Device;
use crate::data::element::HostScalar;
use crate::data::sizes::narrow;
use crate::graph::Op;
use crate::launch::kernel::Kernel;
use crate::native::ffi::cuda;
use crate::{Graph, Result};

/// The most arguments of a kernel, which the limits on a region keep it below.
const MAX_ARGUMENTS: usize = 256;

/// A region's kernel as text, with its arguments and its launches.
pub(crate) struct Program {
    pub source: Arc<str>,
    pub constants: Vec<HostScalar>,
    /// The bytes of the structure of sizes.
    pub sizes: Vec<u8>,
    pub launches: Vec<Launch>,
    pub workspace: usize,
    /// The shared memory that each launch asks for.
    pub stash_bytes: usize,
}

impl Program {
    pub fn of(graph: &Graph, machine: Machine) -> Self {
        if let Op::Decode(settings, shape) = &graph.nodes[0].op {
            return decode::program(graph, settings, shape, machine);
        }
        let domain = Domain::of(graph);
        let stages = Stages::of(graph, &domain);
        let shape = Shape::of(graph, &domain, &stages, machine);
        let source = source::write(graph, &domain, &shape, &stages);
        let index_bytes = if shape.wide { 8 } else { 4 };
        Self {
            source: source.text.into(),
            constants: source.constants,
            sizes: source
                .sizes
                .iter()
                .flat_map(|size| size.to_le_bytes().into_iter().take(index_bytes))
                .collect(),
            launches: shape.launches(stages.count, stages.needs.len() > stages.count),
            workspace: source.workspace,
            stash_bytes: source.stash_bytes,
        }
    }

    /// Whether [`kernel`](Self::kernel) would be quick.
    pub fn is_loaded(&self, device: &Device) -> bool {
        Module::is_loaded(device, &self.source)
    }

    /// Takes the ports and then the scalars of `graph`, which this was made from.
    pub fn kernel(
        self: &Arc<Self>,
        graph: &Graph,
        device: &Device,
        store: Option<&Path>,
        on_compile: impl FnOnce(),
    ) -> Result<Arc<Kernel>> {
        for launch in &self.launches {
            narrow::<i32>("the number of blocks", launch.grid[0])?;
        }
        let module = Module::of(device, &self.source, store, on_compile)?;
        if self.stash_bytes > 0 {
            module.allow_shared_memory(Machine::of(device).stash_bytes())?;
        }
        let program = self.clone();
        let ports = graph.ports.len();
        Ok(Kernel::new(
            "plan",
            super::ports(graph),
            graph.scalars.len(),
            self.workspace,
            move |call, at| {
                let mut step = 0;
                let step = &raw mut step;
                let tensors = at[..ports].iter().map(|pointer| ptr::from_ref(pointer).cast());
                let scalars = at[ports..].iter().map(|pointer| pointer.cast_const());
                let rest = [
                    program.sizes.as_ptr().cast(),
                    ptr::from_ref(&call.workspace).cast(),
                    step.cast_const().cast(),
                ];
                let mut arguments = smallvec::SmallVec::<[*const c_void; MAX_ARGUMENTS]>::new();
                arguments.extend(
                    tensors
                        .chain(scalars)
                        .chain(program.constants.iter().map(HostScalar::as_ptr))
                        .chain(rest),
                );
                program.launches.iter().try_for_each(|launch| {
                    let [columns, rows] = launch.grid.map(|side| side as u32);
                    let [width, height] = launch.block.map(|side| side as u32);
                    // SAFETY: the arguments are those that the source declares, and it was written for
                    // the layouts of the ports and for a workspace of this size.
                    unsafe {
                        step.write(launch.step);
                        let arguments = arguments.as_mut_ptr().cast();
                        cuda!(cuLaunchKernel(
                            module.function,
                            columns,
                            rows,
                            1,
                            width,
                            height,
                            1,
                            program.stash_bytes as u32,
                            call.stream,
                            arguments,
                            ptr::null_mut()
                        ))
                    }
                })
            },
        ))
    }
}
