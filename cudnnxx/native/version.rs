//! The version of the loaded cuDNN.

use std::fmt;

use crate::Result;

/// A cuDNN version. Later versions compare greater.
///
/// ```
/// use cudnnxx::Version;
/// assert!(Version::loaded()? >= Version::new(9, 0, 0));
/// # Ok::<(), cudnnxx::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Version {
    /// 9 in 9.19.0.
    pub major: usize,
    /// 19 in 9.19.0.
    pub minor: usize,
    /// 0 in 9.19.0.
    pub patch: usize,
}

impl Version {
    /// A version from its parts.
    pub const fn new(major: usize, minor: usize, patch: usize) -> Self {
        Self { major, minor, patch }
    }

    /// The version that this process uses. Loads cuDNN if need be; needs no GPU.
    #[doc(alias = "cudnnGetVersion", alias = "cudnnGetProperty")]
    pub fn loaded() -> Result<Self> {
        let number = cudnn_sys::cudnn()?.version();
        Ok(Self::new(number / 10_000, number / 100 % 100, number % 100))
    }

    /// The CUDA version that the loaded cuDNN was built for, as `(major, minor)`.
    #[doc(alias = "cudnnGetCudartVersion")]
    pub fn built_for_cuda() -> Result<(usize, usize)> {
        // SAFETY: the call has no preconditions.
        let number = unsafe { cudnn_sys::cudnn()?.cudnnGetCudartVersion() }?;
        Ok((number / 1000, number % 1000 / 10))
    }

    /// The newest compute capability that the loaded cuDNN knows, as `(major, minor)`.
    #[doc(alias = "cudnnGetMaxDeviceVersion")]
    pub fn newest_compute_capability() -> Result<(usize, usize)> {
        // SAFETY: the call has no preconditions.
        let number = unsafe { cudnn_sys::cudnn()?.cudnnGetMaxDeviceVersion() }?;
        Ok((number / 100, number % 100 / 10))
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}.{}", self.major, self.minor, self.patch)
    }
}
