//! Copies and fills, for any device memory.

use super::access::Touch;
use super::{Memory, MemoryMut, Stream, capture, foreign_capture};
use crate::error::ensure;
use crate::native::ffi::cuda;
use crate::{Element, Result};

/// Queues a copy to the device.
///
/// # Safety
/// `host` stays allocated and unchanged until the stream has passed this point.
pub(super) unsafe fn start_write<T: Element>(
    stream: &Stream,
    memory: &mut dyn MemoryMut<T>,
    host: &[T],
) -> Result<()> {
    expect_len(memory.len(), host.len())?;
    let _context = stream.enter()?;
    foreign_capture::refuse(stream, "copy from the host")?;
    let lease = memory.lend_mut(stream)?;
    // SAFETY: both sides hold `host.len()` elements, and the caller keeps the host's alive.
    unsafe {
        cuda!(cuMemcpyHtoDAsync_v2(
            lease.address,
            host.as_ptr().cast(),
            size_of_val(host),
            stream.as_raw()
        ))
    }
}

/// Queues a copy to the host of the elements from `offset` on.
///
/// # Safety
/// `host` stays allocated and untouched until the stream has passed this point.
pub(super) unsafe fn start_read<T: Element>(
    stream: &Stream,
    memory: &dyn Memory<T>,
    offset: usize,
    host: &mut [T],
) -> Result<()> {
    capture::refuse(stream, "copy to the host")?;
    let (len, end) = (memory.len(), offset.saturating_add(host.len()));
    ensure!(end <= len, "copy", "the buffer has {len} elements, not {end}");
    let _context = stream.enter()?;
    foreign_capture::refuse(stream, "copy to the host")?;
    let lease = memory.lend(stream)?;
    let source = lease.address + (offset * size_of::<T>()) as u64;
    // SAFETY: both sides hold the range, any bits are a `T`, and the caller keeps the host's alive.
    unsafe {
        cuda!(cuMemcpyDtoHAsync_v2(
            host.as_mut_ptr().cast(),
            source,
            size_of_val(host),
            stream.as_raw()
        ))
    }
}

/// Copies to the device, and waits.
pub(super) fn write<T: Element>(
    stream: &Stream,
    memory: &mut dyn MemoryMut<T>,
    host: &[T],
) -> Result<()> {
    // SAFETY: the stream is drained before the borrow of `host` ends.
    unsafe { start_write(stream, memory, host) }?;
    stream.synchronize()
}

/// Copies to the host the elements from `offset` on, and waits.
pub(crate) fn read<T: Element>(
    stream: &Stream,
    memory: &dyn Memory<T>,
    offset: usize,
    host: &mut [T],
) -> Result<()> {
    // SAFETY: the stream is drained before the borrow of `host` ends.
    unsafe { start_read(stream, memory, offset, host) }?;
    stream.synchronize()
}

/// Queues a copy within the device.
pub(super) fn duplicate<T: Element>(
    stream: &Stream,
    source: &dyn Memory<T>,
    target: &mut dyn MemoryMut<T>,
) -> Result<()> {
    expect_len(target.len(), source.len())?;
    let bytes = source.len() * size_of::<T>();
    let _context = stream.enter()?;
    let (from, to) = (source.lend(stream)?, target.lend_mut(stream)?);
    let touches =
        [Touch::new("source", &from, bytes, false), Touch::new("target", &to, bytes, true)];
    // SAFETY: both leases hold `bytes`.
    capture::submit(stream, touches, |raw| unsafe {
        cuda!(cuMemcpyDtoDAsync_v2(to.address, from.address, bytes, raw))
    })
}

/// Fills `target` with copies of `pattern`, which is no longer than it. Blocks.
pub(crate) fn repeat(
    stream: &Stream,
    target: &mut dyn MemoryMut<u8>,
    pattern: &[u8],
) -> Result<()> {
    let (total, mut filled) = (target.len(), pattern.len());
    ensure!((1..=total).contains(&filled), "copy", "{filled} bytes cannot fill {total}");
    let _context = stream.enter()?;
    let (to, raw) = (target.lend_mut(stream)?, stream.as_raw());
    // SAFETY: each range lies within the lease, and the stream is drained before `pattern` is freed.
    unsafe {
        cuda!(cuMemcpyHtoDAsync_v2(to.address, pattern.as_ptr().cast(), filled, raw))?;
        stream.synchronize()?;
        while filled < total {
            cuda!(cuMemcpyDtoDAsync_v2(
                to.address + filled as u64,
                to.address,
                filled.min(total - filled),
                raw
            ))?;
            filled *= 2;
        }
    }
    Ok(())
}

/// Queues a fill with zeros.
pub(super) fn zero<T: Element>(stream: &Stream, target: &mut dyn MemoryMut<T>) -> Result<()> {
    let bytes = target.len() * size_of::<T>();
    let _context = stream.enter()?;
    let to = target.lend_mut(stream)?;
    // SAFETY: the lease holds `bytes`.
    capture::submit(stream, [Touch::new("target", &to, bytes, true)], |raw| unsafe {
        cuda!(cuMemsetD8Async(to.address, 0, bytes, raw))
    })
}

pub(super) fn expect_len(buffer: usize, other: usize) -> Result<()> {
    ensure!(buffer == other, "copy", "the buffer has {buffer} elements, the other side {other}");
    Ok(())
}
