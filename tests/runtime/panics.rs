//! A panic ends only its own task.

use std::panic;

use greenlane::{spawn, task, yield_now};

use crate::support::{alone, on, on_each_runtime, wait_until};
use crate::{OnDrop, one_processor};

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

#[test]
fn a_task_that_abandons_an_unwinding_continuation_frees_its_shared_lane() {
    // The lane is left with `panicking()` set, and must not go back to this process's pool.
    alone(|| {
        on(crate::one_shared_lane(), || {
            let mate = spawn(task::park);
            yield_now();
            let abandon = || {
                let mut unwinding = greenlane::Continuation::<(), (), ()>::new(|suspender, ()| {
                    let _suspends = OnDrop(|| _ = suspender.suspend(()));
                    panic::resume_unwind(Box::new(()))
                });
                _ = unwinding.resume(());
                std::mem::forget(unwinding);
            };
            spawn(abandon).join().unwrap();
            mate.task().unpark();
            mate.join().unwrap();
        });
    });
}
