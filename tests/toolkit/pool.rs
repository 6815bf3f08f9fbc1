//! `Pool`.

use std::rc::Rc;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use greenlane::cancel::{self, Cancelled};
use greenlane::pool::{Pool, ProcessError, Refusal};
use greenlane::sync::{Barrier, Mutex};
use greenlane::{Runtime, ScopedValue, chan, scope, task, yield_now};

use crate::support::{self, wait_until};
use crate::{Counter, Gauge, OnDrop, everywhere, fail, panic_of};

type Job = Box<dyn FnOnce() + Send>;

fn closure_pool(size: usize) -> Pool<Job, ()> {
    Pool::new(size, || |job: Job| job()).unwrap()
}

#[track_caller]
fn refusal<J, O>(result: Result<O, ProcessError<J>>) -> Refusal {
    match result.err().expect("the job ran") {
        ProcessError::Rejected(rejected) => rejected.cause,
        other => panic!("{other}"),
    }
}

/// Calls `f` while the one worker of a pool is busy and three callers wait. Dropping the sender frees
/// the worker. Returns what those callers got.
fn with_backlog(
    f: impl FnOnce(&Pool<Job, ()>, chan::Sender<()>),
) -> Vec<Result<(), ProcessError<Job>>> {
    let (pool, (release, released)) = (closure_pool(1), chan::bounded(0));
    scope(|s| {
        s.spawn(|| pool.process(Box::new(move || released.iter().for_each(drop))).unwrap());
        release.send(()).unwrap();
        let callers: Vec<_> = (0..3).map(|_| s.spawn(|| pool.process(Box::new(|| ())))).collect();
        wait_until(|| pool.queue_len() == 3);
        f(&pool, release);
        callers.into_iter().map(|caller| caller.join().unwrap()).collect()
    })
}

#[test]
fn a_worker_keeps_its_state_until_a_job_panics() {
    everywhere(|| {
        let pool = Pool::new(1, || {
            let mut seen = Rc::new(0);
            move |fails: bool| {
                seen = Rc::new(*seen + 1);
                if fails { fail("job") } else { *seen }
            }
        });
        let pool = pool.unwrap();
        for _ in 0..5 {
            assert_eq!([1, 2], [(); 2].map(|()| pool.try_process(false).unwrap()));
            assert_eq!(pool.try_process(true).unwrap_err().to_string(), "the task panicked: job");
        }
    });
}

#[test]
fn a_handler_that_cannot_be_made_costs_no_job_and_no_worker() {
    everywhere(|| {
        let error = Pool::new(2, || -> fn(()) { fail("no handler") }).unwrap_err();
        assert!(error.to_string().contains("no handler"), "{error}");

        let made = Counter::new();
        let pool = Pool::new(1, move || match made.add() {
            1 | 3 => fail("no handler"),
            _ => |fails: bool| assert!(!fails),
        });
        let pool = pool.unwrap();
        assert!(matches!(pool.process(true), Err(ProcessError::Panicked(_))));
        assert_eq!(refusal(pool.process(false)), Refusal::WorkerFailed);
        pool.process(false).unwrap();
        assert!(pool.resize(3).is_err());
        assert_eq!(pool.size(), 2);
    });
}

#[test]
fn a_timeout_interrupts_the_job_and_the_worker_serves_on() {
    everywhere(|| {
        let (pool, (report, reports)) = (closure_pool(1), chan::bounded(0));
        let job = move || {
            let cause = cancel::sleep(Duration::MAX).unwrap_err();
            cancel::shield(|| report.send(cause)).unwrap();
        };
        let result = pool.process_timeout(Box::new(job), Duration::from_millis(2));
        assert!(matches!(result, Err(ProcessError::Interrupted(Cancelled::DeadlineExceeded))));
        assert_eq!(reports.recv(), Ok(Cancelled::DeadlineExceeded));
        pool.process(Box::new(|| assert!(!cancel::is_cancelled()))).unwrap();
    });
}

#[test]
fn a_job_sees_its_callers_bindings_and_no_earlier_ones() {
    static REQUEST: ScopedValue<u32> = ScopedValue::new();
    everywhere(|| {
        let pool = Pool::new(1, || |()| REQUEST.get()).unwrap();
        assert_eq!(REQUEST.bind(7, || pool.process(())).unwrap(), Some(7));
        assert_eq!(pool.process(()).unwrap(), None);
    });
}

#[test]
fn a_caller_that_gives_up_gets_its_job_back_and_leaves_the_queue() {
    everywhere(|| {
        let results = with_backlog(|pool, _release| {
            let (job, brief) = (|| Box::new(|| ()) as Job, Duration::from_millis(1));
            assert_eq!(refusal(pool.try_process(job())), Refusal::Full);
            assert_eq!(refusal(pool.process_timeout(job(), brief)), Refusal::Timeout);
            let cancelled = cancel::with_timeout(brief, || refusal(pool.process(job())));
            assert_eq!(cancelled, Refusal::Cancelled(Cancelled::DeadlineExceeded));
            assert_eq!(pool.queue_len(), 3);
        });
        assert!(results.iter().all(Result::is_ok));
    });
}

