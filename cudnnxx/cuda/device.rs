//! A GPU and its context.

use std::ffi::CStr;
use std::{fmt, ptr};

use cudnn_sys::cuda as sys;
use parking_lot::Mutex;

use super::heap::Heap;
use crate::data::sizes::{narrow, widen};
use crate::error::report;
use crate::native::exit::Inside;
use crate::native::ffi::cuda;
use crate::{Error, Result};

/// A GPU, through its primary context: the one that the CUDA runtime and frameworks use.
#[derive(Clone, Copy)]
pub struct Device(&'static State);

/// Made once per GPU and never released, so nothing can outlive its context.
struct State {
    ordinal: usize,
    raw: sys::CUdevice,
    context: sys::CUcontext,
    heap: Heap,
    total_memory: usize,
    capability: [i32; 2],
    processors: i32,
    shared_bytes: i32,
}

// SAFETY: the driver's contexts and pools may be used from any number of threads.
unsafe impl Sync for State {}

/// Bytes of a device's memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct MemoryUsage {
    /// All that the device has.
    pub total: usize,
    /// What no process holds.
    pub free: usize,
    /// What this crate's live buffers and workspaces hold.
    pub allocated: usize,
    /// The most that `allocated` has been.
    pub peak: usize,
    /// `allocated`, plus freed memory kept for reuse until [`Device::trim`].
    pub reserved: usize,
}

impl Device {
    /// The number of GPUs. [`Error::NoDevice`] if there is no working driver.
    pub fn count() -> Result<usize> {
        // SAFETY: the call has no preconditions.
        unsafe { cuda!(cuInit(0)) }.map_err(|error| match error {
            Error::Cuda { code, .. } if code == sys::CUDA_ERROR_STUB_LIBRARY.0 => {
                Error::NoDevice { reason: "the NVIDIA driver is only a stub".into() }
            }
            Error::NoDevice { .. } => error,
            other => Error::NoDevice { reason: other.to_string() },
        })?;
        let mut count = 0;
        // SAFETY: the pointer is to a local.
        unsafe { cuda!(cuDeviceGetCount(&mut count)) }?;
        widen(count)
    }

    /// The GPU with this number, counting from zero.
    pub fn new(ordinal: usize) -> Result<Self> {
        static OPEN: Mutex<Vec<Device>> = Mutex::new(Vec::new());
        let mut open = OPEN.lock();
        if let Some(device) = open.iter().find(|device| device.ordinal() == ordinal) {
            return Ok(*device);
        }
        let count = Self::count()?;
        if ordinal >= count {
            let reason = format!("GPU {ordinal} was asked for, but {count} are visible");
            return Err(Error::NoDevice { reason });
        }
        let mut state = State {
            ordinal,
            raw: 0,
            context: ptr::null_mut(),
            heap: Heap::Plain(Default::default()),
            total_memory: 0,
            capability: [0; 2],
            processors: 0,
            shared_bytes: 0,
        };
        let id = narrow("device", ordinal)?;
        // SAFETY: every pointer is to a local of the type that the call documents.
        unsafe {
            cuda!(cuDeviceGet(&mut state.raw, id))?;
            let [major, minor] = &mut state.capability;
            for (number, attribute) in [
                (major, sys::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR),
                (minor, sys::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR),
                (&mut state.processors, sys::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT),
                (
                    &mut state.shared_bytes,
                    sys::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN,
                ),
            ] {
                cuda!(cuDeviceGetAttribute(number, attribute, state.raw))?;
            }
            cuda!(cuDevicePrimaryCtxRetain(&mut state.context, state.raw))?;
            let _context = state.enter()?;
            cuda!(cuMemGetInfo_v2(&mut 0, &mut state.total_memory))?;
            state.heap = Heap::new(state.raw, id)?;
        }
        let device = Self(Box::leak(Box::new(state)));
        open.push(device);
        Ok(device)
    }

    /// The newest CUDA version that the driver supports, as `(major, minor)`.
    pub fn driver_version() -> Result<(usize, usize)> {
        let mut number = 0;
        // SAFETY: the pointer is to a local.
        unsafe { cuda!(cuDriverGetVersion(&mut number)) }?;
        Ok((widen(number / 1000)?, widen(number % 1000 / 10)?))
    }

    /// The GPU's number.
    pub fn ordinal(&self) -> usize {
        self.0.ordinal
    }

