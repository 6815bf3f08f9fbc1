//! Thread-local values across parks and moves. Run these under `--profile fat-lto` too: it is the
//! optimiser that keeps a thread-local address across a switch.

use std::cell::Cell;
use std::collections::HashSet;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;
use std::{io, ptr, thread};

use greenlane::sync::Barrier;
use greenlane::{Runtime, blocking, sleep, spawn, task, yield_now};

use crate::support;

const TASKS: usize = 8;
const PARKS: usize = cfg_select! {
    greenlane_checker => 2_000,
    debug_assertions => 16_000,
    _ => 1_000_000,
};

thread_local! {
    static SHARED: Rc<Cell<usize>> = Rc::default();
    static PLAIN: Cell<usize> = const { Cell::new(0) };
}

fn worker() -> libc::c_long {
    // SAFETY: no preconditions.
    unsafe { libc::syscall(libc::SYS_gettid) }
}

/// Works the address out afresh, where its caller may be using one from before a switch.
#[inline(never)]
fn plain_address() -> usize {
    std::hint::black_box(PLAIN.with(|plain| ptr::from_ref(plain).addr()))
}

/// Parks in each way there is. A worker that sleeps in the kernel loses its other tasks.
fn park(round: usize) {
    match round % 1000 {
        0 => sleep(Duration::from_micros(50)),
        1 => task::park_timeout(Duration::from_micros(50)),
        2 => blocking(|| thread::sleep(Duration::from_micros(200))),
        3 => spawn(|| ()).join().unwrap(),
        _ => yield_now(),
    }
}

/// Returns the lane's counter: where it is, and its first and last values.
fn count_across_parks(must_move: bool) -> (usize, usize, usize, usize) {
    let (held, thread, address) = (SHARED.with(Rc::clone), thread::current().id(), plain_address());
    let (first, first_worker, mut moved, mut round) = (held.get(), worker(), false, 0);
    while round < PARKS / TASKS || (must_move && !moved) {
        held.set(held.get() + 1);
        PLAIN.set(PLAIN.get() + 1);
        park(round);
        assert!(SHARED.with(|shared| Rc::ptr_eq(shared, &held)));
        assert_eq!(PLAIN.get(), held.get());
        assert_eq!((PLAIN.with(Cell::as_ptr).addr(), plain_address()), (address, address));
        assert_eq!(thread::current().id(), thread);
        moved = moved || worker() != first_worker;
        round += 1;
    }
    (address, first, held.get(), round)
}

#[test]
fn thread_locals_hold_while_tasks_move_between_workers() {
    for builder in support::each_builder() {
        support::on(builder, || {
            // Valgrind runs one thread at a time, and some tasks are then never stolen.
            let must_move =
                greenlane::Handle::current().procs() > 1 && !cfg!(greenlane_checker = "valgrind");
            let tasks: Vec<_> =
                (0..TASKS).map(|_| spawn(move || count_across_parks(must_move))).collect();
            let counts: Vec<_> = tasks.into_iter().map(|task| task.join().unwrap()).collect();
            // Lane-mates share a counter. Had two of them run at once, it would have lost a step.
            for (lane, ..) in &counts {
                let mates = || counts.iter().filter(|count| count.0 == *lane);
                let first = mates().map(|count| count.1).min().unwrap();
                let last = mates().map(|count| count.2).max().unwrap();
                assert_eq!(last - first, mates().map(|count| count.3).sum());
            }
        });
    }
}

/// How many threads `tasks` tasks believe they are on, while all are alive.
fn threads_seen(tasks: usize, builder: fn() -> task::Builder) -> usize {
    let all_started = Arc::new(Barrier::new(tasks));
    let start = |_| {
        let all_started = Arc::clone(&all_started);
        builder().spawn(move || (all_started.wait(), thread::current().id()).1).unwrap()
    };
    let tasks: Vec<_> = (0..tasks).map(start).collect();
    tasks.into_iter().map(|task| task.join().unwrap()).collect::<HashSet<_>>().len()
}

#[test]
fn tasks_share_a_thread_only_past_the_limit() {
    support::on(Runtime::builder().procs(2), || {
        assert_eq!(threads_seen(100, task::Builder::new), 100)
    });
    support::on(Runtime::builder().procs(2).private_lanes(0).shared_lanes(2), || {
        assert!(threads_seen(100, task::Builder::new) < 50);
        assert_eq!(threads_seen(100, || task::Builder::new().private_lane()), 100);
    });
}

#[test]
fn errno_survives_a_park_on_a_private_lane() {
    let keep = |code| {
        // SAFETY: the location is this thread's own.
        unsafe { *libc::__errno_location() = code };
        for _ in 0..200 {
            yield_now();
            assert_eq!(io::Error::last_os_error().raw_os_error(), Some(code));
        }
    };
    support::on(Runtime::builder().procs(1), || {
        let tasks: Vec<_> = (1000..1008).map(|code| spawn(move || keep(code))).collect();
        tasks.into_iter().for_each(|task| task.join().unwrap());
    });
}

#[test]
fn blocking_runs_on_another_thread_and_comes_back() {
    support::on_each_runtime(|| {
        let before = plain_address();
        assert_ne!(blocking(plain_address), before);
        assert_eq!(plain_address(), before);
    });
}
