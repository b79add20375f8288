//! The cuDNN handle, and the gate that every launch passes.

use std::ffi::c_void;
use std::sync::Arc;
use std::{fmt, ptr};

use cudnn_sys as sys;
use parking_lot::Mutex;

use super::kernel::{Call, INLINE_OPERANDS, Kernel, Pointers};
use super::pool;
use crate::cuda::access::Access;
use crate::cuda::capture::{self, keep_for_foreign_graph};
use crate::cuda::{Allocation, Device, KeepAlive, Stream, foreign_capture};
use crate::data::element::HostScalar;
use crate::error::ensure;
use crate::error::report;
use crate::launch::cache::KernelCache;
use crate::launch::operand::{Lender, Operand};
use crate::native::ffi::cudnn;
use crate::{Error, Result};

/// A cuDNN handle with its stream and workspace. Clones are the same handle.
///
/// Any thread may use it; a lock makes them take turns. [`Cudnn`](crate::Cudnn) dereferences to
/// one, so it can be passed wherever a handle is asked for.
#[derive(Clone)]
#[doc(alias = "cudnnHandle_t")]
pub struct Handle(Arc<Inner>);

struct Inner {
    stream: Stream,
    raw: sys::cudnnHandle_t,
    /// Grows to the largest need so far. Its lock is also the handle's.
    workspace: Mutex<Allocation>,
    /// The routes of descriptor calls. None of them holds the handle.
    kernels: KernelCache,
}

// SAFETY: a cuDNN handle may move between threads.
unsafe impl Send for Inner {}
// SAFETY: `raw` is used only under the lock.
unsafe impl Sync for Inner {}

/// What a launch is about to do.
pub(crate) struct Launch<'a> {
    pub operation: &'static str,
    /// All the device memory that it touches, lent for the handle's stream.
    pub operands: &'a [Operand<'a>],
    /// Bytes of scratch memory.
    pub workspace: usize,
    /// What owns its kernels, if not cuDNN itself. A replay keeps it.
    pub holder: Option<&'a dyn KeepAlive>,
}

impl Handle {
    /// A handle that queues its work on `stream`.
    #[doc(alias = "cudnnCreate", alias = "cudnnSetStream", alias = "cudnnDestroy")]
    pub fn new(stream: &Stream) -> Result<Self> {
        let (needed, (driver, _)) = (sys::cudnn()?.cuda_major(), Device::driver_version()?);
        if driver < needed {
            let reason = format!(
                "this cuDNN is built for CUDA {needed}, but the driver is for CUDA {driver}; \
                 install `nvidia-cudnn-cu{driver}` or a newer driver"
            );
            return Err(Error::NoDevice { reason });
        }
        let _context = stream.enter()?;
        foreign_capture::refuse(stream, "creating a handle")?;
        let workspace = Mutex::new(Allocation::new(stream, 0)?);
        let raw = pool::take(stream)?;
        let inner = Inner { stream: stream.clone(), raw, workspace, kernels: KernelCache::new() };
        // SAFETY: the context is current, and the handle keeps its stream alive.
        unsafe { cudnn!(cudnnSetStream(raw, stream.as_raw())) }?;
        Ok(Self(Arc::new(inner)))
    }

    /// The stream that work is queued on.
    #[inline]
    #[doc(alias = "cudnnGetStream")]
    pub fn stream(&self) -> &Stream {
        &self.0.stream
    }

    /// The GPU.
    pub fn device(&self) -> &Device {
        self.stream().device()
    }

    /// Blocks until all queued work is done.
    pub fn synchronize(&self) -> Result<()> {
        self.stream().synchronize()
    }

    /// The bytes of scratch memory that the handle holds: the most that a launch has needed.
    pub fn workspace_size(&self) -> usize {
        self.0.workspace.lock().bytes()
    }

