//! The buffers that are made inside a recording, whose memory is reused once they are dropped.

use std::sync::Arc;

use super::{Allocation, Stream};
use crate::{Error, Result};

#[derive(Default)]
pub(super) struct Temporaries {
    all: Vec<Temporary>,
    /// So many, from before the present branch, are not reused.
    pub set_aside: usize,
}

struct Temporary {
    memory: Arc<Allocation>,
    /// Whether a step has written it since it became its present buffer.
    written: bool,
}

impl Temporaries {
    /// Stops reusing those made so far. Gives how many were set aside before.
    pub fn start_branch(&mut self) -> usize {
        std::mem::replace(&mut self.set_aside, self.all.len())
    }

    /// The smallest idle memory that is large enough, or else new memory.
    pub fn take(&mut self, stream: &Stream, bytes: usize) -> Result<Arc<Allocation>> {
        let idle = self.all[self.set_aside..]
            .iter_mut()
            .filter(|temporary| Arc::strong_count(&temporary.memory) == 1);
        let fitting = idle.filter(|temporary| temporary.memory.bytes() >= bytes);
        if let Some(temporary) = fitting.min_by_key(|temporary| temporary.memory.bytes()) {
            temporary.written = false;
            return Ok(temporary.memory.clone());
        }
        let memory = Arc::new(Allocation::new(stream, bytes)?);
        self.all.push(Temporary { memory: memory.clone(), written: false });
        Ok(memory)
    }

    /// Whether `address` is in one of them. One that is read first would see another's contents.
    pub fn note_use(&mut self, name: &str, address: u64, writes: bool) -> Result<bool> {
        let holds =
            |memory: &Allocation| address.wrapping_sub(memory.address()) < memory.bytes() as u64;
        let Some(temporary) = self.all.iter_mut().find(|temporary| holds(&temporary.memory)) else {
            return Ok(false);
        };
        temporary.written |= writes;
        match temporary.written {
            true => Ok(true),
            false => Err(Error::tensor(
                "record",
                name,
                "an input that was made before `record`",
                "a new buffer that nothing has written",
            )),
        }
    }
}
