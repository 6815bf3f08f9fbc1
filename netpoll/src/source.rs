//! A descriptor and its registrations, one for each poller on which somebody has waited for it.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError, Weak};

use crate::poller::Epoll;
use crate::record::Lease;
use crate::{Direction, Poller, Readiness};

/// Owns a descriptor, and takes it out of every poller before letting it close.
#[derive(Debug)]
pub struct Source<F> {
    // The registrations come first so that they are dropped first.
    /// Nearly every descriptor meets one poller only, and finds it here without a lock.
    first: OnceLock<Registration>,
    /// Its lock also orders all changes of registration.
    others: Mutex<Vec<Registration>>,
    io: F,
}

impl<F> Source<F> {
    /// Wraps `io`, without a system call.
    pub const fn new(io: F) -> Self {
        Self { first: OnceLock::new(), others: Mutex::new(Vec::new()), io }
    }

    /// The wrapped value.
    #[inline]
    pub fn get_ref(&self) -> &F {
        &self.io
    }

    /// Leaves every poller and gives the value back.
    pub fn into_inner(self) -> F {
        self.io
    }

    /// The readiness that `poller` keeps for `direction`, if it has been asked to.
    #[inline]
    pub fn readiness(&self, poller: &Poller, direction: Direction) -> Option<&Readiness> {
        let first = self.first.get()?;
        if first.is_with(poller) {
            return first.readiness(direction);
        }
        self.others().iter().find(|other| other.is_with(poller))?.readiness(direction)
    }

    fn others(&self) -> MutexGuard<'_, Vec<Registration>> {
        self.others.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<F: AsFd> Source<F> {
    /// Has `poller` watch `direction`, if it does not yet.
    ///
    /// Directions are watched only on request, because Unix and datagram sockets announce room to
    /// write after every message.
    pub fn register(&self, poller: &Poller, direction: Direction) -> io::Result<&Readiness> {
        let descriptor = self.io.as_fd();
        let mut others = self.others();
        others.retain(|other| other.epoll.strong_count() > 0);

        if let Some(known) =
            self.first.get().into_iter().chain(&*others).find(|r| r.is_with(poller))
        {
            if known.readiness(direction).is_none() {
                poller.epoll.widen(descriptor, known.lease.key())?;
                known.watches_both.store(true, Relaxed);
            }
            return Ok(known.lease.readiness(direction));
        }

        let lease = Lease::new();
        poller.epoll.add(descriptor, lease.key(), direction)?;
        let readiness = lease.readiness(direction);
        let registration = Registration {
            epoll: Arc::downgrade(&poller.epoll),
            lease,
            descriptor: descriptor.as_raw_fd(),
            first_direction: direction,
            watches_both: AtomicBool::new(false),
        };
        others.extend(self.first.set(registration).err());
        Ok(readiness)
    }
}

#[derive(Debug)]
struct Registration {
    epoll: Weak<Epoll>,
    lease: Lease,
    descriptor: RawFd,
    first_direction: Direction,
    /// Relaxed: it guards no memory, and whoever reads a stale `false` asks again under the lock.
    watches_both: AtomicBool,
}

impl Registration {
    /// The weak reference keeps the address from being reused by a later poller.
    #[inline]
    fn is_with(&self, poller: &Poller) -> bool {
        self.epoll.as_ptr() == Arc::as_ptr(&poller.epoll)
    }

    #[inline]
    fn readiness(&self, direction: Direction) -> Option<&'static Readiness> {
        (direction == self.first_direction || self.watches_both.load(Relaxed))
            .then(|| self.lease.readiness(direction))
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        if let Some(epoll) = self.epoll.upgrade() {
            // SAFETY: the source lent this descriptor, never gives mutable access to its owner,
            // and drops its registrations before the owner can close it.
            epoll.remove(unsafe { BorrowedFd::borrow_raw(self.descriptor) });
        }
    }
}
