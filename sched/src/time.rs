//! The clock that deadlines are measured on.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

/// Nanoseconds on a runtime's [`Clock`]: an instant that fits an atomic.
pub(crate) type Nanos = u64;

/// The time that never comes.
pub(crate) const NEVER: Nanos = Nanos::MAX;

pub(crate) const fn nanos(duration: Duration) -> Nanos {
    let nanos = duration.as_nanos();
    if nanos < NEVER as u128 { nanos as Nanos } else { NEVER }
}

/// A time in milliseconds, which wraps after 49 days.
#[inline]
pub(crate) fn millis(time: Nanos) -> u32 {
    (time / 1_000_000) as u32
}

pub(crate) struct Clock {
    origin: Instant,
    /// A test runtime's time. Relaxed: its one worker moves it, and others read it only for reports.
    virtual_now: Option<AtomicU64>,
}

impl Clock {
    pub(crate) fn new(is_virtual: bool) -> Self {
        Self { origin: Instant::now(), virtual_now: is_virtual.then(AtomicU64::default) }
    }

    #[inline]
    pub(crate) fn is_virtual(&self) -> bool {
        self.virtual_now.is_some()
    }

    /// Moves a virtual clock, never backwards.
    pub(crate) fn advance_to(&self, time: Nanos) {
        self.virtual_now.as_ref().expect("the clock is virtual").fetch_max(time, Relaxed);
    }

    #[inline]
    pub(crate) fn now(&self) -> Nanos {
        self.virtual_now.as_ref().map_or_else(|| self.at(Instant::now()), |now| now.load(Relaxed))
    }

    pub(crate) fn spin_until(&self, time: Nanos) {
        while self.now() < time {
            std::hint::spin_loop();
        }
    }

    #[inline]
    pub(crate) fn at(&self, instant: Instant) -> Nanos {
        nanos(instant.saturating_duration_since(self.origin))
    }
}

/// The current time, on the clock that [`park`](crate::park()) uses: the real one, except in
/// a task of a test runtime.
#[inline]
pub fn now() -> Instant {
    crate::with_runtime(|runtime| match runtime.map(|runtime| &runtime.clock) {
        Some(clock) if clock.is_virtual() => clock.origin + Duration::from_nanos(clock.now()),
        _ => Instant::now(),
    })
}

/// When `timeout` will have passed, or `None` if that is too far off to represent.
#[inline]
pub fn deadline_after(timeout: Duration) -> Option<Instant> {
    now().checked_add(timeout)
}

/// Whether `deadline` has come. `None` never does, and costs no look at the clock.
#[inline]
pub fn has_passed(deadline: Option<Instant>) -> bool {
    deadline.is_some_and(|deadline| now() >= deadline)
}
