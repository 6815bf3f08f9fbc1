//! `task_local!` and `ScopedValue`.

use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::time::Duration;
use std::{mem, thread};

use greenlane::{
    Continuation, ScopedValue, blocking, chan, scope, sleep, spawn, task, task_local, yield_now,
};

use crate::{OnDrop, copying, everywhere, fail, panic_of, support};

type Cleanup = RefCell<Option<OnDrop<Box<dyn FnMut() + Send>>>>;

task_local! {
    static NUMBER: Cell<usize> = const { Cell::new(0) };
    static FIRST: Cleanup = Cleanup::default();
    static SECOND: Cleanup = Cleanup::default();
    static LATE: Cleanup = Cleanup::default();
}

static NAME: ScopedValue<String> = ScopedValue::new();
static OTHER: ScopedValue<String> = ScopedValue::new();

fn on_exit(key: &'static greenlane::LocalKey<Cleanup>, f: impl FnMut() + Send + 'static) {
    key.set(Some(OnDrop(Box::new(f))));
}

#[test]
fn each_task_has_its_own_values_on_any_stack_and_inside_blocking() {
    support::on_each_runtime(|| {
        let start = |id: usize| {
            let body = move || {
                assert_eq!(NUMBER.replace(id), 0);
                NAME.bind(id.to_string(), || {
                    yield_now();
                    blocking(|| {
                        NUMBER.set(NUMBER.get() + NAME.with(|it| it.parse::<usize>().unwrap()))
                    });
                    NUMBER.with(|number| (yield_now(), number.get()).1)
                })
            };
            if id.is_multiple_of(2) { copying() } else { task::Builder::new() }.spawn(body).unwrap()
        };
        let tasks: Vec<_> = (0..300).map(start).collect();
        assert!(tasks.into_iter().map(|it| it.join().unwrap()).eq((0..600).step_by(2)));
    });
}

#[test]
fn destructors_run_in_their_owner_newest_first_before_the_join() {
    let body = |log: chan::Sender<&'static str>| {
        let (first, second) = (log.clone(), log.clone());
        on_exit(&FIRST, move || {
            sleep(Duration::from_millis(1));
            assert!(FIRST.try_with(|_| ()).is_err() && SECOND.try_with(|_| ()).is_err());
            first.send("first").unwrap();
        });
        on_exit(&SECOND, move || {
            assert!(FIRST.with_borrow(Option::is_some));
            NAME.bind("second".into(), || assert!(NAME.is_bound()));
            second.send("second").unwrap();
        });
    };
    everywhere(|| {
        let (log, entries) = chan::unbounded();
        let (for_task, for_thread) = (log.clone(), log.clone());
        spawn(move || body(for_task)).join().unwrap();
        assert!(entries.try_iter().eq(["second", "first"]));
        scope(|s| drop(s.spawn(|| body(log))));
        assert!(entries.try_iter().eq(["second", "first"]));
        blocking(|| thread::spawn(move || body(for_thread)).join().unwrap());
        assert!(entries.try_iter().eq(["second", "first"]));
    });
}

#[test]
fn a_panic_in_the_task_or_a_destructor_skips_no_destructor() {
    everywhere(|| {
        let (log, entries) = chan::unbounded();
        let task = spawn(move || {
            let owner = task::current();
            on_exit(&FIRST, move || {
                let (log, owner) = (log.clone(), owner.clone());
                on_exit(&LATE, move || log.send(task::current() == owner).unwrap());
            });
            on_exit(&SECOND, || fail("destructor"));
            fail("task")
        });
        assert_eq!(task.join().unwrap_err().panic_message(), Some("task"));
        assert_eq!(entries.try_recv(), Ok(true));
    });
}

