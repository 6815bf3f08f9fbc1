//! Times every public feature beside its twin in std, crossbeam, parking_lot or tokio.
//!
//! `wide [--rounds N] [FILTER...]` prints the rows whose label matches every filter, where `a,b` means
//! either. Each figure comes from a process of its own, which `wide --side ours|twin LABEL` is.

mod ours;
mod place;
mod table;
mod twins;

use std::env;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use lexopt::prelude::*;

use crate::table::Row;

/// A side that takes longer has met a cliff, and is ended.
const PATIENCE_SECONDS: u32 = 10;

/// What a workload is asked to do. It returns the number of operations that it did.
#[derive(Clone, Copy)]
struct Job {
    /// Tasks, bytes or whatever else the workload scales with.
    size: usize,
    repeats: usize,
}

impl Job {
    /// Repeats `operation`, which counts as one.
    #[inline]
    fn each<T>(self, mut operation: impl FnMut() -> T) -> usize {
        (0..self.repeats).for_each(|_| drop(std::hint::black_box(operation())));
        self.repeats
    }

    fn total(self) -> usize {
        self.size * self.repeats
    }
}

fn main() -> Result<()> {
    let (mut rounds, mut side, mut filters) = (1_usize, None, Vec::new());
    let mut parser = lexopt::Parser::from_env();
    while let Some(argument) = parser.next()? {
        match argument {
            Long("rounds") => rounds = parser.value()?.parse::<std::num::NonZero<_>>()?.get(),
            Long("side") => side = Some(parser.value()?.string()?),
            Value(filter) => filters.push(filter.string()?),
            _ => return Err(argument.unexpected().into()),
        }
    }
    let matches = |row: &Row| {
        let label = row.to_string();
        filters.iter().all(|filter| filter.split(',').any(|part| label.contains(part)))
    };
    let rows: Vec<Row> = table::rows().filter(matches).collect();
    let first = rows.first().context("no row matches")?;
    match side.as_deref() {
        None => compare(&rows, rounds)?,
        Some("ours") => println!("{}", place::ours(first)),
        Some("twin") => println!("{}", place::twin(first)),
        Some(other) => anyhow::bail!("the side is `ours` or `twin`, not {other:?}"),
    }
    Ok(())
}

fn compare(rows: &[Row], rounds: usize) -> Result<()> {
    println!(
        "| /workload/size/place/procs/ | greenlane, ns | twin, ns | twin | twin ÷ greenlane |"
    );
    println!("|---|--:|--:|---|--:|");
    for row in rows {
        let (mut ours, mut twins) = (Vec::new(), Vec::new());
        for _ in 0..rounds {
            ours.push(measure(row, "ours")?);
            twins.push(measure(row, "twin")?);
        }
        let (ours, twin, name) = (median(ours), median(twins), row.feature.twin.name);
        println!("| {row} | {ours:.1} | {twin:.1} | {name} | {:.2} |", twin / ours);
    }
    Ok(())
}

/// Nanoseconds for an operation; infinite if the side ran out of time.
fn measure(row: &Row, side: &str) -> Result<f64> {
    use std::os::unix::process::{CommandExt, ExitStatusExt};
    let mut command = Command::new(env::current_exe()?);
    command.args(["--side", side, &row.to_string()]).env("GREENLANE_PROCS", row.procs.to_string());
    let set_alarm = || {
        // SAFETY: `alarm` has no preconditions.
        unsafe { libc::alarm(PATIENCE_SECONDS) };
        Ok(())
    };
    // SAFETY: `alarm` is async-signal-safe.
    let output = unsafe { command.pre_exec(set_alarm) }.output()?;
    if output.status.signal() == Some(libc::SIGALRM) {
        return Ok(f64::INFINITY);
    }
    let problem = || format!("{side} of {row}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).trim().parse().with_context(problem)
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// Finds how many repeats fill a sample, and gives the median of three such samples, in nanoseconds
/// for an operation. A job that is long even without repeats is timed once, cold.
fn sample(size: usize, mut run: impl FnMut(Job) -> usize) -> f64 {
    const SAMPLE: Duration = Duration::from_millis(8);
    let mut time = |repeats| {
        let start = Instant::now();
        let operations = run(Job { size, repeats });
        let span = start.elapsed();
        (span, span.as_nanos() as f64 / operations as f64)
    };
    let (span, cold) = time(1);
    if span > 10 * SAMPLE {
        return cold;
    }
    let (mut repeats, mut samples) = (1, Vec::new());
    while samples.len() < 3 {
        match time(repeats) {
            (span, nanos) if span >= SAMPLE => samples.push(nanos),
            (span, _) => {
                samples.clear();
                repeats *= (1.25 * SAMPLE.div_duration_f64(span)).ceil().min(16.0) as usize;
            }
        }
    }
    median(samples)
}