#[test]
fn close_hands_waiting_jobs_back_while_a_worker_is_still_busy() {
    everywhere(|| {
        let results = with_backlog(|pool, _release| {
            pool.close();
            wait_until(|| pool.queue_len() == 0);
            assert!(pool.resize(2).is_err());
        });
        assert!(results.into_iter().map(refusal).eq([Refusal::Closed; 3]));
    });
}

#[test]
fn drain_refuses_new_jobs_and_finishes_the_waiting_ones() {
    everywhere(|| {
        let results = with_backlog(|pool, release| {
            scope(|s| {
                let drain = s.spawn(|| pool.drain());
                wait_until(|| pool.is_closed());
                assert_eq!(refusal(pool.process(Box::new(|| ()))), Refusal::Closed);
                assert!(!drain.is_finished());
                drop(release);
            });
        });
        assert!(results.iter().all(Result::is_ok));
    });
}

#[test]
fn resizing_changes_how_many_jobs_run_at_once() {
    everywhere(|| {
        let pool = closure_pool(2);
        for size in [6, 1, 3] {
            pool.resize(size).unwrap();
            let shared = Arc::new((Gauge::default(), Barrier::new(size)));
            scope(|s| {
                for shared in vec![shared.clone(); size * 10] {
                    let job = move || _ = shared.0.measure(|| (yield_now(), shared.1.wait()));
                    s.spawn(|| pool.process(Box::new(job)).unwrap());
                }
            });
            assert_eq!((shared.0.peak(), pool.size()), (size, size));
        }
        assert!(pool.resize(0).is_err());
    });
}

#[test]
fn each_job_runs_once_or_comes_back_amid_resizes_panics_and_a_close() {
    everywhere(|| {
        let (seen, handlers) = (Arc::new(Mutex::new(Vec::new())), Arc::new(()));
        let (log, witness) = (seen.clone(), Arc::downgrade(&handlers));
        let pool = Pool::new(3, move || {
            let (log, witness) = (log.clone(), witness.upgrade());
            let state = OnDrop(move || _ = (yield_now(), &witness));
            move |job: usize| {
                let _ = (&state, log.lock().push(job));
                if job.is_multiple_of(17) { fail("job") } else { job }
            }
        });
        let (pool, next) = (pool.unwrap(), Counter::new());
        let submit = || {
            loop {
                let job = next.add();
                let result = match job % 3 {
                    0 => pool.process(job),
                    1 => pool.try_process(job),
                    _ => pool.process_timeout(job, Duration::from_micros(50)),
                };
                match result {
                    Ok(output) => assert_eq!(output, job),
                    Err(ProcessError::Rejected(rejected)) => {
                        seen.lock().push(rejected.job);
                        if rejected.cause == Refusal::Closed {
                            return;
                        }
                    }
                    Err(_) => {}
                }
            }
        };
        scope(|s| {
            (0..8).for_each(|_| drop(s.spawn(submit)));
            let mut random = fastrand::Rng::with_seed(5);
            while next.get() < 2000 {
                pool.resize(random.usize(1..8)).unwrap();
                yield_now();
            }
            pool.close();
        });
        pool.drain();
        seen.lock().sort_unstable();
        assert!(seen.lock().iter().copied().eq(0..next.get()));
        assert_eq!(Arc::strong_count(&handlers), 1, "a handler outlived the drain");
    });
}

#[test]
fn a_job_never_waits_for_its_own_pool_even_by_way_of_another() {
    everywhere(|| {
        let (pool, other) = (Arc::new(closure_pool(1)), closure_pool(1));
        let own = pool.clone();
        let job = move || {
            assert!(panic_of(|| own.drain()).contains("its own"));
            let submit =
                move || assert_eq!(refusal(own.process(Box::new(|| ()))), Refusal::Reentrant);
            submit.clone()();
            other.process(Box::new(submit)).unwrap();
        };
        pool.process(Box::new(job)).unwrap();
    });
}

#[test]
fn dropping_the_pool_ends_its_workers() {
    support::on_each_runtime(|| {
        let pool = closure_pool(4);
        assert_eq!(task::count(), 5);
        drop(pool);
        wait_until(|| task::count() == 1);
    });
}

#[test]
fn shutting_the_runtime_down_closes_the_pool() {
    let pool = OnceLock::new();
    support::on(Runtime::builder(), || pool.set(closure_pool(4)).unwrap());
    assert_eq!(refusal(pool.get().unwrap().process(Box::new(|| ()))), Refusal::Closed);
}

#[test]
fn a_pool_beyond_max_tasks_is_an_error_that_names_it() {
    support::on(Runtime::builder().max_tasks(3), || {
        let error = Pool::new(3, || |()| ()).unwrap_err();
        assert!(error.to_string().contains("max_tasks"), "{error}");
    });
}

#[test]
fn a_scope_that_a_handler_leaves_open_does_not_close_the_pool() {
    everywhere(|| {
        let pool = Pool::new(1, || {
            let mut kept = greenlane::Continuation::<(), (), _>::new(|suspender, ()| {
                cancel::with_timeout(Duration::ZERO, || suspender.suspend(()))
            });
            move |opens: bool| _ = opens.then(|| kept.resume(()))
        });
        let pool = pool.unwrap();
        assert!(matches!(pool.process(true), Err(ProcessError::Interrupted(_))));
        greenlane::sleep(Duration::from_millis(2));
        pool.process(false).unwrap();
    });
}
