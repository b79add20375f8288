//! Prepared GPU work: what plans and descriptors have in common.

use std::ffi::c_void;
use std::sync::Arc;

use smallvec::SmallVec;

use super::operand::Operand;
use crate::{Result, TensorSpec};

/// What the gate hands to a launch that has passed.
#[derive(Clone, Copy)]
pub(crate) struct Call {
    pub handle: cudnn_sys::cudnnHandle_t,
    /// The stream that the handle is set to.
    pub stream: cudnn_sys::cuda::CUstream,
    pub workspace: *mut c_void,
    pub workspace_bytes: usize,
    /// Whether the stream is being captured into a CUDA graph.
    pub captured: bool,
}

impl Call {
    /// The workspace and its size.
    pub fn space(&self) -> (*mut c_void, usize) {
        (self.workspace, self.workspace_bytes)
    }
}

/// Tensors per launch that fit without a heap allocation.
pub(crate) const INLINE_OPERANDS: usize = 24;

/// The parts of a workspace start on boundaries of this many bytes.
pub(crate) const WORKSPACE_ALIGNMENT: usize = 256;

pub(crate) type Pointers = SmallVec<[*mut c_void; INLINE_OPERANDS]>;

/// A tensor that a kernel takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Port {
    pub spec: TensorSpec,
    pub writes: bool,
}

impl Port {
    /// A port that takes tensors like `operand`.
    pub fn of(operand: &Operand<'_>) -> Self {
        Self { spec: operand.spec(), writes: operand.writes }
    }

    pub fn input(spec: TensorSpec) -> Self {
        Self { spec, writes: false }
    }

    pub fn output(spec: TensorSpec) -> Self {
        Self { spec, writes: true }
    }
}

pub(crate) type Run = dyn Fn(Call, &[*mut c_void]) -> Result<()> + Send + Sync;

/// Work that is ready for any tensors that match its ports.
pub(crate) struct Kernel {
    pub operation: &'static str,
    pub ports: Vec<Port>,
    /// How many host scalars it takes. Their pointers follow those of the ports.
    pub scalars: usize,
    pub workspace: usize,
    run: Box<Run>,
}

impl Kernel {
    /// `run` may assume what [`Kernel::run`] demands.
    pub fn new(
        operation: &'static str,
        ports: impl Into<Vec<Port>>,
        scalars: usize,
        workspace: usize,
        run: impl Fn(Call, &[*mut c_void]) -> Result<()> + Send + Sync + 'static,
    ) -> Arc<Self> {
        Arc::new(Self { operation, ports: ports.into(), scalars, workspace, run: Box::new(run) })
    }

    /// # Safety
    /// `call` comes from the gate and has the kernel's workspace. `pointers` holds, for each
    /// port, memory of its spec that the gate has passed; and then a `HostScalar` for each scalar.
    #[inline]
    pub unsafe fn run(&self, call: Call, pointers: &[*mut c_void]) -> Result<()> {
        (self.run)(call, pointers)
    }
}
