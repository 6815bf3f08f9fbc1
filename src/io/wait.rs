//! The readiness loop behind every descriptor, and the back-off for what epoll cannot announce.

use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, BorrowedFd};
use std::task::Waker;
use std::time::{Duration, Instant};

use greenlane_netpoll::{Direction, Doorbell, Readiness, Source, Tick, Waiter, wait_on_thread};
use greenlane_sched::{Reason, Task, cooperate, deadline_after, has_passed, now, with_current};
use greenlane_sync::{cancel, raw};

use crate::driver::with_poller;

/// The first pause of a back-off: about one wake-up of a sleeping thread.
const SHORTEST_PAUSE: Duration = Duration::from_micros(50);
/// The longest: too short for a person to notice, too long to show in a profile.
const LONGEST_PAUSE: Duration = Duration::from_millis(10);

/// Which way an operation moves data, and what a dump says of a task that waits in it.
#[derive(Clone, Copy)]
pub(crate) struct Operation {
    pub(super) direction: Direction,
    reason: Reason,
    /// Its `WouldBlock` says nothing of what another operation would find.
    is_selective: bool,
}

impl Operation {
    pub(crate) const READ: Self = Self::new(Direction::Read, Reason::Read);
    pub(crate) const WRITE: Self = Self::new(Direction::Write, Reason::Write);
    pub(crate) const ACCEPT: Self = Self::new(Direction::Read, Reason::Accept);
    pub(crate) const CONNECT: Self = Self::new(Direction::Write, Reason::Connect);
    pub(crate) const EXIT: Self = Self::new(Direction::Read, Reason::Process);
    pub(crate) const SIGNAL: Self = Self::new(Direction::Read, Reason::Signal);

    const fn new(direction: Direction, reason: Reason) -> Self {
        Self { direction, reason, is_selective: false }
    }

    pub(super) const fn selective(self) -> Self {
        Self { is_selective: true, ..self }
    }
}

/// What the current task's poller had seen of a descriptor just before an attempt.
#[derive(Clone, Copy, Default)]
pub(super) struct Observation<'a> {
    readiness: Option<&'a Readiness>,
    tick: Tick,
}

impl<'a> Observation<'a> {
    #[inline]
    fn of(readiness: Option<&'a Readiness>) -> Self {
        Self { readiness, tick: readiness.map(Readiness::tick).unwrap_or_default() }
    }

    #[inline]
    pub(super) fn is_drained(self) -> bool {
        self.readiness.is_some_and(|readiness| readiness.is_drained(self.tick))
    }

    #[inline]
    pub(super) fn mark_drained(self) {
        if let Some(readiness) = self.readiness {
            readiness.mark_drained(self.tick);
        }
    }
}

/// Repeats `attempt` until it gives anything but `WouldBlock`, which is also the result of a timeout.
///
/// If `is_futile` holds at the start, the first attempt is left out.
#[inline]
pub(super) fn until_ready<F: AsFd, T>(
    source: &Source<F>,
    Operation { direction, reason, is_selective }: Operation,
    timeout: Option<Duration>,
    is_futile: impl FnOnce(Observation<'_>) -> bool,
    mut attempt: impl FnMut(Observation<'_>) -> io::Result<T>,
) -> io::Result<T> {
    // Input that is not taken stays where it is, and a peer that never stops sending must not
    // outlast a cancellation. Output that fits goes out, so that a last flush loses nothing.
    if direction == Direction::Read {
        cancel::check()?;
    }
    let known = with_poller(|poller| source.readiness(poller, direction));
    let mut seen = Observation::of(known.flatten());
    if !is_futile(seen) {
        let result = attempt(seen);
        if !would_block(&result) {
            cooperate();
            return result;
        }
    }

    let deadline = timeout.and_then(deadline_after);
    let readiness = match seen.readiness {
        None => with_poller(|poller| source.register(poller, direction)).transpose()?,
        known => known,
    };
    let mut waiter =
        readiness.map(|it| if is_selective { it.selective_waiter() } else { it.waiter() });
    loop {
        match &mut waiter {
            Some(waiter) => park_task(waiter, seen.tick, reason, deadline)?,
            None => block_thread(source.get_ref().as_fd(), direction, deadline)?,
        }
        seen = Observation::of(readiness);
        let result = attempt(seen);
        if !would_block(&result) || has_passed(deadline) {
            return result;
        }
    }
}

#[inline]
fn park_task(
    waiter: &mut Waiter<'_>,
    seen: Tick,
    reason: Reason,
    deadline: Option<Instant>,
) -> io::Result<()> {
    if waiter.enlist(seen, with_current(Task::waker)) {
        raw::park(reason, deadline)?;
    } else {
        cooperate();
    }
    Ok(())
}

#[cold]
fn block_thread(
    descriptor: BorrowedFd<'_>,
    direction: Direction,
    deadline: Option<Instant>,
) -> io::Result<()> {
    // At the descriptor limit there is no doorbell, so look for cancellation now and then instead.
    let doorbell = Doorbell::of_this_thread().ok();
    let patience = doorbell.is_none().then_some(LONGEST_PAUSE);
    let _watch = doorbell.clone().map(|doorbell| raw::watch(&Waker::from(doorbell)));
    cancel::check()?;

    let deadlines = deadline.into_iter().chain(cancel::deadline());
    let timeout = deadlines.map(|due| due.saturating_duration_since(now())).chain(patience).min();
    wait_on_thread(descriptor, direction, timeout, doorbell.as_deref())
}

/// As [`until_ready`], for conditions that raise no event: it tries again after ever longer pauses.
pub(crate) fn with_backoff<T>(
    operation: Operation,
    timeout: Option<Duration>,
    mut attempt: impl FnMut() -> io::Result<T>,
) -> io::Result<T> {
    cooperate();
    let deadline = timeout.and_then(deadline_after);
    let mut pause = SHORTEST_PAUSE;
    loop {
        let result = attempt();
        if !would_block(&result) || has_passed(deadline) {
            return result;
        }
        raw::park(operation.reason, deadline_after(pause).into_iter().chain(deadline).min())?;
        pause = LONGEST_PAUSE.min(pause * 2);
    }
}

/// Refuses a timeout of zero, as std does.
pub(crate) fn nonzero(timeout: Duration) -> io::Result<Duration> {
    if timeout.is_zero() {
        return Err(io::Error::new(ErrorKind::InvalidInput, "a timeout must be longer than zero"));
    }
    Ok(timeout)
}

#[inline]
pub(crate) fn would_block<T>(result: &io::Result<T>) -> bool {
    matches!(result, Err(error) if error.kind() == ErrorKind::WouldBlock)
}
