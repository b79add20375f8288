//! cuBLASLt's handle and descriptors, each destroyed by `Drop`.

use std::ffi::{CStr, c_void};
use std::ptr;

use cudnn_sys::MissingSymbol;
use cudnn_sys::cublas::*;

use crate::error::report;
use crate::native::exit::Inside;
use crate::{DataType, Error, Result};

type Status = Result<cublasStatus_t, MissingSymbol>;
type Setter<T, A> = unsafe fn(&Functions, *mut T, A, *const c_void, usize) -> Status;

/// Makes a call, and turns its status into an error.
#[inline]
pub(super) fn call(function: impl FnOnce(&Functions) -> Status) -> Result<()> {
    let _inside = Inside::enter()?;
    let api = cudnn_sys::cudnn()?.cublas();
    match function(api)? {
        CUBLAS_STATUS_SUCCESS => Ok(()),
        CUBLAS_STATUS_ALLOC_FAILED => Err(Error::OutOfMemory { call: "cuBLASLt" }),
        status => {
            // SAFETY: any status may be asked about, and the answer is a static string.
            let message =
                unsafe { CStr::from_ptr(api.cublasLtGetStatusString(status)?) }.to_string_lossy();
            Err(match status {
                CUBLAS_STATUS_NOT_SUPPORTED
                | CUBLAS_STATUS_INVALID_VALUE
                | CUBLAS_STATUS_ARCH_MISMATCH => {
                    Error::unsupported("matmul", format_args!("cuBLASLt says: {message}"))
                }
                _ => Error::Cublas { status: status.0, message: message.into_owned() },
            })
        }
    }
}

pub(super) struct Owned<T> {
    pub raw: *mut T,
    destroy: unsafe fn(&Functions, *mut T) -> Status,
}

// SAFETY: cuBLASLt's objects are tied to no thread.
unsafe impl<T> Send for Owned<T> {}
// SAFETY: its handle is thread-safe. A shared descriptor is set only by a launch, under the lock
// of the one cuDNN handle that its kernel belongs to.
unsafe impl<T> Sync for Owned<T> {}

impl<T> Owned<T> {
    /// # Safety
    /// `create` stores an object that `destroy` destroys.
    pub unsafe fn new(
        create: impl FnOnce(&Functions, *mut *mut T) -> Status,
        destroy: unsafe fn(&Functions, *mut T) -> Status,
    ) -> Result<Self> {
        let mut raw = ptr::null_mut();
        call(|api| create(api, &mut raw)).map(|()| Self { raw, destroy })
    }

    /// # Safety
    /// No other thread is using the descriptor.
    #[inline]
    pub unsafe fn set<A, V: Copy>(
        &self,
        setter: Setter<T, A>,
        attribute: A,
        value: V,
    ) -> Result<()> {
        // SAFETY: cuBLASLt copies the value, and refuses one of the wrong size.
        call(|api| unsafe {
            setter(api, self.raw, attribute, (&raw const value).cast(), size_of::<V>())
        })
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: the object is ours.
        report(call(|api| unsafe { (self.destroy)(api, self.raw) }));
    }
}

/// cuBLASLt's name for an element type that a problem can have.
pub(super) fn raw_type(data_type: DataType) -> cudaDataType {
    match data_type {
        DataType::F16 => CUDA_R_16F,
        DataType::Bf16 => CUDA_R_16BF,
        DataType::F32 => CUDA_R_32F,
        DataType::F64 => CUDA_R_64F,
        DataType::F8E4M3 => CUDA_R_8F_E4M3,
        DataType::F8E5M2 => CUDA_R_8F_E5M2,
        DataType::I8 => CUDA_R_8I,
        DataType::U8 | DataType::Bool => CUDA_R_8U,
        DataType::I32 => CUDA_R_32I,
        DataType::U32 => CUDA_R_32U,
        DataType::I64 => CUDA_R_64I,
    }
}
