//! Notices the work that others queue on a stream while it is being recorded.
//!
//! Whenever none of our calls is using such a stream, it is captured. So other work lands in a
//! graph that never runs, and the recording can fail instead of leaving that work out.

use std::cell::RefCell;
use std::ptr;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Weak};
use std::thread::ThreadId;

use cudnn_sys::cuda as sys;
use parking_lot::{Mutex, ReentrantMutex};

use super::raw_graph::{self, RawGraph};
use super::{Device, Stream};
use crate::error::{ensure, report};
use crate::native::ffi::cuda;
use crate::{Error, Result};

/// In `Watch::count`, one recording. The bits below count calls.
const RECORDING: usize = 1 << (usize::BITS / 2);

/// The device's number, the `CUstream`, and the thread of a per-thread stream.
pub(super) type Identity = (usize, usize, Option<ThreadId>);

/// Shared by every `Stream` that stands for one stream.
#[derive(Default)]
pub(super) struct Watch {
    /// Our calls that are using the stream, plus [`RECORDING`] for each recording of it.
    count: AtomicUsize,
    state: ReentrantMutex<RefCell<State>>,
}

#[derive(Default)]
struct State {
    /// The stream that is being captured.
    armed: Option<sys::CUstream>,
    /// The legacy default stream cannot be captured, but using it breaks a capture of this one.
    stand_in: Option<StandIn>,
    /// How many captures have held work, or been broken.
    strays: usize,
}

// SAFETY: the driver's streams may be used from any thread, and the captures are relaxed ones.
unsafe impl Send for State {}

/// A stream that waits for the legacy default stream.
struct StandIn(Device, sys::CUstream);

impl Drop for StandIn {
    fn drop(&mut self) {
        // SAFETY: the stream is ours.
        report(self.0.enter().and_then(|_context| unsafe { cuda!(cuStreamDestroy_v2(self.1)) }));
    }
}

impl Watch {
    pub fn of(identity: Identity) -> Arc<Self> {
        static ALL: Mutex<Vec<(Identity, Weak<Watch>)>> = Mutex::new(Vec::new());
        let mut all = ALL.lock();
        all.retain(|(_, watch)| watch.strong_count() > 0);
        let known = all.iter().find(|(known, _)| *known == identity);
        known.and_then(|(_, watch)| watch.upgrade()).unwrap_or_else(|| {
            let watch = Arc::default();
            all.push((identity, Arc::downgrade(&watch)));
            watch
        })
    }

    fn with_state<R>(&self, body: impl FnOnce(&mut State) -> Result<R>) -> Result<R> {
        let lock = self.state.lock();
        let nested = |_| Error::invalid("record", "cudnnxx was called inside `OwnWork::enqueue`");
        body(&mut *lock.try_borrow_mut().map_err(nested)?)
    }
}

/// One of our calls on a stream, which is not captured meanwhile. The context must be current.
pub(super) struct Using<'s>(&'s Stream);

impl<'s> Using<'s> {
    #[inline]
    pub fn new(stream: &'s Stream) -> Result<Self> {
        let is_recorded = stream.watch().count.fetch_add(1, SeqCst) >= RECORDING;
        let using = Self(stream);
        if is_recorded {
            stream.watch().with_state(State::disarm)?;
        }
        Ok(using)
    }

    #[cold]
    fn arm(&self) -> Result<()> {
        let watch = self.0.watch();
        watch.with_state(|state| {
            let count = watch.count.load(SeqCst);
            if state.armed.is_none() && count > 0 && count.is_multiple_of(RECORDING) {
                state.strays += 1;
                state.armed = Some(state.begin(self.0)?);
                state.strays -= 1;
            }
            Ok(())
        })
    }
}

impl Drop for Using<'_> {
    #[inline]
    fn drop(&mut self) {
        let before = self.0.watch().count.fetch_sub(1, SeqCst);
        if before > RECORDING && before % RECORDING == 1 {
            report(self.arm());
        }
    }
}

impl State {
    /// Starts capturing `stream`, or its stand-in, and gives the one that it is.
    fn begin(&mut self, stream: &Stream) -> Result<sys::CUstream> {
        if stream.is_legacy() && self.stand_in.is_none() {
            let mut raw = ptr::null_mut();
            // SAFETY: the pointer is to a local.
            unsafe { cuda!(cuStreamCreate(&mut raw, sys::CU_STREAM_DEFAULT.0)) }?;
            self.stand_in = Some(StandIn(*stream.device(), raw));
        }
        let raw = self.stand_in.as_ref().map_or(stream.as_raw(), |stand_in| stand_in.1);
        // SAFETY: the stream is live.
        unsafe { raw_graph::begin(raw) }.map(|()| raw)
    }

    #[cold]
    fn disarm(&mut self) -> Result<()> {
        if let Some(raw) = self.armed.take() {
            // SAFETY: the stream is live, and `begin` started this capture.
            let nodes = unsafe { RawGraph::end(raw) }.and_then(|graph| graph.len());
            self.strays += usize::from(nodes != Ok(0));
        }
        Ok(())
    }
}

/// Watches a stream for as long as it lives.
pub(super) struct Watching {
    stream: Stream,
    strays: usize,
}

impl Watching {
    pub fn new(stream: &Stream) -> Result<Self> {
        let _context = stream.enter()?;
        let strays = stream.watch().with_state(|state| Ok(state.strays))?;
        stream.watch().count.fetch_add(RECORDING, SeqCst);
        Ok(Self { stream: stream.clone(), strays })
    }

    /// Fails if others have used the stream since the start.
    pub fn expect_no_strays(&self) -> Result<()> {
        let _context = self.stream.enter()?;
        ensure!(
            self.stream.watch().with_state(|state| Ok(state.strays))? == self.strays,
            "record",
            "something other than cudnnxx used {:?} meanwhile. That work has not run, and a replay \
             would leave it out. Queue it through `Handle::own_work`, or outside `record`",
            self.stream
        );
        Ok(())
    }

    /// The graph of what `work` queues on the stream that it is given.
    pub fn capture(&self, work: impl FnOnce(sys::CUstream)) -> Result<RawGraph> {
        let _context = self.stream.enter()?;
        self.stream.watch().with_state(|state| {
            let raw = state.begin(&self.stream)?;
            // If `work` panics, the next call on the stream ends the capture.
            state.armed = Some(raw);
            work(raw);
            state.armed = None;
            // SAFETY: the stream is live, and `begin` started this capture.
            unsafe { RawGraph::end(raw) }
        })
    }
}

impl Drop for Watching {
    fn drop(&mut self) {
        let context = self.stream.enter();
        self.stream.watch().count.fetch_sub(RECORDING, SeqCst);
        report(context.map(drop));
    }
}