#[test]
fn a_value_first_made_by_an_unjoined_result_is_dropped_in_its_task() {
    everywhere(|| {
        let (log, entries) = chan::unbounded();
        let (go, may_go) = chan::bounded::<()>(0);
        scope(|s| {
            let child = s.spawn(|| {
                may_go.recv().unwrap_err();
                OnDrop(|| {
                    let log = log.clone();
                    on_exit(&LATE, move || log.send(task::current()).unwrap());
                })
            });
            let task = child.task().clone();
            drop((child, go));
            assert_eq!(entries.recv_timeout(support::DEADLINE / 9), Ok(task));
        });
    });
}

#[test]
fn set_skips_the_initialiser_and_one_that_panics_is_tried_again() {
    task_local!(static BROKEN: Cell<u8> = fail("initialiser"));
    support::on_each_runtime(|| {
        assert_eq!(panic_of(|| BROKEN.get()), "initialiser");
        assert_eq!(panic_of(|| BROKEN.get()), "initialiser");
        BROKEN.set(1);
        assert_eq!((BROKEN.take(), BROKEN.get()), (1, 0));
    });
}

#[test]
fn a_leaked_continuation_keeps_the_value_that_it_borrows() {
    task_local!(static HELD: RefCell<Arc<()>> = RefCell::default());
    everywhere(|| {
        let task = spawn(|| {
            let mut continuation: Continuation =
                Continuation::new(|suspender, ()| HELD.with(|_| _ = suspender.suspend(())));
            continuation.resume(());
            mem::forget(continuation);
            HELD.with_borrow(Arc::clone)
        });
        assert_eq!(Arc::strong_count(&task.join().unwrap()), 2);
    });
}

#[test]
fn a_binding_hides_an_outer_one_until_its_call_ends() {
    everywhere(|| {
        NAME.bind("outer".into(), || {
            panic_of(|| NAME.bind("inner".into(), || fail("unwinds")));
            NAME.with(|outer| {
                NAME.bind("inner".into(), || assert_eq!(NAME.get().unwrap(), "inner"));
                assert_eq!(outer, "outer");
            });
            assert!(!OTHER.is_bound());
        });
        assert!(panic_of(|| NAME.with(|_| ())).contains("String>` is not bound"));
    });
}

#[test]
fn scoped_children_inherit_bindings_and_other_tasks_do_not() {
    everywhere(|| {
        let (go, may_go) = chan::bounded::<()>(0);
        NAME.bind("parent".into(), || {
            assert_eq!(spawn(|| NAME.get()).join().unwrap(), None);
            scope(|s| {
                let both =
                    || (may_go.recv().unwrap_err(), NAME.get().unwrap() + &OTHER.get().unwrap());
                let child = OTHER.bind("+gone".into(), || s.spawn(both));
                drop(go);
                assert_eq!(child.join().unwrap().1, "parent+gone");
            });
        });
    });
}

#[test]
fn continuations_may_leave_their_bindings_in_any_order() {
    let suspended_in = |name: &'static str| {
        let mut continuation: Continuation = Continuation::new(move |suspender, ()| {
            NAME.bind(name.into(), || _ = suspender.suspend(()));
        });
        continuation.resume(());
        continuation
    };
    everywhere(|| {
        let older = NAME.bind("call".into(), || suspended_in("older"));
        let newer = suspended_in("newer");
        drop(older);
        NAME.with(|name| {
            drop(newer);
            assert_eq!(name, "newer");
        });
        assert!(!NAME.is_bound());
        spawn(move || mem::forget(suspended_in("leaked"))).join().unwrap();
        assert!(!spawn(|| NAME.is_bound()).join().unwrap());
    });
}

#[test]
fn a_destructor_on_a_plain_thread_may_use_a_new_key() {
    let (log, entries) = chan::unbounded();
    let set_late = move || {
        let log = log.clone();
        on_exit(&LATE, move || log.send("late").unwrap());
    };
    support::within_deadline(|| thread::spawn(|| on_exit(&FIRST, set_late)).join().unwrap());
    assert!(entries.try_iter().eq(["late"]));
}
