//! `scope`.

use std::time::Duration;
use std::{mem, thread};

use greenlane::{Continuation, Runtime, blocking, cancel, chan, scope, sleep, task, yield_now};

use crate::{Counter, OnDrop, copying, everywhere, fail, panic_of, support};

const PAUSE: Duration = Duration::from_millis(2);

#[test]
fn children_borrow_and_return_borrows() {
    everywhere(|| {
        let mut numbers: Vec<usize> = vec![0; 1000];
        let text = String::from("lent");
        let seen = scope(|s| {
            for (index, number) in numbers.iter_mut().enumerate() {
                s.spawn(move || *number = index);
            }
            s.spawn(|| text.as_str()).join().unwrap()
        });
        assert_eq!(seen, "lent");
        assert!(numbers.into_iter().eq(0..1000));
    });
}

#[test]
fn descendants_spawned_after_the_body_are_waited_for() {
    fn branch<'scope>(
        s: &'scope greenlane::Scope<'scope, '_>,
        depth: u32,
        leaves: &'scope Counter,
    ) {
        if depth == 0 {
            leaves.add();
            return;
        }
        s.spawn(move || branch(s, depth - 1, leaves));
        s.spawn(move || branch(s, depth - 1, leaves)).join().unwrap();
    }
    everywhere(|| {
        let leaves = Counter::new();
        scope(|s| drop(s.spawn(|| branch(s, 9, &leaves))));
        assert_eq!(leaves.get(), 512);
    });
}

#[test]
fn no_child_is_alive_afterwards_whatever_became_of_its_handle() {
    support::on_each_runtime(|| {
        for _ in 0..300 {
            let ended = Counter::new();
            let child = || (yield_now(), ended.add());
            scope(|s| {
                drop(s.spawn(child));
                mem::forget(s.spawn(child));
                let handed_over = s.spawn(child);
                s.spawn(|| handed_over.join().unwrap());
            });
            assert_eq!((ended.get(), task::count()), (3, 1));
        }
    });
}

#[test]
fn an_unjoined_result_is_dropped_before_the_scope_returns() {
    everywhere(|| {
        let dropped = Counter::new();
        let child = || OnDrop(|| _ = (sleep(PAUSE), dropped.add()));
        scope(|s| {
            s.spawn(child);
            let held = s.spawn(child);
            support::wait_until(|| held.is_finished());
        });
        assert_eq!(dropped.get(), 2);
    });
}

#[test]
fn a_panicking_body_waits_for_its_children_before_it_unwinds() {
    everywhere(|| {
        let ended = Counter::new();
        let message = panic_of(|| {
            scope(|s| {
                s.spawn(|| (sleep(PAUSE), assert!(!thread::panicking()), ended.add()));
                s.spawn(|| fail("child"));
                fail("body")
            })
        });
        assert_eq!((message.as_str(), ended.get()), ("body", 1));
    });
}

#[test]
fn a_panic_reaches_the_joiner_or_else_the_owner() {
    everywhere(|| {
        let error = scope(|s| s.spawn(|| fail("joined")).join().unwrap_err());
        assert_eq!(error.panic_message(), Some("joined"));
        assert_eq!(panic_of(|| scope(|s| drop(s.spawn(|| fail("dropped"))))), "dropped");
        let leaked = panic_of(|| scope(|s| mem::forget(s.spawn(|| fail("leaked")))));
        assert!(leaked.contains("handle leaked"), "{leaked}");
    });
}

#[test]
fn a_builder_names_a_child_and_its_error_is_no_failure_of_the_scope() {
    support::on(Runtime::builder().max_tasks(2), || {
        let (release, released) = chan::bounded::<()>(0);
        scope(|s| {
            assert!(task::Builder::new().stack_size(usize::MAX).spawn_scoped(s, || ()).is_err());
            let child = task::Builder::new().name("child").spawn_scoped(s, || released.recv());
            assert_eq!(child.unwrap().task().name(), Some("child"));
            let refused = task::Builder::new().spawn_scoped(s, || ()).unwrap_err();
            assert!(refused.to_string().contains("max_tasks"), "{refused}");
            drop(release);
        });
    });
}

#[test]
fn a_child_that_cannot_start_fails_like_one_that_panics() {
    const GIBIBYTE: usize = 1 << 30;
    let stderr = support::alone(|| {
        support::on(Runtime::builder().procs(1), || {
            let _limit = support::system::Limit::address_space(GIBIBYTE / 2);
            let huge = || task::Builder::new().stack_size(GIBIBYTE);

            let error = scope(|s| huge().spawn_scoped(s, || ()).unwrap().join().unwrap_err());
            assert!(!error.is_panic());

            let dropped = Counter::new();
            let captured = OnDrop(|| _ = dropped.add());
            let message = panic_of(|| scope(|s| drop(huge().spawn_scoped(s, || drop(captured)))));
            assert!(message.contains("could not start"), "{message}");
            assert_eq!(dropped.get(), 1);

            panic_of(|| {
                greenlane::try_scope(|s| {
                    s.spawn_with(huge(), || Ok(())).unwrap();
                    cancel::sleep(Duration::MAX)
                })
            });
        });
    });
    assert!(stderr.is_none_or(|stderr| stderr.contains("the task could not start")));
}

#[test]
fn a_copying_stack_may_be_a_child_but_not_an_owner() {
    support::on_each_runtime(|| {
        let lent = 7;
        let error = scope(|s| {
            let child = copying().spawn_scoped(s, || (yield_now(), lent).1).unwrap();
            assert_eq!(child.join().unwrap(), 7);
            copying().spawn_scoped(s, || scope(|_| ())).unwrap().join().unwrap_err()
        });
        assert!(error.to_string().contains("copying stack"), "{error}");
    });
}

#[test]
fn a_scope_works_inside_blocking() {
    support::on_each_runtime(|| {
        let mut value = 0;
        blocking(|| scope(|s| drop(s.spawn(|| value = 1))));
        assert_eq!(value, 1);
    });
}

#[test]
fn dropping_a_continuation_waits_for_the_children_that_borrow_from_it() {
    everywhere(|| {
        let (sender, receiver) = chan::unbounded();
        let mut continuation: Continuation = Continuation::new(move |suspender, ()| {
            let text = String::from("still here");
            scope(|s| {
                s.spawn(|| (sleep(PAUSE), sender.send(text.clone())));
                suspender.suspend(());
            });
        });
        continuation.resume(());
        drop(continuation);
        assert_eq!(receiver.try_recv().unwrap(), "still here");
    });
}
