//! A cell that is written once.

use std::fmt;

use super::Once;
use crate::primitive::const_fn;

/// A cell that is written once, as `std::sync::OnceLock`. Its initialiser may park.
///
/// ```
/// use greenlane::sync::OnceLock;
///
/// static ANSWER: OnceLock<u32> = OnceLock::new();
/// assert_eq!(*ANSWER.get_or_init(|| greenlane::spawn(|| 42).join().unwrap()), 42);
/// assert_eq!(ANSWER.set(7), Err(7));
/// ```
pub struct OnceLock<T> {
    /// Chooses the one writer, so that `value` never blocks a thread.
    once: Once,
    value: std::sync::OnceLock<T>,
}

impl<T> OnceLock<T> {
    const_fn! {
        /// An empty cell.
        pub fn new() -> Self {
            Self { once: Once::new(), value: std::sync::OnceLock::new() }
        }
    }

    /// The value, if it has been written. Never waits.
    #[inline]
    pub fn get(&self) -> Option<&T> {
        self.value.get()
    }

    /// The value, if it has been written.
    pub fn get_mut(&mut self) -> Option<&mut T> {
        self.value.get_mut()
    }

    /// Waits until the value has been written.
    pub fn wait(&self) -> &T {
        self.once.wait_force();
        self.get().expect("a completed `Once` has written the value")
    }

    /// Writes `value`, or hands it back if the cell has one. Waits for an initialiser that is running.
    pub fn set(&self, value: T) -> Result<(), T> {
        let mut unused = Some(value);
        self.get_or_init(|| unused.take().expect("an initialiser runs at most once"));
        unused.map_or(Ok(()), Err)
    }

    /// The value, which `f` makes if the cell is empty. If `f` panics the cell stays empty.
    #[inline]
    pub fn get_or_init<F: FnOnce() -> T>(&self, f: F) -> &T {
        self.get().unwrap_or_else(|| {
            self.once.call_once_force(|_| drop(self.value.set(f())));
            self.wait()
        })
    }

    /// The value, if it has been written.
    pub fn into_inner(self) -> Option<T> {
        self.value.into_inner()
    }

    /// Takes the value out, and leaves the cell empty.
    pub fn take(&mut self) -> Option<T> {
        std::mem::take(self).into_inner()
    }
}

impl<T> Default for OnceLock<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T> From<T> for OnceLock<T> {
    fn from(value: T) -> Self {
        let cell = Self::new();
        cell.get_or_init(|| value);
        cell
    }
}

impl<T: Clone> Clone for OnceLock<T> {
    fn clone(&self) -> Self {
        self.get().cloned().map_or_else(Self::new, Self::from)
    }
}

impl<T: PartialEq> PartialEq for OnceLock<T> {
    fn eq(&self, other: &Self) -> bool {
        self.value == other.value
    }
}

impl<T: Eq> Eq for OnceLock<T> {}

impl<T: fmt::Debug> fmt::Debug for OnceLock<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.value.fmt(f)
    }
}
