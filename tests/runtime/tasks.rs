//! Spawn, join, park and count.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::{hint, thread};

use greenlane::sync::WaitGroup;
use greenlane::{Runtime, sleep, spawn, task, yield_now};

use crate::support::{on, on_each_runtime, wait_until, within_deadline};
use crate::{MILLISECOND, OnDrop, join_all, one_processor};

#[test]
fn every_task_runs_once_and_returns_its_own_result() {
    on_each_runtime(|| {
        let results = join_all((0..3000).map(|number| {
            spawn(move || {
                (0..number % 3).for_each(|_| yield_now());
                (number, task::current().id())
            })
        }));
        assert!(results.iter().map(|&(number, _)| number).eq(0..3000));
        assert_eq!(results.iter().map(|&(_, id)| id).collect::<HashSet<_>>().len(), 3000);
        assert_eq!(task::count(), 1);
    });
}

#[test]
fn a_tree_of_tasks_is_walked_with_few_alive() {
    fn leaves(depth: u32, most_alive: &'static AtomicUsize) -> usize {
        most_alive.fetch_max(task::count(), SeqCst);
        let children =
            (0..4).filter(|_| depth > 0).map(|_| spawn(move || leaves(depth - 1, most_alive)));
        join_all(children).into_iter().sum::<usize>().max(1)
    }
    static MOST_ALIVE: AtomicUsize = AtomicUsize::new(0);
    assert_eq!(on(one_processor(), || leaves(7, &MOST_ALIVE)), 16_384);
    assert!(MOST_ALIVE.load(SeqCst) < 16_384, "breadth first would have every leaf alive");
}

#[test]
fn plain_threads_spawn_and_join_on_the_default_runtime() {
    within_deadline(|| {
        let sums =
            [0, 1, 2].map(|_| thread::spawn(|| join_all((0..500).map(|n| spawn(move || n)))));
        for sum in sums {
            assert_eq!(sum.join().unwrap().into_iter().sum::<u32>(), 499 * 250);
        }
        let mut borrowed = vec![1];
        greenlane::run(|| borrowed.push(2));
        assert_eq!(borrowed, [1, 2]);
    });
}

#[test]
fn large_and_aligned_closures_and_results_arrive_whole() {
    #[repr(align(256))]
    struct Aligned([u8; 20_000]);
    on(one_processor(), || {
        let value = Aligned([7; 20_000]);
        let result =
            spawn(move || (std::ptr::from_ref(&value).is_aligned(), value)).join().unwrap();
        assert!(result.0 && result.1.0.iter().all(|&byte| byte == 7));
    });
}

#[test]
fn a_result_is_dropped_once_whether_the_handle_or_the_task_goes_first() {
    on_each_runtime(|| {
        let drops = Arc::new(AtomicUsize::new(0));
        for round in 0..1000 {
            let drops = drops.clone();
            let handle = spawn(move || OnDrop(move || _ = drops.fetch_add(1, SeqCst)));
            (0..round % 3).for_each(|_| yield_now());
            drop(handle);
        }
        wait_until(|| task::count() == 1);
        assert_eq!(drops.load(SeqCst), 1000);
    });
}

#[test]
fn no_stack_is_reused_while_a_destructor_parks_on_it() {
    fn parker(mark: usize, intact: Arc<AtomicUsize>) -> OnDrop<impl FnMut()> {
        OnDrop(move || {
            let canary = [mark; 64];
            hint::black_box(&canary);
            if mark.is_multiple_of(8) {
                sleep(MILLISECOND / 10)
            } else {
                yield_now()
            }
            intact.fetch_add(usize::from(*hint::black_box(&canary) == [mark; 64]), SeqCst);
        })
    }
    on_each_runtime(|| {
        let intact = Arc::new(AtomicUsize::new(0));
        for mark in 0..2000 {
            let (captured, result) = (parker(mark, intact.clone()), parker(!mark, intact.clone()));
            spawn(move || {
                let _captured = captured;
                result
            });
        }
        wait_until(|| task::count() == 1);
        assert_eq!(intact.load(SeqCst), 4000);
    });
}

#[test]
fn an_unpark_is_kept_for_the_next_park_and_only_for_that() {
    on_each_runtime(|| {
        task::current().unpark();
        task::current().unpark();
        sleep(MILLISECOND);
        task::park();
        let start = greenlane::time::now();
        task::park_timeout(2 * MILLISECOND);
        assert!(start.elapsed() >= 2 * MILLISECOND);
    });
}

