//! Builds the programs, runs them in turn and prints a table of medians.

mod chart;
mod options;
mod program;
mod report;
mod server;
mod table;

use std::ffi::OsString;
use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::process::{Command, ExitCode, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::chart::Chart;
use crate::options::Options;
use crate::program::Program;
use crate::report::Cell;
use crate::server::Server;
use crate::table::{BACKEND, Entrant, Load, ROWS, Row};

/// The slowest workload, `cpu` on one worker, takes 20 s at full scale and 200 s at the largest.
const TIME_LIMIT: &str = "400s";

fn main() -> ExitCode {
    Options::from_command_line().and_then(|options| compare(&options)).map_or_else(
        |error| {
            eprintln!("bench/run: {error:#}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

fn compare(options: &Options) -> Result<()> {
    let (plan, output) = (plan(options), program::output_directory()?);
    ensure!(!plan.is_empty(), "none of these peers can run these workloads");
    let entrants = || plan.iter().flat_map(|(_, entrants)| entrants);
    let backend =
        plan.iter().any(|(row, _)| matches!(row.load, Load::Proxied { .. })).then_some(BACKEND);
    for program in distinct(entrants().map(|entrant| entrant.program).chain(backend)) {
        program.build(&output)?;
    }
    if options.build_only {
        return Ok(());
    }

    let columns = distinct(entrants().map(|entrant| entrant.peer));
    let log_path = output.join("results.jsonl");
    let mut log = File::create(&log_path).with_context(|| log_path.display().to_string())?;
    let (mut failures, mut any_reduced) = (0, false);
    let mut chart = Chart::default();
    report::print_heading(&columns);
    for (row, entrants) in &plan {
        // A server has one CPU, whatever is asked.
        let overridden = !options.procs.is_empty() && matches!(row.load, Load::Itself);
        for &procs in if overridden { &options.procs[..] } else { row.procs } {
            let cells = run_row(row, entrants, procs, options, &output, &mut log)?;
            report::print_row(&columns, row, procs, &cells);
            chart.add(row, procs, &cells);
            failures +=
                cells.iter().flat_map(|cell| &cell.runs).filter(|run| run.is_none()).count();
            any_reduced |= cells.iter().any(|cell| cell.reduced);
        }
    }
    if any_reduced {
        println!("\n† Run with a smaller N than the others.");
    }
    let chart_path = output.join("ratios.svg");
    std::fs::write(&chart_path, chart.to_string())?;
    eprintln!("Every run is in {}, and a chart in {}", log_path.display(), chart_path.display());
    ensure!(failures == 0, "{failures} of the runs failed");
    Ok(())
}

/// The rows and entrants that were asked for and whose tools are installed.
fn plan(options: &Options) -> Vec<(&'static Row, Vec<Entrant>)> {
    let tools = |row: &Row, entrant: &Entrant| {
        let load = matches!(row.load, Load::Wrk { .. } | Load::Proxied { .. })
            .then_some(("wrk", "the HTTP workloads"));
        [(entrant.program.toolchain(), entrant.peer)].into_iter().chain(load)
    };
    let wanted =
        |row: &'static Row| row.columns().filter(|entrant| options.wants(row.name, entrant.peer));
    let mut missing = distinct(
        ROWS.iter().flat_map(|row| wanted(row).flat_map(move |entrant| tools(row, &entrant))),
    );
    missing.retain(|(tool, _)| !program::is_installed(tool));
    for (tool, what) in &missing {
        eprintln!("Skipping {what}: `{tool}` is not on PATH. bench/README.md says how to get it.");
    }
    let able = |row, entrant: &Entrant| tools(row, entrant).all(|tool| !missing.contains(&tool));
    ROWS.iter()
        .map(|row| (row, wanted(row).filter(|entrant| able(row, entrant)).collect::<Vec<_>>()))
        .filter(|(_, entrants)| !entrants.is_empty())
        .collect()
}

/// Runs every entrant once a round, so that a drift in the machine's speed touches them alike. The order
/// is shuffled, because a virtual machine supplies memory faster just after a program has freed some.
fn run_row(
    row: &Row,
    entrants: &[Entrant],
    procs: usize,
    options: &Options,
    output: &Path,
    log: &mut File,
) -> Result<Vec<Cell>> {
    let size = row.size.scaled(options.scale);
    let cell = |entrant: &Entrant| Cell {
        peer: entrant.peer,
        reduced: entrant.largest_n < size,
        runs: Vec::new(),
    };
    let mut cells: Vec<_> = entrants.iter().map(cell).collect();
    let mut order: Vec<_> = entrants.iter().zip(&mut cells).collect();
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..options.rounds {
        random.shuffle(&mut order);
        for (entrant, cell) in &mut order {
            let (n, workload) = (size.min(entrant.largest_n), entrant.workload.unwrap_or(row.name));
            let command_line = entrant.program.command_line(output, workload, procs, n);
            let run = run_once(row.load, entrant.program, &command_line, n, output);
            let mut line = run
                .as_ref()
                .map_or_else(|error| json!({ "failed": format!("{error:#}") }), Value::clone);
            (line["peer"], line["workload"]) = (entrant.peer.into(), row.name.into());
            line["procs"] = procs.into();
            writeln!(log, "{line}")?;
            let complain = |error| eprintln!("{} failed {}: {error:#}", entrant.peer, row.name);
            cell.runs.push(run.map_err(complain).ok());
        }
    }
    Ok(cells)
}

fn run_once(
    load: Load,
    program: Program,
    command_line: &[OsString],
    n: u64,
    output: &Path,
) -> Result<Value> {
    let under = |drive: &dyn Fn(&Server, Duration) -> Result<Value>| {
        let server = match load {
            Load::Proxied { .. } => {
                Server::start_proxy(command_line, &BACKEND.command_line(output, "http", 1, n))?
            }
            _ => Server::start(command_line)?,
        };
        // Java's compiler shares the server's CPU.
        let warm_up = if program == Program::Java { 4000 } else { 500 };
        drive(&server, Duration::from_millis(warm_up.min(n * 2)))?;
        drive(&server, Duration::from_millis(n))
    };
    match load {
        Load::Wrk { connections } | Load::Proxied { connections } => {
            under(&|server, length| server.wrk(connections, length))
        }
        Load::Tail => under(&Server::tail),
        Load::Itself => {
            let mut command = Command::new("timeout");
            command.args(["--foreground", TIME_LIMIT]).args(command_line);
            let output = command.stderr(Stdio::inherit()).output()?;
            ensure!(output.status.success(), "{}", output.status);
            let line = serde_json::from_slice(&output.stdout).context("it printed no result")?;
            Ok(Value::Object(line))
        }
    }
}

/// Each item once, in the order of first appearance.
fn distinct<T: PartialEq>(items: impl Iterator<Item = T>) -> Vec<T> {
    items.fold(Vec::new(), |mut seen, item| {
        if !seen.contains(&item) {
            seen.push(item);
        }
        seen
    })
}
