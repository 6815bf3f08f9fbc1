//! Cancellation: tokens, deadlines and shields.
//!
//! Code runs in a *scope*, which is cancelled when its task is (`JoinHandle::cancel`, or a runtime
//! that shuts down), when a [`Token`] that it [runs under](Token::run) is, or when the deadline of an
//! enclosing [`with_timeout`] passes. Cancelling never unwinds or stops a task. It only makes *waiting*
//! fail, and loses no message or permit in doing so; an operation that need not wait still succeeds.
//! The exceptions take on new work, and fail at once: reads, `accept` and `Pool::process`. A loop that
//! may never wait calls [`check`].
//!
//! | Fails when cancelled | Waits regardless |
//! |---|---|
//! | I/O, channels, `select!`, `Semaphore`, [`sleep`] | `Mutex`, `RwLock`, `Condvar`, `Barrier`, `Once`, `WaitGroup`, `greenlane::sleep` |
//!
//! ```
//! use std::time::Duration;
//! use greenlane::cancel::{self, Cancelled, Token};
//! use greenlane::chan;
//!
//! let (_sender, receiver) = chan::bounded::<u32>(1);
//! let error = cancel::with_timeout(Duration::from_millis(1), || receiver.recv()).unwrap_err();
//! assert_eq!(error.cancelled(), Some(Cancelled::DeadlineExceeded));
//!
//! let token = Token::new();
//! let child = token.child();
//! let sleeper = greenlane::spawn(move || child.run(|| cancel::sleep(Duration::MAX)));
//! token.cancel();
//! assert_eq!(sleeper.join().unwrap(), Err(Cancelled::Requested));
//! ```

pub(crate) mod scope;
pub(crate) mod token;

use std::io;
use std::time::{Duration, Instant};

use greenlane_sched::{Reason, deadline_after};

use crate::raw;
use crate::wait::has_passed;
pub(crate) use scope::bound;
use scope::{Entered, Restriction};
pub use scope::{check, current, deadline};
pub use token::Token;

/// The error of an operation that was cancelled, and why it was.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, thiserror::Error)]
pub enum Cancelled {
    /// A token or the task was cancelled, or the runtime is shutting down.
    #[error("cancelled on request")]
    Requested,
    /// A deadline passed.
    #[error("cancelled because the deadline passed")]
    DeadlineExceeded,
}

impl From<Cancelled> for io::Error {
    /// Wraps the cause in an error of kind `TimedOut` or `Other`. It is never `Interrupted`, which
    /// `read_exact` and `write_all` would retry for ever.
    fn from(cancelled: Cancelled) -> Self {
        let kind = match cancelled {
            Cancelled::Requested => io::ErrorKind::Other,
            Cancelled::DeadlineExceeded => io::ErrorKind::TimedOut,
        };
        Self::new(kind, cancelled)
    }
}

/// Whether the caller is cancelled.
#[inline]
pub fn is_cancelled() -> bool {
    check().is_err()
}

/// Runs `f` in a scope that is cancelled after `timeout`, and returns what `f` does.
pub fn with_timeout<T>(timeout: Duration, f: impl FnOnce() -> T) -> T {
    let _scope = Entered::new(Restriction::Deadline(deadline_after(timeout)));
    f()
}

/// Runs `f` in a scope that is cancelled at `deadline`. An earlier enclosing deadline still holds.
pub fn with_deadline<T>(deadline: Instant, f: impl FnOnce() -> T) -> T {
    let _scope = Entered::new(Restriction::Deadline(Some(deadline)));
    f()
}

/// Runs `f` out of reach of every enclosing token and deadline and of the task's own cancellation,
/// so that clean-up can wait. Scopes entered inside `f` work as usual.
///
/// ```
/// use std::time::Duration;
/// use greenlane::cancel;
///
/// cancel::with_timeout(Duration::ZERO, || {
///     assert!(cancel::is_cancelled());
///     cancel::shield(|| assert!(!cancel::is_cancelled()));
/// });
/// ```
pub fn shield<T>(f: impl FnOnce() -> T) -> T {
    let _scope = Entered::new(Restriction::Shield);
    f()
}

/// Sleeps for `duration`, or fails as soon as the caller is cancelled.
pub fn sleep(duration: Duration) -> Result<(), Cancelled> {
    sleep_to(deadline_after(duration))
}

/// Sleeps until `deadline`, or fails as soon as the caller is cancelled.
pub fn sleep_until(deadline: Instant) -> Result<(), Cancelled> {
    sleep_to(Some(deadline))
}

fn sleep_to(deadline: Option<Instant>) -> Result<(), Cancelled> {
    loop {
        raw::park(Reason::Sleep, deadline)?;
        if has_passed(deadline) {
            // A late wake-up must not turn a sleep that outlasts its scope into a success.
            return match self::deadline() {
                Some(limit) if Some(limit) < deadline => check(),
                _ => Ok(()),
            };
        }
    }
}
