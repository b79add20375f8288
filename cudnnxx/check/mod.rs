//! Checks that this GPU, with this cuDNN, computes what it should. `doctor --check` runs them all.
//!
//! Each check runs small graphs on random numbers, with guard bytes around every tensor, and holds
//! the results against a reference in plain `f64`. A faulty kernel can end the process or its CUDA
//! context, so it is best to give each check a process of its own.
//!
//! ```no_run
//! let dnn = cudnnxx::Cudnn::new(0)?;
//! for check in cudnnxx::check::Check::all() {
//!     if let Err(failure) = check.run(&dnn) {
//!         println!("{check}: {}", failure.report);
//!     }
//! }
//! # Ok::<(), cudnnxx::Error>(())
//! ```

pub(crate) mod array;
pub(crate) mod hostile;
pub(crate) mod interpreter;
pub(crate) mod number;
pub(crate) mod rows;
pub(crate) mod run;
pub(crate) mod shapes;

use std::fmt;

use hostile::Case;

use crate::backend::cudnn::allowed::{Admitted, Operation, ROWS, Row};
use crate::plan::{Executor, Step};
use crate::{Cudnn, Result};

/// How many checks there are of each kind of random graph, and how many graphs each has.
const RANDOM: [u64; 2] = [4, 8];

/// A row of cuDNN's allow-list, a loop shape of the generated kernels, or some random graphs. It prints as its name.
#[derive(Clone, Copy, Debug)]
pub struct Check(Kind);

#[derive(Clone, Copy, Debug)]
enum Kind {
    Row(&'static Row),
    LoopShape(usize),
    Graphs(u64),
    Attention(u64),
}

/// What a [`Check`] found wrong.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{report}")]
#[non_exhaustive]
pub struct Failure {
    /// The first wrong element or the error, with the graph and its steps.
    pub report: String,
    /// The rows of the allow-list that ran. [`Options::deny_row`](crate::Options::deny_row) turns one off.
    pub rows: Vec<&'static str>,
}

impl Check {
    /// Every check, in an order that one version of this crate always keeps.
    pub fn all() -> Vec<Self> {
        let shapes =
            (0..).take_while(|&number| shapes::case(number, 1).is_some()).map(Kind::LoopShape);
        let random =
            (0..RANDOM[0]).flat_map(|number| [Kind::Attention(number), Kind::Graphs(number)]);
        ROWS.iter().rev().map(Kind::Row).chain(random).chain(shapes).map(Self).collect()
    }

    /// The name of the row of the allow-list that this check is made from, if it is made from one.
    pub fn row(&self) -> Option<&'static str> {
        if let Kind::Row(row) = self.0 { Some(row.name) } else { None }
    }

    /// Runs the check on the GPU of `dnn`, with the rows and engines that its options allow. It takes up to ten seconds.
    ///
    /// # Errors
    /// The first case that was refused, failed, gave a wrong element or wrote outside an output.
    pub fn run(&self, dnn: &Cudnn) -> Result<(), Failure> {
        let seeds = |number| number * RANDOM[1]..(number + 1) * RANDOM[1];
        let cases: Vec<_> = match self.0 {
            Kind::Row(row) => {
                (0..rows::CASES_OF_A_ROW).map(|number| rows::case_of(row, number)).collect()
            }
            Kind::LoopShape(number) => {
                shapes::case(number, dnn.device().processors()).into_iter().collect()
            }
            Kind::Graphs(number) => seeds(number).map(Case::random).collect(),
            Kind::Attention(number) => seeds(number).map(Case::of_attention).collect(),
        };
        cases.into_iter().try_for_each(|case| {
            let mut rows = Vec::new();
            let mut case =
                case.map_err(|error| Failure { report: error.to_string(), rows: Vec::new() })?;
            let mut options = case.options.clone();
            options.denied_rows.clone_from(&dnn.options().denied_rows);
            options.denied_engines.clone_from(&dnn.options().denied_engines);
            let dnn = &dnn.with_options(options);
            let outcome = dnn.compile(&case.graph, case.purpose).and_then(|schedule| {
                rows = rows_of(schedule.steps().iter());
                run::run(dnn, &mut case, &schedule)
            });
            let outcome = outcome.unwrap_or_else(|error| Err(error.to_string()));
            outcome
                .map(drop)
                .map_err(|error| Failure { report: format!("{error}\n{}", case.graph), rows })
        })
    }
}

/// The names of the rows of those `steps` that run on cuDNN.
pub(crate) fn rows_of<'s>(steps: impl Iterator<Item = &'s Step>) -> Vec<&'static str> {
    let steps = steps.filter(|step| step.executor() == Executor::Cudnn);
    let mut rows: Vec<_> =
        steps.filter_map(|step| Admitted::new(&step.region.graph).ok()?.row()).collect();
    rows.sort_unstable();
    rows.dedup();
    rows
}

impl fmt::Display for Check {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Kind::Row(row) if row.operations == [Operation::AttendBackward] => {
                write!(f, "{} backward", row.name)
            }
            Kind::Row(row) => f.write_str(row.name),
            Kind::LoopShape(number) => write!(f, "loop shape {number}"),
            Kind::Graphs(number) => write!(f, "random graphs {number}"),
            Kind::Attention(number) => write!(f, "random attention {number}"),
        }
    }
}
