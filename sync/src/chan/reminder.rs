//! Wakes futures that await a timer.
//!
//! A task or thread parks with its own timeout, but a foreign executor can only be told through a
//! `Waker`. One thread does that. It exists only while some future awaits a timer.

use std::collections::BTreeMap;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::task::Waker;
use std::time::{Duration, Instant};
use std::{panic, thread};

/// How long the thread outlives the last reminder, so that a loop of awaits does not start one each.
const LINGER: Duration = Duration::from_secs(1);

static AGENDA: Mutex<Agenda> =
    Mutex::new(Agenda { wakers: BTreeMap::new(), next_number: 0, attended: false });
static EARLIER: Condvar = Condvar::new();

struct Agenda {
    wakers: BTreeMap<(Instant, u64), Waker>,
    next_number: u64,
    attended: bool,
}

fn agenda() -> MutexGuard<'static, Agenda> {
    AGENDA.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A wake-up to come. Dropping it withdraws it.
pub(super) struct Reminder((Instant, u64));

impl Reminder {
    /// # Panics
    ///
    /// Panics if the thread cannot be started.
    pub(super) fn new(after: Duration, waker: Waker) -> Option<Self> {
        if greenlane_sched::remind_virtually(after, &waker) {
            return None;
        }
        let due = Instant::now().checked_add(after)?;
        let mut agenda = agenda();
        if !agenda.attended {
            thread::Builder::new()
                .name("greenlane-timer".into())
                .spawn(attend)
                .expect("cannot start the thread that wakes futures awaiting a timer");
            agenda.attended = true;
        }
        let key = (due, agenda.next_number);
        agenda.next_number += 1;
        if agenda.wakers.first_key_value().is_none_or(|(first, _)| key < *first) {
            EARLIER.notify_one();
        }
        agenda.wakers.insert(key, waker);
        Some(Self(key))
    }
}

impl Drop for Reminder {
    fn drop(&mut self) {
        let waker = agenda().wakers.remove(&self.0);
        drop(waker);
    }
}

fn attend() {
    let mut guard = agenda();
    loop {
        let first = guard.wakers.first_key_value().map(|(&(due, _), _)| due);
        let pause = first.map_or(LINGER, |due| due.saturating_duration_since(Instant::now()));
        if pause.is_zero() {
            let due = guard.wakers.pop_first();
            drop(guard);
            // The panic hook has reported a waker that panics; other futures still need this thread.
            drop(panic::catch_unwind(|| due.map(|(_, waker)| waker.wake())));
            guard = agenda();
            continue;
        }
        guard = EARLIER.wait_timeout(guard, pause).unwrap_or_else(PoisonError::into_inner).0;
        if first.is_none() && guard.wakers.is_empty() {
            guard.attended = false;
            return;
        }
    }
}
