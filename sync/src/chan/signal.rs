//! Receivers with no sender: timers and tokens, which become ready at an instant.
//!
//! A waiter enlists and *then* reads `due`; whoever changes `due` does so and *then* wakes the
//! watchers. So no change is missed, and a waiter's own timeout does the rest.

use std::time::Instant;

use crate::wait::{Key, Locked, Sleeper, WaitList, Wakes};

/// Something that becomes ready at an instant, which may change.
pub(crate) trait Signal: Send + Sync {
    fn watchers(&self) -> &Watchers;

    /// When it is ready, as things stand.
    fn due(&self) -> Option<Instant>;

    /// Consumes one readiness, if that has come, and returns when it was due.
    fn take(&self) -> Option<Instant>;
}

/// A signal that delivers messages of type `T`.
pub(crate) trait Source<T>: Signal {
    /// The message for what [`Signal::take`] returned.
    fn message(&self, due: Instant) -> T;
}

/// Those to wake when a signal changes.
#[derive(Default)]
pub(crate) struct Watchers(Locked<WaitList<()>>);

impl Watchers {
    pub(crate) fn enlist(&self, sleeper: Sleeper) -> Key {
        self.0.lock().push_back(sleeper, ())
    }

    pub(crate) fn delist(&self, key: Key) {
        let mut list = self.0.lock();
        let sleeper = list.replace_sleeper(key, Sleeper::Nobody);
        list.remove(key);
        drop(list);
        drop(sleeper);
    }

    pub(crate) fn wake_all(&self, wakes: &mut Wakes) {
        self.0.lock().wake_all(wakes);
    }
}
