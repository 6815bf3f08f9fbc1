//! The counting semaphore.

use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{fmt, mem};

use greenlane_sched::{Reason, cooperate, deadline_after};

use crate::cancel::Cancelled;
use crate::primitive::const_fn;
use crate::wait::{Cancellable, GaveUp, Guard, Locked, WaitList, Wakes, block};

/// A stock of permits, handed out in order of arrival: a large request is never overtaken by small ones.
///
/// A wait fails if the caller is [cancelled](crate::cancel), and then takes no permit.
///
/// ```
/// use greenlane::sync::Semaphore;
///
/// let connections = Semaphore::new(1);
/// let permit = connections.acquire()?;
/// assert!(connections.try_acquire().is_none());
/// drop(permit);
/// assert_eq!(connections.available_permits(), 1);
/// # Ok::<(), greenlane::cancel::Cancelled>(())
/// ```
pub struct Semaphore {
    stock: Locked<Stock>,
}

struct Stock {
    available: usize,
    /// Each waiter's payload is the number of permits that it wants.
    waiters: WaitList<usize>,
}

impl Stock {
    fn try_take(&mut self, count: usize) -> bool {
        let possible = count == 0 || (count <= self.available && !self.waiters.has_queue());
        if possible {
            self.available -= count;
        }
        possible
    }
}

/// Serves waiters from the front for as long as the permits last, and unlocks.
fn serve(mut stock: Guard<'_, Stock>) {
    let mut wakes = Wakes::default();
    while let Some(key) = stock.waiters.front().filter(|&key| stock.waiters[key] <= stock.available)
    {
        if stock.waiters.wake(key, &mut wakes) {
            stock.available -= stock.waiters.remove(key);
        }
    }
    drop(stock);
}

/// The error of a wait for permits with a time limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum AcquireTimeoutError {
    /// The permits did not come in time.
    #[error("timed out waiting for a permit")]
    Timeout,
    /// The caller was cancelled.
    #[error(transparent)]
    Cancelled(#[from] Cancelled),
}

impl Semaphore {
    const_fn! {
        /// A semaphore with `permits` available.
        pub fn new(permits: usize) -> Self {
            Self { stock: Locked::new(Stock { available: permits, waiters: WaitList::new() }) }
        }
    }

    /// Waits for a permit.
    pub fn acquire(&self) -> Result<Permit<'_>, Cancelled> {
        self.acquire_many(1)
    }

    /// Waits for `count` permits, and takes them all at once.
    pub fn acquire_many(&self, count: usize) -> Result<Permit<'_>, Cancelled> {
        self.acquire_by(count, None).map_err(|error| match error {
            AcquireTimeoutError::Cancelled(cause) => cause,
            AcquireTimeoutError::Timeout => {
                unreachable!("a wait without a deadline cannot time out")
            }
        })
    }

    /// As [`acquire`](Self::acquire), waiting for at most `timeout`.
    pub fn acquire_timeout(&self, timeout: Duration) -> Result<Permit<'_>, AcquireTimeoutError> {
        self.acquire_by(1, deadline_after(timeout))
    }

    /// As [`acquire`](Self::acquire), waiting until `deadline` at most.
    pub fn acquire_deadline(&self, deadline: Instant) -> Result<Permit<'_>, AcquireTimeoutError> {
        self.acquire_by(1, Some(deadline))
    }

    /// Takes a permit if one is available and nobody is waiting.
    pub fn try_acquire(&self) -> Option<Permit<'_>> {
        self.try_acquire_many(1)
    }

    /// Takes `count` permits if they are available and nobody is waiting.
    pub fn try_acquire_many(&self, count: usize) -> Option<Permit<'_>> {
        let taken = self.stock.lock().try_take(count);
        taken.then(|| Permit { semaphore: self, count })
    }

    /// As [`acquire`](Self::acquire), for a permit that can move into a spawned task.
    pub fn acquire_owned(self: &Arc<Self>) -> Result<OwnedPermit, Cancelled> {
        self.acquire().map(|permit| self.own(permit))
    }

    /// As [`try_acquire`](Self::try_acquire), for a permit that can move into a spawned task.
    pub fn try_acquire_owned(self: &Arc<Self>) -> Option<OwnedPermit> {
        self.try_acquire().map(|permit| self.own(permit))
    }

    fn own(self: &Arc<Self>, permit: Permit<'_>) -> OwnedPermit {
        permit.forget();
        OwnedPermit { semaphore: Some(self.clone()) }
    }

    /// Adds `count` permits.
    ///
    /// # Panics
    ///
    /// Panics if more than `usize::MAX` would be available.
    #[track_caller]
    pub fn add_permits(&self, count: usize) {
        let mut stock = self.stock.lock();
        let Some(available) = stock.available.checked_add(count) else {
            drop(stock);
            panic!("the permits of a `Semaphore` overflowed");
        };
        stock.available = available;
        if stock.waiters.has_queue() {
            serve(stock);
        }
    }

    /// The number of permits that nobody holds.
    pub fn available_permits(&self) -> usize {
        self.stock.lock().available
    }

    fn acquire_by(
        &self,
        count: usize,
        deadline: Option<Instant>,
    ) -> Result<Permit<'_>, AcquireTimeoutError> {
        cooperate();
        let mut stock = self.stock.lock();
        if !stock.try_take(count) {
            let (wait, key) = stock.waiters.join(count);
            drop(stock);
            if let Err(why) = block(&wait, Reason::Semaphore, deadline, Cancellable::Yes) {
                let mut stock = self.stock.lock();
                stock.waiters.remove(key);
                // This request may have been holding back smaller ones.
                serve(stock);
                return Err(match why {
                    GaveUp::Timeout => AcquireTimeoutError::Timeout,
                    GaveUp::Cancelled(cause) => cause.into(),
                });
            }
        }
        Ok(Permit { semaphore: self, count })
    }
}

impl fmt::Debug for Semaphore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Semaphore")
            .field("available", &self.available_permits())
            .finish_non_exhaustive()
    }
}

/// Permits of a [`Semaphore`], which go back to it when this is dropped.
#[derive(Debug)]
#[must_use = "the permits go back at once unless this is kept"]
pub struct Permit<'a> {
    semaphore: &'a Semaphore,
    count: usize,
}

impl Permit<'_> {
    /// Keeps the permits from ever going back.
    pub fn forget(self) {
        mem::forget(self);
    }
}

impl Drop for Permit<'_> {
    fn drop(&mut self) {
        self.semaphore.add_permits(self.count);
    }
}

/// One permit that keeps its [`Semaphore`] alive, and goes back to it when dropped.
#[derive(Debug)]
#[must_use = "the permit goes back at once unless this is kept"]
pub struct OwnedPermit {
    /// `None` once forgotten.
    semaphore: Option<Arc<Semaphore>>,
}

impl OwnedPermit {
    /// Keeps the permit from ever going back.
    pub fn forget(mut self) {
        self.semaphore = None;
    }
}

impl Drop for OwnedPermit {
    fn drop(&mut self) {
        if let Some(semaphore) = &self.semaphore {
            semaphore.add_permits(1);
        }
    }
}
