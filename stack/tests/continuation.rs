//! Continuations and `grow` on plain threads.

use std::cell::{Cell, RefCell};
use std::hint::black_box;
use std::mem::ManuallyDrop;
use std::panic::{self, AssertUnwindSafe};
use std::rc::Rc;
use std::sync::{Mutex, mpsc};
use std::thread;

use greenlane_stack::continuation::{Step, Suspender};
use greenlane_stack::{Continuation, grow, remaining};

struct OnDrop<F: FnMut()>(F);

impl<F: FnMut()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        self.0();
    }
}

fn fail(message: &'static str) -> ! {
    panic::resume_unwind(Box::new(message))
}

fn message_of<T>(f: impl FnOnce() -> T) -> &'static str {
    *panic::catch_unwind(AssertUnwindSafe(f)).err().expect("a panic").downcast().unwrap()
}

/// Runs `f` from a destructor, while the thread is panicking.
fn during_a_panic(f: impl FnOnce()) {
    let mut f = Some(f);
    let message = message_of(|| {
        let _guard = OnDrop(|| f.take().unwrap()());
        fail("outer")
    });
    assert_eq!(message, "outer");
}

#[test]
fn owned_values_pass_both_ways_through_nested_continuations() {
    let mut outer = Continuation::new(|outer, first: String| {
        let mut inner = Continuation::new(|inner, text: String| {
            let more: String = inner.suspend(text + "b").unwrap();
            more + "e"
        });
        let Step::Suspended(text) = inner.resume(first) else { panic!("finished early") };
        inner.resume(outer.suspend(text + "c").unwrap())
    });
    assert_eq!(outer.resume("a".into()), Step::Suspended("abc".into()));
    assert!(!outer.is_finished());
    assert_eq!(outer.resume("d".into()), Step::Finished(Step::Finished("de".into())));
    assert!(outer.is_finished());
}

#[test]
fn a_panic_reaches_the_resumer_and_finishes_the_continuation() {
    let mut continuation: Continuation = Continuation::new(|_, ()| fail("inner"));
    assert_eq!(message_of(|| continuation.resume(())), "inner");
    assert!(continuation.is_finished());
    assert!(panic::catch_unwind(AssertUnwindSafe(|| continuation.resume(()))).is_err());
}

#[test]
fn a_closure_of_any_size_and_alignment_is_run_or_dropped_once() {
    #[repr(align(256))]
    struct Aligned<const N: usize>([u8; N], Rc<()>);
    fn check<const N: usize>() {
        let count = Rc::new(());
        let make = || {
            let value = Aligned([7; N], count.clone());
            Continuation::new(move |_: &Suspender, ()| {
                assert!(black_box(&raw const value).is_aligned());
                assert!(Rc::strong_count(&value.1) > 1);
                value.0 == [7; N]
            })
        };
        assert_eq!(make().resume(()), Step::Finished(true));
        drop(make());
        assert_eq!(Rc::strong_count(&count), 1);
    }
    check::<1>();
    check::<5000>();
}

#[test]
fn dropping_unwinds_innermost_first_even_through_grow_and_nesting() {
    let log = Rc::new(RefCell::new(Vec::new()));
    let note = |name| {
        OnDrop({
            let log = log.clone();
            move || log.borrow_mut().push(name)
        })
    };
    let (first, second, third) = (note("grown"), note("inner"), note("outer"));
    let mut outer: Continuation = Continuation::new(|outer, ()| {
        let _third = third;
        let mut inner: Continuation = Continuation::new(|inner, ()| {
            let _second = second;
            inner.suspend(());
            unreachable!();
        });
        inner.resume(());
        grow(1 << 16, || {
            let _first = first;
            outer.suspend(());
            unreachable!();
        })
    });
    outer.resume(());
    drop(outer);
    assert_eq!(*log.borrow(), ["grown", "inner", "outer"]);
    assert!(!thread::panicking());
}

#[test]
fn a_destructor_that_suspends_during_the_drop_gets_no_input_and_leaks_nothing() {
    fn check() {
        let refusals = Rc::new(Cell::new(0));
        let counter = refusals.clone();
        let mut continuation = Continuation::new(move |suspender, ()| {
            let _guard = OnDrop(|| {
                for _ in 0..3 {
                    assert_eq!(suspender.suspend(counter.clone()), None);
                    counter.set(counter.get() + 1);
                }
            });
            suspender.suspend(counter.clone());
        });
        continuation.resume(());
        drop(continuation);
        assert_eq!((refusals.get(), Rc::strong_count(&refusals)), (3, 1));
    }
    check();
    during_a_panic(check);
}

