//! Creation and destruction, written once for every kind of descriptor.

use cudnn_sys as sys;

use crate::Result;
use crate::error::report;

/// The opaque C struct of a kind of descriptor.
pub(crate) trait Kind {
    fn create() -> Result<*mut Self>;

    /// # Safety
    /// `raw` came from `create`, and is not used again.
    unsafe fn destroy(raw: *mut Self) -> Result<()>;
}

/// Implements [`Kind`] from a struct's create and destroy functions.
macro_rules! kind {
    ($struct:ident, $create:ident, $destroy:ident) => {
        impl $crate::descriptor::owned::Kind for cudnn_sys::$struct {
            fn create() -> $crate::Result<*mut Self> {
                let mut raw = std::ptr::null_mut();
                // SAFETY: the pointer is to a local.
                unsafe { $crate::native::ffi::cudnn!($create(&mut raw)) }.map(|()| raw)
            }

            unsafe fn destroy(raw: *mut Self) -> $crate::Result<()> {
                // SAFETY: the caller's promise.
                unsafe { $crate::native::ffi::cudnn!($destroy(raw)) }
            }
        }
    };
}
pub(crate) use kind;

/// A descriptor that is destroyed when dropped.
#[derive(Debug)]
pub(crate) struct Owned<K: Kind>(*mut K);

impl<K: Kind> Owned<K> {
    pub fn create() -> Result<Self> {
        K::create().map(Self)
    }

    /// A descriptor that `set` has filled in.
    pub fn with(set: impl FnOnce(*mut K) -> Result<()>) -> Result<Self> {
        let descriptor = Self::create()?;
        set(descriptor.0).map(|()| descriptor)
    }

    pub fn as_raw(&self) -> *mut K {
        self.0
    }
}

impl<K: Kind> Drop for Owned<K> {
    fn drop(&mut self) {
        // SAFETY: the descriptor is ours.
        report(unsafe { K::destroy(self.0) });
    }
}

/// A kind that only holds settings, which no launch changes.
pub(crate) trait Settings: Kind {}

impl Settings for sys::cudnnTensorStruct {}
impl Settings for sys::cudnnFilterStruct {}
impl Settings for sys::cudnnConvolutionStruct {}
impl Settings for sys::cudnnActivationStruct {}
impl Settings for sys::cudnnPoolingStruct {}
impl Settings for sys::cudnnOpTensorStruct {}
impl Settings for sys::cudnnReduceTensorStruct {}
impl Settings for sys::cudnnLRNStruct {}
impl Settings for sys::cudnnSpatialTransformerStruct {}
impl Settings for sys::cudnnCTCLossStruct {}
impl Settings for sys::cudnnRNNDataStruct {}

// SAFETY: a descriptor is host memory that is tied to no thread.
unsafe impl<K: Kind> Send for Owned<K> {}
// SAFETY: these are set before they are shared, and only read afterwards.
unsafe impl<K: Settings> Sync for Owned<K> {}
