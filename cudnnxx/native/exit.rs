//! Keeps threads out of cuDNN and CUDA while the process destroys their static data.

use std::cell::Cell;
use std::ffi::c_int;
use std::marker::PhantomData;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::time::{Duration, Instant};

use crate::{Error, Result};

/// How long an exit waits for the calls that other threads are in.
const PATIENCE: Duration = Duration::from_secs(5);
const VISIT: u64 = 1 << 20;

/// The threads now inside, plus [`VISIT`] for each visit so far.
static VISITS: AtomicU64 = AtomicU64::new(0);
static EXITING: AtomicBool = AtomicBool::new(false);

thread_local! {
    static DEPTH: Cell<usize> = const { Cell::new(0) };
}

unsafe extern "C" {
    safe fn atexit(handler: extern "C" fn()) -> c_int;
}

/// While it lives, an exit on another thread waits.
pub(crate) struct Inside(PhantomData<*const ()>);

impl Inside {
    #[inline]
    pub fn enter() -> Result<Self> {
        let (outermost, inside) = (DEPTH.replace(DEPTH.get() + 1) == 0, Self(PhantomData));
        if outermost {
            VISITS.fetch_add(VISIT + 1, SeqCst);
            if EXITING.load(SeqCst) {
                return Err(Error::Exiting);
            }
        }
        Ok(inside)
    }
}

impl Drop for Inside {
    #[inline]
    fn drop(&mut self) {
        // Handlers run last to first, and the libraries add theirs as their parts come into use.
        // So ours is added again, ever more rarely.
        if DEPTH.replace(DEPTH.get() - 1) == 1
            && (VISITS.fetch_sub(1, SeqCst) / VISIT).is_power_of_two()
            && !EXITING.load(SeqCst)
        {
            atexit(wait_for_other_threads);
        }
    }
}

extern "C" fn wait_for_other_threads() {
    if EXITING.swap(true, SeqCst) {
        return;
    }
    let (start, own) = (Instant::now(), u64::from(DEPTH.get() > 0));
    while VISITS.load(SeqCst) % VISIT > own && start.elapsed() < PATIENCE {
        std::thread::sleep(Duration::from_millis(1));
    }
}
