//! The word on which a task parks and is woken.
//!
//! A notification either resumes a parked task or is left for its next park; never both. It carries
//! no meaning, so the task checks its own condition afterwards. A *wait* adds one decision on top:
//! the first waker to close it leaves a token, and later ones fail. Closing flips a parity bit, so
//! opening the next wait is only a matter of reading that bit.
//!
//! Every change is an `AcqRel` read-modify-write, so what a waker wrote before is visible to the
//! task afterwards, and the task's saved context is visible to whoever resumes it.

use std::cell::Cell;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::time::Duration;

use crate::shim::{Futex, FutexWaker};

/// Suspended, with its registers saved, and in no queue. Whoever clears this must schedule it.
const PARKED: u32 = 1;
/// Blocked in the kernel as a thread. Whoever clears this must wake the futex.
const SLEEPING: u32 = 1 << 1;
/// The next park returns at once.
const NOTIFIED: u32 = 1 << 2;
/// Flipped by whoever closes a wait.
const PARITY: u32 = 1 << 3;
/// A waker closed the last wait, and its token is in the upper bits.
const WOKEN: u32 = 1 << 4;
const TOKEN_SHIFT: u32 = 8;

/// A thread spins this often, about 2 µs, before a sleep that would take 30 µs or more to end.
const SPINS: u32 = if cfg!(loom) { 0 } else { 64 };
/// Two threads that answer each other go on sleeping once they have begun, since each gives up
/// before the other is awake. So one sleep in this many spins this many times as long first.
/// Yielding would serve too, but costs a whole time slice on a busy machine.
const PATIENCE: u32 = 32;

#[derive(Default)]
pub(crate) struct ParkState(Futex);

/// Names a wait. One bit is enough, because a task withdraws its waiters before it waits again.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Parity(pub(crate) bool);

impl Parity {
    /// `word` with this wait closed and no token, or `None` if it is closed already.
    #[inline]
    fn close(self, word: u32) -> Option<u32> {
        ((word & PARITY != 0) == self.0).then_some((word ^ PARITY) & (WOKEN - 1))
    }

    #[inline]
    fn token(self, word: u32) -> Option<u32> {
        (self.close(word).is_none() && word & WOKEN != 0).then_some(word >> TOKEN_SHIFT)
    }
}

/// What is left for a waker to do.
#[derive(Debug)]
#[must_use]
pub(crate) enum Rouse {
    Nothing,
    Schedule,
    Thread(FutexWaker),
}

#[inline]
fn notified(word: u32) -> u32 {
    if word & PARKED != 0 { word & !PARKED } else { word & !SLEEPING | NOTIFIED }
}

impl ParkState {
    /// Applies `change` and returns the word that it was applied to.
    #[inline]
    fn change(&self, change: impl Fn(u32) -> u32) -> u32 {
        let (Ok(before) | Err(before)) =
            self.0.word.fetch_update(AcqRel, Relaxed, |word| Some(change(word)));
        before
    }

    #[inline]
    fn rouse(before: u32, thread: FutexWaker) -> Rouse {
        if before & PARKED != 0 {
            Rouse::Schedule
        } else if before & SLEEPING != 0 {
            Rouse::Thread(thread)
        } else {
            Rouse::Nothing
        }
    }

    #[inline]
    pub(crate) fn notify(&self) -> Rouse {
        let thread = self.0.waker();
        Self::rouse(self.change(notified), thread)
    }

    /// Closes the open wait with `token` and notifies. The task may be gone as soon as that is done.
    #[inline]
    pub(crate) fn wake(&self, wait: Parity, token: u32) -> Option<Rouse> {
        assert!(token.leading_zeros() >= TOKEN_SHIFT, "a wake token has 24 bits");
        let thread = self.0.waker();
        let close = |word| Some(notified(wait.close(word)?) | WOKEN | token << TOKEN_SHIFT);
        let before = self.0.word.fetch_update(AcqRel, Relaxed, close).ok()?;
        Some(Self::rouse(before, thread))
    }

    #[inline]
    pub(crate) fn open(&self) -> Parity {
        Parity(self.0.word.load(Relaxed) & PARITY != 0)
    }

    #[inline]
    pub(crate) fn token(&self, wait: Parity) -> Option<u32> {
        wait.token(self.0.word.load(Acquire))
    }

    #[inline]
    pub(crate) fn close(&self, wait: Parity) -> Option<u32> {
        wait.token(self.0.word.fetch_update(AcqRel, Acquire, |word| wait.close(word)).err()?)
    }

