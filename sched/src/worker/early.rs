//! Handing a processor on before a `blocking` call, while such calls are known to sleep.
//!
//! The monitor takes some 200 µs over each hand-off, which would cap a processor at 5,000 sleeping
//! calls a second. So each call that is found to sleep earns *credit*, and a later call spends that to
//! hand its own processor on at once. One that turns out not to sleep forfeits the rest.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use crossbeam_utils::CachePadded;

use super::Worker;
use crate::time::Nanos;

/// The early hand-offs that one sleeping call earns.
const GRANT: u32 = 8;
/// The most that can be saved up. It bounds the threads that calls which compute instead can take.
const MOST_CREDIT: u32 = 32;
/// A shorter call is over before a hand-off would have paid for itself.
const WORTHWHILE: Nanos = 50_000;

/// Only a hint, so Relaxed. Every `blocking` call reads it.
#[derive(Default)]
pub(crate) struct Credit(CachePadded<AtomicU32>);

impl Credit {
    #[inline]
    pub(crate) fn is_left(&self) -> bool {
        self.0.load(Relaxed) > 0
    }

    /// Notes that a call in `blocking` has slept while other work waited.
    pub(crate) fn earn(&self) {
        self.0.update(Relaxed, Relaxed, |credit| MOST_CREDIT.min(credit + GRANT));
    }

    fn spend(&self) -> bool {
        self.0.fetch_update(Relaxed, Relaxed, |credit| credit.checked_sub(1)).is_ok()
    }

    fn forfeit(&self) {
        self.0.store(0, Relaxed);
    }
}

impl Worker {
    /// Makes a `blocking` call, having handed the processor on if other work needs it. The task must
    /// hold no shared lane, because the monitor does not follow it.
    #[cold]
    pub(crate) fn call_likely_sleeper(&self, call: &mut dyn FnMut()) {
        if !self.hand_off_early() {
            return call();
        }
        let (clock, credit) = (&self.runtime.clock, &self.runtime.monitor.credit);
        let (start, sleeps) = (clock.now(), sleeps_of_this_thread());
        call();
        if clock.now() - start >= WORTHWHILE && sleeps_of_this_thread() > sleeps {
            credit.earn();
        } else {
            credit.forfeit();
        }
    }

    fn hand_off_early(&self) -> bool {
        let runtime = &*self.runtime;
        let census = runtime.idle.census();
        let has_work = self.with_processor(|it| it.public.has_work() || runtime.global.len() > 0);
        let is_due = has_work == Some(true)
            && census.sleepers() + census.searchers() == 0
            && runtime.workers.can_staff_one_more()
            && runtime.monitor.credit.spend();
        let Some(processor) = is_due.then(|| self.give_up(&mut self.enter())).flatten() else {
            return false;
        };
        runtime.workers.vacate(processor);
        // New threads inherit from whoever starts them, so that is left to the monitor.
        if !runtime.workers.summon_spare() {
            runtime.monitor.summon();
        }
        true
    }
}

fn sleeps_of_this_thread() -> libc::c_long {
    // SAFETY: all zeroes is a valid record, which the call fills in.
    unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_THREAD, &mut usage);
        usage.ru_nvcsw
    }
}
