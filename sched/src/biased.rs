//! A lock that costs its owner two plain stores and a load, and anyone else a system call.
//!
//! It guards a worker's processor. The worker enters on every trip into the scheduler; the monitor
//! visits only to take the processor away. Each side raises its flag, fences, and reads the other's
//! flag, so at least one of them sees the other. The visitor pays for both fences.

use std::cell::UnsafeCell;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::shim::{AtomicBool, Mutex, MutexGuard, heavy_fence, light_fence, lock, yield_thread};

pub(crate) struct Biased<T> {
    /// Written by the owner alone. Its `Release` clearing pairs with a visitor's `Acquire`.
    entered: AtomicBool,
    /// Written under `visitors`. Its `Release` clearing pairs with the owner's `Acquire`.
    visited: AtomicBool,
    value: UnsafeCell<T>,
    visitors: Mutex<()>,
}

// SAFETY: the guards give one thread at a time access to the value.
unsafe impl<T: Send> Sync for Biased<T> {}

impl<T> Biased<T> {
    pub(crate) fn new(value: T) -> Self {
        Self {
            entered: AtomicBool::new(false),
            visited: AtomicBool::new(false),
            value: UnsafeCell::new(value),
            visitors: Mutex::new(()),
        }
    }

    /// Whether the owner, who is asking, is inside.
    #[inline]
    pub(crate) fn is_entered(&self) -> bool {
        self.entered.load(Relaxed)
    }

    /// # Safety
    /// Only one kernel thread ever enters, and it is not inside already.
    #[inline]
    pub(crate) unsafe fn enter(&self) -> Entered<'_, T> {
        self.entered.store(true, Relaxed);
        light_fence();
        if self.visited.load(Acquire) {
            self.wait_for_visitor();
        }
        Entered(self)
    }

    #[cold]
    fn wait_for_visitor(&self) {
        self.entered.store(false, Release);
        let _no_visitor = lock(&self.visitors);
        self.entered.store(true, Relaxed);
    }

    /// Picks up a guard that was forgotten on the other side of a context switch.
    ///
    /// # Safety
    /// The owner calls this, once for each forgotten guard.
    #[inline]
    pub(crate) unsafe fn assume_entered(&self) -> Entered<'_, T> {
        Entered(self)
    }

    /// Waits for the owner to leave, and keeps it out.
    pub(crate) fn visit(&self) -> Visit<'_, T> {
        Self::visit_all([self]).remove(0)
    }

    /// Visits many at the price of one fence. Callers that overlap must agree on the order.
    pub(crate) fn visit_all<'a>(all: impl IntoIterator<Item = &'a Self>) -> Vec<Visit<'a, T>> {
        let announce = |biased: &'a Self| {
            let turn = lock(&biased.visitors);
            biased.visited.store(true, Relaxed);
            Visit { biased, _turn: turn }
        };
        let visits: Vec<_> = all.into_iter().map(announce).collect();
        heavy_fence();
        for visit in &visits {
            while visit.biased.entered.load(Acquire) {
                yield_thread();
            }
        }
        visits
    }
}

/// The owner's guard.
pub(crate) struct Entered<'a, T>(&'a Biased<T>);

/// Anyone else's guard.
pub(crate) struct Visit<'a, T> {
    biased: &'a Biased<T>,
    _turn: MutexGuard<'a, ()>,
}

impl<T> Drop for Entered<'_, T> {
    #[inline]
    fn drop(&mut self) {
        self.0.entered.store(false, Release);
    }
}

impl<T> Drop for Visit<'_, T> {
    fn drop(&mut self) {
        self.biased.visited.store(false, Release);
    }
}

macro_rules! deref_to_value {
    ($guard:ident, $field:tt) => {
        impl<T> Deref for $guard<'_, T> {
            type Target = T;

            #[inline]
            fn deref(&self) -> &T {
                // SAFETY: no other guard exists.
                unsafe { &*self.$field.value.get() }
            }
        }

        impl<T> DerefMut for $guard<'_, T> {
            #[inline]
            fn deref_mut(&mut self) -> &mut T {
                // SAFETY: no other guard exists.
                unsafe { &mut *self.$field.value.get() }
            }
        }
    };
}

deref_to_value!(Entered, 0);
deref_to_value!(Visit, biased);

#[cfg(all(test, loom))]
mod tests {
    use loom::cell::Cell;
    use loom::sync::Arc;

    use super::Biased;

    /// The cell stands for a processor; loom fails the model if two accesses to it race.
    #[test]
    fn loom_a_processor_is_never_taken_while_its_worker_uses_it() {
        loom::model(|| {
            let core = Arc::new(Biased::new(Cell::new(Some(0))));
            let monitor = loom::thread::spawn({
                let core = core.clone();
                move || core.visit().take()
            });
            let mut uses = 0;
            for _ in 0..2 {
                // SAFETY: only this thread enters, and each guard ends with its iteration.
                let processor = unsafe { core.enter() };
                if let Some(count) = processor.get() {
                    processor.set(Some(count + 1));
                    uses += 1;
                }
            }
            assert_eq!(monitor.join().unwrap(), Some(uses));
        });
    }
}
