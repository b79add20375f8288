//! Compiles several of an engine's settings at once.

use crate::backend::cudnn::Engine;
use crate::backend::cudnn::compiled::Built;
use crate::backend::cudnn::heuristics::Search;
use crate::cuda::{Device, Stream};
use crate::{Handle, Result};

/// A handle compiles one kernel at a time, so there is one for each thread.
#[derive(Default)]
pub(super) struct Compilers(Vec<Handle>);

impl Compilers {
    /// The plans of those of `engines` that have one, each built on a thread of its own.
    pub fn build(
        &mut self,
        device: &Device,
        search: &Search<'_>,
        engines: &[Engine],
    ) -> Result<Vec<Built>> {
        while self.0.len() < engines.len() {
            self.0.push(Handle::new(&Stream::new(device)?)?);
        }
        let mut plans: Vec<_> = engines.iter().map(|_| Ok(None)).collect();
        std::thread::scope(|scope| {
            for ((handle, engine), plan) in self.0.iter().zip(engines).zip(&mut plans) {
                scope.spawn(move || {
                    *plan = search.on(handle).and_then(|mut own| own.build_like(handle, engine));
                });
            }
        });
        plans.into_iter().filter_map(Result::transpose).collect()
    }
}
