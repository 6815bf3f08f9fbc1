//! A panic belongs to one task, though `panicking()` is a flag of its lane.

use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use greenlane::{Runtime, chan, sleep, spawn, task, yield_now};

use crate::support::{self, OnDrop};

/// Unwinds without running the panic hook, whose backtrace can take seconds.
fn unwind_through(destructor: impl FnMut()) {
    let _guard = OnDrop(destructor);
    panic::resume_unwind(Box::new("on purpose"));
}

fn assert_panicked(task: greenlane::JoinHandle<()>) {
    let error = task.join().unwrap_err();
    assert!(error.to_string().contains("on purpose"), "{error}");
}

const PARKS: [fn(); 3] = [
    yield_now,
    || sleep(Duration::from_millis(1)),
    || task::park_timeout(Duration::from_millis(1)),
];

/// Runs `test` among tasks that would notice a panic in their midst, or be poisoned by one.
fn among_bystanders(test: impl FnOnce()) {
    let over = Arc::new(AtomicBool::new(false));
    let watch = |_| {
        let over = Arc::clone(&over);
        spawn(move || {
            while !over.load(Relaxed) {
                let lock = Mutex::new(());
                let guard = lock.lock();
                yield_now();
                drop(guard);
                assert!(!thread::panicking() && !lock.is_poisoned());
            }
        })
    };
    let bystanders: Vec<_> = (0..8).map(watch).collect();
    yield_now();
    test();
    over.store(true, Relaxed);
    bystanders.into_iter().for_each(|task| task.join().unwrap());
}

#[test]
fn lane_mates_never_see_a_panic_that_parks() {
    support::on_each_runtime(|| {
        among_bystanders(|| {
            let panickers = PARKS.map(|park| {
                spawn(move || {
                    unwind_through(|| {
                        for _ in 0..3 {
                            park();
                            assert!(thread::panicking());
                        }
                    });
                })
            });
            panickers.into_iter().for_each(assert_panicked);
        });
    });
}

#[test]
fn a_task_that_catches_its_panic_shares_its_lane_again() {
    support::on_each_runtime(|| {
        among_bystanders(|| {
            for park in PARKS {
                panic::catch_unwind(AssertUnwindSafe(|| unwind_through(park))).unwrap_err();
                assert!(!spawn(thread::panicking).join().unwrap());
            }
        });
    });
}

#[test]
fn a_destructor_may_wait_for_a_lane_mate() {
    support::on(Runtime::builder().procs(1).private_lanes(0).shared_lanes(1), || {
        let ((ask, asked), (reply, replied)) = (chan::bounded(1), chan::bounded(1));
        let mate = spawn(move || reply.send(asked.recv().unwrap()).unwrap());
        yield_now();
        assert_panicked(spawn(move || {
            unwind_through(|| {
                ask.send(7).unwrap();
                assert_eq!(replied.recv(), Ok(7));
            });
        }));
        mate.join().unwrap();
        assert!(!thread::panicking());
    });
}
