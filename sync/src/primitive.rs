//! The atomics that this crate is built on: loom's in a model, the standard library's otherwise.

#[cfg(loom)]
pub(crate) use loom::sync::atomic;
#[cfg(not(loom))]
pub(crate) use std::sync::atomic;

/// Declares a `const fn`, except under loom, whose atomics cannot be made in a constant.
macro_rules! const_fn {
    ($(#[$attribute:meta])* $visibility:vis fn $($rest:tt)*) => {
        #[cfg(not(loom))]
        $(#[$attribute])* $visibility const fn $($rest)*
        #[cfg(loom)]
        $(#[$attribute])* $visibility fn $($rest)*
    };
}
pub(crate) use const_fn;

/// Leaves a contended cache line alone for `pauses` spin-loop hints.
#[inline]
pub(crate) fn pause(pauses: u32) {
    for _ in 0..pauses {
        std::hint::spin_loop();
    }
}
