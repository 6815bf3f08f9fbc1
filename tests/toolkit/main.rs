//! Scopes, task-local state and back-pressure.

mod cancellation;
mod heap;
mod limiter;
mod local;
mod pool;
mod scope;
mod single_flight;
#[path = "../support/mod.rs"]
mod support;
mod try_scope;

use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use greenlane::task::{self, JoinError};
use support::OnDrop;

/// Runs `test` on a plain thread, and as a task on each kind of runtime.
fn everywhere(test: impl Fn() + Sync) {
    support::within_deadline(&test);
    support::on_each_runtime(test);
}

/// The message with which `f` panics.
#[track_caller]
fn panic_of<T>(f: impl FnOnce() -> T) -> String {
    let payload = panic::catch_unwind(AssertUnwindSafe(f)).err().expect("it did not panic");
    JoinError::panicked(payload).panic_message().unwrap().to_owned()
}

/// Panics without the cost and the noise of the hook.
fn fail(message: &'static str) -> ! {
    panic::resume_unwind(Box::new(message))
}

fn copying() -> task::Builder {
    // SAFETY: no task of these tests that is built with this lends a local.
    unsafe { task::Builder::new().copying_stack() }
}

#[derive(Debug, Default)]
struct Counter(AtomicUsize);

impl Counter {
    const fn new() -> Self {
        Self(AtomicUsize::new(0))
    }

    /// Returns the count before.
    fn add(&self) -> usize {
        self.0.fetch_add(1, SeqCst)
    }

    fn get(&self) -> usize {
        self.0.load(SeqCst)
    }
}

/// Counts calls, and how many overlapped at most.
#[derive(Default)]
struct Gauge {
    inside: AtomicUsize,
    peak: AtomicUsize,
    calls: Counter,
}

impl Gauge {
    fn measure<T>(&self, f: impl FnOnce() -> T) -> T {
        self.calls.add();
        self.peak.fetch_max(self.inside.fetch_add(1, SeqCst) + 1, SeqCst);
        let _leave = OnDrop(|| _ = self.inside.fetch_sub(1, SeqCst));
        f()
    }

    fn peak(&self) -> usize {
        self.peak.load(SeqCst)
    }
}
