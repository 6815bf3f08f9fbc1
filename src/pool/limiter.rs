//! A task for each job, and at most so many at once.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::{Mark, Patience, Refusal, Rejected};
use crate::sync::{AcquireTimeoutError, Permit, Semaphore, WaitGroup};
use crate::task::{self, JoinHandle};

/// Spawns tasks, at most a set number at once. Clones share the limit. See the [module](super) for an
/// example.
///
/// The tasks are like those of [`spawn`](crate::spawn): they inherit nothing, and run on if the limiter
/// is dropped.
#[derive(Clone)]
pub struct Limiter(Arc<Shared>);

static_assertions::assert_impl_all!(Limiter: Send, Sync);

struct Shared {
    limit: usize,
    slots: Semaphore,
    running: WaitGroup,
    mark: Mark,
}

/// Goes back when dropped, so also if its job panics or cannot start.
struct Slot(Arc<Shared>);

impl Slot {
    fn run<T>(self, job: impl FnOnce() -> T) -> T {
        self.0.mark.wear(job)
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        // In this order, whoever has waited for the jobs finds their slots free.
        self.0.slots.add_permits(1);
        self.0.running.done();
    }
}

impl Limiter {
    /// A limiter that runs `limit` tasks at once.
    ///
    /// # Panics
    /// If `limit` is zero.
    #[track_caller]
    pub fn new(limit: usize) -> Self {
        assert!(limit > 0, "the limit of a `Limiter` must be at least 1");
        let (slots, running) = (Semaphore::new(limit), WaitGroup::new());
        Self(Arc::new(Shared { limit, slots, running, mark: Mark::new() }))
    }

    /// Waits for a slot, and starts `job` in it.
    ///
    /// # Errors
    /// Hands the job back if it would have to wait, and the caller is cancelled or is itself one of
    /// this limiter's jobs.
    ///
    /// # Panics
    /// As [`spawn`](crate::spawn).
    #[track_caller]
    pub fn spawn<F, T>(&self, job: F) -> Result<JoinHandle<T>, Rejected<F>>
    where
        F: FnOnce() -> T + Send + 'static,
        T: Send + 'static,
    {
        self.submit(job, Patience::Endless)
    }

    /// As [`spawn`](Self::spawn), if a slot is free now.
    #[track_caller]
    pub fn try_spawn<F, T>(&self, job: F) -> Result<JoinHandle<T>, Rejected<F>>
    where
        F: FnOnce() -> T + Send + 'static,
        T: Send + 'static,
    {
        self.submit(job, Patience::None)
    }

    /// As [`spawn`](Self::spawn), waiting at most `timeout` for a slot. The job may take longer.
    #[track_caller]
    pub fn spawn_timeout<F, T>(
        &self,
        job: F,
        timeout: Duration,
    ) -> Result<JoinHandle<T>, Rejected<F>>
    where
        F: FnOnce() -> T + Send + 'static,
        T: Send + 'static,
    {
        self.submit(job, Patience::lasting(timeout))
    }

    #[track_caller]
    fn submit<F, T>(&self, job: F, patience: Patience) -> Result<JoinHandle<T>, Rejected<F>>
    where
        F: FnOnce() -> T + Send + 'static,
        T: Send + 'static,
    {
        match self.permit(patience) {
            Ok(permit) => permit.forget(),
            Err(cause) => return Err(Rejected { job, cause }),
        }
        self.0.running.add(1);
        let slot = Slot(self.0.clone());
        Ok(task::spawn(move || slot.run(job)))
    }

    fn permit(&self, patience: Patience) -> Result<Permit<'_>, Refusal> {
        let slots = &self.0.slots;
        if let Some(permit) = slots.try_acquire() {
            return Ok(permit);
        }
        let Some(deadline) = patience.deadline(self.0.mark)? else { return Ok(slots.acquire()?) };
        slots.acquire_deadline(deadline).map_err(|error| match error {
            AcquireTimeoutError::Timeout => Refusal::Timeout,
            AcquireTimeoutError::Cancelled(cause) => cause.into(),
        })
    }

    /// Waits until no job is running. Cancelling the caller does not end the wait.
    ///
    /// # Panics
    /// If the caller is one of the jobs.
    #[track_caller]
    pub fn wait(&self) {
        assert!(!self.0.mark.is_on_caller(), "a job cannot wait for its own `Limiter`");
        self.0.running.wait();
    }

    /// How many tasks may run at once.
    pub fn limit(&self) -> usize {
        self.0.limit
    }

    /// How many slots are taken.
    pub fn running(&self) -> usize {
        self.0.limit - self.0.slots.available_permits()
    }
}

impl fmt::Debug for Limiter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (limit, running) = (self.limit(), self.running());
        f.debug_struct("Limiter").field("limit", &limit).field("running", &running).finish()
    }
}
