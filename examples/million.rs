//! Parks a great many tasks on each kind of stack, and prints what that costs.
//!
//! Usage: `million [TASKS [KIND]]`, where KIND is `fixed`, `hibernated` or `copying`. Memory is
//! resident pages plus page tables. Each kind is measured in a process of its own.

use std::error::Error;
use std::process::{Command, ExitCode};
use std::time::{Duration, Instant};
use std::{env, fs};

use greenlane::diagnostics::Hibernation;
use greenlane::sync::WaitGroup;
use greenlane::{Handle, Runtime, task};

type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

const KINDS: [&str; 3] = ["fixed", "hibernated", "copying"];
const PARKED_FOR: Duration = Duration::from_secs(2);
const ENDED_FOR: Duration = Duration::from_secs(5);

static STARTED: WaitGroup = WaitGroup::new();
static GATE: WaitGroup = WaitGroup::new();
static ENDED: WaitGroup = WaitGroup::new();

fn main() -> ExitCode {
    let Err(error) = run() else { return ExitCode::SUCCESS };
    eprintln!("million: {error}");
    ExitCode::FAILURE
}

fn run() -> Result<()> {
    let usage = || format!("usage: million [TASKS [{}]]", KINDS.join("|"));
    let mut arguments = env::args().skip(1);
    let tasks = arguments.next().map_or(Ok(1_000_000), |text| text.parse::<u32>());
    let tasks = tasks.ok().filter(|&tasks| tasks > 0).ok_or_else(usage)?;
    match arguments.next() {
        Some(kind) if KINDS.contains(&&*kind) => {
            let runtime = Runtime::builder().hibernation(kind == "hibernated").build()?;
            runtime.run(|| measure(&kind, tasks))
        }
        Some(_) => Err(usage().into()),
        None => {
            println!("{tasks} tasks; each figure is for one");
            for kind in KINDS {
                let status =
                    Command::new(env::current_exe()?).args([&tasks.to_string(), kind]).status()?;
                if !status.success() {
                    return Err(format!("the {kind} run ended with {status}").into());
                }
            }
            Ok(())
        }
    }
}

fn measure(kind: &str, tasks: u32) -> Result<()> {
    let before = memory(&["VmRSS", "VmPTE"])?;
    let each = |bytes: u64| bytes.saturating_sub(before) / u64::from(tasks);

    let start = Instant::now();
    GATE.add(1);
    let spawned = (0..tasks).try_for_each(|_| spawn(kind == "copying"));
    STARTED.wait();
    let create = start.elapsed() / tasks;
    let started = greenlane::task::count() - 1;

    greenlane::sleep(PARKED_FOR);
    let (parked, peak) = (each(memory(&["VmRSS", "VmPTE"])?), each(memory(&["VmHWM", "VmPTE"])?));
    let (settled, settled_after) = settle()?;

    let start = Instant::now();
    GATE.done();
    ENDED.wait();
    let wake = start.elapsed() / tasks;
    spawned?;
    if started < tasks as usize {
        return Err(format!("only {started} tasks could get a stack").into());
    }

    greenlane::sleep(ENDED_FOR);
    let left = each(memory(&["VmRSS", "VmPTE"])?);
    println!(
        "{kind:<10}  parked {parked:>4} B  peak {peak:>4} B  afterwards {left:>3} B  \
         create {create:>8.2?}  wake {wake:>8.2?}"
    );
    if kind == "hibernated" {
        match Handle::current().metrics().hibernation {
            Hibernation::On => {
                println!("{:10}  parked {:>4} B after {settled_after:.1?}", "", each(settled))
            }
            otherwise => println!("{:10}  hibernation is {otherwise}", ""),
        }
    }
    Ok(())
}

/// Waits until memory has stopped falling. Returns it, and how long the tasks had been parked then.
fn settle() -> Result<(u64, Duration)> {
    const STEP: Duration = Duration::from_millis(250);
    let mut lowest = (memory(&["VmRSS", "VmPTE"])?, PARKED_FOR);
    loop {
        greenlane::sleep(STEP);
        match memory(&["VmRSS", "VmPTE"])? {
            bytes if bytes < lowest.0 => lowest = (bytes, lowest.1 + STEP),
            _ => return Ok(lowest),
        }
    }
}

/// Counts in a group until it is dropped, which it also is if its task cannot start.
struct Member(&'static WaitGroup);

impl Member {
    fn of(group: &'static WaitGroup) -> Self {
        group.add(1);
        Self(group)
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        self.0.done();
    }
}

fn spawn(copying: bool) -> Result<()> {
    let builder = task::Builder::new();
    // SAFETY: the task lends no local.
    let builder = if copying { unsafe { builder.copying_stack() } } else { builder };
    let (starting, running) = (Member::of(&STARTED), Member::of(&ENDED));
    builder.spawn(move || {
        drop(starting);
        GATE.wait();
        drop(running);
    })?;
    Ok(())
}

/// The sum of some of the sizes in `/proc/self/status`, in bytes.
fn memory(fields: &[&str]) -> Result<u64> {
    let status = fs::read_to_string("/proc/self/status")?;
    let wanted = status
        .lines()
        .filter_map(|line| line.split_once(':'))
        .filter(|(name, _)| fields.contains(name));
    wanted.map(|(_, size)| Ok(size.trim_end_matches("kB").trim().parse::<u64>()? << 10)).sum()
}
