use std::collections::HashSet;
use std::io::{Read, Write};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};
use std::{panic, thread};

use greenlane::diagnostics::{Reason, TaskState};
use greenlane::net::{TcpListener, TcpStream};
use greenlane::sync::Mutex;
use greenlane::testing::{self, Builder, Cause};
use greenlane::{Handle, blocking, cancel, chan, select, sleep, spawn, task, time};

use crate::support::{self, wait_until, within_deadline};

const HOUR: Duration = Duration::from_secs(3600);

/// For tests in which nothing comes from outside.
fn impatient(seed: u64) -> Builder {
    Builder::new().seed(seed).grace(Duration::ZERO)
}

/// Races through yields, sleeps, locks, selects and `blocking`, and returns what happened when.
fn race(hiccup: Duration) -> Vec<(u32, Duration)> {
    let (start, log) = (time::now(), Arc::new(Mutex::new(Vec::new())));
    let ((left, from_left), (right, from_right)) = (chan::unbounded(), chan::unbounded());
    let runner = |number: u32| {
        let (log, sender) = (log.clone(), [&left, &right][number as usize % 2].clone());
        spawn(move || {
            for step in 0..6 {
                let mut log = log.lock();
                greenlane::yield_now();
                log.push((number, time::now() - start));
                drop(log);
                blocking(|| thread::sleep(hiccup));
                sleep(Duration::from_millis(step % 2));
                sender.send(100 + number).unwrap();
            }
        })
    };
    let runners: Vec<_> = (0..4).map(runner).collect();
    runners.into_iter().for_each(|runner| runner.join().unwrap());
    for _ in 0..24 {
        let number = select! { recv(from_left) -> it => it, recv(from_right) -> it => it };
        log.lock().push((number.unwrap(), time::now() - start));
    }
    log.lock().clone()
}

#[test]
fn a_seed_replays_exactly_whatever_the_real_time_and_seeds_differ() {
    within_deadline(|| {
        for builder in [Builder::new(), Builder::new().one_lane()] {
            let run = |seed, hiccup| builder.clone().seed(seed).run(move || race(hiccup));
            let histories: Vec<_> = (0..10).map(|seed| run(seed, Duration::ZERO)).collect();
            for (seed, history) in (0..).zip(&histories) {
                assert_eq!(run(seed, Duration::ZERO), *history);
            }
            assert_eq!(run(3, Duration::from_millis(5)), histories[3]);
            assert_eq!(HashSet::<_>::from_iter(histories).len(), 10);
        }
    });
}

#[test]
fn every_kind_of_timed_wait_takes_exactly_its_virtual_time() {
    let waits: [fn(); 9] = [
        || (0..3600).for_each(|_| sleep(HOUR / 3600)),
        || task::park_timeout(HOUR),
        || _ = chan::after(HOUR).recv(),
        || chan::tick(HOUR / 60).iter().take(60).for_each(drop),
        || _ = cancel::with_timeout(HOUR, || cancel::sleep(2 * HOUR)),
        || _ = greenlane::block_on(chan::after(HOUR).recv_async()),
        || blocking(|| sleep(HOUR)),
        || _ = blocking(|| chan::never::<()>().recv_timeout(HOUR)),
        || blocking(|| spawn(|| sleep(HOUR)).join().unwrap()),
    ];
    within_deadline(|| {
        for wait in waits {
            let elapsed = testing::run(move || {
                let start = time::now();
                wait();
                time::now() - start
            });
            assert_eq!(elapsed, HOUR);
        }
    });
}

#[test]
fn the_clock_outside_stays_real() {
    let start = Instant::now();
    within_deadline(|| testing::run(|| sleep(24 * HOUR)));
    assert!(time::now() - start < HOUR);
}

#[test]
fn a_task_that_polls_does_not_stop_the_clock() {
    static DONE: AtomicBool = AtomicBool::new(false);
    let test = || {
        spawn(|| (sleep(Duration::from_millis(1)), DONE.store(true, Relaxed)));
        while !DONE.load(Relaxed) {
            greenlane::yield_now();
        }
    };
    within_deadline(|| testing::run(test));
}

fn lock_in_opposite_orders() {
    let locks = Arc::new([Mutex::new(()), Mutex::new(())]);
    let tasks = [0, 1].map(|first| {
        let locks = locks.clone();
        spawn(move || {
            let _first = locks[first].lock();
            greenlane::yield_now();
            let _second = locks[1 - first].lock();
        })
    });
    tasks.into_iter().for_each(|task| task.join().unwrap());
}

