//! Chooses an engine by timing them.

mod agreement;
mod compilers;
mod rig;

use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::compiled::Built;
use super::heuristics::{Candidate, Search};
use super::{Note, PlanStatistics, Tuning};
use crate::backend::parallel::cores;
use crate::cuda::capture;
use crate::{Error, Graph, Handle, Result};
use agreement::{Sample, majority};
use compilers::Compilers;
use rig::{Rig, Timing};

/// Random contents would be wild addresses in a tensor of indices.
pub(super) fn can_time(graph: &Graph) -> bool {
    graph.nodes.iter().all(|node| node.find("q lengths").is_none())
}

struct Trial {
    built: Built,
    time: Timing,
    /// Which of the different outputs it gave.
    outcome: usize,
}

struct Tuner<'t, 's> {
    handle: &'t Handle,
    search: &'t mut Search<'s>,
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
    tuning: Tuning,
    statistics: &Mutex<PlanStatistics>,
) -> Result<Built> {
    let _not_recorded = capture::Borrowed::take();
    // What is not worth running without tuning is not worth timing.
    search.preferred()?;
    let mut candidates = search.all()?;
    // Compiling takes most of a budget, so the engines that do come last.
    candidates[1..].sort_by_key(|candidate| candidate.engine.has(Note::RuntimeCompilation));
    let rig = Rig::new(handle, search.expanded.source, tuning.host_cost)?;
    let (outcomes, trials, start) = (Vec::new(), Vec::new(), Instant::now());
    let mut tuner = Tuner { handle, search, rig, outcomes, trials, start, budget: tuning.budget };
    candidates.iter().try_for_each(|candidate| tuner.try_out(candidate))?;
    if tuning.knobs {
        tuner.turn_knobs()?;
    }
    let best = tuner.best(None).map(|trial| trial.built.clone());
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

    fn agreeing(&self) -> impl Iterator<Item = &Trial> {
        let agreed = majority(self.trials.iter().map(|trial| trial.outcome));
        self.trials.iter().filter(move |trial| Some(trial.outcome) == agreed)
    }

    /// Of all engines, or of the one with this index.
    fn best(&self, index: Option<i64>) -> Option<&Trial> {
        let wanted = |trial: &&Trial| index.is_none_or(|index| trial.built.engine.index == index);
        self.agreeing().filter(wanted).min_by_key(|trial| trial.time.cost())
    }

    fn try_out(&mut self, candidate: &Candidate) -> Result<()> {
        if self.is_spent() {
            return Ok(());
        }
        self.search.build(self.handle, candidate)?.map_or(Ok(()), |built| self.time(built))
    }

    fn time(&mut self, built: Built) -> Result<()> {
        let kernel = built.clone().kernel(self.handle, self.search.expanded)?;
        let to_beat = self.trials.iter().map(|trial| trial.time.cost()).min();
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

    /// Turns the best engine's knobs. If the host nearly holds that one back, its settings can
    /// gain little, but one may speed up the engine that costs the host least.
    fn turn_knobs(&mut self) -> Result<()> {
        let lightest = self
            .agreeing()
            .filter(|trial| trial.time.host.is_some())
            .min_by_key(|trial| trial.time.host);
        let held_back =
            |best: &Trial| best.time.host.is_some_and(|host| host * 4 >= best.time.gpu * 3);
        let chosen =
            self.best(None).and_then(|best| if held_back(best) { lightest } else { Some(best) });
        let Some(engine) = chosen.map(|trial| trial.built.engine.clone()) else { return Ok(()) };
        let mut knobs = self.search.knob_ranges(engine.index)?;
        knobs.sort_by_key(|(_, values)| values.len());
        let (mut compilers, compiles) =
            (Compilers::default(), engine.has(Note::RuntimeCompilation));
        for (knob, values) in knobs {
            for values in values.chunks(if compiles { cores() } else { 1 }) {
                let best = self.best(Some(engine.index));
                let Some(best) =
                    best.filter(|best| !best.time.is_bound_by_the_host() && !self.is_spent())
                else {
                    return Ok(());
                };
                let mut engines: Vec<_> =
                    values.iter().map(|&value| best.built.engine.with_knob(knob, value)).collect();
                engines.retain(|engine| {
                    !self.trials.iter().any(|trial| trial.built.engine.is_like(engine))
                });
                let plans = match &engines[..] {
                    [only] => Vec::from_iter(self.search.build_like(self.handle, only)?),
                    several => compilers.build(self.handle.device(), self.search, several)?,
                };
                plans.into_iter().try_for_each(|built| self.time(built))?;
            }
        }
        Ok(())
    }
}
