//! Telling when a caller is about to wait for something that it holds.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crate::ScopedValue;

/// A scoped value, so that it passes to whoever the holder is itself waiting for: its scoped children,
/// and its jobs in other pools.
static WORN: ScopedValue<Mark> = ScopedValue::new();

/// Stands for one set of slots, and is worn by the code that runs in them.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Mark(u64);

impl Mark {
    pub(crate) fn new() -> Self {
        static ISSUED: AtomicU64 = AtomicU64::new(0);
        // Relaxed: the numbers only have to differ.
        Self(ISSUED.fetch_add(1, Relaxed))
    }

    pub(crate) fn wear<T>(self, f: impl FnOnce() -> T) -> T {
        WORN.bind(self, f)
    }

    pub(crate) fn is_on_caller(self) -> bool {
        WORN.is_ever_bound_to(&self)
    }
}
