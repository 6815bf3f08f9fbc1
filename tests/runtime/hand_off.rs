//! A task that blocks or spins does not hold up the others.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Barrier, Mutex, mpsc};
use std::time::Duration;
use std::{hint, panic, thread};

use greenlane::{Handle, Runtime, blocking, chan, sleep, spawn, task, yield_now};

use crate::support::{alone, each_builder, on, on_each_runtime, threads, wait_until};
use crate::{MILLISECOND, join_all, one_processor, one_shared_lane};

/// `hold` returns only once a ticker has ticked ten times beside it.
fn ticks_beside(hold: fn(&AtomicBool)) {
    for procs in [1, 2] {
        on(Runtime::builder().procs(procs), || {
            let ticked = Arc::new(AtomicBool::new(false));
            let holders: Vec<_> = (0..procs)
                .map(|_| ticked.clone())
                .map(|ticked| spawn(move || hold(&ticked)))
                .collect();
            (0..10).for_each(|_| sleep(MILLISECOND));
            ticked.store(true, SeqCst);
            join_all(holders);
        });
    }
}

fn sleep_in_the_kernel_until(flag: &AtomicBool) {
    while !flag.load(SeqCst) {
        thread::sleep(10 * MILLISECOND);
    }
}

#[test]
fn timers_go_on_beside_a_call_that_the_runtime_was_not_told_about() {
    ticks_beside(sleep_in_the_kernel_until);
}

#[test]
fn timers_go_on_beside_blocking() {
    ticks_beside(|ticked| blocking(|| sleep_in_the_kernel_until(ticked)));
}

#[test]
fn timers_go_on_beside_a_cpu_loop() {
    ticks_beside(|ticked| {
        while !ticked.load(SeqCst) {
            hint::spin_loop();
        }
    });
}

#[test]
fn a_timer_does_not_wait_for_a_whole_queue_of_blockers() {
    on(one_processor(), || {
        static STARTED: AtomicUsize = AtomicUsize::new(0);
        let gate = Arc::new(std::sync::RwLock::new(()));
        let closed = gate.write().unwrap();
        for gate in (0..200).map(|_| gate.clone()) {
            spawn(move || (STARTED.fetch_add(1, SeqCst), gate.read().is_ok()));
        }
        sleep(MILLISECOND / 10);
        assert!(STARTED.load(SeqCst) < 150);
        drop(closed);
    });
}

#[test]
fn a_sleeping_worker_serves_the_timers_of_the_one_that_is_stuck() {
    on(Runtime::builder().procs(2).max_threads(2), || {
        let (sender, receiver) = mpsc::channel();
        spawn(move || {
            sleep(5 * MILLISECOND);
            sender.send(()).unwrap();
        });
        yield_now();
        receiver.recv().unwrap();
    });
}

#[test]
fn many_blocked_tasks_each_get_a_thread_and_the_spares_retire() {
    alone(|| {
        on(one_processor(), || {
            let (before, all_blocked) = (threads().len(), Arc::new(Barrier::new(300)));
            join_all(
                (0..300).map(|_| all_blocked.clone()).map(|all| spawn(move || _ = all.wait())),
            );
            assert!(Handle::current().metrics().threads >= 300);
            wait_until(|| threads().len() <= before);
        });
    });
}

#[test]
fn calls_past_max_threads_queue() {
    on(one_processor().max_threads(4), || {
        static INSIDE: AtomicUsize = AtomicUsize::new(0);
        let call = || {
            let inside = INSIDE.fetch_add(1, SeqCst) + 1;
            thread::sleep(10 * MILLISECOND);
            INSIDE.fetch_sub(1, SeqCst);
            inside
        };
        let most = join_all((0..30).map(|_| spawn(move || blocking(call)))).into_iter().max();
        assert!(most <= Some(4));
        assert!(Handle::current().metrics().threads <= 4);
    });
}

