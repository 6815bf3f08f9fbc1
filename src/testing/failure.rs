//! How a test can fail.

use std::fmt;

use super::builder::SEED_VARIABLE;
use crate::diagnostics::Dump;
use crate::task::JoinError;

/// A failed run of a test runtime. Its message has the cause, the seed and the dump.
#[derive(thiserror::Error)]
#[non_exhaustive]
pub struct Failure {
    /// What went wrong.
    pub cause: Cause,
    /// The seed that replays it.
    pub seed: u64,
    /// The tasks at that moment. After a panic, those that then ignored cancellation.
    pub dump: Dump,
}

/// What went wrong in a test runtime.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Cause {
    /// Every task is parked, none has a deadline, and nothing outside has woken one.
    #[error("all tasks are blocked for good")]
    Deadlock,
    /// One task has kept the only worker for the whole of [`stall_limit`](super::Builder::stall_limit).
    #[error("a task has blocked or spun without letting the others run")]
    Stall,
    /// The main task returned, and others did not end when they were cancelled.
    #[error("tasks outlived the test, and ignored cancellation")]
    TasksLeft,
    /// The main task panicked, or could not start.
    #[error("{0}")]
    Panic(JoinError),
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}\nreplay with {SEED_VARIABLE}={}", self.cause, self.seed)?;
        if self.dump.groups.is_empty() { Ok(()) } else { write!(f, "\n\n{}", self.dump) }
    }
}

impl fmt::Debug for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
