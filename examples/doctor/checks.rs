//! `--check`: runs every check in a process of its own, so that a faulty kernel ends only that one.

use std::collections::BTreeSet;
use std::io::Write;
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Context, Result};
use cudnnxx::Cudnn;
use cudnnxx::check::Check;
use indicatif::{ProgressBar, ProgressStyle};

/// Each process has a CUDA context, which takes about 1 GB of the GPU.
const MOST_PROCESSES: usize = 8;
/// Before the name of each row that a failed check ran.
const ROW_MARK: &str = "It ran the row ";

/// Runs the check of this number in this process. Gives whether it passed.
pub fn run_one(number: usize) -> Result<bool> {
    let check = *Check::all().get(number).context("there is no such check")?;
    let Err(failure) = check.run(&Cudnn::new(0)?) else { return Ok(true) };
    failure.rows.iter().for_each(|row| say!("{ROW_MARK}{row}"));
    say!("{}", failure.report);
    Ok(false)
}

/// What the check of this number printed, unless it passed.
fn failure_of(number: usize) -> Result<Option<String>> {
    let output = Command::new(std::env::current_exe()?).arg(format!("--only={number}")).output()?;
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    Ok((!output.status.success()).then(|| format!("{text}({})", output.status)))
}

/// Runs them all, and prints a report. Gives whether they all passed.
pub fn run_all(free_bytes: usize) -> Result<bool> {
    let checks = Check::all();
    let style = ProgressStyle::with_template("{wide_bar} {pos}/{len} checks, {elapsed}")?;
    let bar = ProgressBar::new(checks.len() as u64).with_style(style);
    let processes =
        std::thread::available_parallelism()?.get().min(free_bytes >> 31).clamp(1, MOST_PROCESSES);
    let next = AtomicUsize::new(0);
    let work = || {
        let numbers = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        let outcomes = numbers
            .take_while(|&number| number < checks.len())
            .map(|number| (number, failure_of(number)));
        outcomes.inspect(|_| bar.inc(1)).collect::<Vec<_>>()
    };
    let mut outcomes = std::thread::scope(|scope| {
        let workers: Vec<_> = (0..processes).map(|_| scope.spawn(work)).collect();
        workers.into_iter().flat_map(|worker| worker.join().unwrap()).collect::<Vec<_>>()
    });
    bar.finish_and_clear();
    outcomes.sort_by_key(|(number, _)| *number);

    let mut failed = 0;
    let mut rows = BTreeSet::new();
    for (number, outcome) in outcomes {
        let check = checks[number];
        let Some(text) = outcome? else { continue };
        failed += 1;
        say!("\nFAILED: {check}. To run it alone: doctor --only={number}\n{text}");
        let ran: Vec<_> =
            text.lines().filter_map(|line| line.strip_prefix(ROW_MARK)).map(String::from).collect();
        rows.extend(if ran.is_empty() {
            check.row().map(String::from).into_iter().collect()
        } else {
            ran
        });
    }
    say!(
        "\n{} of {} checks passed, in {} s.",
        checks.len() - failed,
        checks.len(),
        bar.elapsed().as_secs()
    );
    if !rows.is_empty() {
        let denials: String = rows.iter().map(|row| format!(".deny_row({row:?})")).collect();
        say!(
            "To keep the rows that failed from cuDNN, use `Options::new(){denials}`. Their work then runs another way."
        );
    }
    if failed > 0 {
        say!("Please report this, with all that is printed here.");
    }
    Ok(failed == 0)
}
