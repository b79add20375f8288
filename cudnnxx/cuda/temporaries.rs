//! The buffers that are made inside a recording, whose memory is reused once they are dropped.

use std::sync::Arc;

use super::access::{Serial, Touch};
use super::{Allocation, Stream};
use crate::{Error, Result};

#[derive(Default)]
pub(super) struct Temporaries {
    all: Vec<Temporary>,
    next: Serial,
    /// Memory that was last taken before this is not reused: it is from before the present branch.
    pub set_aside: Serial,
}

/// A small buffer that lives long must not tie up a workspace, so the two share no memory.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Buffer,
    Workspace,
}

struct Temporary {
    memory: Arc<Allocation>,
    kind: Kind,
    /// That of its present buffer.
    serial: Serial,
    /// Whether a call has written its present buffer.
    is_written: bool,
    /// Whether a step points to its memory.
    is_needed: bool,
}

impl Temporary {
    fn is_idle(&self) -> bool {
        Arc::strong_count(&self.memory) == 1
    }
}

impl Temporaries {
    /// Stops reusing those made so far. Gives what was set aside before.
    pub fn start_branch(&mut self) -> Serial {
        std::mem::replace(&mut self.set_aside, self.next)
    }

    /// The smallest idle memory that the replay keeps anyway and that is large enough, or else new memory.
    pub fn take(
        &mut self,
        stream: &Stream,
        bytes: usize,
        kind: Kind,
    ) -> Result<(Arc<Allocation>, Serial)> {
        self.free_unneeded();
        let serial = self.next;
        self.next += 1;
        let fitting = self.all.iter_mut().filter(|known| {
            known.is_idle()
                && known.kind == kind
                && known.serial >= self.set_aside
                && known.memory.bytes() >= bytes
        });
        if let Some(temporary) = fitting.min_by_key(|temporary| temporary.memory.bytes()) {
            temporary.serial = serial;
            temporary.is_written = false;
            return Ok((temporary.memory.clone(), serial));
        }
        let memory = Arc::new(Allocation::new(stream, bytes)?);
        let kept = memory.clone();
        self.all.push(Temporary {
            memory: kept,
            kind,
            serial,
            is_written: false,
            is_needed: false,
        });
        Ok((memory, serial))
    }

    /// The one that `touch` is in, if any. One that is read first would see another's contents.
    pub fn note_use(&mut self, touch: &Touch<'_>) -> Result<Option<Serial>> {
        let holds = |memory: &Allocation| {
            touch.bytes.start.wrapping_sub(memory.address()) < memory.bytes() as u64
        };
        let Some(temporary) = self.all.iter_mut().find(|temporary| holds(&temporary.memory)) else {
            return Ok(None);
        };
        temporary.is_written |= touch.writes;
        match temporary.is_written {
            true => Ok(Some(temporary.serial)),
            false => Err(Error::tensor(
                "record",
                touch.name,
                "an input that was made before `record`",
                "a new buffer that nothing has written",
            )),
        }
    }

    /// Keeps the memory of this buffer for the replay.
    pub fn need(&mut self, serial: Serial) {
        self.all.iter_mut().for_each(|known| known.is_needed |= known.serial == serial);
    }

    /// The buffers that have not been dropped.
    pub fn live(&self) -> impl Iterator<Item = Serial> {
        self.all.iter().filter(|known| !known.is_idle()).map(|known| known.serial)
    }

    /// Frees the idle memory that no step points to.
    pub fn free_unneeded(&mut self) {
        self.all.retain(|known| known.is_needed || !known.is_idle());
    }
}
