//! Each row of the allow-list, on the cases that are made from it.

use googletest::prelude::gtest;

use super::{expect_right, gpu};
use crate::Result;
use crate::backend::cudnn::allowed::{ROWS, Row};
use crate::backend::parallel;
use crate::check::hostile::Case;
use crate::check::rows::{CASES_OF_A_ROW, case_of};
use crate::check::run::Outcome;
use crate::plan::{DeviceProfile, Executor, Schedule};

/// Expects each case to be right, and most of a row's cases to run on cuDNN as the row has them.
fn for_each_row(run: impl Fn(&mut Case) -> Result<(Outcome, Schedule)> + Sync) {
    let cases: Vec<_> =
        ROWS.iter().flat_map(|row| (0..CASES_OF_A_ROW).map(move |number| (row, number))).collect();
    let test = |&(row, number): &(&Row, usize)| {
        let mut case = case_of(row, number).unwrap();
        let (outcome, schedule) =
            run(&mut case).unwrap_or_else(|error| panic!("{row:?}, case {number}: {error}"));
        let has_row = |step: &crate::plan::Step| {
            step.executor() == Executor::Cudnn && step.operations().len() == row.operations.len()
        };
        let is_whole = schedule.steps().iter().any(has_row)
            && schedule.steps().iter().all(|step| step.executor() != Executor::CublasLt);
        (
            outcome.map_err(|error| {
                format!("{:?}, case {number}: {error}\n{}", row.operations, case.graph)
            }),
            is_whole,
        )
    };
    let (mut outcomes, whole): (Vec<_>, Vec<_>) =
        parallel::map(&cases, test, drop).into_iter().unzip();
    for (row, whole) in ROWS.iter().zip(whole.chunks(CASES_OF_A_ROW)) {
        if whole.iter().filter(|is_whole| **is_whole).count() * 2 < CASES_OF_A_ROW {
            outcomes.push(Err(format!("cuDNN seldom runs {row:?}: {whole:?}")));
        }
    }
    expect_right(outcomes);
}

#[gtest]
fn cudnn_has_engines_for_every_row() {
    let profile = DeviceProfile::h100().unwrap();
    for_each_row(|case| Ok((Ok([1, 1]), case.schedule(&profile)?)));
}

#[gtest]
#[ignore = "needs a GPU"]
fn every_row_is_right() {
    for_each_row(gpu::run);
}
