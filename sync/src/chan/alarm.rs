//! The signal behind `after`, `at`, `tick`, `Timer` and `Ticker`.

use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{fmt, mem};

use greenlane_sched::{deadline_after, now};

use super::signal::{Signal, Source, Watchers};
use crate::wait::{Locked, Wakes};

/// When an alarm delivers.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Schedule {
    /// Whether a message is still to come, even if it is too far off to have a `due`.
    armed: bool,
    due: Option<Instant>,
    period: Option<Duration>,
}

impl Schedule {
    pub(crate) const STOPPED: Self = Self { armed: false, due: None, period: None };

    pub(crate) fn once(due: Option<Instant>) -> Self {
        Self { armed: true, due, period: None }
    }

    pub(crate) fn every(period: Duration) -> Self {
        Self { armed: true, due: deadline_after(period), period: Some(period) }
    }

    /// What follows when the message that was `due` is received at `now`.
    fn next(self, due: Instant, now: Instant) -> Self {
        let Some(period) = self.period else { return Self::STOPPED };
        let on_the_beat = due.checked_add(period).filter(|&next| next > now);
        Self { due: on_the_beat.or_else(|| now.checked_add(period)), ..self }
    }
}

pub(crate) struct Alarm {
    schedule: Locked<Schedule>,
    watchers: Watchers,
}

impl Alarm {
    pub(crate) fn new(schedule: Schedule) -> Arc<Self> {
        Arc::new(Self { schedule: Locked::new(schedule), watchers: Watchers::default() })
    }

    /// Returns whether a message was still to come.
    pub(crate) fn replace(&self, schedule: Schedule) -> bool {
        let former = mem::replace(&mut *self.schedule.lock(), schedule);
        self.watchers.wake_all(&mut Wakes::default());
        former.armed
    }
}

impl Signal for Alarm {
    fn watchers(&self) -> &Watchers {
        &self.watchers
    }

    fn due(&self) -> Option<Instant> {
        self.schedule.lock().due
    }

    fn take(&self) -> Option<Instant> {
        let now = now();
        let mut schedule = self.schedule.lock();
        let due = schedule.due.filter(|&due| due <= now)?;
        *schedule = schedule.next(due, now);
        Some(due)
    }
}

impl Source<Instant> for Alarm {
    fn message(&self, due: Instant) -> Instant {
        due
    }
}

impl fmt::Debug for Alarm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let schedule = *self.schedule.lock();
        schedule.fmt(f)
    }
}