    #[inline]
    pub(crate) fn take_notification(&self) -> bool {
        let pending = self.0.word.load(Relaxed) & NOTIFIED != 0;
        if pending {
            self.0.word.fetch_and(!NOTIFIED, AcqRel);
        }
        pending
    }

    /// Enters `state` unless a notification is pending, which it then takes.
    #[inline]
    fn rest(&self, state: u32) -> Option<u32> {
        let before =
            self.change(|word| if word & NOTIFIED != 0 { word & !NOTIFIED } else { word | state });
        (before & NOTIFIED == 0).then_some(before | state)
    }

    /// Ends a park whose registers are saved. False if the task was notified meanwhile.
    #[inline]
    pub(crate) fn commit(&self) -> bool {
        self.rest(PARKED).is_some()
    }

    /// Takes a parked task without waking it; the caller then acts as its runner until `commit`.
    pub(crate) fn hold(&self) -> bool {
        self.0.word.fetch_and(!PARKED, AcqRel) & PARKED != 0
    }

    /// Parks by blocking the kernel thread.
    pub(crate) fn sleep(&self, timeout: Option<Duration>) {
        if self.spin(SPINS) || (is_turn_for_patience() && self.spin(SPINS * PATIENCE)) {
            return;
        }
        if let Some(word) = self.rest(SLEEPING) {
            self.0.wait(word, timeout);
            self.0.word.fetch_and(!(SLEEPING | NOTIFIED), AcqRel);
        }
    }

    /// Whether it took a notification within `spins` pauses.
    fn spin(&self, spins: u32) -> bool {
        for _ in 0..spins {
            if self.take_notification() {
                return true;
            }
            std::hint::spin_loop();
        }
        false
    }
}

fn is_turn_for_patience() -> bool {
    thread_local!(static SLEEPS: Cell<u32> = const { Cell::new(0) });
    SLEEPS.set((SLEEPS.get() + 1) % PATIENCE);
    SLEEPS.get() == 0
}

#[cfg(all(test, loom))]
mod tests {
    use std::sync::Arc;
    use std::sync::atomic::Ordering::Relaxed;

    use loom::sync::atomic::AtomicBool;
    use loom::thread::{JoinHandle, spawn};

    use super::{ParkState, Rouse};

    fn race<T: 'static>(
        state: &Arc<ParkState>,
        rival: impl FnOnce(&ParkState) -> T + 'static,
    ) -> JoinHandle<T> {
        let state = state.clone();
        spawn(move || rival(&state))
    }

    #[test]
    fn loom_a_parking_task_is_resumed_exactly_once() {
        loom::model(|| {
            let state = Arc::new(ParkState::default());
            let schedules = |state: &ParkState| matches!(state.notify(), Rouse::Schedule);
            let wakers = [race(&state, schedules), race(&state, schedules)];
            let kept_running = !state.commit();
            let resumed = wakers.map(|waker| waker.join().unwrap());
            assert_eq!(resumed.iter().chain([&kept_running]).filter(|&&yes| yes).count(), 1);
        });
    }

    #[test]
    fn loom_holding_a_parked_task_loses_no_notification() {
        loom::model(|| {
            let state = Arc::new(ParkState::default());
            assert!(state.commit());
            let waker = race(&state, |state| matches!(state.notify(), Rouse::Schedule));
            let holder_resumes = state.hold() && !state.commit();
            assert_ne!(holder_resumes, waker.join().unwrap());
        });
    }

    #[test]
    fn loom_two_wakers_and_a_timeout_have_one_winner() {
        loom::model(|| {
            let state = Arc::new(ParkState::default());
            let wait = state.open();
            let wakers =
                [1, 2].map(|id| race(&state, move |state| state.wake(wait, id).map(|_| id)));
            let outcome = state.close(wait);
            let winners: Vec<_> = wakers.into_iter().filter_map(|w| w.join().unwrap()).collect();
            assert_eq!(winners, Vec::from_iter(outcome));
        });
    }

    #[test]
    fn loom_a_sleeping_thread_sees_what_its_waker_wrote() {
        loom::model(|| {
            let (state, ready) = (Arc::new(ParkState::default()), Arc::new(AtomicBool::new(false)));
            let written = ready.clone();
            let waker = race(&state, move |state| {
                written.store(true, Relaxed);
                if let Rouse::Thread(thread) = state.notify() {
                    thread.wake();
                }
            });
            state.sleep(None);
            assert!(ready.load(Relaxed));
            waker.join().unwrap();
        });
    }
}
