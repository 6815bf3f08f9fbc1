//! A panic ends only its own task.

use std::sync::mpsc;
use std::{panic, thread};

use greenlane::{Continuation, spawn, task, yield_now};

use crate::support::{alone, on, on_each_runtime, wait_until};
use crate::{OnDrop, join_all, one_processor, one_shared_lane};

#[test]
fn a_panic_reaches_join_and_spares_the_other_tasks() {
    on_each_runtime(|| {
        let neighbour = spawn(|| (0..10).map(|_| yield_now()).count());
        let error = spawn(|| panic::resume_unwind(Box::new("boom"))).join().unwrap_err();
        assert!(error.is_panic());
        assert_eq!(error.to_string(), "the task panicked: boom");
        assert_eq!(error.into_panic().downcast_ref(), Some(&"boom"));
        assert_eq!(neighbour.join().unwrap(), 10);
    });
}

#[test]
fn run_passes_a_panic_to_its_caller() {
    let outcome = on(one_processor(), || {
        panic::catch_unwind(|| greenlane::run(|| panic::resume_unwind(Box::new(7))))
    });
    assert_eq!(outcome.unwrap_err().downcast_ref(), Some(&7));
}

#[test]
fn a_panic_that_nobody_joins_is_printed_with_the_tasks_name() {
    let Some(stderr) = alone(|| {
        on(one_processor(), || {
            // Not `panic!`, whose own message could be interleaved with the report.
            let fail = || panic::resume_unwind(Box::new("lost"));
            let named = |name| task::Builder::new().name(name).spawn(fail).unwrap();
            drop(named("dropped\nfirst"));
            let (finished_first, joined) = (named("finished first"), named("joined"));
            wait_until(|| task::count() == 1);
            drop(finished_first);
            joined.join().unwrap_err();
        });
    }) else {
        return;
    };
    let reports: Vec<_> = stderr.lines().filter(|line| line.starts_with("greenlane:")).collect();
    assert_eq!(reports.len(), 2, "{stderr}");
    assert!(reports[0].contains(r#""dropped\nfirst", spawned at tests/runtime/panics.rs"#));
    assert!(reports[1].contains(r#""finished first""#) && reports[1].ends_with("panicked: lost"));
}

#[test]
fn a_panic_in_the_destructor_of_a_detached_result_is_contained() {
    let stderr = alone(|| {
        on(one_processor(), || {
            drop(spawn(|| OnDrop(|| panic!("in drop"))));
            wait_until(|| task::count() == 1);
            assert_eq!(spawn(|| 1).join().unwrap(), 1);
        });
    });
    assert!(stderr.is_none_or(|stderr| stderr.contains("the task panicked: in drop")));
}

#[test]
fn a_task_that_joins_itself_panics_instead_of_hanging() {
    on(one_processor(), || {
        let (sender, own_handle) = greenlane::chan::bounded::<greenlane::JoinHandle<()>>(1);
        let (report, outcome) = greenlane::chan::bounded(1);
        let handle = spawn(move || {
            let handle = panic::AssertUnwindSafe(own_handle.recv().unwrap());
            report.send(panic::catch_unwind(move || { handle }.0.join()).is_err()).unwrap();
        });
        sender.send(handle).unwrap();
        assert!(outcome.recv().unwrap());
    });
}

/// Leaves the thread's `panicking()` set for good.
fn abandon_an_unwinding_continuation() {
    let mut unwinding = Continuation::<(), (), ()>::new(|suspender, ()| {
        let _suspends = OnDrop(|| _ = suspender.suspend(()));
        panic::resume_unwind(Box::new(()))
    });
    _ = unwinding.resume(());
    std::mem::forget(unwinding);
}

#[test]
fn a_task_that_ends_while_panicking_frees_its_shared_lane() {
    on(one_shared_lane(), || {
        let mate = spawn(task::park);
        yield_now();
        spawn(abandon_an_unwinding_continuation).join().unwrap();
        mate.task().unpark();
        mate.join().unwrap();
    });
}

#[test]
fn no_task_inherits_a_private_lane_that_is_panicking() {
    on(one_processor().private_lanes(1), || {
        let tasks =
            [spawn(|| (abandon_an_unwinding_continuation(), false).1), spawn(thread::panicking)];
        yield_now();
        assert_eq!(join_all(tasks), [false; 2]);
        assert!(!spawn(thread::panicking).join().unwrap());
    });
}

#[test]
fn a_blocking_call_during_unwinding_may_wait_for_a_lane_mate() {
    on(one_shared_lane().on_stall(|_| ()), || {
        let (sender, receiver) = mpsc::channel();
        let mate = spawn(move || (task::park(), sender.send(())));
        yield_now();
        let mut receiver = Some(receiver);
        let waits = OnDrop(move || {
            mate.task().unpark();
            let receiver = receiver.take().unwrap();
            greenlane::blocking(move || receiver.recv()).unwrap();
        });
        let unwinder = spawn(move || {
            let _waits = waits;
            panic::resume_unwind(Box::new(()))
        });
        assert!(unwinder.join().unwrap_err().is_panic());
    });
}
