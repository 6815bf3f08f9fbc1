//! A child's failure goes to whoever joins it, or else to the scope's owner.

use std::mem;
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use crate::sync::Mutex;
use crate::task::JoinError;

/// What a child leaves for its handle.
pub(super) type Outcome<'scope, T> = Result<T, Failure<'scope>>;

#[derive(Default)]
pub(super) struct Failures {
    /// Children that failed with nobody told. `Relaxed`, as it is read only after they have all ended.
    unclaimed: AtomicUsize,
    /// The first failure whose handle was dropped.
    abandoned: Mutex<Option<JoinError>>,
}

impl Failures {
    pub(super) fn attempt(&self) -> Attempt<'_> {
        Attempt(self)
    }

    fn failure(&self, error: JoinError) -> Failure<'_> {
        Failure { error: Some(error), failures: self }
    }

    /// Treats the error of a child that could not start like any other's.
    pub(super) fn flatten<'scope, T>(
        &'scope self,
        joined: Result<Outcome<'scope, T>, JoinError>,
    ) -> Outcome<'scope, T> {
        joined.unwrap_or_else(|error| Err(self.failure(error)))
    }

    /// Notes that one failure has been returned as an error.
    pub(super) fn claim(&self) {
        self.unclaimed.fetch_sub(1, Relaxed);
    }

    /// Panics if any failure is unclaimed.
    #[track_caller]
    pub(super) fn raise(&self) {
        if self.unclaimed.load(Relaxed) > 0 {
            let abandoned = self.abandoned.lock().take();
            match abandoned {
                Some(error) if error.is_panic() => panic::resume_unwind(error.into_panic()),
                Some(error) => panic!("a scope failed: {error}"),
                // The scheduler or the panic hook has printed the cause.
                None => panic!("a scoped task could not start, or panicked with its handle leaked"),
            }
        }
    }
}

/// Counts as a failure when dropped, so also for a child that never runs.
pub(super) struct Attempt<'scope>(&'scope Failures);

impl<'scope> Attempt<'scope> {
    pub(super) fn run<T>(self, f: impl FnOnce() -> T) -> Outcome<'scope, T> {
        let value = panic::catch_unwind(AssertUnwindSafe(f))
            .map_err(|payload| self.0.failure(JoinError::panicked(payload)))?;
        mem::forget(self);
        Ok(value)
    }
}

impl Drop for Attempt<'_> {
    fn drop(&mut self) {
        self.0.unclaimed.fetch_add(1, Relaxed);
    }
}

/// Why a child gave no result. It falls to the scope when dropped.
pub(super) struct Failure<'scope> {
    /// `None` once claimed.
    error: Option<JoinError>,
    failures: &'scope Failures,
}

impl Failure<'_> {
    pub(super) fn claim(mut self) -> JoinError {
        self.failures.claim();
        self.error.take().expect("a failure is claimed once")
    }
}

impl Drop for Failure<'_> {
    fn drop(&mut self) {
        let mut abandoned = self.failures.abandoned.lock();
        if abandoned.is_none() {
            *abandoned = self.error.take();
        }
    }
}
