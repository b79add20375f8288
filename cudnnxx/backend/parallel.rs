//! Work on a thread for each core.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc;

/// How many kernels to compile at once.
pub(crate) fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// `work` of each item, in order. `progress` is called on this thread with how many are done.
pub(crate) fn map<T: Sync, R: Send>(
    items: &[T],
    work: impl Fn(&T) -> R + Sync,
    mut progress: impl FnMut(usize),
) -> Vec<R> {
    let next = AtomicUsize::new(0);
    let (sender, receiver) = mpsc::channel();
    let mut results = Vec::new();
    std::thread::scope(|scope| {
        for sender in std::iter::repeat_n(sender, cores().min(items.len())) {
            let take = || items.iter().enumerate().nth(next.fetch_add(1, Ordering::Relaxed));
            let work = &work;
            scope.spawn(move || {
                std::iter::from_fn(take)
                    .try_for_each(|(at, item)| sender.send((at, work(item))).ok())
            });
        }
        for result in receiver {
            results.push(result);
            progress(results.len());
        }
    });
    results.sort_by_key(|(at, _)| *at);
    results.into_iter().map(|(_, result)| result).collect()
}
