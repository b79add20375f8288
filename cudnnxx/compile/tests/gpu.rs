//! Random graphs and large tensors on the GPU.

use googletest::prelude::gtest;

use super::{expect_right, for_each_case, seeds};
use crate::backend::parallel;
use crate::check::hostile::Case;
use crate::check::run::Outcome;
use crate::check::{self, Check};
use crate::plan::Schedule;
use crate::{Cudnn, Result};

thread_local! {
    static GPU: Cudnn = Cudnn::new(0).unwrap();
}

/// Plans the case, runs it and checks it.
pub(super) fn run(case: &mut Case) -> Result<(Outcome, Schedule)> {
    let dnn = &GPU.with(|dnn| dnn.with_options(case.options.clone()));
    let schedule = dnn.compile(&case.graph, case.purpose)?;
    Ok((check::run::run(dnn, case, &schedule)?, schedule))
}

fn run_all(seeds: &[u64]) {
    for_each_case(seeds, |case| run(case).map_err(|error| error.to_string().replace('\n', ";"))?.0);
}

#[gtest]
#[ignore = "needs a GPU"]
fn random_graphs_are_right() {
    run_all(&seeds(0..100));
}

mod soak {
    use super::*;

    #[gtest]
    #[ignore = "needs a GPU"]
    fn thousands_of_random_graphs_are_right() {
        run_all(&seeds(0..5000));
    }
}

mod large {
    use super::*;

    #[gtest]
    #[ignore = "needs a GPU"]
    fn every_loop_shape_is_right() {
        let mut checks = Check::all();
        checks.retain(|check| check.to_string().starts_with("loop shape"));
        let run = |check: &Check| {
            GPU.with(|dnn| check.run(dnn))
                .map(|()| [1, 1])
                .map_err(|failure| format!("{check}: {}", failure.report))
        };
        expect_right(parallel::map(&checks, run, drop));
    }
}
