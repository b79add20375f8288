//! NVRTC, which compiles CUDA C while the program runs. It needs no GPU.

use std::ffi::{CStr, CString, c_int};
use std::ptr;

use cudnn_sys::MissingSymbol;
use cudnn_sys::nvrtc::{self as sys, Functions};

use crate::native::exit::Inside;
use crate::{Error, Result};

/// Compiles a small kernel for a GPU of this compute capability, and gives the size of its code.
///
/// It shows that NVRTC is whole, which loading it does not.
///
/// # Errors
/// [`Error::Load`] if NVRTC is missing, and [`Error::Compile`] if it does not work.
pub fn check_compiler(compute_capability: (usize, usize)) -> Result<usize> {
    let source = r#"extern "C" __global__ void run(float* x) { *x = erff(*x); }"#;
    compile(source, compute_capability.0 * 10 + compute_capability.1).map(|code| code.len())
}

fn functions() -> Result<&'static Functions> {
    Ok(cudnn_sys::cudnn()?.compiler().map_err(Clone::clone)?)
}

/// The version of NVRTC, as `(major, minor)`.
pub(crate) fn version() -> Result<(c_int, c_int)> {
    let mut version = (0, 0);
    // SAFETY: the pointers are to locals.
    check(unsafe { functions()?.nvrtcVersion(&mut version.0, &mut version.1) }).map(|()| version)
}

/// Code that the driver can load on a GPU of `architecture`, such as 90. For a GPU that is newer
/// than NVRTC it is PTX, which the driver translates.
pub(crate) fn compile(source: &str, architecture: usize) -> Result<Vec<u8>> {
    let _inside = Inside::enter()?;
    let api = functions()?;
    let known = architectures(api)?;
    let is_known = known.contains(&architecture);
    let target = match known.into_iter().filter(|&known| known <= architecture).max() {
        Some(_) if is_known => format!("-arch=sm_{architecture}"),
        Some(older) => format!("-arch=compute_{older}"),
        None => {
            let reason = format!("this NVRTC has dropped sm_{architecture}; use an older CUDA");
            return Err(Error::unsupported("compiling", reason));
        }
    };
    let text = |text: &str| CString::new(text).map_err(|error| Error::invalid("compiling", error));
    let (source, target) = (text(source)?, text(&target)?);
    let options = [target.as_ptr(), c"-std=c++17".as_ptr(), c"-w".as_ptr()];
    let mut program = Program(api, ptr::null_mut());
    let none = ptr::null();
    // SAFETY: the strings end in NUL, the counts are those of the arrays, and each buffer has the
    // size that NVRTC has just asked for.
    unsafe {
        let name = c"cudnnxx".as_ptr();
        check(api.nvrtcCreateProgram(&mut program.1, source.as_ptr(), name, 0, none, none))?;
        let compiled = api.nvrtcCompileProgram(program.1, options.len() as c_int, options.as_ptr());
        if let Err(error) = check(compiled) {
            let log =
                program.read(Functions::nvrtcGetProgramLogSize, Functions::nvrtcGetProgramLog)?;
            let log = String::from_utf8_lossy(&log);
            return Err(Error::Compile { log: format!("{}({error})", log.trim_end_matches('\0')) });
        }
        match is_known {
            true => program.read(Functions::nvrtcGetCUBINSize, Functions::nvrtcGetCUBIN),
            false => program.read(Functions::nvrtcGetPTXSize, Functions::nvrtcGetPTX),
        }
    }
}

fn architectures(api: &Functions) -> Result<Vec<usize>> {
    let mut count = 0;
    // SAFETY: the array has room for as many numbers as NVRTC says that there are.
    unsafe {
        check(api.nvrtcGetNumSupportedArchs(&mut count))?;
        let mut numbers = vec![0; count as usize];
        check(api.nvrtcGetSupportedArchs(numbers.as_mut_ptr()))?;
        Ok(numbers.into_iter().map(|number| number as usize).collect())
    }
}

type Status = Result<sys::nvrtcResult, MissingSymbol>;
type Getter<T> = unsafe fn(&Functions, sys::nvrtcProgram, *mut T) -> Status;

fn check(status: Status) -> Result<()> {
    match status? {
        sys::NVRTC_SUCCESS => Ok(()),
        status => {
            // SAFETY: any status may be asked about, and the answer is a static string.
            let name = unsafe { CStr::from_ptr(functions()?.nvrtcGetErrorString(status)?) };
            Err(Error::Compile { log: name.to_string_lossy().into_owned() })
        }
    }
}

struct Program(&'static Functions, sys::nvrtcProgram);

impl Program {
    /// # Safety
    /// `get` writes as many bytes as `size` gives.
    unsafe fn read(&self, size: Getter<usize>, get: Getter<std::ffi::c_char>) -> Result<Vec<u8>> {
        let mut count = 0;
        // SAFETY: the caller's promise.
        unsafe {
            check(size(self.0, self.1, &mut count))?;
            let mut bytes = vec![0u8; count];
            check(get(self.0, self.1, bytes.as_mut_ptr().cast())).map(|()| bytes)
        }
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        // SAFETY: the program is ours, or null, which NVRTC refuses harmlessly.
        let _ = unsafe { self.0.nvrtcDestroyProgram(&mut self.1) };
    }
}