    /// Frees the scratch memory. Launches allocate it again as they need it.
    pub fn release_workspace(&self) -> Result<()> {
        *self.0.workspace.lock() = Allocation::new(self.stream(), 0)?;
        Ok(())
    }

    /// Runs `body` with the `cudnnHandle_t`, under the lock and with the context current.
    /// `body` must not use this handle in any other way, or it deadlocks.
    pub fn with_raw<R>(&self, body: impl FnOnce(sys::cudnnHandle_t) -> Result<R>) -> Result<R> {
        let _context = self.stream().enter()?;
        let _lock = self.0.workspace.lock();
        body(self.0.raw)
    }

    /// The size that `query`, given the raw handle, stores.
    pub(crate) fn query_size(
        &self,
        query: impl FnOnce(sys::cudnnHandle_t, *mut usize) -> Result<()>,
    ) -> Result<usize> {
        let mut bytes = 0;
        self.with_raw(|raw| query(raw, &mut bytes)).map_err(Error::into_refusal)?;
        Ok(bytes)
    }

    /// Runs `work`, which touches no memory of the user's, at once: also inside a recording.
    pub(crate) fn rehearse(
        &self,
        workspace: usize,
        work: &dyn Fn(Call) -> Result<()>,
    ) -> Result<()> {
        foreign_capture::refuse(self.stream(), "planning")?;
        let (memory, stream) = (Allocation::new(self.stream(), workspace)?, self.stream().as_raw());
        self.with_raw(|handle| {
            work(Call {
                handle,
                stream,
                workspace: memory.address() as *mut c_void,
                workspace_bytes: workspace,
                captured: false,
            })
        })
    }

    #[inline]
    pub(crate) fn kernels(&self) -> &KernelCache {
        &self.0.kernels
    }

