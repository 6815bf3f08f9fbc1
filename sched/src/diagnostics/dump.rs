//! What a dump holds, and how it reads.

use std::collections::HashMap;
use std::fmt;
use std::panic::Location;
use std::path::PathBuf;
use std::time::Duration;

use crate::park::Reason;
use crate::task::{TaskId, write_label};

/// The text names this many tasks of a group. The structure has them all.
const NAMED: usize = 8;

/// A runtime's tasks, grouped by what they are doing. Print it, or go through its fields.
///
/// The runtime goes on while a dump is taken, so each task is seen at a moment of its own. Every task
/// that is alive throughout appears exactly once.
#[derive(Clone)]
#[non_exhaustive]
pub struct Dump {
    /// Running tasks first, and then the largest group first.
    pub groups: Vec<TaskGroup>,
    /// Each lists tasks that wait for a mutex that the next one holds, and the last for the first's.
    pub lock_cycles: Vec<Vec<TaskId>>,
}

/// Tasks with the same state, spawn site and backtrace.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TaskGroup {
    /// What they are doing.
    pub state: TaskState,
    /// Where they were spawned.
    pub spawn_site: &'static Location<'static>,
    /// Innermost call first, without the scheduler's own frames. It is empty for tasks that have not
    /// started, and for those that are on a CPU, other than the one that took the dump.
    pub backtrace: Vec<Frame>,
    /// Whoever has waited longest first.
    pub tasks: Vec<TaskSnapshot>,
}

/// What sets one task of a [`TaskGroup`] apart.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TaskSnapshot {
    /// The task's id.
    pub id: TaskId,
    /// Its name, if it has one.
    pub name: Option<String>,
    /// How long ago it last ran, to within a few milliseconds. `None` if it is running, or never has.
    pub waiting: Option<Duration>,
    /// The task or thread that holds the mutex or the lane that it is waiting for.
    pub blocked_by: Option<TaskId>,
}

/// What a task is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum TaskState {
    /// It has a worker thread, which is on a CPU or waiting for one.
    Running,
    /// It has a worker thread, which is asleep in the kernel.
    InSystemCall,
    /// It is waiting for a processor.
    Runnable,
    /// It could run, but a lane-mate has their shared lane.
    AwaitingLane,
    /// It is waiting for something to wake it.
    Parked(Reason),
    /// It is waiting for a processor, and has never run.
    NotStarted,
}

/// One call in a backtrace. What is known of it depends on the program's debug information.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Frame {
    /// The return address. Inlined calls share it.
    pub address: usize,
    /// The function's name.
    pub function: Option<String>,
    /// Its source file.
    pub file: Option<PathBuf>,
    /// The line that it is at.
    pub line: Option<u32>,
}

static_assertions::assert_impl_all!(Dump: Send, Sync);

impl Dump {
    /// Every task, with its group.
    pub fn tasks(&self) -> impl Iterator<Item = (&TaskSnapshot, &TaskGroup)> {
        self.groups.iter().flat_map(|group| group.tasks.iter().map(move |task| (task, group)))
    }

    /// How many tasks there are.
    pub fn task_count(&self) -> usize {
        self.groups.iter().map(|group| group.tasks.len()).sum()
    }

    fn write_cycles(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let waiters = self.tasks().filter(|(task, _)| task.blocked_by.is_some());
        let names: HashMap<_, _> =
            waiters.map(|(task, _)| (task.id, task.name.as_deref())).collect();
        for cycle in &self.lock_cycles {
            f.write_str("\nlock cycle: ")?;
            for (position, &id) in cycle.iter().chain(cycle.first()).enumerate() {
                f.write_str(if position == 0 { "" } else { " -> " })?;
                write_label(f, id, names.get(&id).copied().flatten())?;
            }
            writeln!(f)?;
        }
        Ok(())
    }
}

impl fmt::Display for Dump {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{} task(s) in {} group(s)", self.task_count(), self.groups.len())?;
        self.write_cycles(f)?;
        self.groups.iter().try_for_each(|group| write!(f, "\n{group}"))
    }
}

/// The same as `Display`, so that `unwrap` and `dbg!` stay readable with a million tasks.
impl fmt::Debug for Dump {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl fmt::Display for TaskGroup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { state, spawn_site, backtrace, tasks } = self;
        writeln!(f, "{} task(s) {state}, spawned at {spawn_site}", tasks.len())?;
        tasks.iter().take(NAMED).try_for_each(|task| writeln!(f, "  {task}"))?;
        if tasks.len() > NAMED {
            writeln!(f, "  and {} more", tasks.len() - NAMED)?;
        }
        backtrace.iter().try_for_each(|frame| writeln!(f, "      {frame}"))
    }
}

impl fmt::Display for TaskSnapshot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_label(f, self.id, self.name.as_deref())?;
        if let Some(waiting) = self.waiting {
            write!(f, ", for {waiting:?}")?;
        }
        self.blocked_by.map_or(Ok(()), |holder| write!(f, ", behind task {holder}"))
    }
}

impl fmt::Display for TaskState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Running => f.write_str("running"),
            Self::InSystemCall => f.write_str("in a system call"),
            Self::Runnable => f.write_str("runnable"),
            Self::AwaitingLane => f.write_str("waiting for a shared lane"),
            Self::Parked(reason) => write!(f, "parked on {reason}"),
            Self::NotStarted => f.write_str("not started"),
        }
    }
}

impl fmt::Display for Frame {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.function {
            Some(function) => f.write_str(function)?,
            None => write!(f, "{:#x}", self.address)?,
        }
        if let Some(file) = &self.file {
            write!(f, " at {}", file.display())?;
        }
        self.line.map_or(Ok(()), |line| write!(f, ":{line}"))
    }
}
