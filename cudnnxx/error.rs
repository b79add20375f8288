//! The one error type.

use std::fmt::Display;

/// The result of everything in this crate that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong. After [`Invalid`](Self::Invalid), [`Tensor`](Self::Tensor) and
/// [`Unsupported`](Self::Unsupported) no buffer has changed.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
#[doc(alias = "cudnnGetErrorString", alias = "cudnnGetLastErrorString")]
pub enum Error {
    /// cuDNN, or a library that it needs, could not be loaded.
    #[error(transparent)]
    Load(Box<cudnn_sys::LoadError>),
    /// The loaded cuDNN or driver lacks a function.
    #[error(transparent)]
    MissingSymbol(#[from] cudnn_sys::MissingSymbol),
    /// There is no driver, or no such GPU.
    #[error("no usable GPU: {reason}")]
    NoDevice {
        /// What is missing.
        reason: String,
    },
    /// An argument makes no sense.
    #[error("{operation}: {reason}")]
    Invalid {
        /// What was attempted.
        operation: &'static str,
        /// What is wrong.
        reason: String,
    },
    /// A tensor does not fit its place in an operation.
    #[error("{operation}: tensor `{tensor}`: expected {expected}, found {found}")]
    Tensor {
        /// What was attempted.
        operation: &'static str,
        /// The tensor's name.
        tensor: Box<str>,
        /// What the operation needs.
        expected: Box<str>,
        /// What it was given.
        found: Box<str>,
    },
    /// The request is sound, but this cuDNN cannot run it on this GPU.
    #[error("{operation} is not supported: {reason}")]
    Unsupported {
        /// What was attempted.
        operation: &'static str,
        /// Why not and what to do, and then the library's own words.
        reason: String,
    },
    /// Device or pinned memory ran out. Everything stays usable.
    #[error("{call}: out of memory")]
    OutOfMemory {
        /// The C function.
        call: &'static str,
    },
    /// Another thread has begun to end the process, so the libraries can no longer be called.
    #[error("the process is exiting")]
    Exiting,
    /// A cuDNN call failed.
    #[error("{call} failed with status {status}: {message}")]
    Cudnn {
        /// The C function.
        call: &'static str,
        /// The `cudnnStatus_t`.
        status: u32,
        /// The status's name and cuDNN's last message.
        message: String,
    },
    /// A cuBLASLt call failed.
    #[error("cuBLASLt failed with status {status}: {message}")]
    Cublas {
        /// The `cublasStatus_t`.
        status: u32,
        /// cuBLASLt's description of the status.
        message: String,
    },
    /// NVRTC could not compile a kernel.
    #[error("NVRTC failed: {log}")]
    Compile {
        /// NVRTC's messages.
        log: String,
    },
    /// A CUDA driver call failed.
    #[error("{call} failed with code {code}: {message}")]
    Cuda {
        /// The C function.
        call: &'static str,
        /// The `CUresult`.
        code: u32,
        /// The driver's description of the code.
        message: String,
    },
}

impl Error {
    /// Whether another layout, type, option or cuDNN version could make the request work.
    pub fn is_unsupported(&self) -> bool {
        matches!(self, Self::Unsupported { .. })
    }

    #[cold]
    pub(crate) fn invalid(operation: &'static str, reason: impl Display) -> Self {
        Self::Invalid { operation, reason: reason.to_string() }
    }

    #[cold]
    pub(crate) fn unsupported(operation: &'static str, reason: impl Display) -> Self {
        Self::Unsupported { operation, reason: reason.to_string() }
    }

    #[cold]
    pub(crate) fn tensor(
        operation: &'static str,
        tensor: &str,
        expected: impl Display,
        found: impl Display,
    ) -> Self {
        let (expected, found) = (expected.to_string().into(), found.to_string().into());
        Self::Tensor { operation, tensor: tensor.into(), expected, found }
    }

    /// Names the operation that the user called, in an error raised by a part of it.
    #[cold]
    pub(crate) fn within(mut self, outer: &'static str) -> Self {
        if let Self::Tensor { operation, .. } | Self::Unsupported { operation, .. } = &mut self {
            *operation = outer;
        }
        self
    }

    /// Where the arguments have been checked, cuDNN's "bad parameter" is a lack of support.
    #[cold]
    pub(crate) fn into_refusal(self) -> Self {
        match self {
            Self::Cudnn { call, status, message }
                if status / 1000 * 1000 == cudnn_sys::CUDNN_STATUS_BAD_PARAM.0 =>
            {
                Self::Unsupported { operation: call, reason: message }
            }
            other => other,
        }
    }

    /// Names the operation and the tensor in an error raised where neither was known.
    #[cold]
    pub(crate) fn about(self, operation: &'static str, tensor: &str) -> Self {
        match self {
            Self::Tensor { expected, found, .. } => {
                Self::Tensor { operation, tensor: tensor.into(), expected, found }
            }
            other => other,
        }
    }
}

impl From<cudnn_sys::LoadError> for Error {
    #[cold]
    fn from(error: cudnn_sys::LoadError) -> Self {
        match error {
            cudnn_sys::LoadError::NoDriver { .. } => Self::NoDevice { reason: error.to_string() },
            other => Self::Load(Box::new(other)),
        }
    }
}

/// Returns [`Error::Invalid`] unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $operation:expr, $($reason:tt)+) => {{
        let holds: bool = $condition;
        if !holds {
            return Err($crate::Error::invalid($operation, format_args!($($reason)+)));
        }
    }};
}
pub(crate) use ensure;

/// Logs a failure in `Drop`, which has nobody to return it to.
#[inline]
pub(crate) fn report(result: Result<()>) {
    #[cold]
    fn log(error: Error) {
        if error != Error::Exiting {
            tracing::warn!(%error, "could not release a resource");
        }
    }
    result.unwrap_or_else(log);
}