#[test]
fn a_crowd_of_sleeping_and_brief_calls_all_return_on_their_own_lanes() {
    let call = |number: u32| {
        let own = thread::current().id();
        for round in 0..10 {
            blocking(|| thread::sleep(MILLISECOND * u32::from(round != number % 40)));
            assert_eq!(thread::current().id(), own);
        }
        number
    };
    for builder in each_builder() {
        on(builder.max_threads(24), || {
            assert!(join_all((0..100).map(|n| spawn(move || call(n)))).into_iter().eq(0..100));
            assert!(Handle::current().metrics().threads <= 24);
        });
    }
}

#[test]
fn work_queues_while_no_thread_can_be_started() {
    alone(|| {
        on(one_processor(), || {
            let _limit = crate::support::system::Limit::no_threads();
            assert!(thread::Builder::new().spawn(|| ()).is_err());
            let call =
                |number| spawn(move || (blocking(|| thread::sleep(5 * MILLISECOND)), number).1);
            assert_eq!(join_all((0..20).map(call)), Vec::from_iter(0..20));
        });
    });
}

#[test]
fn a_std_mutex_held_across_a_park_makes_progress_on_private_lanes() {
    on(one_processor(), || {
        let total = Arc::new(Mutex::new(0));
        join_all((0..100).map(|_| total.clone()).map(|total| {
            spawn(move || {
                let mut total = total.lock().unwrap();
                sleep(MILLISECOND / 10);
                *total += 1;
            })
        }));
        assert_eq!(*total.lock().unwrap(), 100);
    });
}

#[test]
fn blocking_lets_lane_mates_run_and_comes_back_to_its_lane() {
    on(one_shared_lane(), || {
        let (sender, receiver) = mpsc::channel();
        let mate = spawn(move || {
            task::park();
            sender.send(thread::current().id()).unwrap();
            // Holds the lane while the other task returns, so that it has to queue.
            thread::sleep(10 * MILLISECOND);
        });
        yield_now();
        let caller = spawn(move || {
            let own = thread::current().id();
            mate.task().unpark();
            let (inside, mates) =
                blocking(move || (thread::current().id(), receiver.recv().unwrap()));
            assert!(own == mates && own != inside && own == thread::current().id());
        });
        caller.join().unwrap();
    });
}

#[test]
fn a_panic_inside_blocking_reaches_the_caller() {
    on_each_runtime(|| {
        let caller = spawn(|| {
            let caught = panic::catch_unwind(|| blocking(|| panic::resume_unwind(Box::new(5))));
            (caught.unwrap_err().downcast_ref().copied(), thread::panicking())
        });
        assert_eq!(caller.join().unwrap(), (Some(5), false));
    });
}

#[test]
fn waits_and_spawns_work_inside_blocking() {
    on_each_runtime(|| {
        let caller = spawn(|| {
            let (outside, (sender, receiver)) = (task::current(), chan::bounded(0));
            blocking(|| {
                assert_eq!(task::current(), outside);
                let child = spawn(move || sender.send(task::count()).unwrap());
                sleep(MILLISECOND);
                (receiver.recv().unwrap(), blocking(|| child.join().unwrap())).0
            })
        });
        assert_eq!(caller.join().unwrap(), 3);
    });
}

/// Tasks enter the scheduler at every moment around the loss of their processor.
#[test]
fn processors_are_taken_away_under_load_without_losing_a_task() {
    for builder in each_builder() {
        on(builder, || {
            let steps = Arc::new(AtomicUsize::new(0));
            let churn = |seed| {
                let (mut random, steps) = (fastrand::Rng::with_seed(seed), steps.clone());
                spawn(move || {
                    for _ in 0..12 {
                        let pause = Duration::from_micros(random.u64(..2000));
                        match random.u8(..5) {
                            0 => thread::sleep(pause * 2),
                            1 => blocking(|| thread::sleep(pause * 2)),
                            2 => sleep(pause),
                            3 => yield_now(),
                            _ => spawn(move || thread::sleep(pause / 8)).join().unwrap(),
                        }
                        steps.fetch_add(1, SeqCst);
                    }
                })
            };
            while Handle::current().metrics().hand_offs == 0 {
                join_all((0..16).map(churn));
                assert_eq!(steps.swap(0, SeqCst), 16 * 12);
            }
        });
    }
}
