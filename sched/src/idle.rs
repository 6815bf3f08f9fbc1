//! Who is asleep and who is searching, so that new work wakes a worker only when one is needed.
//!
//! A producer publishes work, then calls [`Idle::claim_sleeper`]. A searcher withdraws, by
//! [`Idle::stop_searching`] or [`Idle::fall_asleep`], then looks at every queue again. All of these
//! steps are `SeqCst`, so either the producer sees no searcher and wakes someone, or the searcher
//! sees the work.
//!
//! Every sleeper blocks in the I/O driver, and the kernel picks which one an interrupt wakes. So a
//! wake-up is addressed to nobody: it is a token, taken by the first sleeper to return for any reason.

use std::sync::atomic::Ordering::SeqCst;

use crate::shim::{AtomicU32, write_then_read};

const SLEEPER: u32 = 1;
const SEARCHER: u32 = 1 << 15;
/// One sleeper has been counted as a searcher already, and is on its way.
const TOKEN: u32 = 1 << 30;

#[derive(Default)]
pub(crate) struct Idle(AtomicU32);

/// A reading of [`Idle`].
#[derive(Clone, Copy)]
pub(crate) struct Census(u32);

impl Census {
    #[inline]
    pub(crate) fn sleepers(self) -> usize {
        (self.0 % SEARCHER) as usize
    }

    #[inline]
    pub(crate) fn searchers(self) -> usize {
        (self.0 % TOKEN / SEARCHER) as usize
    }

    pub(crate) fn has_token(self) -> bool {
        self.0 & TOKEN != 0
    }

    /// Whether a worker is blocked in the driver, or about to be.
    pub(crate) fn anyone_asleep(self) -> bool {
        self.sleepers() > 0 || self.has_token()
    }
}

impl Idle {
    #[inline]
    pub(crate) fn census(&self) -> Census {
        write_then_read();
        Census(self.0.load(SeqCst))
    }

    /// True if the caller must interrupt the driver: someone sleeps and nobody searches.
    #[inline]
    pub(crate) fn claim_sleeper(&self) -> bool {
        let claim = |word| {
            let needed = Census(word).sleepers() > 0 && Census(word).searchers() == 0;
            needed.then(|| word - SLEEPER + SEARCHER + TOKEN)
        };
        write_then_read();
        self.0.fetch_update(SeqCst, SeqCst, claim).is_ok()
    }

    pub(crate) fn start_searching(&self) {
        self.0.fetch_add(SEARCHER, SeqCst);
    }

    /// The caller must then wake another worker if any work is left.
    pub(crate) fn stop_searching(&self) {
        self.0.fetch_sub(SEARCHER, SeqCst);
        write_then_read();
    }

    /// Turns a searcher into a sleeper.
    pub(crate) fn fall_asleep(&self) {
        self.0.fetch_sub(SEARCHER - SLEEPER, SeqCst);
        write_then_read();
    }

    /// Turns a sleeper into a searcher.
    pub(crate) fn wake_up(&self) {
        self.0
            .fetch_update(SeqCst, SeqCst, |word| {
                Some(if Census(word).has_token() {
                    word - TOKEN
                } else {
                    word - SLEEPER + SEARCHER
                })
            })
            .expect("the update never declines");
    }
}

#[cfg(all(test, loom))]
mod tests {
    use std::sync::Arc;
    use std::sync::atomic::Ordering::SeqCst;

    use loom::sync::atomic::AtomicUsize;
    use loom::sync::{Condvar, Mutex};

    use super::Idle;

    #[derive(Default)]
    struct World {
        idle: Idle,
        work: AtomicUsize,
        interrupted: Mutex<bool>,
        driver: Condvar,
    }

    impl World {
        fn wake_one(&self) {
            if self.idle.claim_sleeper() {
                *self.interrupted.lock().unwrap() = true;
                self.driver.notify_one();
            }
        }

        /// Searches and sleeps as a worker does, until it has taken one piece of work.
        fn take_one(&self) {
            self.idle.start_searching();
            while self.work.fetch_update(SeqCst, SeqCst, |work| work.checked_sub(1)).is_err() {
                self.idle.fall_asleep();
                if self.idle.census().searchers() > 0 || self.work.load(SeqCst) == 0 {
                    let mut interrupted = self.interrupted.lock().unwrap();
                    while !std::mem::take(&mut *interrupted) {
                        interrupted = self.driver.wait(interrupted).unwrap();
                    }
                }
                self.idle.wake_up();
            }
            self.idle.stop_searching();
            if self.work.load(SeqCst) > 0 {
                self.wake_one();
            }
        }
    }

    /// A lost wake-up leaves a worker asleep, which loom reports as a deadlock.
    #[test]
    fn loom_no_work_is_left_while_a_worker_sleeps() {
        let mut model = loom::model::Builder::new();
        model.preemption_bound = Some(2);
        model.check(|| {
            let world = Arc::new(World::default());
            let workers = [world.clone(), world.clone()]
                .map(|world| loom::thread::spawn(move || world.take_one()));
            for _ in 0..workers.len() {
                world.work.fetch_add(1, SeqCst);
                world.wake_one();
            }
            workers.into_iter().for_each(|worker| worker.join().unwrap());
            assert_eq!(world.work.load(SeqCst), 0);
            assert_eq!(world.idle.census().0, 0);
        });
    }
}
