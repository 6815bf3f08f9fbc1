//! The clock, and timers that can be reset.
//!
//! A timer is only a deadline that its receivers compare with the clock. No thread or task stands
//! behind it and nothing is buffered, so a tick from before a reset or stop is never seen after it.
//!
//! ```
//! use std::time::Duration;
//! use greenlane::time::Timer;
//! use greenlane::{chan, select};
//!
//! let (sender, requests) = chan::unbounded();
//! sender.send("ping").unwrap();
//! let idle = Timer::new(Duration::from_secs(60));
//! loop {
//!     select! {
//!         recv(requests) -> _ => { idle.reset(Duration::from_millis(1)); }
//!         recv(idle) -> _ => break,
//!     }
//! }
//! ```

use std::ops::Deref;
use std::sync::Arc;
use std::time::{Duration, Instant};

pub use greenlane_sched::now;
use greenlane_sched::{Reason, deadline_after, park};

use crate::chan::Receiver;
use crate::chan::alarm::{Alarm, Schedule};

/// Sleeps until `deadline`, and never less. [`cancel::sleep_until`](crate::cancel::sleep_until) is
/// the form that cancellation ends.
pub fn sleep_until(deadline: Instant) {
    while now() < deadline {
        park(Reason::Sleep, Some(deadline));
    }
}

/// Delivers one message, the instant at which it was due. It derefs to its [`Receiver`].
///
/// Dropping the timer leaves it running for clones of the receiver.
#[derive(Debug)]
pub struct Timer {
    alarm: Arc<Alarm>,
    receiver: Receiver<Instant>,
}

impl Timer {
    /// A timer that is due after `duration`.
    pub fn new(duration: Duration) -> Self {
        Self::with(Schedule::once(deadline_after(duration)))
    }

    /// A timer that is due at `deadline`.
    pub fn at(deadline: Instant) -> Self {
        Self::with(Schedule::once(Some(deadline)))
    }

    fn with(schedule: Schedule) -> Self {
        let alarm = Alarm::new(schedule);
        Self { receiver: Receiver::from_source(alarm.clone()), alarm }
    }

    /// Makes the timer due after `duration` instead, also for those who already wait on it.
    /// Returns whether that replaced a message which had not been received.
    pub fn reset(&self, duration: Duration) -> bool {
        self.alarm.replace(Schedule::once(deadline_after(duration)))
    }

    /// As [`reset`](Self::reset), to an instant.
    pub fn reset_at(&self, deadline: Instant) -> bool {
        self.alarm.replace(Schedule::once(Some(deadline)))
    }

    /// Delivers nothing until the next reset. Returns whether that withdrew a message which had not
    /// been received.
    pub fn stop(&self) -> bool {
        self.alarm.replace(Schedule::STOPPED)
    }
}

impl Deref for Timer {
    type Target = Receiver<Instant>;

    fn deref(&self) -> &Receiver<Instant> {
        &self.receiver
    }
}

/// Delivers a message every period, as [`chan::tick`](crate::chan::tick) does, and can be reset.
/// It derefs to its [`Receiver`].
#[derive(Debug)]
pub struct Ticker(Timer);

impl Ticker {
    /// A ticker that is first due after `period`.
    pub fn new(period: Duration) -> Self {
        Self(Timer::with(Schedule::every(period)))
    }

    /// Starts afresh from now, with a new period.
    pub fn reset(&self, period: Duration) {
        self.0.alarm.replace(Schedule::every(period));
    }

    /// Delivers nothing until the next reset.
    pub fn stop(&self) {
        self.0.stop();
    }
}

impl Deref for Ticker {
    type Target = Receiver<Instant>;

    fn deref(&self) -> &Receiver<Instant> {
        &self.0
    }
}
