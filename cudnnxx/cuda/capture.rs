//! Diverts one thread's work for a stream into a CUDA graph.
//!
//! The work is captured on a private stream, so other threads, allocations and planning go on
//! using the real one. Each step depends only on the earlier steps whose memory it shares.

use std::any::Any;
use std::cell::Cell;
use std::collections::HashSet;
use std::mem::take;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use cudnn_sys::cuda as sys;
use fixedbitset::FixedBitSet;

use super::access::{Access, Serial, Touch};
use super::captured::{Captured, Recorded};
use super::raw_graph::{self, RawGraph};
use super::temporaries::{Kind, Temporaries};
use super::watch::Watching;
use super::{Allocation, KeepAlive, Owner, Stream, foreign_capture};
use crate::error::{ensure, report};
use crate::{Error, Result};

/// The most launches in one recording. Finding their order takes quadratic time.
const MAX_STEPS: usize = 20_000;

thread_local! {
    static ACTIVE: Cell<Option<Box<Capture>>> = const { Cell::new(None) };
}

/// Calls that have been put off, so that they can be compiled together.
pub(crate) trait Deferred: Any {
    /// Whether a step with this access must follow them.
    fn must_precede(&self, access: &Access) -> bool;

    /// Records their steps.
    fn record(self: Box<Self>) -> Result<()>;
}

struct Step {
    launch: Recorded,
    accesses: Vec<Access>,
    /// This step and every one that it follows.
    lineage: FixedBitSet,
}

pub(crate) struct Capture {
    id: u64,
    recorded: Stream,
    private: Stream,
    watching: Watching,
    capturing: bool,
    steps: Vec<Step>,
    /// Each workspace, and the last step to use it.
    workspaces: Vec<(Allocation, usize)>,
    temporaries: Temporaries,
    owners: Vec<Owner>,
    pub deferred: Option<Box<dyn Deferred>>,
    /// What the deferred calls were compiled into.
    pub compiled: Vec<Owner>,
    /// A step that failed half-way leaves nodes that must never run.
    failure: Option<Error>,
}

/// This thread's capture, taken out of its slot until this is dropped.
pub(crate) struct Borrowed(Option<Box<Capture>>);

impl Borrowed {
    /// While the result lives, work goes to the streams themselves.
    #[inline]
    pub fn take() -> Self {
        Self(ACTIVE.try_with(Cell::take).ok().flatten())
    }

    /// The capture, if it records `stream`. Work for another stream would not be replayed.
    #[inline]
    fn of(&mut self, stream: &Stream) -> Result<Option<&mut Capture>> {
        let Some(capture) = self.0.as_deref_mut() else { return Ok(None) };
        let recorded = &capture.recorded;
        ensure!(recorded == stream, "record", "{stream:?} was used while recording {recorded:?}");
        Ok(Some(capture))
    }
}

impl Drop for Borrowed {
    #[inline]
    fn drop(&mut self) {
        if self.0.is_some() {
            ACTIVE.set(self.0.take());
        }
    }
}

/// Fails if this thread is recording `stream`, for what a replay could not repeat.
pub(crate) fn refuse(stream: &Stream, operation: &'static str) -> Result<()> {
    let recording = Borrowed::take().0.as_ref().is_some_and(|capture| capture.recorded == *stream);
    ensure!(!recording, operation, "this cannot be recorded; do it before or after `record`");
    Ok(())
}

/// Fails if this thread is recording `stream`, for memory that has no owner.
#[cfg(feature = "cudarc")]
#[inline]
pub(crate) fn refuse_borrowed(stream: &Stream) -> Result<()> {
    refuse(stream, "record").map_err(|_| borrowed("buffer"))
}

fn borrowed(name: &str) -> Error {
    Error::tensor("record", name, "memory that a replay can keep alive", "borrowed memory")
}

/// Whether this thread is recording.
#[inline]
pub(crate) fn is_active() -> bool {
    Borrowed::take().0.is_some()
}