    /// Lends tensors to `operation` on this handle. That checks stream, extent and alignment.
    #[inline]
    pub(crate) fn lend(&self, operation: &'static str) -> Lender<'_> {
        Lender { operation, stream: self.stream() }
    }

    /// The gate. Checks that outputs overlap nothing, makes the context current, takes the lock
    /// and supplies the workspace; then runs `work`, or records it.
    #[inline]
    pub(crate) fn launch(
        &self,
        launch: Launch<'_>,
        work: impl FnOnce(Call) -> Result<()>,
    ) -> Result<()> {
        expect_apart(launch.operation, launch.operands)?;
        let Inner { stream, raw, workspace, .. } = &*self.0;
        if capture::is_active() {
            let accesses = capture::admit(stream, launch.operands.iter().map(Operand::touch))?;
            return self.record_step(
                launch.operation,
                accesses,
                launch.workspace,
                launch.holder,
                work,
            );
        }
        let _context = stream.enter()?;
        let mut workspace = workspace.lock();
        let call = |stream, address, captured| Call {
            handle: *raw,
            stream,
            workspace: address as *mut c_void,
            workspace_bytes: launch.workspace,
            captured,
        };

        if foreign_capture::is_active(stream)? {
            // The graph may run beside later launches, so it gets a workspace of its own.
            let memory = Allocation::new(stream, launch.workspace)?;
            let address = memory.address();
            let holder = Arc::new((self.clone(), memory, launch.holder.map(KeepAlive::keep_alive)));
            let touches = launch.operands.iter().map(Operand::touch);
            keep_for_foreign_graph(stream, touches, Some(holder))?;
            return work(call(stream.as_raw(), address, true));
        }

        if workspace.bytes() < launch.workspace {
            // Freed first, so that both never exist at once.
            *workspace = Allocation::new(stream, 0)?;
            *workspace = Allocation::new(stream, launch.workspace)?;
        }
        work(call(stream.as_raw(), workspace.address(), false))
    }

    /// Adds `work` to this thread's recording, which has taken in all the memory that it touches.
    #[cold]
    pub(crate) fn record_step(
        &self,
        name: &'static str,
        accesses: Vec<Access>,
        workspace_bytes: usize,
        holder: Option<&dyn KeepAlive>,
        work: impl FnOnce(Call) -> Result<()>,
    ) -> Result<()> {
        let holder = Arc::new((self.clone(), holder.map(KeepAlive::keep_alive)));
        self.with_raw(|handle| {
            // SAFETY: the lock is held, and the handle gets its own stream back before it is released.
            let queue = |stream, address| unsafe {
                cudnn!(cudnnSetStream(handle, stream))?;
                let workspace = address as *mut c_void;
                let result =
                    work(Call { handle, stream, workspace, workspace_bytes, captured: true });
                cudnn!(cudnnSetStream(handle, self.stream().as_raw())).and(result)
            };
            capture::with(self.stream(), |capture| {
                capture.step(name, accesses, workspace_bytes, Some(holder), queue)
            })
        })
    }
}

impl Kernel {
    /// Checks `operands` against the ports, and launches through the gate.
    #[inline]
    pub fn launch(
        self: &Arc<Self>,
        handle: &Handle,
        operands: &[Operand<'_>],
        scalars: &[HostScalar],
    ) -> Result<()> {
        // SAFETY: `launch_with` has matched every operand to its port, and the gate has passed them.
        self.launch_with(handle, operands, scalars, |call, at| unsafe { self.run(call, at) })
    }

    /// Like [`launch`](Self::launch), with `run` in place of the kernel's own work.
    #[inline]
    pub fn launch_with(
        self: &Arc<Self>,
        handle: &Handle,
        operands: &[Operand<'_>],
        scalars: &[HostScalar],
        run: impl FnOnce(Call, &[*mut c_void]) -> Result<()>,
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
        handle.launch(launch, |call| run(call, &pointers))
    }
}

/// Checks that the outputs overlap nothing.
#[inline]
pub(crate) fn expect_apart(operation: &'static str, operands: &[Operand<'_>]) -> Result<()> {
    let mut outputs = operands.iter().filter(|operand| operand.writes);
    let clash = match operands.len() <= INLINE_OPERANDS {
        true => outputs.find_map(|output| {
            let clashes = |other: &&Operand<'_>| !ptr::eq(*other, output) && other.overlaps(output);
            operands.iter().find(clashes).map(|other| [output, other])
        }),
        false => clash_among_many(operands),
    };
    clash.map_or(Ok(()), |[output, other]| {
        let found = format_args!("memory that overlaps `{}`", other.name);
        Err(Error::tensor(operation, output.name, "memory of its own", found))
    })
}

/// An output and a tensor that it overlaps, found by walking the tensors in order of address.
fn clash_among_many<'o, 'a>(operands: &'o [Operand<'a>]) -> Option<[&'o Operand<'a>; 2]> {
    let mut sorted: Vec<_> = operands.iter().filter(|operand| !operand.layout.is_empty()).collect();
    sorted.sort_unstable_by_key(|operand| operand.pointer());
    // The inputs and the outputs so far that may reach a later tensor.
    let mut open: [Vec<&Operand<'_>>; 2] = Default::default();
    for operand in sorted {
        for earlier in &mut open[usize::from(!operand.writes)..] {
            earlier.retain(|earlier| earlier.end() > operand.pointer() as u64);
            if let Some(earlier) = earlier.iter().find(|earlier| earlier.overlaps(operand)) {
                return Some(if operand.writes { [operand, earlier] } else { [earlier, operand] });
            }
        }
        open[usize::from(operand.writes)].push(operand);
    }
    None
}

impl Drop for Inner {
    fn drop(&mut self) {
        // SAFETY: the handle is ours, and only recordings, which hold it, used another stream.
        report(unsafe { pool::retire(self.raw, &self.stream) });
    }
}

impl AsRef<Stream> for Handle {
    fn as_ref(&self) -> &Stream {
        self.stream()
    }
}

impl fmt::Debug for Handle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Handle on {:?}", self.stream())
    }
}
