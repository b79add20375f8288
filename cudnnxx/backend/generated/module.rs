//! Compiled kernels, loaded once for each device and shared by the whole process.

use std::num::NonZeroUsize;
use std::path::Path;
use std::ptr;
use std::sync::{Arc, LazyLock};

use cudnn_sys::cuda as sys;

use crate::Result;
use crate::backend::once::OnceCache;
use crate::backend::store::Entry;
use crate::cuda::Device;
use crate::error::report;
use crate::native::ffi::cuda;
use crate::native::nvrtc;

/// What every kernel's source follows.
pub(crate) const PRELUDE: &str = concat!(
    include_str!("numbers.h"),
    include_str!("memory.h"),
    include_str!("reduce.h"),
    include_str!("resize.h")
);

/// How many stay loaded once no plan holds them.
const CAPACITY: NonZeroUsize = NonZeroUsize::new(4096).unwrap();

/// The device's number and the source.
type Key = (usize, Arc<str>);

static LOADED: LazyLock<OnceCache<Key, Arc<Module>>> = LazyLock::new(|| OnceCache::new(CAPACITY));

pub(super) struct Module {
    device: Device,
    raw: sys::CUmodule,
    pub function: sys::CUfunction,
}

// SAFETY: the driver's modules may be used from any thread.
unsafe impl Send for Module {}
// SAFETY: as above, and a launch changes nothing in them.
unsafe impl Sync for Module {}

impl Module {
    /// The kernel of `source`: loaded already, or from `store`, or else compiled, in which case
    /// `on_compile` is called.
    pub fn of(
        device: &Device,
        source: &Arc<str>,
        store: Option<&Path>,
        on_compile: impl FnOnce(),
    ) -> Result<Arc<Self>> {
        LOADED.get((device.ordinal(), source.clone()), || {
            let architecture = device.architecture();
            let text = format!("{PRELUDE}{source}");
            let entry =
                store.map(|store| Entry::of_code(store, &text, architecture)).transpose()?;
            if let Some(module) =
                entry.as_ref().and_then(|entry| entry.load(|code| Self::load(device, code)))
            {
                return Ok(module);
            }
            on_compile();
            let code = nvrtc::compile(&text, architecture)?;
            entry.inspect(|entry| entry.save(|| Ok(code.clone())));
            Self::load(device, &code)
        })
    }

    pub fn is_loaded(device: &Device, source: &Arc<str>) -> bool {
        LOADED.contains(&(device.ordinal(), source.clone()))
    }

    /// Lets launches ask for so many bytes of shared memory.
    pub fn allow_shared_memory(&self, bytes: usize) -> Result<()> {
        let _context = self.device.enter()?;
        let attribute = sys::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
        // SAFETY: the function is loaded, and the driver checks the size.
        unsafe { cuda!(cuFuncSetAttribute(self.function, attribute, bytes as i32)) }
    }

    /// `code` is what NVRTC gave.
    fn load(device: &Device, code: &[u8]) -> Result<Arc<Self>> {
        let _context = device.enter()?;
        let mut raw = ptr::null_mut();
        // SAFETY: the code is a whole image, and the pointers are to locals.
        unsafe {
            cuda!(cuModuleLoadData(&mut raw, code.as_ptr().cast()))?;
            let mut module = Self { device: *device, raw, function: ptr::null_mut() };
            cuda!(cuModuleGetFunction(&mut module.function, raw, c"run".as_ptr()))?;
            Ok(Arc::new(module))
        }
    }
}

impl Drop for Module {
    fn drop(&mut self) {
        // SAFETY: the module is ours, and its last launch on any stream is over after the wait.
        let unload = |_context| unsafe {
            cuda!(cuCtxSynchronize()).and_then(|()| cuda!(cuModuleUnload(self.raw)))
        };
        report(self.device.enter().and_then(unload));
    }
}