/// Runs `body` on this thread's recording, which must be of `stream`.
pub(crate) fn with<R>(stream: &Stream, body: impl FnOnce(&mut Capture) -> Result<R>) -> Result<R> {
    body(Borrowed::take().of(stream)?.ok_or_else(ended)?)
}

fn ended() -> Error {
    Error::invalid("record", "the thread is ending")
}

/// Records the deferred calls now. If that fails, so does the recording.
pub(crate) fn flush() -> Result<()> {
    let deferred = Borrowed::take().0.as_mut().and_then(|capture| capture.deferred.take());
    deferred.map_or(Ok(()), Deferred::record).inspect_err(|error| {
        if let Some(capture) = Borrowed::take().0.as_mut() {
            capture.failure.get_or_insert_with(|| error.clone());
        }
    })
}

/// Takes in the memory of the next step, after recording the deferred calls if it must follow them.
pub(crate) fn admit<'a>(
    stream: &Stream,
    touches: impl IntoIterator<Item = Touch<'a>>,
) -> Result<Vec<Access>> {
    let (accesses, must_follow) = with(stream, |capture| {
        let accesses = capture.admit(touches)?;
        let deferred = capture.deferred.as_ref();
        let must_follow = |access| deferred.is_some_and(|calls| calls.must_precede(access));
        let must_follow = accesses.iter().any(must_follow);
        Ok((accesses, must_follow))
    })?;
    if must_follow {
        flush()?;
    }
    Ok(accesses)
}

/// Tells this thread's recording, if there is one, from every other.
pub(crate) fn current() -> Option<u64> {
    Borrowed::take().0.as_ref().map(|capture| capture.id)
}

/// Memory with unspecified contents. A recording reuses what was dropped earlier in it.
#[inline]
pub(super) fn temporary(stream: &Stream, bytes: usize) -> Result<Arc<Allocation>> {
    match Borrowed::take().0.as_deref_mut() {
        Some(capture) if capture.recorded == *stream && bytes > 0 => {
            capture.temporaries.take(stream, bytes, Kind::Buffer).map(|(memory, _)| memory)
        }
        _ => Allocation::new(stream, bytes).map(Arc::new),
    }
}

/// Runs `body`, whose temporaries share no memory with earlier ones.
pub(crate) fn branch<R>(body: impl FnOnce() -> R) -> R {
    // The recording reports a failure of either flush.
    flush().ok();
    let outer = Borrowed::take().0.as_mut().map(|capture| capture.temporaries.start_branch());
    let result = body();
    flush().ok();
    if let Some((capture, outer)) = Borrowed::take().0.as_mut().zip(outer) {
        capture.temporaries.set_aside = outer;
    }
    result
}

/// Runs `work` with the stream to queue on: `stream` itself, or its stand-in while recording.
pub(super) fn submit<const N: usize>(
    stream: &Stream,
    touches: [Touch<'_>; N],
    work: impl FnOnce(sys::CUstream) -> Result<()>,
) -> Result<()> {
    if touches.iter().all(|touch| touch.bytes.is_empty()) {
        return Ok(());
    }
    if is_active() {
        let accesses = admit(stream, touches)?;
        return with(stream, |capture| {
            capture.step("copy or fill", accesses, 0, None, |raw, _| work(raw))
        });
    }
    if foreign_capture::is_active(stream)? {
        keep_for_foreign_graph(stream, touches, None)?;
    }
    work(stream.as_raw())
}

/// Gives the graph that a framework is capturing a share in the memory that has an owner.
pub(crate) fn keep_for_foreign_graph<'a>(
    stream: &Stream,
    touches: impl IntoIterator<Item = Touch<'a>>,
    holder: Option<Owner>,
) -> Result<()> {
    let owners = touches.into_iter().filter_map(|touch| touch.owner).map(KeepAlive::keep_alive);
    foreign_capture::keep(stream, Arc::new(owners.chain(holder).collect::<Vec<_>>()))
}

