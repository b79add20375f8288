//! Raw bindings to NVIDIA cuDNN 9, and to the calls of the CUDA driver, cuBLASLt and NVRTC that
//! `cudnnxx` needs.
//!
//! Functions are methods of a table that is filled when the library loads. C enums are integer
//! newtypes, because a newer library returns values that these bindings have never seen.
//!
//! ```
//! let cudnn = cudnn_sys::cudnn()?;
//! // SAFETY: the call has no preconditions.
//! assert!(unsafe { cudnn.cudnnGetVersion() }? >= 90000);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#[macro_use]
mod table;
mod install;
mod library;
mod search;

pub use bindings::*;
pub use install::{Installation, LoadError, cudnn, cudnn_from};
pub use table::MissingSymbol;

#[allow(missing_docs, nonstandard_style, clippy::missing_safety_doc, clippy::too_many_arguments)]
mod bindings {
    use crate::cuda::{CUgraph_st, CUstream_st};

    #[cfg(feature = "bindgen")]
    include!(concat!(env!("OUT_DIR"), "/cudnn.rs"));
    #[cfg(not(feature = "bindgen"))]
    include!("generated/cudnn.rs");
}

/// The CUDA driver. It is always loaded at run time, so a program starts without one.
#[allow(missing_docs, nonstandard_style, clippy::missing_safety_doc, clippy::too_many_arguments)]
pub mod cuda {
    use std::sync::OnceLock;

    use crate::LoadError;
    use crate::library::Library;

    include!("generated/driver.rs");

    /// The driver's functions, loaded on first use.
    #[inline]
    pub fn driver() -> Result<&'static Functions, LoadError> {
        static DRIVER: OnceLock<Result<Functions, LoadError>> = OnceLock::new();
        let loaded = DRIVER.get_or_init(|| {
            let library = Library::open(if cfg!(windows) { "nvcuda.dll" } else { "libcuda.so.1" })
                .map_err(|cause| LoadError::NoDriver { cause })?;
            // SAFETY: this file is the CUDA driver.
            Ok(unsafe { Functions::resolve(&library) })
        });
        loaded.as_ref().map_err(Clone::clone)
    }
}

/// cuBLASLt, which [`Installation::cublas`] gives.
#[allow(missing_docs, nonstandard_style, clippy::missing_safety_doc, clippy::too_many_arguments)]
pub mod cublas {
    use crate::cuda::CUstream_st;

    include!("generated/cublas.rs");
}

/// NVRTC, which [`Installation::compiler`] gives.
#[allow(missing_docs, nonstandard_style, clippy::missing_safety_doc)]
pub mod nvrtc {
    include!("generated/nvrtc.rs");
}
