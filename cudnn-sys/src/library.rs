//! A shared library that stays loaded, and knows its file.

use std::error::Error;
use std::ffi::OsStr;
use std::mem::ManuallyDrop;
use std::path::PathBuf;

pub(crate) struct Library {
    inner: ManuallyDrop<libloading::Library>,
}

impl Library {
    /// Loads one of NVIDIA's libraries. The error is the system loader's message.
    pub fn open(file: impl AsRef<OsStr>) -> Result<Self, String> {
        // SAFETY: the initialisers of NVIDIA's libraries have no preconditions.
        match unsafe { os::open(file.as_ref()) } {
            Ok(library) => Ok(Self { inner: ManuallyDrop::new(library) }),
            Err(error) => Err(error.source().map_or(error.to_string(), ToString::to_string)),
        }
    }

    /// The library of this name, if the process has loaded it.
    pub fn already_loaded(name: &str) -> Option<Self> {
        os::already_loaded(name).map(|library| Self { inner: ManuallyDrop::new(library) })
    }

    /// # Safety
    /// `F` is the symbol's type.
    pub unsafe fn symbol<F: Copy>(&self, name: &str) -> Option<F> {
        // SAFETY: the caller vouches for the type, and the library is never unloaded.
        unsafe { self.inner.get::<F>(name.as_bytes()).ok().map(|symbol| *symbol) }
    }

    /// The file that holds `symbol`.
    pub fn file_of(&self, symbol: &str) -> Option<PathBuf> {
        // SAFETY: any symbol can be read as an address.
        os::file_at(unsafe { self.symbol(symbol) }?)
    }
}

#[cfg(unix)]
mod os {
    use std::ffi::{CStr, OsStr, c_void};
    use std::mem::MaybeUninit;
    use std::os::unix::ffi::OsStrExt;
    use std::path::PathBuf;

    use libloading::os::unix;

    pub unsafe fn open(file: &OsStr) -> Result<libloading::Library, libloading::Error> {
        // SAFETY: the caller vouches for the library's initialisers.
        unsafe { libloading::Library::new(file) }
    }

    pub fn already_loaded(name: &str) -> Option<libloading::Library> {
        // SAFETY: with RTLD_NOLOAD no initialiser runs.
        let library =
            unsafe { unix::Library::open(Some(name), libc::RTLD_NOLOAD | libc::RTLD_LAZY) };
        library.ok().map(Into::into)
    }

    pub fn file_at(address: *const c_void) -> Option<PathBuf> {
        let mut info = MaybeUninit::<libc::Dl_info>::uninit();
        // SAFETY: on success `dladdr` fills `info`, whose name lives as long as the library.
        let name = unsafe {
            (libc::dladdr(address, info.as_mut_ptr()) != 0)
                .then(|| CStr::from_ptr(info.assume_init().dli_fname))?
        };
        Some(OsStr::from_bytes(name.to_bytes()).into())
    }
}

#[cfg(windows)]
mod os {
    use std::ffi::{OsStr, OsString, c_void};
    use std::os::windows::ffi::OsStringExt;
    use std::path::{Path, PathBuf};

    use libloading::os::windows;
    use windows_sys::Win32::System::LibraryLoader as loader;

    pub unsafe fn open(file: &OsStr) -> Result<libloading::Library, libloading::Error> {
        // A library named by its path finds its dependencies beside itself.
        let flags =
            if Path::new(file).is_absolute() { windows::LOAD_WITH_ALTERED_SEARCH_PATH } else { 0 };
        // SAFETY: the caller vouches for the library's initialisers.
        unsafe { windows::Library::load_with_flags(file, flags) }.map(Into::into)
    }

    pub fn already_loaded(name: &str) -> Option<libloading::Library> {
        windows::Library::open_already_loaded(name).ok().map(Into::into)
    }

    pub fn file_at(address: *const c_void) -> Option<PathBuf> {
        let flags = loader::GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS;
        let mut module = std::ptr::null_mut();
        let mut name = vec![0u16; 32_768];
        // SAFETY: both calls write only to the locals that they are given, within the stated size.
        let length = unsafe {
            (loader::GetModuleHandleExW(flags, address.cast(), &mut module) != 0)
                .then(|| loader::GetModuleFileNameW(module, name.as_mut_ptr(), 32_768))?
        };
        Some(OsString::from_wide(&name[..length as usize]).into())
    }
}