/// Runs or records a user's own `work`, which says whether it succeeded.
pub(crate) fn join<'a>(
    stream: &Stream,
    touches: impl Iterator<Item = Touch<'a>>,
    holder: Owner,
    work: impl FnOnce(sys::CUstream) -> bool,
) -> Result<()> {
    let _context = stream.enter()?;
    if !is_active() {
        if foreign_capture::is_active(stream)? {
            keep_for_foreign_graph(stream, touches, Some(holder))?;
        }
        work(stream.as_raw());
        return Ok(());
    }
    let mut accesses = admit(stream, touches)?;
    // Such steps may share state that was not declared, so they all claim address zero.
    accesses.push(Access { temporary: None, bytes: 0..1, writes: true });
    with(stream, |capture| {
        let mut succeeded = false;
        let graph = capture.watching.capture(|raw| succeeded = work(raw))?;
        if !succeeded || graph.len()? == 0 {
            return Ok(());
        }
        // SAFETY: a step's stream is being captured.
        capture
            .step("own work", accesses, 0, Some(holder), |raw, _| unsafe { graph.append_to(raw) })
    })
}

/// Captures what `body` queues on `stream` from this thread. It says whether it succeeded.
pub(crate) fn record(stream: &Stream, body: impl FnOnce() -> bool) -> Result<Captured> {
    /// Empties the slot, also when `body` panics.
    struct Slot;
    impl Drop for Slot {
        fn drop(&mut self) {
            ACTIVE.take();
        }
    }

    ensure!(!is_active(), "record", "this thread is already recording");
    let capture = Box::new(Capture::begin(stream)?);
    ACTIVE.try_with(|slot| slot.set(Some(capture))).map_err(|_| ended())?;
    let _slot = Slot;
    if body() {
        flush()?;
    }
    ACTIVE.take().ok_or_else(ended)?.finish()
}

impl Capture {
    fn begin(stream: &Stream) -> Result<Self> {
        let _context = stream.enter()?;
        let private = Stream::new(stream.device())?;
        foreign_capture::refuse(stream, "record")?;
        let watching = Watching::new(stream)?;
        // SAFETY: the stream is live.
        unsafe { raw_graph::begin(private.as_raw()) }?;
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Ok(Self {
            id: NEXT.fetch_add(1, Ordering::Relaxed),
            temporaries: Temporaries::default(),
            recorded: stream.clone(),
            private,
            watching,
            capturing: true,
            steps: Vec::new(),
            workspaces: Vec::new(),
            owners: Vec::new(),
            deferred: None,
            compiled: Vec::new(),
            failure: None,
        })
    }

