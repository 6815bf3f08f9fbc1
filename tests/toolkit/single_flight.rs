//! `SingleFlight`.

use std::hash::{Hash, Hasher};
use std::time::Duration;

use greenlane::cancel::{self, Cancelled};
use greenlane::pool::SingleFlight;
use greenlane::sync::WaitGroup;
use greenlane::{Runtime, scope, yield_now};

use crate::{Counter, Gauge, copying, everywhere, fail, panic_of, support};

#[test]
fn a_hundred_thousand_concurrent_calls_never_overlap() {
    static FLIGHT: SingleFlight<(), usize> = SingleFlight::new();
    static START: WaitGroup = WaitGroup::new();
    static RUNS: Counter = Counter::new();
    let gauge = &*Box::leak(Box::new(Gauge::default()));
    let work = || gauge.measure(|| (yield_now(), RUNS.add()).1);
    let call = move |index: usize| {
        START.wait();
        let finished_before = RUNS.get();
        let result = if index.is_multiple_of(2) {
            FLIGHT.try_run((), work)
        } else {
            FLIGHT.run((), work).ok()
        };
        // At most the run that is just ending can be older than the call.
        assert!(result.is_none_or(|run| run + 1 >= finished_before), "a stale result was shared");
        result.is_some()
    };
    support::on(Runtime::builder().procs(4), || {
        START.add(1);
        let calls = (0..100_000).map(|index| copying().spawn(move || call(index)).unwrap());
        let calls: Vec<_> = calls.collect();
        START.done();
        let answered = calls.into_iter().map(|call| call.join().unwrap());
        assert!(answered.enumerate().all(|(index, answered)| answered || index.is_multiple_of(2)));
    });
    assert_eq!(gauge.peak(), 1);
    assert!(!FLIGHT.is_running(&()));
}

/// A key that counts the callers who find it running: each compares once, as it takes its place.
#[derive(Clone, Copy)]
struct Watched<'a>(&'a Counter);

impl PartialEq for Watched<'_> {
    fn eq(&self, _: &Self) -> bool {
        self.0.add();
        true
    }
}

impl Eq for Watched<'_> {}

impl Hash for Watched<'_> {
    fn hash<H: Hasher>(&self, _: &mut H) {}
}

/// Starts a run that ends with `ending` once ten more callers wait, and returns the results of those.
fn with_ten_waiting(ending: fn() -> &'static str) -> Vec<&'static str> {
    let (flight, found, started) = (SingleFlight::new(), Counter::new(), Counter::new());
    let key = Watched(&found);
    let results = scope(|s| {
        let first = s.spawn(|| {
            flight.run(key, || {
                started.add();
                support::wait_until(|| found.get() == 10);
                ending()
            })
        });
        support::wait_until(|| started.get() == 1);
        let callers: Vec<_> = (0..10).map(|_| s.spawn(|| flight.run(key, || "later"))).collect();
        let _ = first.join();
        callers.into_iter().map(|caller| caller.join().unwrap().unwrap()).collect()
    });
    assert_eq!(flight.try_run(key, || "afresh"), Some("afresh"));
    results
}

#[test]
fn waiting_callers_share_the_result() {
    everywhere(|| assert_eq!(with_ten_waiting(|| "first"), ["first"; 10]));
}

#[test]
fn after_a_panic_a_waiting_caller_runs() {
    everywhere(|| assert_eq!(with_ten_waiting(|| fail("first")), ["later"; 10]));
}

#[test]
fn a_cancelled_caller_leaves_and_the_run_goes_on() {
    static FLIGHT: SingleFlight<(), u32> = SingleFlight::new();
    everywhere(|| {
        let impatient = || cancel::with_timeout(Duration::from_millis(1), || FLIGHT.run((), || 2));
        let result = FLIGHT.run((), || {
            assert_eq!(
                greenlane::spawn(impatient).join().unwrap(),
                Err(Cancelled::DeadlineExceeded)
            );
            1
        });
        assert_eq!(result, Ok(1));
    });
}

#[test]
fn keys_run_apart_and_a_run_cannot_wait_for_itself() {
    everywhere(|| {
        let flight = SingleFlight::<String, u32>::new();
        let result = flight.run("a".into(), || {
            assert!(flight.is_running("a") && !flight.is_running("b"));
            assert!(panic_of(|| flight.run("a".into(), || 0)).contains("wait for itself"));
            flight.run("b".into(), || 2).unwrap() + 1
        });
        assert_eq!(result, Ok(3));
    });
}
