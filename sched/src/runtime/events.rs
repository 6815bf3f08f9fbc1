//! The runtime's use of its driver: waking workers, polling, and the alarm for the earliest timer.
//!
//! Invariant: while any worker sleeps, the alarm is set no later than the earliest timer. A worker
//! that falls asleep sets it after saying so, and whoever adds a timer or answers the alarm sets it
//! after that, if anyone sleeps. All of these are `SeqCst`, so one of the two sees the other.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use super::Runtime;
use crate::driver::Polled;
use crate::processor::Public;
use crate::schedule;
use crate::shim::{Mutex, lock};
use crate::task::Runnable;
use crate::time::{NEVER, Nanos};

pub(super) struct Alarm {
    /// When the driver will ring, or has rung unanswered. Written under `setting`.
    due: AtomicU64,
    setting: Mutex<()>,
}

impl Default for Alarm {
    fn default() -> Self {
        Self { due: AtomicU64::new(NEVER), setting: Mutex::default() }
    }
}

impl Runtime {
    /// Call after making work visible. Wakes a worker if one sleeps and none is searching.
    #[inline]
    pub(crate) fn wake_worker(&self) {
        if self.idle.claim_sleeper() {
            self.driver.interrupt();
        }
    }

    /// Whether a searcher would find anything, timers and I/O aside.
    pub(crate) fn has_work(&self) -> bool {
        self.global.len() > 0
            || self.workers.has_surplus()
            || self.processors().any(Public::has_work)
    }

    pub(crate) fn earliest_timer(&self) -> Nanos {
        self.processors().map(|public| public.timers.earliest()).min().unwrap_or(NEVER)
    }

    pub(crate) fn fire_timers(&self, now: Nanos, ready: &mut Vec<Runnable>) {
        self.processors().for_each(|public| public.timers.fire(now, ready));
    }

    /// Call after adding a timer.
    #[inline]
    pub(crate) fn ring_sleepers_by(&self, due: Nanos) {
        if self.idle.census().anyone_asleep() {
            self.ring_by(due);
        }
    }

    fn ring_by(&self, due: Nanos) {
        if due < self.alarm.due.load(SeqCst) {
            let _setting = lock(&self.alarm.setting);
            if due < self.alarm.due.fetch_min(due, SeqCst) {
                self.driver.set_alarm(Duration::from_nanos(due.saturating_sub(self.clock.now())));
            }
        }
    }

    pub(crate) fn answer_alarm(&self, ready: &mut Vec<Runnable>) {
        let setting = lock(&self.alarm.setting);
        self.alarm.due.store(NEVER, SeqCst);
        drop(setting);
        self.fire_timers(self.clock.now(), ready);
        self.ring_sleepers_by(self.earliest_timer());
    }

    /// The caller counts as a sleeper, and answers the alarm once it no longer does.
    pub(crate) fn block_in_driver(&self, ready: &mut Vec<Runnable>) -> Polled {
        self.ring_by(self.earliest_timer());
        schedule::collect(self, ready, || self.driver.poll(true))
    }

    /// Adds the tasks that I/O has made ready to `ready`, without blocking.
    pub(crate) fn poll(&self, ready: &mut Vec<Runnable>) {
        let polled = schedule::collect(self, ready, || self.driver.poll(false));
        if polled.interrupted && self.idle.census().has_token() {
            // That was meant for a sleeper.
            self.driver.interrupt();
        }
        if polled.alarm {
            self.answer_alarm(ready);
        }
    }
}