#[test]
fn some_seeds_find_a_deadlock_and_the_failure_has_the_seed_and_the_cycle() {
    within_deadline(|| {
        let attempt = |seed| impatient(seed).try_run(lock_in_opposite_orders).err();
        let failures: Vec<_> = (0..12).filter_map(attempt).collect();
        assert!((1..12).contains(&failures.len()), "{} of 12 failed", failures.len());
        for failure in failures {
            assert!(matches!(failure.cause, Cause::Deadlock), "{failure}");
            assert_eq!((failure.dump.task_count(), failure.dump.lock_cycles.len()), (3, 1));
            let text = attempt(failure.seed).unwrap().to_string();
            assert!(text.contains(&format!("GREENLANE_SEED={}\n", failure.seed)), "{text}");
            assert!(text.contains("blocked for good") && text.contains("lock cycle"), "{text}");
        }
    });
}

#[test]
fn a_wait_that_no_clock_can_end_is_a_deadlock_timed_in_virtual_time() {
    let test = || {
        spawn(|| sleep(HOUR));
        sleep(Duration::MAX);
    };
    let failure = within_deadline(|| impatient(0).try_run(test)).unwrap_err();
    let (main, group) = crate::find(&failure.dump, "main").unwrap();
    assert_eq!((group.state, main.waiting), (TaskState::Parked(Reason::Sleep), Some(HOUR)));
}

#[test]
fn a_panic_is_reported_with_its_seed() {
    let run = || within_deadline(|| impatient(42).run(|| panic!("wrong answer")));
    let message = panic::catch_unwind(run).unwrap_err().downcast::<String>().unwrap();
    assert!(message.contains("wrong answer") && message.contains("GREENLANE_SEED=42"), "{message}");
}

#[test]
fn tasks_that_are_left_are_cancelled_and_those_that_ignore_it_fail_the_test() {
    within_deadline(|| {
        impatient(0).run(|| drop(spawn(|| while cancel::sleep(HOUR).is_ok() {})));
        let forever = || loop {
            sleep(Duration::from_millis(1));
        };
        for straggler in [task::park as fn(), forever] {
            let failure = impatient(0).try_run(move || drop(spawn(straggler))).unwrap_err();
            assert!(matches!(failure.cause, Cause::TasksLeft), "{failure}");
            assert_eq!(failure.dump.task_count(), 1);
        }
    });
}

#[test]
fn a_task_that_keeps_the_worker_fails_the_test() {
    let (_release, held) = std::sync::mpsc::channel::<()>();
    let builder = Builder::new().stall_limit(Duration::from_millis(50));
    let failure = within_deadline(|| builder.try_run(move || held.recv())).unwrap_err();
    assert!(matches!(failure.cause, Cause::Stall), "{failure}");
}

#[test]
fn sockets_and_threads_can_wake_a_task() {
    let test = || {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        spawn(move || listener.accept().unwrap().0.write_all(b"hello"));
        let mut text = String::new();
        TcpStream::connect(address).unwrap().read_to_string(&mut text).unwrap();
        let (sender, receiver) = chan::bounded(0);
        thread::spawn(move || (thread::sleep(Duration::from_millis(20)), sender.send(text)));
        assert!(Handle::current().set_procs(2).is_err());
        receiver.recv().unwrap()
    };
    assert_eq!(within_deadline(|| Builder::new().grace(Duration::MAX).run(test)), "hello");
}

#[test]
fn the_environment_picks_the_seed_and_no_thread_outlives_a_run() {
    let choose = |child: &mut std::process::Command| _ = child.env("GREENLANE_SEED", "7");
    let child = support::isolated_with(choose, || {
        let (sender, histories) = chan::unbounded();
        testing::explore(100, move || sender.send(race(Duration::ZERO)).unwrap());
        let seventh = Builder::new().seed(7).run(|| race(Duration::ZERO));
        assert_eq!(Vec::from_iter(histories), [seventh]);
        let failure = Builder::new().grace(Duration::ZERO).try_run(task::park).unwrap_err();
        assert_eq!(failure.seed, 7);
        wait_until(|| support::threads().iter().all(|name| !name.starts_with("greenlane")));
    });
    child.map(support::expect_success);
}
