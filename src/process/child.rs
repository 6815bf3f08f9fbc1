//! A running child and its pipes.

use std::io::{self, ErrorKind};
use std::process::{self, ExitStatus, Output};

use greenlane_sync::cancel;
use rustix::process::{Pid, PidfdFlags, pidfd_open};

use super::capture::capture;
use crate::io::Polled;
use crate::io::macros::pipe_end;
use crate::io::wait::{Operation, with_backoff, would_block};

pipe_end! {
    /// The pipe to a child's standard input. Dropping it tells the child that there is no more.
    ChildStdin(process::ChildStdin): Write
}

pipe_end! {
    /// The pipe from a child's standard output.
    ChildStdout(process::ChildStdout): Read
}

pipe_end! {
    /// The pipe from a child's standard error.
    ChildStderr(process::ChildStderr): Read
}

/// A child process, as [`std::process::Child`] is. Dropping it neither kills nor reaps the child.
#[derive(Debug)]
pub struct Child {
    /// Its standard input, if that is piped.
    pub stdin: Option<ChildStdin>,
    /// Its standard output, if that is piped.
    pub stdout: Option<ChildStdout>,
    /// Its standard error, if that is piped.
    pub stderr: Option<ChildStderr>,
    process: process::Child,
}

impl Child {
    /// The child's process id.
    #[must_use]
    pub fn id(&self) -> u32 {
        self.process.id()
    }

    /// Sends `SIGKILL`, unless the child has been waited for.
    pub fn kill(&mut self) -> io::Result<()> {
        self.process.kill()
    }

    /// The child's status if it has ended.
    pub fn try_wait(&mut self) -> io::Result<Option<ExitStatus>> {
        self.process.try_wait()
    }

    /// Closes the child's input and waits for it to end. If that is cancelled, the child runs on.
    pub fn wait(&mut self) -> io::Result<ExitStatus> {
        self.stdin = None;
        let id = Pid::from_child(&self.process);
        let mut reap = || self.process.try_wait()?.ok_or(io::Error::from(ErrorKind::WouldBlock));
        let status = reap();
        if !would_block(&status) {
            return status;
        }
        // Until the child is reaped, its id cannot have gone to another process.
        match pidfd_open(id, PidfdFlags::empty()) {
            Ok(exit) => Polled::from_nonblocking(exit).perform(Operation::EXIT, |_| reap()),
            // Failing at the descriptor limit would leave a zombie.
            Err(_) => with_backoff(Operation::EXIT, None, reap),
        }
    }

    /// Closes the child's input, reads its piped outputs to their ends, and waits for it.
    ///
    /// If that is cancelled or fails, the child is killed and reaped, since nobody else could.
    pub fn wait_with_output(self) -> io::Result<Output> {
        self.finish(|child| {
            child.stdin = None;
            let pipes = [child.stdout.take().map(Into::into), child.stderr.take().map(Into::into)];
            let [stdout, stderr] = capture(pipes)?;
            Ok(Output { status: child.wait()?, stdout, stderr })
        })
    }

    /// Makes the last use of this handle, and leaves no child behind if that fails.
    pub(super) fn finish<T>(mut self, wait: fn(&mut Self) -> io::Result<T>) -> io::Result<T> {
        let result = wait(&mut self);
        // After ECHILD somebody else has reaped the child, and its id may be another's.
        if result.is_err() && self.try_wait().is_ok() && self.kill().is_ok() {
            cancel::shield(|| self.wait())?;
        }
        result
    }
}

impl From<process::Child> for Child {
    fn from(mut process: process::Child) -> Self {
        Self {
            stdin: process.stdin.take().map(Into::into),
            stdout: process.stdout.take().map(Into::into),
            stderr: process.stderr.take().map(Into::into),
            process,
        }
    }
}
