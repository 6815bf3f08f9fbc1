use std::collections::HashSet;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use greenlane::diagnostics::{Reason, TaskState};
use greenlane::signal::Signal;
use greenlane::sync::{Barrier, Mutex};
use greenlane::{Handle, JoinHandle, Runtime, chan, task};

use crate::support::{self, wait_until, within_deadline};
use crate::{count_in, dump_when, dump_with, find, named};

const RECEIVING: TaskState = TaskState::Parked(Reason::Receive);

#[test]
fn a_dump_gives_each_task_its_name_site_reason_and_time_waiting() {
    support::on_each_runtime(|| {
        let (runtime, (sender, receiver)) = (Handle::current(), chan::bounded::<()>(0));
        let start = Instant::now();
        let (clerk, line) = (named(&runtime, "clerk\n\"1\"", move || receiver.recv()), line!());
        dump_with(&runtime, "clerk\n\"1\"", RECEIVING);
        greenlane::sleep(Duration::from_millis(30));

        let dump = runtime.dump();
        let (task, group) = find(&dump, "clerk\n\"1\"").unwrap();
        assert_eq!((task.id, group.state), (clerk.task().id(), RECEIVING));
        assert_eq!((group.spawn_site.file(), group.spawn_site.line()), (file!(), line));
        let waiting = task.waiting.unwrap();
        assert!(waiting >= Duration::from_millis(29), "{waiting:?}");
        assert!(waiting < start.elapsed() + support::DEADLINE, "{waiting:?}");
        assert_eq!(find(&dump, "main").unwrap().1.state, TaskState::Running);
        assert_eq!(dump.task_count(), 2);
        let text = dump.to_string();
        assert!(
            text.contains(r#""clerk\n\"1\"""#) && text.contains("on channel receive"),
            "{text}"
        );
        drop(sender);
    });
}

#[test]
fn equal_tasks_form_one_group_that_prints_briefly() {
    support::on(Runtime::builder().procs(2), || {
        let (_sender, receiver) = chan::bounded::<()>(0);
        for receiver in std::iter::repeat_n(receiver, 3000) {
            greenlane::spawn(move || receiver.recv());
        }
        let dump = dump_when(&Handle::current(), |dump| count_in(dump, RECEIVING) == 3000);
        let sizes: Vec<_> = dump.groups.iter().map(|group| group.tasks.len()).collect();
        assert_eq!(sizes, [1, 3000]);
        assert!(dump.groups[1].tasks.is_sorted_by(|one, next| one.waiting >= next.waiting));
        assert!(dump.to_string().lines().count() < 100, "{dump}");
    });
}

/// Tasks that each take one mutex, meet, and then wait for the next one's for ever.
fn ring_of_locks(runtime: &Handle, size: usize) -> Vec<JoinHandle<()>> {
    let shared = Arc::new((Vec::from_iter((0..size).map(Mutex::new)), Barrier::new(size)));
    let member = |index: usize| {
        let shared = shared.clone();
        named(runtime, &format!("ring {index}"), move || {
            let (locks, meeting) = &*shared;
            let _own = locks[index].lock();
            meeting.wait();
            drop(locks[(index + 1) % size].lock());
        })
    };
    (0..size).map(member).collect()
}

#[test]
fn repeated_dumps_under_load_stall_nothing_and_show_only_the_real_lock_cycle() {
    for builder in [Runtime::builder(), Runtime::builder().private_lanes(0).shared_lanes(4)] {
        within_deadline(|| {
            let runtime = builder.procs(2).build().unwrap();
            let ring = ring_of_locks(&runtime, 3);
            let mut cycle: Vec<_> = ring.iter().map(|member| member.task().id()).collect();
            let lowest = (0..3).min_by_key(|&index| cycle[index]).unwrap();
            cycle.rotate_left(lowest);

            // These take two locks in either order, but never both at once.
            let shared = Arc::new(([Mutex::new(()), Mutex::new(())], AtomicBool::new(false)));
            let rounds: Arc<[AtomicU64]> = (0..8).map(|_| AtomicU64::new(0)).collect();
            let contend = |index: usize| {
                let (shared, rounds) = (shared.clone(), rounds.clone());
                runtime.spawn(move || {
                    while !shared.1.load(Relaxed) {
                        let turn = rounds[index].fetch_add(1, Relaxed) as usize + index;
                        let _guard = shared.0[turn % 2].lock();
                        greenlane::spawn(greenlane::yield_now).join().unwrap();
                    }
                })
            };
            let busy: Vec<_> = (0..rounds.len()).map(contend).collect();

            let text = dump_when(&runtime, |dump| !dump.lock_cycles.is_empty()).to_string();
            assert!(text.contains("lock cycle: ") && text.contains("\"ring 1\" -> "), "{text}");
            let (before, mut dumps) = (Vec::from_iter(rounds.iter().map(|it| it.load(Relaxed))), 0);
            while dumps < 40
                || rounds.iter().zip(&before).any(|(now, then)| now.load(Relaxed) < then + 50)
            {
                let dump = runtime.dump();
                assert_eq!(dump.lock_cycles, [cycle.clone()]);
                let ids: HashSet<_> = dump.tasks().map(|(task, _)| task.id).collect();
                assert_eq!(ids.len(), dump.task_count(), "a task appears twice in {dump}");
                assert!(busy.iter().chain(&ring).all(|task| ids.contains(&task.task().id())));
                dumps += 1;
            }
            shared.1.store(true, Relaxed);
            busy.into_iter().for_each(|task| task.join().unwrap());
        });
    }
}

#[test]
fn a_waiter_is_shown_behind_whoever_holds_the_mutex_now() {
    support::on(Runtime::builder().procs(1), || {
        let (runtime, mutex) = (Handle::current(), Arc::new(Mutex::new(())));
        let guard = mutex.lock();
        let [first, second] = ["first", "second"].map(|name| {
            let mutex = mutex.clone();
            let task = named(&runtime, name, move || {
                let _guard = mutex.lock();
                task::park();
            });
            let dump = dump_with(&runtime, name, TaskState::Parked(Reason::Mutex));
            assert_eq!(find(&dump, name).unwrap().0.blocked_by, Some(task::current().id()));
            task
        });
        drop(guard);
        let dump = dump_with(&runtime, "first", TaskState::Parked(Reason::Park));
        assert_eq!(find(&dump, "second").unwrap().0.blocked_by, Some(first.task().id()));
        first.task().unpark();
        second.task().unpark();
    });
}

#[test]
fn a_copying_task_that_locks_its_own_local_twice_is_a_cycle_of_one() {
    within_deadline(|| {
        let runtime = Runtime::builder().procs(1).shared_lanes(1).build().unwrap();
        // SAFETY: neither task lends anything on its stack.
        let copying = |name| unsafe { task::Builder::new().name(name).copying_stack() };
        let twice = copying("twice").spawn_on(&runtime, || {
            let mutex = Mutex::new(());
            drop([mutex.lock(), mutex.lock()]);
        });
        dump_with(&runtime, "twice", TaskState::Parked(Reason::Mutex));
        let overwrite = || _ = std::hint::black_box([0xff_u8; 8192]);
        copying("mate").spawn_on(&runtime, overwrite).unwrap().join().unwrap();
        assert_eq!(runtime.dump().lock_cycles, [[twice.unwrap().task().id()]]);
    });
}

#[test]
fn a_dump_needs_no_worker() {
    within_deadline(|| {
        let runtime = Runtime::builder().procs(1).max_threads(1).build().unwrap();
        let woken = named(&runtime, "woken", task::park);
        dump_with(&runtime, "woken", TaskState::Parked(Reason::Park));
        let (release, held) = mpsc::channel::<()>();
        named(&runtime, "blocker", move || held.recv());
        dump_with(&runtime, "blocker", TaskState::InSystemCall);
        woken.task().unpark();
        named(&runtime, "new", || ());

        let dump = runtime.dump();
        assert_eq!(find(&dump, "woken").unwrap().1.state, TaskState::Runnable);
        assert_eq!(find(&dump, "new").unwrap().1.state, TaskState::NotStarted);
        drop(release);
        runtime.shutdown(support::DEADLINE).unwrap();
    });
}

#[test]
fn a_task_behind_a_stuck_lane_names_the_lane_mate() {
    within_deadline(|| {
        let runtime = Runtime::builder().procs(2).private_lanes(0).shared_lanes(1).build().unwrap();
        let victim = named(&runtime, "victim", task::park);
        dump_with(&runtime, "victim", TaskState::Parked(Reason::Park));
        let (release, held) = mpsc::channel::<()>();
        let hog = named(&runtime, "hog", move || held.recv());
        dump_with(&runtime, "hog", TaskState::InSystemCall);
        victim.task().unpark();
        let dump = dump_with(&runtime, "victim", TaskState::AwaitingLane);
        assert_eq!(find(&dump, "victim").unwrap().0.blocked_by, Some(hog.task().id()));
        drop(release);
        runtime.shutdown(support::DEADLINE).unwrap();
    });
}

#[test]
fn a_runtime_that_has_stopped_has_an_empty_dump() {
    let runtime = Runtime::builder().procs(1).build().unwrap();
    let handle = runtime.handle();
    runtime.shutdown(support::DEADLINE).unwrap();
    assert_eq!(handle.dump().to_string(), "0 task(s) in 0 group(s)\n");
}

#[test]
fn a_signal_brings_a_dump_of_a_stuck_runtime_until_the_guard_is_dropped() {
    support::alone(|| {
        let runtime = Runtime::builder().procs(1).max_threads(1).build().unwrap();
        let (report, reports) = mpsc::channel();
        let on_signal = move |dump| report.send(dump).unwrap();
        let guard = runtime.run(|| runtime.dump_on_signal(Signal::USER1, on_signal)).unwrap();
        let (_release, held) = mpsc::channel::<()>();
        named(&runtime, "blocker", move || held.recv());
        dump_with(&runtime, "blocker", TaskState::InSystemCall);
        for _ in 0..2 {
            // SAFETY: the signal has a handler.
            unsafe { libc::raise(libc::SIGUSR1) };
            assert!(find(&reports.recv().unwrap(), "blocker").is_some());
        }
        drop(guard);
        assert!(reports.recv().is_err());
        wait_until(|| !support::threads().contains(&"greenlane-dump".to_owned()));
        assert!(runtime.dump_on_signal(libc::SIGKILL, drop).is_err());
    });
}
