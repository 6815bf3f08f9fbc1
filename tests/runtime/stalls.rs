//! Reports of tasks that hold a thread.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;
use std::{hint, thread};

use greenlane::runtime::{Builder, Stall, StallCause};
use greenlane::{Handle, JoinHandle, blocking, chan, sleep, spawn, task, yield_now};

use crate::support::{alone, on, wait_until};
use crate::{MILLISECOND, one_processor, one_shared_lane};

/// Reports about the task named `culprit`. A loaded machine may stall others too.
fn watch(builder: Builder) -> (Builder, chan::Receiver<Stall>) {
    let (sender, reports) = chan::unbounded();
    let forward = move |stall: &Stall| {
        if stall.name.as_deref() == Some("culprit") {
            _ = sender.send(stall.clone());
        }
    };
    (builder.on_stall(forward), reports)
}

#[track_caller]
fn culprit(body: impl FnOnce() + Send + 'static) -> JoinHandle<()> {
    task::Builder::new().name("culprit").spawn(body).unwrap()
}

#[test]
fn a_blocked_task_is_reported_with_its_name_and_site() {
    let (builder, reports) = watch(one_processor());
    on(builder, || {
        let (release, released) = mpsc::channel::<()>();
        let blocked = culprit(move || _ = released.recv());
        let stall = reports.recv().unwrap();
        assert_eq!((stall.task, stall.waiting_lane_mates), (blocked.task().id(), 0));
        assert_eq!((stall.cause, stall.spawn_site.file()), (StallCause::Blocked, file!()));
        assert!(stall.duration >= 20 * MILLISECOND && Handle::current().metrics().stalls > 0);
        drop(release);
    });
}

#[test]
fn a_spinning_task_that_delays_others_is_reported() {
    let (builder, reports) = watch(one_processor());
    on(builder, || {
        static STOP: AtomicBool = AtomicBool::new(false);
        culprit(|| {
            while !STOP.load(SeqCst) {
                hint::spin_loop();
            }
        });
        yield_now();
        let stall = reports.recv().unwrap();
        STOP.store(true, SeqCst);
        assert_eq!(stall.cause, StallCause::Spinning);
    });
}

#[test]
fn a_call_inside_blocking_is_no_stall() {
    let (builder, reports) = watch(one_processor());
    on(builder, || {
        let caller = culprit(|| blocking(|| thread::sleep(80 * MILLISECOND)));
        wait_until(|| caller.is_finished());
        assert!(reports.try_recv().is_err());
    });
}

#[test]
fn a_handler_that_panics_or_waits_for_a_task_stops_nothing() {
    let (sender, reports) = chan::bounded(0);
    let handler = move |_: &Stall| std::panic::resume_unwind(Box::new(sender.send(())));
    on(one_processor().on_stall(handler), || {
        for _ in 0..2 {
            let (release, released) = mpsc::channel::<()>();
            spawn(move || released.recv());
            reports.recv().unwrap();
            drop(release);
        }
    });
}

/// Leaves the lane stuck: a lane-mate parks holding a `std` mutex, and the culprit blocks on it.
fn deadlock_a_shared_lane() {
    let mutex = Arc::new(Mutex::new(()));
    let held = mutex.clone();
    let holder = spawn(move || {
        let _guard = held.lock();
        task::park();
    });
    wait_until(|| mutex.try_lock().is_err());
    culprit(move || drop(mutex.lock()));
    yield_now();
    holder.task().unpark();
}

#[test]
fn a_stuck_lane_is_reported_with_its_waiters_and_new_tasks_avoid_it() {
    alone(|| {
        let (builder, reports) = watch(one_shared_lane());
        builder.build().unwrap().run(|| {
            deadlock_a_shared_lane();
            let stall = reports.iter().find(|stall| stall.waiting_lane_mates > 0).unwrap();
            assert_eq!(stall.waiting_lane_mates, 1);
            assert_eq!(spawn(|| 1).join().unwrap(), 1);
        });
    });
}

#[test]
fn a_stuck_lane_is_reported_once_on_stderr_with_the_remedy() {
    let Some(stderr) = alone(|| {
        one_shared_lane().build().unwrap().run(|| {
            deadlock_a_shared_lane();
            sleep(Duration::from_secs(2));
        });
    }) else {
        return;
    };
    assert_eq!(stderr.matches(r#""culprit", spawned at"#).count(), 1, "{stderr}");
    assert!(
        stderr.contains("1 task(s) wait for its shared lane") && stderr.contains("private_lane")
    );
}