    /// The GPU's product name.
    pub fn name(&self) -> Result<String> {
        let mut name = [0u8; 256];
        // SAFETY: the driver writes at most the stated length.
        unsafe { cuda!(cuDeviceGetName(name.as_mut_ptr().cast(), 255, self.0.raw)) }?;
        Ok(CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into_owned())
    }

    /// The compute capability, as `(major, minor)`.
    pub fn compute_capability(&self) -> Result<(usize, usize)> {
        Ok((widen(self.0.capability[0])?, widen(self.0.capability[1])?))
    }

    /// The compute capability as one number, such as 90.
    pub(crate) fn architecture(&self) -> usize {
        (self.0.capability[0] * 10 + self.0.capability[1]) as usize
    }

    /// The number of multiprocessors.
    pub(crate) fn processors(&self) -> usize {
        self.0.processors as usize
    }

    /// The most shared memory that a block may ask for.
    pub(crate) fn shared_bytes(&self) -> usize {
        self.0.shared_bytes as usize
    }

    pub(crate) fn attribute(&self, attribute: sys::CUdevice_attribute) -> Result<usize> {
        let mut value = 0;
        // SAFETY: the pointer is to a local.
        unsafe { cuda!(cuDeviceGetAttribute(&mut value, attribute, self.0.raw)) }?;
        widen(value)
    }

    /// How much memory is in use.
    pub fn memory_usage(&self) -> Result<MemoryUsage> {
        let _context = self.enter()?;
        let [allocated, peak, reserved] = self.0.heap.usage()?;
        let (mut free, mut total) = (0, 0);
        // SAFETY: the pointers are to locals.
        unsafe { cuda!(cuMemGetInfo_v2(&mut free, &mut total)) }?;
        Ok(MemoryUsage { total, free, allocated, peak, reserved })
    }

    /// Gives back to the driver the freed memory that is kept for reuse. A buffer counts as freed
    /// once its stream has been synchronised.
    pub fn trim(&self) -> Result<()> {
        let _context = self.enter()?;
        self.0.heap.trim()
    }

    /// Makes this device's context the calling thread's, as `cudaSetDevice` does. Calls work
    /// without it, but then each has to switch the context and switch it back.
    pub fn make_current(&self) -> Result<()> {
        // SAFETY: the context is never released.
        unsafe { cuda!(cuCtxSetCurrent(self.0.context)) }
    }

    /// The `CUcontext`.
    pub fn raw_context(&self) -> sys::CUcontext {
        self.0.context
    }

    /// The address of `bytes` that `stream` can use from now on. The context must be current.
    pub(super) fn allocate(&self, stream: &super::Stream, bytes: usize) -> Result<u64> {
        if bytes > self.0.total_memory {
            return Err(Error::OutOfMemory { call: "cuMemAllocFromPoolAsync" });
        }
        self.0.heap.allocate(stream, bytes)
    }

    pub(super) fn heap(&self) -> &Heap {
        &self.0.heap
    }

    /// Makes the context current until the guard is dropped.
    #[inline]
    pub(crate) fn enter(&self) -> Result<ContextGuard> {
        self.0.enter()
    }
}

impl State {
    #[inline]
    fn enter(&self) -> Result<ContextGuard> {
        let (inside, mut current) = (Inside::enter()?, ptr::null_mut());
        // SAFETY: the pointer is to a local, and the context is never released.
        unsafe {
            cuda!(cuCtxGetCurrent(&mut current))?;
            let pushed = current != self.context;
            if pushed {
                cuda!(cuCtxPushCurrent_v2(self.context))?;
            }
            Ok(ContextGuard { pushed, _inside: inside })
        }
    }
}

/// Restores the caller's context when dropped.
pub(crate) struct ContextGuard {
    pushed: bool,
    _inside: Inside,
}

impl Drop for ContextGuard {
    #[inline]
    fn drop(&mut self) {
        if self.pushed {
            // SAFETY: this undoes the push that `enter` made on this thread.
            report(unsafe { cuda!(cuCtxPopCurrent_v2(&mut ptr::null_mut())) });
        }
    }
}

impl PartialEq for Device {
    fn eq(&self, other: &Self) -> bool {
        ptr::eq(self.0, other.0)
    }
}

impl Eq for Device {}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "GPU {}", self.ordinal())
    }
}
