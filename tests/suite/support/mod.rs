//! What the tests share.

pub mod array;
mod guarded;

use std::fmt::Debug;
use std::process::{Command, Output};

pub use array::Array;
use cudnnxx::{Cudnn, DataType, Element, Format};
use googletest::prelude::*;
pub use guarded::Guarded;

pub const FORMATS: [Format; 2] = [Format::RowMajor, Format::ChannelsLast];

pub fn gpu() -> Cudnn {
    Cudnn::new(0).expect("a GPU")
}

/// Calls a generic function for each floating-point type, and records each error as a failure.
macro_rules! each_float {
    (@rest $handle:expr $(, $argument:expr)*) => { ($(&$argument,)*) };
    ($function:ident($($argument:expr),*)) => {{
        let results = [
            ("f16", $function::<cudnnxx::f16>($($argument),*)),
            ("bf16", $function::<cudnnxx::bf16>($($argument),*)),
            ("f32", $function::<f32>($($argument),*)),
            ("f64", $function::<f64>($($argument),*)),
        ];
        for (name, result) in results {
            if let Err(error) = result {
                googletest::add_failure!("{name} {:?}: {error}", each_float!(@rest $($argument),*));
            }
        }
    }};
}
pub(crate) use each_float;

/// The error allowed, relative to the largest expected magnitude: four roundings for 16-bit
/// types. For `f32` it is well below what TF32 gives.
pub fn tolerance<T: Element>() -> f64 {
    match T::DATA_TYPE {
        DataType::F16 => 4.0 / 2048.0,
        DataType::Bf16 => 4.0 / 256.0,
        DataType::F32 => 2e-5,
        DataType::F64 => 1e-12,
        _ => 0.0,
    }
}

/// Records a failure unless `actual` is within `T`'s [`tolerance`] of `expected`.
#[track_caller]
pub fn expect_close<T: Element>(actual: &Array, expected: &Array, case: impl Debug) {
    let first = |array: &Array| array.data.iter().take(6).copied().collect::<Vec<_>>();
    expect_that!(
        actual.error_from(expected),
        le(tolerance::<T>()),
        "{} {case:?}: starts {:?}, should start {:?}",
        T::DATA_TYPE,
        first(actual),
        first(expected)
    );
}

/// Records a failure unless `result` is an error whose message has all of `parts`.
#[track_caller]
pub fn expect_error<T>(result: cudnnxx::Result<T>, parts: &[&str]) {
    let message = result.err().map_or("no error".into(), |error| error.to_string());
    for part in parts {
        expect_that!(message, contains_substring(*part));
    }
}

const SCENARIO: &str = "CUDNNXX_TEST_SCENARIO";

/// In a process that [`run_child`] started, the scenario to act out.
pub fn child_scenario() -> Option<String> {
    std::env::var(SCENARIO).ok()
}

/// Runs the current test again in a new process, where [`child_scenario`] gives `scenario`.
pub fn run_child(scenario: &str, configure: impl FnOnce(&mut Command)) -> Output {
    let mut command = Command::new(std::env::current_exe().unwrap());
    let test = std::thread::current().name().unwrap().to_owned();
    command.args([&test, "--exact", "--include-ignored", "--nocapture"]).env(SCENARIO, scenario);
    configure(&mut command);
    command.output().unwrap()
}
