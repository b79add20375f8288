//! Prepared GPU work: what plans and descriptors have in common.

use std::ffi::c_void;
use std::sync::Arc;

use smallvec::SmallVec;

use crate::element::HostScalar;
use crate::error::ensure;
use crate::handle::{Call, Launch};
use crate::operand::Operand;
use crate::{Error, Handle, Result, TensorSpec};

/// Tensors per launch that fit without a heap allocation.
pub(crate) const INLINE_OPERANDS: usize = 24;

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

    /// Checks `operands` against the ports, and launches through the gate.
    #[inline]
    pub fn launch(
        self: &Arc<Self>,
        handle: &Handle,
        operands: &[Operand<'_>],
        scalars: &[HostScalar],
    ) -> Result<()> {
        let Self { operation, workspace, .. } = **self;
        let complete = operands.len() == self.ports.len() && scalars.len() == self.scalars;
        ensure!(
            complete,
            operation,
            "it takes {} tensors and {} scalars",
            self.ports.len(),
            self.scalars
        );
        let mut pointers = Pointers::new();
        for (operand, port) in operands.iter().zip(&self.ports) {
            operand.expect(operation, &port.spec)?;
            if port.writes && !operand.writes {
                return Err(Error::tensor(operation, operand.name, "an output", "an input"));
            }
            pointers.push(operand.pointer());
        }
        scalars.iter().for_each(|scalar| pointers.push(scalar.as_ptr().cast_mut()));
        let launch = Launch { operation, operands, workspace, holder: Some(self) };
        // SAFETY: every operand matches its port, and the gate has passed them.
        handle.launch(launch, |call| unsafe { self.run(call, &pointers) })
    }
}