#[test]
fn a_task_and_a_thread_take_turns_by_park_and_unpark() {
    fn play(turn: &AtomicUsize, first: usize, other: &task::Task) {
        for mine in (first..2000).step_by(2) {
            while turn.load(SeqCst) != mine {
                task::park();
            }
            turn.store(mine + 1, SeqCst);
            other.unpark();
        }
    }
    within_deadline(|| {
        let runtime = Runtime::builder().procs(2).build().unwrap();
        let (turn, thread) = (Arc::new(AtomicUsize::new(0)), task::current());
        let shared = turn.clone();
        let player = runtime.spawn(move || play(&shared, 1, &thread));
        play(&turn, 0, player.task());
        player.join().unwrap();
        assert_eq!(turn.load(SeqCst), 2000);
    });
}

#[test]
fn a_thread_may_wait_while_its_thread_locals_are_destroyed() {
    thread_local! {
        static EARLY: std::cell::Cell<Option<Box<dyn Send>>> = const { std::cell::Cell::new(None) };
    }
    static JOINED: AtomicBool = AtomicBool::new(false);
    let exiting = thread::spawn(|| {
        // Destructors run last first, so this one outlives the runtime's record of the thread.
        let join = || JOINED.store(spawn(|| sleep(MILLISECOND)).join().is_ok(), SeqCst);
        EARLY.set(Some(Box::new(OnDrop(join))));
        sleep(MILLISECOND);
    });
    within_deadline(|| exiting.join().unwrap());
    assert!(JOINED.load(SeqCst));
}

#[test]
fn count_includes_parked_and_unstarted_tasks() {
    on_each_runtime(|| {
        let gate = Arc::new(WaitGroup::new());
        gate.add(1);
        let waiters = (0..700).map(|_| gate.clone()).map(|gate| spawn(move || gate.wait()));
        let waiters: Vec<_> = waiters.collect();
        assert_eq!(task::count(), 701);
        assert_eq!(greenlane::Handle::current().tasks().len(), 701);
        gate.done();
        join_all(waiters);
        assert_eq!(task::count(), 1);
    });
}

#[test]
fn the_limit_on_private_lanes_is_exact() {
    on(Runtime::builder().procs(4).private_lanes(20).shared_lanes(1), || {
        for _ in 0..20 {
            let all_started = Arc::new(greenlane::sync::Barrier::new(20));
            let identities =
                join_all((0..20).map(|_| all_started.clone()).map(|all_started| {
                    spawn(move || (all_started.wait(), thread::current().id()).1)
                }));
            assert_eq!(identities.into_iter().collect::<HashSet<_>>().len(), 20);
            // A lane comes back just after its task is joined.
            greenlane::Handle::current().tasks();
        }
    });
}

#[test]
fn the_waker_of_a_join_handle_may_park() {
    struct Napper(greenlane::chan::Sender<()>);
    impl std::task::Wake for Napper {
        fn wake(self: Arc<Self>) {
            spawn(|| sleep(MILLISECOND)).join().unwrap();
            self.0.send(()).unwrap();
        }
    }
    on(one_processor().max_threads(1), || {
        let ((sender, woken), mut handle) = (greenlane::chan::bounded(0), spawn(|| 3));
        let waker = Arc::new(Napper(sender)).into();
        let mut context = std::task::Context::from_waker(&waker);
        assert!(std::pin::Pin::new(&mut handle).poll(&mut context).is_pending());
        woken.recv().unwrap();
        assert_eq!(handle.join().unwrap(), 3);
    });
}

#[test]
fn a_continuation_left_in_a_thread_local_does_not_run_for_another_task() {
    thread_local! {
        static LEFT: std::cell::Cell<Option<greenlane::Continuation>> = const { std::cell::Cell::new(None) };
    }
    on(crate::one_shared_lane().max_threads(1), || {
        spawn(|| LEFT.set(Some(greenlane::Continuation::new(|_, ()| ())))).join().unwrap();
        let error = spawn(|| LEFT.take().unwrap().resume(())).join().unwrap_err();
        let message = "the continuation belongs to another task, or its thread has ended";
        assert_eq!(error.panic_message(), Some(message));
    });
}

#[test]
fn a_continuation_left_suspended_inside_blocking_is_unwound_as_the_call_ends() {
    on_each_runtime(|| {
        let held = Arc::new(());
        greenlane::blocking(|| {
            let held = held.clone();
            let mut left = greenlane::Continuation::<(), (), _>::new(move |suspender, ()| {
                suspender.suspend(());
                held
            });
            left.resume(());
            std::mem::forget(left);
        });
        assert_eq!(Arc::strong_count(&held), 1);
    });
}
