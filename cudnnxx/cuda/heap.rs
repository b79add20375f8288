//! Where a device's memory comes from: a pool in stream order, or the driver itself on a GPU that has no pools.

use std::ptr;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use cudnn_sys::cuda as sys;

use super::Stream;
use crate::Result;
use crate::data::sizes::widen;
use crate::error::report;
use crate::native::ffi::cuda;

/// Each method needs the device's context to be current.
pub(super) enum Heap {
    Pool(sys::CUmemoryPool),
    /// With the bytes that are allocated, and the most that have been.
    Plain([AtomicUsize; 2]),
}

impl Heap {
    pub fn new(device: sys::CUdevice, id: i32) -> Result<Self> {
        let mut has_pools = 0;
        // SAFETY: the pointer is to a local.
        unsafe {
            cuda!(cuDeviceGetAttribute(
                &mut has_pools,
                sys::CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED,
                device
            ))
        }?;
        if has_pools == 0
            || std::env::var_os("CUDNNXX_NO_MEMORY_POOL").is_some_and(|value| value == "1")
        {
            return Ok(Self::Plain(Default::default()));
        }
        let properties = sys::CUmemPoolProps {
            allocType: sys::CU_MEM_ALLOCATION_TYPE_PINNED,
            handleTypes: sys::CU_MEM_HANDLE_TYPE_NONE,
            location: sys::CUmemLocation { type_: sys::CU_MEM_LOCATION_TYPE_DEVICE, id },
            win32SecurityAttributes: ptr::null_mut(),
            reserved: [0; 64],
        };
        let mut pool = ptr::null_mut();
        // By default a pool gives its memory back at every synchronisation, which is slow.
        let mut never = u64::MAX;
        // SAFETY: every pointer is to a local of the type that the call documents.
        unsafe {
            cuda!(cuMemPoolCreate(&mut pool, &properties))?;
            cuda!(cuMemPoolSetAttribute(
                pool,
                sys::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD,
                (&raw mut never).cast()
            ))?;
        }
        Ok(Self::Pool(pool))
    }

    /// The address of `bytes` that `stream` can use from now on.
    pub fn allocate(&self, stream: &Stream, bytes: usize) -> Result<u64> {
        let mut address = 0;
        match self {
            Self::Pool(pool) => {
                // SAFETY: the pool and the stream are live, and the pointer is to a local.
                let result = unsafe {
                    cuda!(cuMemAllocFromPoolAsync(&mut address, bytes, *pool, stream.as_raw()))
                };
                // A request that fails leaves the pool holding all that it had gathered for it.
                result.inspect_err(|_| report(self.trim()))?;
            }
            Self::Plain([allocated, peak]) => {
                // SAFETY: the pointer is to a local.
                unsafe { cuda!(cuMemAlloc_v2(&mut address, bytes)) }?;
                peak.fetch_max(allocated.fetch_add(bytes, Relaxed) + bytes, Relaxed);
            }
        }
        Ok(address)
    }

    /// # Safety
    /// The memory is from [`allocate`](Self::allocate), and every use of it is ordered before this point of `stream`.
    pub unsafe fn free(&self, stream: &Stream, address: u64, bytes: usize) -> Result<()> {
        let Self::Plain([allocated, _]) = self else {
            // SAFETY: the caller's promise.
            return unsafe { cuda!(cuMemFreeAsync(address, stream.as_raw())) };
        };
        stream.drain()?;
        allocated.fetch_sub(bytes, Relaxed);
        // SAFETY: the caller's promise, and the stream has passed that point.
        unsafe { cuda!(cuMemFree_v2(address)) }
    }

    /// The bytes that are allocated, the most that have been, and those that are kept from the driver.
    pub fn usage(&self) -> Result<[usize; 3]> {
        let pool = match self {
            Self::Pool(pool) => *pool,
            Self::Plain([allocated, peak]) => {
                return Ok([allocated, peak, allocated].map(|bytes| bytes.load(Relaxed)));
            }
        };
        let read = |attribute| {
            let mut bytes = 0u64;
            // SAFETY: each attribute asked for below is a 64-bit count.
            unsafe { cuda!(cuMemPoolGetAttribute(pool, attribute, (&raw mut bytes).cast())) }?;
            widen(bytes)
        };
        Ok([
            read(sys::CU_MEMPOOL_ATTR_USED_MEM_CURRENT)?,
            read(sys::CU_MEMPOOL_ATTR_USED_MEM_HIGH)?,
            read(sys::CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT)?,
        ])
    }

    /// Gives back to the driver what is kept for reuse.
    pub fn trim(&self) -> Result<()> {
        let Self::Pool(pool) = self else { return Ok(()) };
        // SAFETY: the pool is live, and memory in use is not touched.
        unsafe { cuda!(cuMemPoolTrimTo(*pool, 0)) }
    }
}