    /// An access for each touch. Their memory is kept alive, except that of temporaries.
    pub fn admit<'a>(
        &mut self,
        touches: impl IntoIterator<Item = Touch<'a>>,
    ) -> Result<Vec<Access>> {
        let admit = |touch: Touch<'a>| {
            let mut temporary = None;
            if !touch.bytes.is_empty() {
                let owner = touch.owner.ok_or_else(|| borrowed(touch.name))?;
                temporary = self.temporaries.note_use(&touch)?;
                self.owners.extend(temporary.is_none().then(|| owner.keep_alive()));
            }
            Ok(Access { temporary, bytes: touch.bytes, writes: touch.writes })
        };
        touches.into_iter().map(admit).collect()
    }

    /// The temporaries that have not been dropped.
    pub fn live_temporaries(&self) -> HashSet<Serial> {
        self.temporaries.live().collect()
    }

    /// Memory for the intermediates of several steps, until the next call of this.
    pub fn shared_workspace(&mut self, bytes: usize) -> Result<Access> {
        let (memory, serial) = self.temporaries.take(&self.recorded, bytes, Kind::Workspace)?;
        let bytes = memory.address()..memory.address() + bytes as u64;
        Ok(Access { temporary: Some(serial), bytes, writes: true })
    }

    /// Captures `work`, which gets a stream and the address of `workspace` bytes. `holder` is
    /// whatever owns the kernels that it launches. The context must be current.
    pub fn step(
        &mut self,
        name: &'static str,
        accesses: Vec<Access>,
        workspace: usize,
        holder: Option<Owner>,
        work: impl FnOnce(sys::CUstream, u64) -> Result<()>,
    ) -> Result<()> {
        let index = self.steps.len();
        ensure!(index < MAX_STEPS, "record", "a replay holds at most {MAX_STEPS} launches");
        let launch = Recorded { name, after: Vec::new(), ends: Vec::new() };
        let mut step = Step { launch, accesses, lineage: FixedBitSet::new() };
        for serial in step.accesses.iter().filter_map(|access| access.temporary) {
            self.temporaries.need(serial);
        }
        self.owners.extend(holder);

        let mut after = Vec::new();
        for (position, earlier) in self.steps.iter().enumerate().rev() {
            if !step.lineage.contains(position) && step.conflicts_with(earlier) {
                step.lineage.union_with(&earlier.lineage);
                step.launch.after.push(position);
                after.extend(&earlier.launch.ends);
            }
        }
        let workspace = self.workspace(workspace, &step.lineage)?;
        step.lineage.grow_and_insert(index);
        let raw = self.private.as_raw();
        let ends = self.capture_after(after, || work(raw, workspace));
        step.launch.ends = ends.inspect_err(|error| self.failure = Some(error.clone()))?;
        self.steps.push(step);
        Ok(())
    }

    /// A workspace that no step running beside the next one uses.
    fn workspace(&mut self, bytes: usize, follows: &FixedBitSet) -> Result<u64> {
        if bytes == 0 {
            return Ok(0);
        }
        let next = self.steps.len();
        let idle = self.workspaces.iter_mut().filter(|(_, user)| follows.contains(*user));
        let large_enough = idle.filter(|(memory, _)| memory.bytes() >= bytes);
        if let Some((memory, user)) = large_enough.min_by_key(|(memory, _)| memory.bytes()) {
            *user = next;
            return Ok(memory.address());
        }
        let memory = Allocation::new(&self.recorded, bytes)?;
        let address = memory.address();
        self.workspaces.push((memory, next));
        Ok(address)
    }

    /// Captures `work` to run after the nodes `after`, and gives the nodes that end it.
    fn capture_after(
        &self,
        after: Vec<sys::CUgraphNode>,
        work: impl FnOnce() -> Result<()>,
    ) -> Result<Vec<sys::CUgraphNode>> {
        // SAFETY: the stream is being captured, and the nodes are of its graph.
        unsafe {
            raw_graph::follow(self.private.as_raw(), after)?;
            work()?;
            Ok(raw_graph::position(self.private.as_raw())?.1)
        }
    }

    fn end(&mut self) -> Result<RawGraph> {
        self.capturing = false;
        let _context = self.private.enter()?;
        // The driver wants every branch joined to the stream, and the real stream will wait anyway.
        let ends = self.steps.iter().flat_map(|step| step.launch.ends.clone()).collect();
        let joined = self.capture_after(ends, || Ok(()));
        // SAFETY: `begin` started this capture.
        let graph = unsafe { RawGraph::end(self.private.as_raw()) }?;
        joined.map(|_| graph)
    }

    fn finish(mut self) -> Result<Captured> {
        self.failure.take().map_or(Ok(()), Err)?;
        self.watching.expect_no_strays()?;
        let graph = self.end()?;
        let _context = self.private.device().enter()?;
        let launches = take(&mut self.steps).into_iter().map(|step| step.launch).collect();
        self.temporaries.free_unneeded();
        let kept = Arc::new((
            take(&mut self.workspaces),
            take(&mut self.temporaries),
            take(&mut self.owners),
        ));
        Captured::new(&self.recorded, graph, launches, take(&mut self.compiled), kept)
    }
}

impl Drop for Capture {
    fn drop(&mut self) {
        if self.capturing {
            report(self.end().map(drop));
        }
    }
}

impl Step {
    fn conflicts_with(&self, other: &Self) -> bool {
        let conflicts =
            |ours: &Access| other.accesses.iter().any(|theirs| ours.conflicts_with(theirs));
        self.accesses.iter().any(conflicts)
    }
}
