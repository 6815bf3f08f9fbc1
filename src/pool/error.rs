//! Why a job gave no result.

use std::fmt;

use thiserror::Error;

use crate::cancel::Cancelled;
use crate::task::JoinError;

/// Why a job was not run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Error)]
#[non_exhaustive]
pub enum Refusal {
    /// Every slot is taken, and the caller would not wait.
    #[error("every slot is taken")]
    Full,
    /// No slot came free in time.
    #[error("timed out waiting for a slot")]
    Timeout,
    /// The caller was cancelled.
    #[error(transparent)]
    Cancelled(#[from] Cancelled),
    /// Every slot is taken, and the caller runs in one of them, so a wait without a timeout might never
    /// end. It can do the job itself instead.
    #[error("every slot is taken, one of them by the caller, so waiting could deadlock")]
    Reentrant,
    /// The pool is closed, or its runtime has shut down.
    #[error("the pool is closed")]
    Closed,
    /// An earlier job panicked, and so did making the worker's state anew. The next job tries again.
    #[error("making a worker's state anew panicked")]
    WorkerFailed,
}

/// A job that was not run, handed back.
#[derive(Clone, Copy, PartialEq, Eq, Error)]
#[error("the job was not run: {cause}")]
pub struct Rejected<J> {
    /// The job, untouched.
    pub job: J,
    /// Why it was not run.
    pub cause: Refusal,
}

impl<J> fmt::Debug for Rejected<J> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Rejected").field("cause", &self.cause).finish_non_exhaustive()
    }
}

/// Why a [`Pool`](super::Pool) gave no output for a job.
#[derive(Error)]
pub enum ProcessError<J> {
    /// The job was not run.
    #[error(transparent)]
    Rejected(Rejected<J>),
    /// The job began, and its time ran out or its caller was cancelled. The job has been cancelled in
    /// turn, and keeps its worker until it returns.
    #[error("the job was {0}")]
    Interrupted(Cancelled),
    /// The job panicked.
    #[error(transparent)]
    Panicked(JoinError),
}

impl<J> ProcessError<J> {
    pub(super) fn rejected(job: J, cause: Refusal) -> Self {
        Self::Rejected(Rejected { job, cause })
    }
}

impl<J> fmt::Debug for ProcessError<J> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Rejected(rejected) => rejected.fmt(f),
            Self::Interrupted(cause) => f.debug_tuple("Interrupted").field(cause).finish(),
            Self::Panicked(error) => f.debug_tuple("Panicked").field(error).finish(),
        }
    }
}
