//! Ordinary calls, recorded once and replayed as a CUDA graph.

use std::fmt;
use std::time::Duration;

use crate::cuda::capture;
use crate::cuda::captured::Captured;
use crate::plan::Schedule;
use crate::{Cudnn, Error, Result};

/// Recorded launches, made by [`Cudnn::record`]. It keeps alive all that they use.
pub struct Replay(Captured);

impl Cudnn {
    /// Records the launches that `body` makes on this thread, through any API, without running
    /// them.
    ///
    /// One-call operations are compiled together, like one [`Graph`](crate::Graph): neighbours fuse,
    /// and a buffer that `body` allocates and drops may never be written. Results are within rounding
    /// of those of the same calls outside a recording.
    ///
    /// Launches that share no written memory become parallel branches. Buffers that `body`
    /// allocates are made anew by each replay, in memory that the replay keeps and reuses once they
    /// are dropped; those made from host data are constants. Copies from or to the host, events and
    /// other streams are errors inside `body`: refill the inputs between replays instead.
    ///
    /// Nothing fuses across other work that needs their memory, such as a plan or a kernel of your
    /// own; nor across a call that reads what several wrote, or writes an outer buffer again.
    ///
    /// Your own kernels join through [`own_work`](crate::Handle::own_work). Anything else that is
    /// queued on the stream meanwhile does not run, and makes the recording fail.
    ///
    /// ```no_run
    /// # use cudnnxx::*;
    /// # fn f(dnn: &Cudnn, x: &mut Tensor<f16>, w: &Tensor<f16>, y: &mut Tensor<f16>, batches: &[Vec<f16>]) -> Result<()> {
    /// let step = dnn.record(|dnn| dnn.conv(&Convolution::new(), x, w, y))?;
    /// for batch in batches {
    ///     x.memory_mut().copy_from_host(batch)?;
    ///     step.replay()?;
    /// }
    /// # Ok(()) }
    /// ```
    pub fn record<E: From<Error>>(
        &self,
        body: impl FnOnce(&Self) -> Result<(), E>,
    ) -> Result<Replay, E> {
        let mut outcome = Ok(());
        let captured = capture::record(self.stream(), || {
            outcome = body(self);
            outcome.is_ok()
        });
        match captured {
            // Work that has not joined often fails in `body` too, with a vaguer error.
            Err(error @ Error::Invalid { .. }) => Err(error.into()),
            captured => outcome.and_then(|()| Ok(Replay(captured?))),
        }
    }

    /// Runs `body`. Inside [`record`](Self::record), the buffers that it allocates reuse no memory
    /// from before it, so it need not wait for earlier work that it does not read.
    ///
    /// Two halves of a large batch can be faster so: one fills the gaps between the other's kernels.
    pub fn branch<R>(&self, body: impl FnOnce(&Self) -> R) -> R {
        capture::branch(|| body(self))
    }
}

impl Replay {
    /// Queues the recorded launches on the stream, with what the buffers hold by then.
    pub fn replay(&self) -> Result<()> {
        self.0.launch()
    }

    /// Replays once and waits. Gives each launch's name and its time on the GPU, from when the last
    /// of the launches that it follows ended. Marking those ends adds a few microseconds to each.
    pub fn time(&self) -> Result<Vec<(&'static str, Duration)>> {
        Ok(self.0.launches.iter().map(|launch| launch.name).zip(self.0.time()?).collect())
    }

    /// What the one-call operations were compiled into, in order. [Some work](crate::Cudnn::record)
    /// ends one schedule and starts the next.
    pub fn schedules(&self) -> impl Iterator<Item = &Schedule> {
        self.0.compiled.iter().filter_map(|schedule| schedule.downcast_ref())
    }

    /// The number of launches.
    pub fn launches(&self) -> usize {
        self.0.launches.len()
    }

    /// How many launches need not wait for the one recorded before them.
    pub fn parallel_launches(&self) -> usize {
        let later = self.0.launches.iter().enumerate().skip(1);
        later.filter(|(index, launch)| !launch.after.contains(&(index - 1))).count()
    }
}

impl fmt::Debug for Replay {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Replay of {} launches", self.launches())
    }
}
