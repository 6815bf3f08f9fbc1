//! No descriptors, threads or memory left, while a runtime starts and while it runs.

use std::fs::File;
use std::time::Duration;
use std::{io, thread};

use greenlane::net::{TcpListener, UnixStream};
use greenlane::{Runtime, chan, task};

use crate::nothing_is_lost;
use crate::support::crowd::{CROWD, Crowd};
use crate::support::system::{Limit, numbers_in, refuse};
use crate::support::{alone, expect_success, isolated_with, on, threads, wait_until};

/// Opens files until no more can be.
fn hoard() -> (Limit, Vec<File>) {
    let limit = Limit::lower(libc::RLIMIT_NOFILE, 64);
    (limit, std::iter::from_fn(|| File::open("/dev/null").ok()).collect())
}

fn descriptors_at_rest() -> usize {
    wait_until(|| !threads().iter().any(|name| name.starts_with("greenlane")));
    numbers_in("fd").len()
}

fn assert_names(error: impl ToString, cause: &str) {
    let error = error.to_string();
    assert!(error.contains(cause), "{error:?} does not mention {cause:?}");
}

#[test]
fn a_runtime_short_of_descriptors_names_the_cause_and_keeps_none() {
    alone(|| {
        // The first runtime opens what the process keeps for good.
        drop(Runtime::new().unwrap());
        let before = descriptors_at_rest();
        let (_limit, mut files) = hoard();
        let mut spare = 0;
        let runtime = loop {
            match Runtime::builder().procs(2).build() {
                Ok(runtime) => break runtime,
                Err(error) => assert_names(error, "Too many open files"),
            }
            files.pop().unwrap();
            spare += 1;
        };
        assert!(spare > 0);
        assert_eq!(runtime.run(|| greenlane::spawn(|| 7).join().unwrap()), 7);
        drop((runtime, files));
        assert_eq!(descriptors_at_rest(), before);
    });
}

#[test]
fn with_no_descriptors_calls_fail_clearly_and_hand_off_and_timers_go_on() {
    alone(|| {
        on(Runtime::builder().procs(1), || {
            let hoard = hoard();
            assert_names(TcpListener::bind("127.0.0.1:0").unwrap_err(), "Too many open files");
            assert_names(UnixStream::pair().unwrap_err(), "Too many open files");
            assert_names(greenlane::io::pipe().unwrap_err(), "Too many open files");

            // The monitor cannot open this thread's state in /proc, and must still find it asleep.
            let (sender, receiver) = std::sync::mpsc::channel();
            greenlane::spawn(move || {
                greenlane::sleep(Duration::from_millis(1));
                sender.send(7).unwrap();
            });
            assert_eq!(receiver.recv(), Ok(7));
            drop(hoard);
            UnixStream::pair().unwrap();
        });
    });
}

#[test]
fn a_runtime_that_can_start_no_thread_names_the_cause_and_a_later_one_works() {
    alone(|| {
        let limit = Limit::no_threads();
        assert_names(Runtime::new().unwrap_err(), "thread");
        assert_names(task::Builder::new().spawn(|| ()).unwrap_err(), "thread");
        drop(limit);
        assert_eq!(greenlane::spawn(|| 7).join().unwrap(), 7);
        nothing_is_lost();
    });
}

#[test]
fn with_no_threads_for_new_lanes_tasks_share_and_one_that_must_not_is_refused() {
    alone(|| {
        on(Runtime::builder().procs(1), || {
            let _limit = Limit::no_threads();
            assert!(thread::Builder::new().spawn(|| ()).is_err());
            let (sender, receiver) = chan::bounded(0);
            let send = |number| {
                let sender = sender.clone();
                greenlane::spawn(move || sender.send(number).unwrap())
            };
            let senders: Vec<_> = (0..500).map(send).collect();

            let loner = || task::Builder::new().private_lane().spawn(task::park).unwrap();
            let loners: Vec<_> = (0..50).map(|_| loner()).collect();
            wait_until(|| loners.iter().any(|loner| loner.is_finished()));
            loners.iter().for_each(|loner| loner.task().unpark());
            let refusals: Vec<_> = loners.into_iter().filter_map(|it| it.join().err()).collect();
            assert!(!refusals.is_empty());
            refusals.into_iter().for_each(|error| assert_names(error, "thread"));

            drop(sender);
            let mut received: Vec<_> = receiver.iter().collect();
            senders.into_iter().for_each(|sender| sender.join().unwrap());
            received.sort_unstable();
            assert_eq!(received, Vec::from_iter(0..500));
        });
    });
}

