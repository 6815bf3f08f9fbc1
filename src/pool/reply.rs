//! The way back from a worker to one caller: one allocation, where a channel would take three.

use std::sync::Arc;

use greenlane_sched::{self as sched, Reason};
use greenlane_sync::raw;

use crate::cancel::Cancelled;
use crate::sync::Mutex;

pub(super) struct Reply<T> {
    value: Arc<Mutex<Option<T>>>,
    /// Dropped after `value`, so the caller wakes to find that its own.
    _caller: Caller,
}

/// Notified when dropped.
struct Caller(sched::Task);

impl Drop for Caller {
    fn drop(&mut self) {
        self.0.notify();
    }
}

impl<T> Reply<T> {
    /// Gives `ask` a reply, and waits until that is sent or the caller is cancelled.
    pub(super) fn wait_for(ask: impl FnOnce(Self)) -> Result<T, Cancelled> {
        let mut value = Arc::new(Mutex::new(None));
        ask(Self { value: value.clone(), _caller: Caller(sched::current()) });
        loop {
            if let Some(value) = Arc::get_mut(&mut value) {
                return Ok(value.get_mut().take().expect("a worker answers every request"));
            }
            if let Err(cause) = raw::park(Reason::Receive, None) {
                return value.lock().take().ok_or(cause);
            }
        }
    }

    /// If the caller has left, `value` is dropped here.
    pub(super) fn send(self, value: T) {
        *self.value.lock() = Some(value);
    }
}
