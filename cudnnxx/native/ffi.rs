//! The C boundary: calls whose statuses become errors.

use std::ffi::{CStr, c_char};

use cudnn_sys as sys;

use crate::params::{ConvolutionMode, Reduction};
use crate::{Error, Result};

/// Calls a cuDNN function, inside the caller's `unsafe` block, and gives a `Result<()>`.
macro_rules! cudnn {
    ($function:ident($($argument:expr),* $(,)?)) => {
        match (cudnn_sys::cudnn(), $crate::native::exit::Inside::enter()) {
            (Ok(api), Ok(_inside)) => {
                $crate::native::ffi::from_cudnn(stringify!($function), api.$function($($argument),*))
            }
            (Err(error), _) => Err(error.into()),
            (_, Err(error)) => Err(error),
        }
    };
}

/// Calls a driver function, inside the caller's `unsafe` block, and gives a `Result<()>`.
macro_rules! cuda {
    ($function:ident($($argument:expr),* $(,)?)) => {
        match (cudnn_sys::cuda::driver(), $crate::native::exit::Inside::enter()) {
            (Ok(api), Ok(_inside)) => {
                $crate::native::ffi::from_cuda(stringify!($function), api.$function($($argument),*))
            }
            (Err(error), _) => Err(error.into()),
            (_, Err(error)) => Err(error),
        }
    };
}
pub(crate) use {cuda, cudnn};

#[inline]
pub(crate) fn from_cudnn(
    call: &'static str,
    status: Result<sys::cudnnStatus_t, sys::MissingSymbol>,
) -> Result<()> {
    match status? {
        sys::CUDNN_STATUS_SUCCESS => Ok(()),
        status => Err(cudnn_error(call, status)),
    }
}

#[inline]
pub(crate) fn from_cuda(
    call: &'static str,
    code: Result<sys::cuda::CUresult, sys::MissingSymbol>,
) -> Result<()> {
    match code? {
        sys::cuda::CUDA_SUCCESS => Ok(()),
        code => Err(cuda_error(call, code)),
    }
}

/// Takes the message that cuDNN last left on this thread.
pub(crate) fn last_cudnn_message() -> String {
    let mut message = [0u8; 4096];
    if let (Ok(api), Ok(_inside)) = (sys::cudnn(), crate::native::exit::Inside::enter()) {
        // SAFETY: cuDNN writes at most the stated size, and the last byte stays zero.
        let _ =
            unsafe { api.cudnnGetLastErrorString(message.as_mut_ptr().cast(), message.len() - 1) };
    }
    CStr::from_bytes_until_nul(&message).unwrap_or_default().to_string_lossy().trim().to_owned()
}

#[cold]
fn cudnn_error(call: &'static str, status: sys::cudnnStatus_t) -> Error {
    // SAFETY: any status may be asked about, and the answer is a static string.
    let name =
        unsafe { text(sys::cudnn().ok().and_then(|api| api.cudnnGetErrorString(status).ok())) };
    let message = format!("{name} {}", last_cudnn_message()).trim().to_owned();
    match status {
        sys::CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED => Error::OutOfMemory { call },
        _ if status.0 / 1000 * 1000 == sys::CUDNN_STATUS_NOT_SUPPORTED.0 => {
            Error::Unsupported { operation: call, reason: message }
        }
        _ => Error::Cudnn { call, status: status.0, message },
    }
}

#[cold]
fn cuda_error(call: &'static str, code: sys::cuda::CUresult) -> Error {
    if code == sys::cuda::CUDA_ERROR_OUT_OF_MEMORY {
        return Error::OutOfMemory { call };
    }
    let mut description = std::ptr::null();
    // SAFETY: the driver stores a static string in `description`, or leaves it null.
    let message = unsafe {
        let _ = sys::cuda::driver().map(|api| api.cuGetErrorString(code, &mut description));
        text(Some(description))
    };
    Error::Cuda { call, code: code.0, message }
}

/// # Safety
/// The pointer is null or a C string.
unsafe fn text(pointer: Option<*const c_char>) -> String {
    match pointer.filter(|pointer| !pointer.is_null()) {
        // SAFETY: the caller's promise.
        Some(pointer) => unsafe { CStr::from_ptr(pointer) }.to_string_lossy().into_owned(),
        None => "no description".into(),
    }
}

/// cuDNN's name for an element type.
pub(crate) fn raw_data_type(data_type: crate::DataType) -> sys::cudnnDataType_t {
    use crate::DataType::*;
    match data_type {
        F16 => sys::CUDNN_DATA_HALF,
        Bf16 => sys::CUDNN_DATA_BFLOAT16,
        F32 => sys::CUDNN_DATA_FLOAT,
        F64 => sys::CUDNN_DATA_DOUBLE,
        F8E4M3 => sys::CUDNN_DATA_FP8_E4M3,
        F8E5M2 => sys::CUDNN_DATA_FP8_E5M2,
        I8 => sys::CUDNN_DATA_INT8,
        U8 => sys::CUDNN_DATA_UINT8,
        I32 => sys::CUDNN_DATA_INT32,
        U32 => sys::CUDNN_DATA_UINT32,
        I64 => sys::CUDNN_DATA_INT64,
        Bool => sys::CUDNN_DATA_BOOLEAN,
    }
}

/// cuDNN's name for a reduction.
pub(crate) fn raw_reduction(reduction: Reduction) -> sys::cudnnReduceTensorOp_t {
    match reduction {
        Reduction::Sum => sys::CUDNN_REDUCE_TENSOR_ADD,
        Reduction::Product => sys::CUDNN_REDUCE_TENSOR_MUL,
        Reduction::Min => sys::CUDNN_REDUCE_TENSOR_MIN,
        Reduction::Max => sys::CUDNN_REDUCE_TENSOR_MAX,
        Reduction::AbsMax => sys::CUDNN_REDUCE_TENSOR_AMAX,
        Reduction::Mean => sys::CUDNN_REDUCE_TENSOR_AVG,
        Reduction::Norm1 => sys::CUDNN_REDUCE_TENSOR_NORM1,
        Reduction::Norm2 => sys::CUDNN_REDUCE_TENSOR_NORM2,
        Reduction::ProductOfNonZeros => sys::CUDNN_REDUCE_TENSOR_MUL_NO_ZEROS,
    }
}

/// cuDNN's name for a convolution's mode.
pub(crate) fn raw_mode(mode: ConvolutionMode) -> sys::cudnnConvolutionMode_t {
    match mode {
        ConvolutionMode::CrossCorrelation => sys::CUDNN_CROSS_CORRELATION,
        ConvolutionMode::Convolution => sys::CUDNN_CONVOLUTION,
    }
}
