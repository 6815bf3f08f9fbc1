//! `Limiter`.

use std::sync::Arc;
use std::time::Duration;

use greenlane::cancel::{self, Cancelled};
use greenlane::pool::{Limiter, Refusal};
use greenlane::sync::Barrier;
use greenlane::{Runtime, chan, scope, task};

use crate::{Counter, Gauge, everywhere, fail, heap, panic_of, support};

#[test]
fn a_thousand_jobs_reach_a_limit_of_ten_and_never_pass_it() {
    everywhere(|| {
        let (limiter, shared) = (Limiter::new(10), Arc::new((Gauge::default(), Barrier::new(10))));
        let submit = || {
            for _ in 0..250 {
                let shared = shared.clone();
                limiter.spawn(move || shared.0.measure(|| shared.1.wait())).unwrap();
            }
        };
        scope(|s| (0..4).for_each(|_| drop(s.spawn(submit))));
        limiter.wait();
        assert_eq!((shared.0.peak(), shared.0.calls.get(), limiter.running()), (10, 1000, 0));
    });
}

#[test]
fn a_million_jobs_take_bounded_memory() {
    static RAN: Counter = Counter::new();
    support::alone(|| {
        support::on(Runtime::builder().procs(1), || {
            let (limiter, before) = (Limiter::new(64), heap::blocks());
            for _ in 0..1000 {
                (0..1000).for_each(|_| drop(limiter.spawn(|| RAN.add()).unwrap()));
                assert!(task::count() < 128 && heap::blocks() - before < 2000);
            }
            limiter.wait();
            assert_eq!(RAN.get(), 1_000_000);
        });
    });
}

#[test]
fn a_job_that_gets_no_slot_is_handed_back_with_the_reason() {
    everywhere(|| {
        let (limiter, (release, released)) = (Limiter::new(1), chan::bounded::<()>(0));
        limiter.spawn(move || released.recv()).unwrap();
        let full = limiter.try_spawn(|| 7).unwrap_err();
        assert_eq!(full.cause, Refusal::Full);
        let late = limiter.spawn_timeout(full.job, Duration::from_millis(1)).unwrap_err();
        assert_eq!(late.cause, Refusal::Timeout);
        let cancelled =
            cancel::with_timeout(Duration::ZERO, || limiter.spawn(late.job)).unwrap_err();
        assert_eq!(cancelled.cause, Refusal::Cancelled(Cancelled::DeadlineExceeded));
        drop(release);
        assert_eq!(limiter.spawn_timeout(cancelled.job, Duration::MAX).unwrap().join().unwrap(), 7);
    });
}

#[test]
fn a_panic_gives_its_slot_back() {
    everywhere(|| {
        let limiter = Limiter::new(1);
        for _ in 0..10 {
            assert!(limiter.try_spawn(|| fail("job")).unwrap().join().unwrap_err().is_panic());
        }
    });
}

#[test]
fn a_job_never_waits_for_its_own_limiter() {
    everywhere(|| {
        let limiter = Limiter::new(1);
        let own = limiter.clone();
        let job = move || {
            let submit = || own.spawn(|| ()).unwrap_err().cause;
            assert_eq!(submit(), Refusal::Reentrant);
            assert_eq!(scope(|s| s.spawn(submit).join().unwrap()), Refusal::Reentrant);
            assert!(panic_of(|| own.wait()).contains("its own"));
        };
        limiter.spawn(job).unwrap().join().unwrap();
    });
}

#[test]
fn a_limit_of_zero_is_refused() {
    assert!(panic_of(|| Limiter::new(0)).contains("at least 1"));
}
