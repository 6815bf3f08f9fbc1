//! The epoll instance, with the two descriptors by which a scheduler wakes its own pollers.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::event::{EventfdFlags, eventfd};
use rustix::io::Errno;
use rustix::time::{self, Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags};

use crate::record::Key;
use crate::{Direction, timespec};

/// Events taken per poll: half a local run queue, so that one batch does not overflow it.
const BATCH: usize = 128;

// No record's index comes near these.
const INTERRUPT: u64 = u64::MAX;
const ALARM: u64 = u64::MAX - 1;

/// Reported whether asked for or not, and the end of waiting in both directions.
const FAILED: EventFlags = EventFlags::HUP.union(EventFlags::ERR);
/// What a read may stop short at, though there is more to learn.
const BOUNDARY: EventFlags = FAILED.union(EventFlags::RDHUP).union(EventFlags::PRI);

/// The events that concern `direction`.
fn events(direction: Direction) -> EventFlags {
    match direction {
        Direction::Read => EventFlags::IN | BOUNDARY,
        Direction::Write => EventFlags::OUT | FAILED,
    }
}

/// Waits for descriptors, an interrupt or an alarm. Any number of threads may poll at once; each
/// event reaches one of them.
#[derive(Debug)]
pub struct Poller {
    /// Sources hold this weakly, so one that outlives the poller keeps nothing open.
    pub(crate) epoll: Arc<Epoll>,
    // Both are edge-triggered and never read: every write or expiry is a new edge.
    interrupt: OwnedFd,
    alarm: OwnedFd,
}

/// What a poll met besides ready descriptors.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Outcome {
    /// It took the wake-up sent by [`Poller::interrupt`].
    pub interrupted: bool,
    /// The time given to [`Poller::set_alarm`] has passed.
    pub alarm: bool,
}

impl Poller {
    /// Opens a poller, which takes three descriptors.
    pub fn new() -> io::Result<Self> {
        let descriptor = epoll::create(CreateFlags::CLOEXEC)?;
        let interrupt = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        let alarm = time::timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC)?;
        for (own, token) in [(&interrupt, INTERRUPT), (&alarm, ALARM)] {
            let flags = EventFlags::IN | EventFlags::ET;
            epoll::add(&descriptor, own, EventData::new_u64(token), flags)?;
        }
        let epoll = Arc::new(Epoll { descriptor, sources: AtomicUsize::new(0) });
        Ok(Self { epoll, interrupt, alarm })
    }

    /// Takes one batch of events and calls their wakers. With `block` it waits for the first
    /// event, or for a signal.
    pub fn poll(&self, block: bool) -> Outcome {
        let mut buffer = [MaybeUninit::uninit(); BATCH];
        let timeout = (!block).then_some(timespec(Duration::ZERO));
        let mut outcome = Outcome::default();
        let batch = match epoll::wait(&self.epoll.descriptor, &mut buffer, timeout.as_ref()) {
            Ok((batch, _)) => batch,
            Err(Errno::INTR) => return outcome,
            Err(error) => panic!("waiting on the poller's own epoll descriptor failed: {error}"),
        };
        for &epoll::Event { flags, data, .. } in &*batch {
            match data.u64() {
                INTERRUPT => outcome.interrupted = true,
                ALARM => outcome.alarm = true,
                key => {
                    for direction in [Direction::Read, Direction::Write] {
                        if flags.intersects(events(direction)) {
                            Key::from_bits(key).signal(direction, flags.intersects(BOUNDARY));
                        }
                    }
                }
            }
        }
        outcome
    }

    /// Makes one poll, current or next, report `interrupted`. Calls that no poll has yet seen
    /// count as one.
    pub fn interrupt(&self) {
        rustix::io::write(&self.interrupt, &1u64.to_ne_bytes())
            .expect("the poller's own eventfd takes 2^64 writes");
    }

    /// Replaces the alarm. One poll reports it, no sooner than `after` from now.
    pub fn set_alarm(&self, after: Duration) {
        // To the kernel, zero would mean no alarm.
        let it_value = timespec(after.max(Duration::from_nanos(1)));
        let once = Itimerspec { it_value, it_interval: timespec(Duration::ZERO) };
        time::timerfd_settime(&self.alarm, TimerfdTimerFlags::empty(), &once)
            .expect("the poller's own timerfd takes any valid time");
    }

    /// Whether any descriptor is registered, and so whether polling could wake anyone.
    #[inline]
    pub fn has_sources(&self) -> bool {
        // Relaxed: a hint, read again at every chance to poll.
        self.epoll.sources.load(Relaxed) != 0
    }
}

/// The part of a poller that sources join and leave.
#[derive(Debug)]
pub(crate) struct Epoll {
    descriptor: OwnedFd,
    /// Relaxed throughout: see `has_sources`.
    sources: AtomicUsize,
}

impl Epoll {
    /// Starts to watch one direction. If it is ready already, that counts as an event.
    pub(crate) fn add(&self, source: BorrowedFd<'_>, key: Key, first: Direction) -> io::Result<()> {
        let data = EventData::new_u64(key.to_bits());
        match epoll::add(&self.descriptor, source, data, events(first) | EventFlags::ET) {
            Err(Errno::NOSPC) => Err(io::Error::new(
                io::ErrorKind::QuotaExceeded,
                "too many descriptors are being watched; raise fs.epoll.max_user_watches",
            )),
            Err(Errno::EXIST) => Err(io::Error::new(
                io::ErrorKind::AlreadyExists,
                "another wrapper is waiting on this descriptor; share that one, or wrap a duplicate",
            )),
            result => {
                result?;
                self.sources.fetch_add(1, Relaxed);
                Ok(())
            }
        }
    }

    /// Watches both directions from now on.
    pub(crate) fn widen(&self, source: BorrowedFd<'_>, key: Key) -> io::Result<()> {
        let flags = events(Direction::Read) | events(Direction::Write) | EventFlags::ET;
        Ok(epoll::modify(&self.descriptor, source, EventData::new_u64(key.to_bits()), flags)?)
    }

    /// Closing is not enough: a duplicate of the descriptor would keep the events coming.
    pub(crate) fn remove(&self, source: BorrowedFd<'_>) {
        // This fails only if the descriptor is not there, which is the aim.
        let _ = epoll::delete(&self.descriptor, source);
        self.sources.fetch_sub(1, Relaxed);
    }
}