#[test]
fn with_no_threads_a_task_waits_for_the_one_lane_to_come_free() {
    alone(|| {
        on(Runtime::builder().procs(2).private_lanes(0).shared_lanes(1), || {
            // Waiting in the kernel for a task makes sure of a second worker.
            let (sender, receiver) = std::sync::mpsc::channel();
            greenlane::spawn(move || sender.send(()).unwrap());
            receiver.recv().unwrap();

            let _limit = Limit::no_threads();
            let hold = |_| greenlane::spawn(|| thread::sleep(Duration::from_millis(30)));
            let holders: Vec<_> = (0..4).map(hold).collect();
            holders.into_iter().for_each(|holder| holder.join().unwrap());
        });
    });
}

#[test]
fn with_no_thread_to_serve_faults_a_crowd_stays_resident_and_the_runtime_comes_to_rest() {
    let cpu_time = || rustix::time::clock_gettime(rustix::time::ClockId::ProcessCPUTime);
    alone(|| {
        on(Runtime::builder().procs(1).private_lanes(0).shared_lanes(1), || {
            greenlane::spawn(|| ()).join().unwrap();
            // Unlike the limit on threads, this leaves a privileged process its `userfaultfd`.
            refuse(libc::SYS_clone3, None, libc::EAGAIN);
            refuse(libc::SYS_clone, None, libc::EAGAIN);
            let crowd = Crowd::gather(CROWD, task::Builder::new, || ());
            // Stacks are cooled after 1.2 s.
            greenlane::sleep(Duration::from_millis(1500));
            wait_until(|| {
                let before = cpu_time();
                greenlane::sleep(Duration::from_millis(200));
                Duration::try_from(cpu_time() - before).unwrap() < Duration::from_millis(10)
            });
            assert_eq!(greenlane_stack::hibernation::frozen(), 0);
            crowd.dismiss();
        });
    });
}

#[test]
fn at_every_shortage_of_address_space_a_start_fails_clearly_or_works() {
    let start = || -> io::Result<u8> {
        let runtime = Runtime::builder().procs(2).build()?;
        let task = task::Builder::new().spawn_on(&runtime, || 7)?;
        task.join().map_err(io::Error::other)
    };
    let test = || {
        let mut failures = 0;
        for spare in (1..200).map(|mebibytes| mebibytes << 20) {
            let limit = Limit::address_space(spare);
            let outcome = start();
            drop(limit);
            let Err(error) = outcome.map(|answer| assert_eq!(answer, 7)) else { break };
            let error = error.to_string();
            assert!(
                ["memory", "thread", "RLIMIT_AS"].iter().any(|it| error.contains(it)),
                "{error}"
            );
            failures += 1;
        }
        assert!((1..199).contains(&failures), "{failures} failures");
        nothing_is_lost();
    };
    // glibc would reserve 64 MiB for each thread's arena.
    isolated_with(|child| _ = child.env("MALLOC_ARENA_MAX", "1"), test).map(expect_success);
}

#[test]
fn a_spawn_with_no_memory_for_its_record_is_refused_and_earlier_results_are_kept() {
    const RESULT: usize = 4 << 10;
    let test = || {
        let runtime = Runtime::builder().procs(1).build().unwrap();
        let spawn = |mark: u8| task::Builder::new().spawn_on(&runtime, move || [mark; RESULT]);
        let mut finished = Vec::with_capacity(1 << 16);
        spawn(0).unwrap().join().unwrap();
        let limit = Limit::address_space(1 << 20);
        let refusal = loop {
            assert!(finished.len() < finished.capacity(), "memory never ran out");
            match spawn(finished.len() as u8) {
                Ok(task) => finished.push(task),
                Err(error) => break error,
            }
            while !finished.last().unwrap().is_finished() {
                thread::yield_now();
            }
        };
        drop(limit);
        assert_eq!(refusal.kind(), io::ErrorKind::OutOfMemory);
        for (mark, task) in finished.into_iter().enumerate() {
            assert_eq!(task.join().unwrap(), [mark as u8; RESULT]);
        }
        assert_eq!(spawn(7).unwrap().join().unwrap(), [7; RESULT]);
    };
    isolated_with(|child| _ = child.env("MALLOC_ARENA_MAX", "1"), test).map(expect_success);
}
