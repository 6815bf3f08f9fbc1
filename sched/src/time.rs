//! The clock that deadlines are measured on.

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
}

impl Clock {
    pub(crate) fn new() -> Self {
        Self { origin: Instant::now() }
    }

    #[inline]
    pub(crate) fn now(&self) -> Nanos {
        self.at(Instant::now())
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

/// The current time, on the clock that [`park`](crate::park()) uses.
#[inline]
pub fn now() -> Instant {
    Instant::now()
}

/// When `timeout` will have passed, or `None` if that is too far off to represent.
#[inline]
pub fn deadline_after(timeout: Duration) -> Option<Instant> {
    now().checked_add(timeout)
}
