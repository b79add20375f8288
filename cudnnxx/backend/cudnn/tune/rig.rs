//! Scratch tensors to time a graph's engines on.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::agreement::Sample;
use crate::cuda::{self, DeviceBuffer, capture};
use crate::data::element::HostScalar;
use crate::launch::kernel::{Kernel, Port};
use crate::{Graph, Handle, Result};

/// How many random elements repeat through an input, and how many are compared at each end of an
/// output. A prime, so that rows differ.
const PERIOD: usize = 16_381;

/// No launch keeps the host for this long.
const SLOWEST_CALL: Duration = Duration::from_micros(50);

/// Threads that timed at once would slow each other.
static TIMING: Mutex<()> = Mutex::new(());

/// What one launch takes.
#[derive(Clone, Copy, Debug)]
pub(super) struct Timing {
    pub gpu: Duration,
    /// Only if it counts, and could matter.
    pub host: Option<Duration>,
}

impl Timing {
    /// The longer of the two. The GPU's time settles near ties, since the host's is noisy.
    pub fn cost(self) -> Duration {
        self.gpu.max(self.host.unwrap_or_default()) + self.gpu / 8
    }

    pub fn is_bound_by_the_host(self) -> bool {
        self.host.is_some_and(|host| host >= self.gpu)
    }
}

pub(super) struct Rig {
    handle: Handle,
    tensors: Vec<(Port, DeviceBuffer<u8>)>,
    scalars: Vec<HostScalar>,
    host_cost: bool,
}

impl Rig {
    pub fn new(handle: &Handle, graph: &Graph, host_cost: bool) -> Result<Self> {
        let mut random = fastrand::Rng::with_seed(0);
        let tensors = crate::backend::ports(graph).into_iter().map(|port| {
            let (data_type, mut buffer) =
                (port.spec.data_type, DeviceBuffer::uninit(handle, port.spec.bytes())?);
            if !port.writes {
                let range = if data_type.accumulator().is_float() { 1.0 } else { 4.0 };
                let elements = (0..PERIOD.min(port.spec.layout.span()))
                    .map(|_| (random.f64() * 2.0 - 1.0) * range);
                cuda::repeat(handle.stream(), &mut buffer, &data_type.encode(elements))?;
            }
            Ok((port, buffer))
        });
        let scalars = graph
            .scalars
            .iter()
            .map(|&index| HostScalar::of(graph.values[index].spec.data_type, 1.0));
        Ok(Self {
            handle: handle.clone(),
            tensors: tensors.collect::<Result<_>>()?,
            scalars: scalars.collect(),
            host_cost,
        })
    }

    /// The kernel's time and its outputs. One that is far slower than `to_beat` is timed roughly.
    pub fn measure(
        &mut self,
        kernel: &Arc<Kernel>,
        to_beat: Option<Duration>,
    ) -> Result<(Timing, Vec<Sample>)> {
        let _alone = TIMING.lock();
        self.tensors
            .iter_mut()
            .filter(|(port, _)| port.writes)
            .try_for_each(|(_, buffer)| buffer.zero())?;
        let (handle, stream) = (&self.handle, self.handle.stream());
        let operands = self
            .tensors
            .iter()
            .map(|(port, buffer)| handle.lend("tuning").untyped(buffer, &port.spec, port.writes));
        let operands = operands.collect::<Result<Vec<_>>>()?;
        // Replays leave out the host's cost, which hides that of a small kernel. Their workspace
        // is their own, so the handle's does not grow.
        let timed = |launches: u32, rounds| {
            let mut outcome = Ok(());
            let replay = capture::record(stream, || {
                outcome =
                    (0..launches).try_for_each(|_| kernel.launch(handle, &operands, &self.scalars));
                outcome.is_ok()
            });
            let replay = outcome.and(replay)?;
            replay.launch()?;
            (0..rounds).try_fold(Duration::MAX, |least, _| -> Result<_> {
                let start = stream.event()?;
                replay.launch()?;
                Ok(least.min(stream.event()?.duration_since(&start)? / launches))
            })
        };
        let mut time = timed(1, 1)?;
        if to_beat.is_none_or(|best| time < best * 3 / 2 + Duration::from_micros(20)) {
            time = timed(if time < Duration::from_micros(100) { 16 } else { 2 }, 3)?;
        }
        let mut host = None;
        if self.host_cost && time < SLOWEST_CALL {
            let queueing = (0..5).try_fold(Duration::MAX, |least, _| -> Result<_> {
                let start = Instant::now();
                (0..16).try_for_each(|_| kernel.launch(handle, &operands, &self.scalars))?;
                Ok(least.min(start.elapsed() / 16))
            });
            host = Some(queueing?);
        }
        let outputs = self.tensors.iter().filter(|(port, _)| port.writes).map(|(port, buffer)| {
            let data_type = port.spec.data_type;
            let mut ends = vec![0; 2 * buffer.len().min(PERIOD * data_type.size())];
            let (first, last) = ends.split_at_mut(buffer.len().min(PERIOD * data_type.size()));
            cuda::read(stream, buffer, 0, first)?;
            cuda::read(stream, buffer, buffer.len() - last.len(), last)?;
            Ok(Sample {
                data_type,
                elements: ends
                    .chunks(data_type.size())
                    .map(|bytes| data_type.decode(bytes))
                    .collect(),
            })
        });
        Ok((Timing { gpu: time, host }, outputs.collect::<Result<_>>()?))
    }
}
