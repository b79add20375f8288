//! The compiler against a reference interpreter, on hostile random graphs.
//!
//! `CUDNNXX_TEST_GRAPHS=first..end` chooses other seeds for any of these tests.

mod attention;
mod faults;
mod gpu;
mod host;
mod merging;
mod profiles;
mod rearranging;
mod rows;
mod simulation;

use std::ops::Range;

use googletest::prelude::{expect_ge, expect_that, gtest, is_empty};

use crate::backend::parallel;
use crate::check::hostile::Case;
use crate::check::run::{Outcome, check};
use crate::plan::DeviceProfile;

fn seeds(default: Range<u64>) -> Vec<u64> {
    let chosen = std::env::var("CUDNNXX_TEST_GRAPHS").ok();
    let parse = |text: &str| {
        text.split_once("..").and_then(|(first, end)| Some(first.parse().ok()?..end.parse().ok()?))
    };
    chosen
        .map_or(default, |text| parse(&text).expect("CUDNNXX_TEST_GRAPHS is `first..end`"))
        .collect()
}

/// Expects every outcome to be right, and most elements to have been well enough conditioned to check.
fn expect_right(outcomes: Vec<Outcome>) {
    let shares: Vec<_> = outcomes
        .iter()
        .flatten()
        .filter(|[_, all]| *all > 0)
        .map(|&[checked, all]| checked as f64 / all as f64)
        .collect();
    let mut failures: Vec<_> = outcomes.into_iter().filter_map(Result::err).collect();
    failures.sort_by_key(String::len);
    failures.iter().take(20).for_each(|failure| println!("{failure}"));
    let summaries: Vec<_> =
        failures.iter().take(60).filter_map(|failure| failure.lines().next()).collect();
    expect_that!(summaries, is_empty(), "{} failed", failures.len());
    expect_ge!(shares.iter().sum::<f64>() / shares.len() as f64, 0.8);
}

/// Runs `test` on the case of each seed.
fn for_each_case(seeds: &[u64], test: impl Fn(&mut Case) -> Outcome + Sync) {
    let run = |&seed: &u64| {
        let mut case =
            Case::random(seed).map_err(|error| format!("graph {seed} was not built: {error}"))?;
        test(&mut case).map_err(|error| format!("graph {seed}: {error}\n{}", case.graph))
    };
    expect_right(parallel::map(seeds, run, drop));
}

/// Checks the case's schedule on the host.
fn simulate(profile: &DeviceProfile, case: &mut Case) -> Outcome {
    let schedule = case.schedule(profile).map_err(|error| error.to_string())?;
    let before = case.memory();
    let after = simulation::run(&schedule, before.clone(), &mut |_, _, _| ());
    check(case, &before, &after, |_| 0).map_err(|error| format!("{error}\n{schedule}"))
}

#[gtest]
fn schedules_compute_what_their_graphs_mean() {
    let profile = DeviceProfile::h100().unwrap();
    for_each_case(&seeds(0..400), |case| simulate(&profile, case));
}

#[gtest]
fn no_graph_is_refused() {
    let profile = DeviceProfile::h100().unwrap();
    for_each_case(&seeds(10_000..12_000), |case| {
        case.schedule(&profile).map(|_| [1, 1]).map_err(|error| error.to_string())
    });
}
