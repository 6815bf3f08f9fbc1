//! Keeping `tracing` spans with their task.
//!
//! A subscriber tracks the entered spans of each thread, and so of each lane. A task leaves its spans
//! before a lane-mate can run, and enters them again when it resumes, as an instrumented future does
//! around each poll.

use std::panic::{self, AssertUnwindSafe};

use tracing_core::dispatcher::{self, Dispatch};
use tracing_core::span::Id;

use crate::current::{self, SLOT};

/// Spans that have been left, innermost first. Dropping this enters them again.
pub(crate) struct SetAside {
    dispatch: Dispatch,
    spans: Vec<Id>,
}

impl SetAside {
    /// For a task that may be suspended. One with a lane to itself keeps its spans entered.
    #[inline]
    pub(crate) fn if_lane_is_shared() -> Option<Self> {
        let task = current::task().filter(|_| current::in_task())?;
        task.header().context.lane()?.is_shared().then(Self::all)?
    }

    /// Leaves every entered span. `None` if there is none.
    #[inline(never)]
    pub(crate) fn all() -> Option<Self> {
        let mut aside = None;
        call_subscriber(|| {
            dispatcher::get_default(|dispatch| {
                while let Some(span) = dispatch.current_span().id() {
                    let empty = || Self { dispatch: dispatch.clone(), spans: Vec::new() };
                    aside.get_or_insert_with(empty).spans.push(dispatch.clone_span(span));
                    dispatch.exit(span);
                }
            });
        });
        aside
    }

    /// Calls `f` inside the spans, under whatever identity the caller has now.
    pub(crate) fn within<T>(aside: Option<&Self>, f: impl FnOnce() -> T) -> T {
        struct Visit<'a>(&'a SetAside);
        impl Drop for Visit<'_> {
            fn drop(&mut self) {
                call_subscriber(|| self.0.spans.iter().for_each(|span| self.0.dispatch.exit(span)));
            }
        }
        let _visit = aside.inspect(|aside| aside.enter()).map(Visit);
        f()
    }

    fn enter(&self) {
        call_subscriber(|| self.spans.iter().rev().for_each(|span| self.dispatch.enter(span)));
    }
}

impl Drop for SetAside {
    fn drop(&mut self) {
        self.enter();
        call_subscriber(|| self.spans.drain(..).for_each(|span| _ = self.dispatch.try_close(span)));
    }
}

/// The task is in the middle of a wait, which a subscriber must neither unwind nor replace with one of
/// its own. So the subscriber runs as a plain thread would, and its panics end at the panic hook.
fn call_subscriber(call: impl FnOnce()) {
    SLOT.with(|slot| {
        let (task, worker) = (slot.task.take(), slot.worker.take());
        std::mem::forget(panic::catch_unwind(AssertUnwindSafe(call)));
        slot.task.set(task);
        slot.worker.set(worker);
    });
}
