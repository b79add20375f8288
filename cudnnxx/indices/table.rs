//! Small tables on the device, rewritten without waiting for the stream.

use std::collections::VecDeque;

use crate::Result;
use crate::cuda::{DeviceBuffer, PinnedBuffer, Stream, Transfer, capture};

/// How many writes the host can be ahead of the GPU before it waits.
const MAX_IN_FLIGHT: usize = 256;

#[derive(Debug)]
pub(super) struct Table {
    pub buffer: DeviceBuffer<i32>,
    in_flight: VecDeque<Transfer<i32>>,
}

impl Table {
    /// Blocks.
    pub fn new(stream: &Stream, numbers: &[i32]) -> Result<Self> {
        Ok(Self { buffer: DeviceBuffer::from_host(stream, numbers)?, in_flight: VecDeque::new() })
    }

    /// Work that is already queued still sees the old numbers.
    pub fn write(&mut self, numbers: &[i32]) -> Result<()> {
        capture::refuse(self.buffer.stream(), "setting indices")?;
        let oldest_is_done = self.in_flight.front().map_or(Ok(false), Transfer::is_done)?;
        let reusable = oldest_is_done || self.in_flight.len() == MAX_IN_FLIGHT;
        let mut pinned = match reusable.then(|| self.in_flight.pop_front()).flatten() {
            Some(transfer) => transfer.wait()?,
            None => PinnedBuffer::zeros(self.buffer.stream().device(), numbers.len())?,
        };
        pinned.copy_from_slice(numbers);
        self.in_flight.push_back(self.buffer.upload(pinned)?);
        Ok(())
    }
}
