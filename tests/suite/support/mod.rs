//! What the tests share.

pub mod array;
mod guarded;
mod placer;

use std::fmt::Debug;
use std::process::{Command, Output};

pub use array::Array;
use cudnnxx::{AsTensorMut, Blend, Cudnn, DataType, Element, Format};
use googletest::prelude::*;
pub use guarded::Guarded;
pub use placer::{Placer, STYLES, Style};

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
/// types, and two for FP8. For `f32` it is well below what TF32 gives.
pub fn tolerance<T: Element>() -> f64 {
    match T::DATA_TYPE {
        DataType::F16 => 4.0 / 2048.0,
        DataType::Bf16 => 4.0 / 256.0,
        DataType::F8E4M3 => 2.0 / 16.0,
        DataType::F32 => 2e-5,
        DataType::F64 => 1e-12,
        _ => 0.0,
    }
}

/// Records a failure unless `actual` is within `T`'s [`tolerance`] of `expected`.
#[track_caller]
pub fn expect_close<T: Element>(actual: &Array, expected: &Array, case: impl Debug) {
    expect_within::<T>(actual, expected, 0.0, case);
}

/// A few sums, or sums that are all zero, say nothing of the size of their terms, which is about 1.
pub fn floor_of_sums(expected: &Array) -> f64 {
    if expected.data.len() < 32 || expected.largest() < 1e-9 { 1.0 } else { 0.0 }
}

/// Like [`expect_close`], taking the largest expected magnitude to be at least `floor`.
#[track_caller]
pub fn expect_within<T: Element>(actual: &Array, expected: &Array, floor: f64, case: impl Debug) {
    let first = |array: &Array| array.data.iter().take(6).copied().collect::<Vec<_>>();
    expect_that!(
        actual.error_from(expected),
        le(tolerance::<T>() * (floor / expected.largest()).max(1.0)),
        "{} {case:?}: {} NaN; starts {:.4?}, should start {:.4?}",
        T::DATA_TYPE,
        actual.data.iter().filter(|value| value.is_nan()).count(),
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

/// Records an error as a failure, and goes on.
#[track_caller]
pub fn record<T>(result: cudnnxx::Result<T>, case: impl Debug) {
    if let Err(error) = result {
        add_failure!("{case:?}: {error}");
    }
}

/// Checks that `launch` replaces NaN by `result`, and blends it into other values.
#[track_caller]
pub fn blended<T: Element>(
    p: &Placer,
    result: &Array,
    case: impl Debug,
    launch: impl Fn(Blend, &mut dyn AsTensorMut<T>) -> cudnnxx::Result<()>,
) -> cudnnxx::Result<()> {
    let old = p.values::<T>(&result.dims);
    let (mut replaced, mut mixed) = (p.output(&result.dims)?, p.holding(&old)?);
    launch(Blend::REPLACE, &mut *replaced)?;
    launch(Blend::new(-2.0, 0.5), &mut *mixed)?;
    replaced.expect(result, (&case, p))?;
    mixed.expect(&result.zip(&old, |new, old| -2.0 * new + 0.5 * old), (case, "blended", p))
}

/// The bytes that `malloc` has handed out, to Rust and to the libraries.
pub fn heap_in_use() -> usize {
    // SAFETY: the call has no preconditions.
    let usage = unsafe { libc::mallinfo2() };
    usage.uordblks + usage.hblkhd
}

/// Runs `body` in a process of its own, for a test that measures or changes the whole process.
pub fn alone(body: impl FnOnce() -> cudnnxx::Result<()>) -> cudnnxx::Result<()> {
    if child_scenario().is_some() {
        return body();
    }
    expect_success(&run_child("alone", |_| {}));
    Ok(())
}

#[track_caller]
pub fn expect_success(child: &Output) {
    let [out, err] = [&child.stdout, &child.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    expect_true!(child.status.success(), "{}\n{out}\n{err}", child.status);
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
