//! Dumps, metrics, traces, spans and the test runtime.

#[path = "../support/mod.rs"]
mod support;

#[cfg(feature = "backtrace")]
mod backtraces;
mod dumps;
mod metrics;
mod simulation;
#[cfg(feature = "tracing")]
mod spans;
mod traces;

use greenlane::diagnostics::{Dump, TaskGroup, TaskSnapshot, TaskState};
use greenlane::{Handle, JoinHandle, task};

#[track_caller]
fn named<T: Send + 'static>(
    runtime: &Handle,
    name: &str,
    body: impl FnOnce() -> T + Send + 'static,
) -> JoinHandle<T> {
    task::Builder::new().name(name).spawn_on(runtime, body).unwrap()
}

fn find<'d>(dump: &'d Dump, name: &str) -> Option<(&'d TaskSnapshot, &'d TaskGroup)> {
    dump.tasks().find(|(task, _)| task.name.as_deref() == Some(name))
}

/// The first dump that meets `condition`.
fn dump_when(runtime: &Handle, condition: impl Fn(&Dump) -> bool) -> Dump {
    let mut found = None;
    support::wait_until(|| {
        found = Some(runtime.dump()).filter(&condition);
        found.is_some()
    });
    found.unwrap()
}

/// The first dump in which the named task has `state`.
fn dump_with(runtime: &Handle, name: &str, state: TaskState) -> Dump {
    dump_when(runtime, |dump| find(dump, name).is_some_and(|(_, group)| group.state == state))
}

fn count_in(dump: &Dump, state: TaskState) -> usize {
    dump.tasks().filter(|(_, group)| group.state == state).count()
}
