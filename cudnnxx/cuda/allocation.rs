//! Untyped device memory, allocated and freed in stream order.

use std::sync::Arc;

use parking_lot::Mutex;

use super::{Event, Stream, foreign_capture};
use crate::Result;
use crate::error::report;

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
        foreign_capture::collect();
        let address = match bytes {
            0 => 0,
            _ if foreign_capture::is_active(stream)? => foreign_capture::allocate(stream, bytes)?,
            _ => stream.device().allocate(stream, bytes)?,
        };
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
        let stream = self.stream.clone();
        let entered = stream.is_reachable().then(|| stream.enter()).transpose()?;
        let visitors = self.visitors.get_mut();
        if entered.is_some() && foreign_capture::is_active(&stream)? {
            // A free would become part of the graph, so it waits until the graph is gone.
            let visitors = std::mem::take(visitors).into();
            let later = Self { stream: stream.clone(), visitors, ..*self };
            return foreign_capture::keep(&stream, Arc::new(later));
        }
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
        unsafe { stream.device().heap().free(&stream, self.address, self.bytes) }
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        if self.bytes > 0 {
            report(self.free());
        }
    }
}
