//! Chooses an engine by timing them.

mod agreement;
mod rig;

use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::compiled::{Built, Compiled};
use super::heuristics::{Candidate, Search};
use super::kernels::KernelCaches;
use super::{Note, PlanStatistics, Tuning};
use crate::cuda::capture;
use crate::{Error, Graph, Handle, Result};
use agreement::{Sample, majority};
use rig::Rig;

/// Random contents would be wild addresses in a tensor of indices.
pub(super) fn can_time(graph: &Graph) -> bool {
    graph.values.iter().all(|value| value.indices.is_none())
}

struct Trial {
    built: Built,
    time: Duration,
    /// Which of the different outputs it gave.
    outcome: usize,
}

struct Tuner<'t, 's> {
    handle: &'t Handle,
    search: &'t mut Search<'s>,
    kernels: &'t KernelCaches,
    rig: Rig,
    outcomes: Vec<Vec<Sample>>,
    trials: Vec<Trial>,
    start: Instant,
    budget: Duration,
}

/// The fastest of the engines that agree with most others.
pub(super) fn fastest(
    handle: &Handle,
    search: &mut Search<'_>,
    kernels: &KernelCaches,
    tuning: Tuning,
    statistics: &Mutex<PlanStatistics>,
) -> Result<Built> {
    let _not_recorded = capture::Borrowed::take();
    let mut candidates = search.all()?;
    // Compiling takes most of a budget, so the engines that do come last.
    candidates[1..].sort_by_key(|candidate| candidate.engine.has(Note::RuntimeCompilation));
    let rig = Rig::new(handle, search.expanded.source, tuning.host_cost)?;
    let (outcomes, trials, start) = (Vec::new(), Vec::new(), Instant::now());
    let mut tuner =
        Tuner { handle, search, kernels, rig, outcomes, trials, start, budget: tuning.budget };
    candidates.iter().try_for_each(|candidate| tuner.try_out(candidate))?;
    if tuning.knobs {
        tuner.turn_knobs()?;
    }
    let best = tuner.best().cloned();
    let Tuner { trials, rig, .. } = tuner;
    let agreed = majority(trials.iter().map(|trial| trial.outcome));
    for trial in &trials {
        let mut statistics = statistics.lock();
        statistics.timed += 1;
        if Some(trial.outcome) != agreed {
            statistics.rejected += 1;
            tracing::warn!(engine = %trial.built.engine, "its output disagrees with the other engines'");
        }
    }
    drop(rig);
    handle.synchronize()?;
    handle.device().trim()?;
    best.ok_or_else(|| search.failure())
}

impl Tuner<'_, '_> {
    fn is_spent(&self) -> bool {
        !self.trials.is_empty() && self.start.elapsed() > self.budget
    }

    fn best(&self) -> Option<&Built> {
        let agreed = majority(self.trials.iter().map(|trial| trial.outcome))?;
        let agreeing = self.trials.iter().filter(|trial| trial.outcome == agreed);
        agreeing.min_by_key(|trial| trial.time).map(|trial| &trial.built)
    }

    fn try_out(&mut self, candidate: &Candidate) -> Result<()> {
        if self.is_spent() {
            return Ok(());
        }
        let Some(built) = self.search.build(self.handle, candidate, self.kernels)? else {
            return Ok(());
        };
        let kernel = Compiled::new(self.handle, self.search.expanded, built.clone())?.kernel;
        let to_beat = self.trials.iter().map(|trial| trial.time).min();
        let (time, output) = match self.rig.measure(&kernel, to_beat) {
            Err(Error::OutOfMemory { .. }) if !self.trials.is_empty() => return Ok(()),
            result => match self.search.excuse(result)? {
                Some(measured) => measured,
                None => return Ok(()),
            },
        };
        tracing::debug!(engine = %built.engine, ?time, "timed");
        let agrees = |known: &Vec<Sample>| {
            known.iter().zip(&output).all(|(known, new)| known.agrees_with(new))
        };
        let outcome = self.outcomes.iter().position(agrees).unwrap_or(self.outcomes.len());
        if outcome == self.outcomes.len() {
            self.outcomes.push(output);
        }
        if self.trials.is_empty() {
            self.start = Instant::now();
        }
        self.trials.push(Trial { built, time, outcome });
        Ok(())
    }

    /// Tries every value of one knob of the best engine at a time, keeping what helps.
    fn turn_knobs(&mut self) -> Result<()> {
        let Some(first) = self.best() else { return Ok(()) };
        for (knob, values) in self.search.knob_ranges(first.engine.index)? {
            let Some(best) = self.best().map(|best| best.engine.clone()) else { break };
            for engine in values.into_iter().map(|value| best.with_knob(knob, value)) {
                let tried = self.trials.iter().any(|trial| trial.built.engine.is_like(&engine));
                if !tried
                    && !self.is_spent()
                    && let Some(candidate) = self.search.configure(&engine)?
                {
                    self.try_out(&candidate)?;
                }
            }
        }
        Ok(())
    }
}