#[test]
fn an_endless_generator_resumed_during_a_panic_is_still_unwound() {
    during_a_panic(|| {
        let mut endless: Continuation = Continuation::new(|suspender, ()| {
            loop {
                suspender.suspend(()).expect("an input or a panic");
            }
        });
        assert_eq!(endless.resume(()), Step::Suspended(()));
    });
}

#[test]
fn one_suspended_in_its_own_panic_finishes_that_panic_when_dropped() {
    let mut continuation: Continuation = Continuation::new(|suspender, ()| {
        let _guard = OnDrop(|| {
            assert_eq!(suspender.suspend(()), Some(()));
            assert_eq!(suspender.suspend(()), None);
        });
        fail("own")
    });
    continuation.resume(());
    continuation.resume(());
    assert_eq!(message_of(|| drop(continuation)), "own");
    assert!(!thread::panicking());
}

#[test]
fn one_that_catches_the_unwinding_is_unwound_again() {
    let caught = Rc::new(Cell::new(0));
    let counter = caught.clone();
    let mut continuation: Continuation = Continuation::new(move |suspender, ()| {
        while counter.get() < 3 {
            assert!(panic::catch_unwind(AssertUnwindSafe(|| suspender.suspend(()))).is_err());
            counter.set(counter.get() + 1);
        }
    });
    continuation.resume(());
    drop(continuation);
    assert_eq!(caught.get(), 3);
}

#[test]
fn a_forgotten_one_is_unwound_before_the_thread_locals_that_it_has_lent() {
    static EVENTS: Mutex<Vec<&str>> = Mutex::new(Vec::new());
    fn note(event: &'static str) {
        EVENTS.lock().unwrap().push(event);
    }
    thread_local!(static LENT: OnDrop<fn()> = const { OnDrop(|| note("destroyed")) });
    let lend = |suspender: &Suspender, ()| {
        // The thread-local is first used, and so registered, after the first suspension.
        suspender.suspend(());
        LENT.with(|lent| {
            thread::scope(|scope| {
                let (_open, gate) = mpsc::channel::<()>();
                scope.spawn(move || {
                    gate.recv().unwrap_err();
                    black_box(lent.0);
                    note("used");
                });
                suspender.suspend(());
            })
        })
    };
    let forget = move || {
        let mut continuation = ManuallyDrop::new(Continuation::new(lend));
        continuation.resume(());
        continuation.resume(());
    };
    thread::spawn(forget).join().unwrap();
    assert_eq!(*EVENTS.lock().unwrap(), ["used", "destroyed"]);
}

#[test]
fn one_kept_in_a_thread_local_is_finished_when_that_is_destroyed() {
    struct Keeper(Continuation, mpsc::Sender<(bool, bool)>);
    impl Drop for Keeper {
        fn drop(&mut self) {
            let resumed = panic::catch_unwind(AssertUnwindSafe(|| self.0.resume(())));
            self.1.send((self.0.is_finished(), resumed.is_ok())).unwrap();
        }
    }
    thread_local!(static KEPT: RefCell<Option<Keeper>> = const { RefCell::new(None) });
    let (report, reports) = mpsc::channel();
    let keep = move || {
        let twice = |suspender: &Suspender, ()| (0..2).for_each(|_| _ = suspender.suspend(()));
        KEPT.with_borrow_mut(|kept| {
            kept.insert(Keeper(Continuation::new(twice), report)).0.resume(())
        });
    };
    thread::spawn(keep).join().unwrap();
    assert_eq!(reports.recv(), Ok((true, false)));
}

#[test]
fn remaining_follows_the_stack_in_use() {
    // Larger than other tests' threads, whose stacks glibc would reuse for a smaller one.
    const SIZE: usize = 8 << 20;
    let check = || {
        let before = remaining();
        assert!((SIZE - (124 << 10)..=SIZE).contains(&before), "{before}");
        let inside = grow(4 << 20, remaining);
        assert!(((4 << 20) - 4096..4 << 20).contains(&inside), "{inside}");
        assert_eq!(remaining(), before);
    };
    thread::Builder::new().stack_size(SIZE).spawn(check).unwrap().join().unwrap();
    grow(SIZE, check);
}

#[test]
fn grow_borrows_and_passes_panics_on() {
    let mut values = vec![1];
    grow(0, || values.push(2));
    assert_eq!(values, [1, 2]);
    assert_eq!(message_of(|| grow(1 << 16, || fail("deep"))), "deep");
}
