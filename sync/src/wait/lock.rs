//! The inner lock, held for a few instructions at a time.
//!
//! It never parks a task, and unlocking is one plain store, so nobody is told of an unlock: a
//! contender spins, then yields its CPU, then naps, which lets a descheduled holder run.

use std::cell::UnsafeCell;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::panic::RefUnwindSafe;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::thread;
use std::time::Duration;

use crate::primitive::pause;

/// Pauses between two tries. Moving the line to another core costs as much as ten operations, so
/// it pays to let the holder run a burst of them. This is an estimate: under a microsecond.
const PAUSES: u32 = 32;
/// Tries before the holder is taken to be descheduled: some ten microseconds.
const SPINS: u32 = 16;
/// Tries before napping. A yield alone does not let a holder of lower priority run.
const YIELDS: u32 = SPINS + 16;
/// The kernel's default timer slack: a shorter nap would last as long.
const NAP: Duration = Duration::from_micros(50);

/// A value under the inner lock.
#[derive(Default)]
pub(crate) struct Locked<T> {
    held: AtomicBool,
    value: UnsafeCell<T>,
}

// SAFETY: only the one `Guard` reaches the value, so sharing the lock only ever sends the value.
unsafe impl<T: Send> Sync for Locked<T> {}
// No code of the user's runs under the lock, so no panic of theirs leaves the value half changed.
impl<T> RefUnwindSafe for Locked<T> {}

impl<T> Locked<T> {
    pub(crate) const fn new(value: T) -> Self {
        Self { held: AtomicBool::new(false), value: UnsafeCell::new(value) }
    }

    #[inline]
    pub(crate) fn lock(&self) -> Guard<'_, T> {
        if !try_take(&self.held) {
            take_contended(&self.held);
        }
        Guard { lock: self, access: PhantomData }
    }
}

#[inline]
fn try_take(held: &AtomicBool) -> bool {
    // Acquire pairs with the Release in `Guard::drop`.
    !held.swap(true, Acquire)
}

#[cold]
fn take_contended(held: &AtomicBool) {
    greenlane_sched::note_collision();
    let mut tries = 0_u32;
    loop {
        match tries {
            ..SPINS => pause(PAUSES),
            SPINS..YIELDS => thread::yield_now(),
            YIELDS.. => thread::sleep(NAP),
        }
        // Relaxed: only a hint that a try is worth taking the line for.
        if !held.load(Relaxed) && try_take(held) {
            return;
        }
        tries = tries.saturating_add(1);
    }
}

/// Access to the value of a [`Locked`].
pub(crate) struct Guard<'a, T> {
    lock: &'a Locked<T>,
    access: PhantomData<&'a mut T>,
}

impl<T> Deref for Guard<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: this guard holds the lock.
        unsafe { &*self.lock.value.get() }
    }
}

impl<T> DerefMut for Guard<'_, T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: this guard holds the lock, and is borrowed exclusively.
        unsafe { &mut *self.lock.value.get() }
    }
}

impl<T> Drop for Guard<'_, T> {
    #[inline]
    fn drop(&mut self) {
        // Release pairs with the Acquire in `try_take`.
        self.lock.held.store(false, Release);
    }
}
