//! Untyped device memory, allocated and freed in stream order.

use parking_lot::Mutex;

use super::{Event, Stream};
use crate::Result;
use crate::error::report;
use crate::ffi::cuda;

pub(crate) struct Allocation {
    stream: Stream,
    address: u64,
    bytes: usize,
    /// Other streams that have used it. The free waits for them.
    visitors: Mutex<Vec<Stream>>,
}

impl Allocation {
    /// The contents are unspecified. With no bytes the address is zero.
    pub fn new(stream: &Stream, bytes: usize) -> Result<Self> {
        let _context = stream.enter()?;
        let address = if bytes > 0 { stream.device().allocate(stream, bytes)? } else { 0 };
        Ok(Self { stream: stream.clone(), address, bytes, visitors: Mutex::default() })
    }

    #[inline]
    pub fn address(&self) -> u64 {
        self.address
    }

    #[inline]
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    #[inline]
    pub fn stream(&self) -> &Stream {
        &self.stream
    }

    /// Hands the memory to another stream of the same device, after all its work on this one.
    pub(super) fn move_to(&mut self, stream: &Stream) -> Result<()> {
        stream.wait(&self.stream.event()?)?;
        self.stream = stream.clone();
        Ok(())
    }

    /// Lets another stream of the same device use the memory from `ready` on.
    pub(super) fn admit(&self, visitor: &Stream, ready: &Event) -> Result<()> {
        let mut visitors = self.visitors.lock();
        if !visitors.contains(visitor) {
            visitor.wait(ready)?;
            visitors.push(visitor.clone());
        }
        Ok(())
    }

    fn free(&mut self) -> Result<()> {
        let _context = self.stream.device().enter()?;
        let visitors = self.visitors.get_mut();
        if let Some(elsewhere) =
            visitors.iter().chain([&self.stream]).find(|user| !user.is_reachable())
        {
            elsewhere.drain()?;
        } else {
            for visitor in visitors {
                self.stream.wait(&Event::record_now(visitor)?)?;
            }
        }
        // SAFETY: the memory is ours, and every use of it is ordered before this point.
        unsafe { cuda!(cuMemFreeAsync(self.address, self.stream.as_raw())) }
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        if self.bytes > 0 {
            report(self.free());
        }
    }
}
