//! A finished recording: an executable CUDA graph, with everything that its nodes point to.

use std::ptr;
use std::time::Duration;

use cudnn_sys::cuda as sys;
use parking_lot::Mutex;

use super::capture::refuse;
use super::raw_graph::RawGraph;
use super::{Event, Owner, Stream, foreign_capture};
use crate::Result;
use crate::error::report;
use crate::native::ffi::cuda;

/// One recorded launch.
pub(crate) struct Recorded {
    pub name: &'static str,
    /// The launches that it directly follows.
    pub after: Vec<usize>,
    /// The graph nodes that end it.
    pub ends: Vec<sys::CUgraphNode>,
}

pub(crate) struct Captured {
    stream: Stream,
    executable: Executable,
    /// The graph, and the event that marks the end of each launch in it, once it has been timed.
    timed: Mutex<(RawGraph, Vec<Event>)>,
    pub launches: Vec<Recorded>,
    /// What one-call operations were compiled into.
    pub compiled: Vec<Owner>,
    _kept: Owner,
}

// SAFETY: graphs may be used from any thread.
unsafe impl Send for Captured {}
// SAFETY: locks keep two threads from using either graph at once.
unsafe impl Sync for Captured {}

struct Executable {
    stream: Stream,
    raw: Mutex<sys::CUgraphExec>,
}

impl Captured {
    /// `graph` has the `launches`, which touch only what is `kept`. The context must be current.
    pub(super) fn new(
        stream: &Stream,
        graph: RawGraph,
        launches: Vec<Recorded>,
        compiled: Vec<Owner>,
        kept: Owner,
    ) -> Result<Self> {
        let executable = Executable::new(stream, &graph)?;
        Ok(Self {
            stream: stream.clone(),
            executable,
            timed: Mutex::new((graph, Vec::new())),
            launches,
            compiled,
            _kept: kept,
        })
    }

    pub fn launch(&self) -> Result<()> {
        self.executable.launch()
    }

    /// Launches it, and gives each launch's time since the last of those that it follows ended.
    pub fn time(&self) -> Result<Vec<Duration>> {
        let _context = self.stream.enter()?;
        let (graph, marks) = &mut *self.timed.lock();
        for launch in &self.launches[marks.len()..] {
            let mark = self.stream.event()?;
            let mut node = ptr::null_mut();
            // SAFETY: the nodes are of this graph, and the event is kept as long as it is.
            unsafe {
                cuda!(cuGraphAddEventRecordNode(
                    &mut node,
                    graph.0,
                    launch.ends.as_ptr(),
                    launch.ends.len(),
                    mark.as_raw()
                ))
            }?;
            marks.push(mark);
        }
        let executable = Executable::new(&self.stream, graph)?;
        let start = self.stream.event()?;
        executable.launch()?;
        self.stream.synchronize()?;
        let ends =
            marks.iter().map(|mark| mark.duration_since(&start)).collect::<Result<Vec<_>>>()?;
        let ready = |launch: &Recorded| {
            launch.after.iter().map(|&earlier| ends[earlier]).max().unwrap_or_default()
        };
        Ok(self
            .launches
            .iter()
            .zip(&ends)
            .map(|(launch, end)| end.saturating_sub(ready(launch)))
            .collect())
    }
}

impl Executable {
    fn new(stream: &Stream, graph: &RawGraph) -> Result<Self> {
        let mut raw = ptr::null_mut();
        // SAFETY: the graph is live, and the pointer is to a local.
        unsafe { cuda!(cuGraphInstantiateWithFlags(&mut raw, graph.0, 0)) }?;
        Ok(Self { stream: stream.clone(), raw: raw.into() })
    }

    fn launch(&self) -> Result<()> {
        refuse(&self.stream, "replay")?;
        let _context = self.stream.enter()?;
        foreign_capture::refuse(&self.stream, "replay")?;
        // SAFETY: the recording owns all that the graph touches, which was lent for this stream.
        unsafe { cuda!(cuGraphLaunch(*self.raw.lock(), self.stream.as_raw())) }
    }
}

impl Drop for Executable {
    fn drop(&mut self) {
        let raw = *self.raw.get_mut();
        // SAFETY: the graph is ours; the driver lets launches in flight finish.
        report(
            self.stream
                .device()
                .enter()
                .and_then(|_context| unsafe { cuda!(cuGraphExecDestroy(raw)) }),
        );
    }
}
