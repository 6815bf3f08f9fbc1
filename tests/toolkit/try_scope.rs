//! `try_scope`, with and without a limit.

use std::time::Duration;

use greenlane::cancel::{self, Cancelled};
use greenlane::sync::Barrier;
use greenlane::{TryScope, chan, try_scope, try_scope_with_limit, yield_now};

use crate::{Counter, Gauge, everywhere, fail, panic_of};

fn until_cancelled() -> Result<(), &'static str> {
    cancel::sleep(Duration::MAX).map_err(|_| "cancelled")
}

#[test]
fn the_first_error_cancels_the_body_and_the_siblings_and_is_returned() {
    everywhere(|| {
        let ended = Counter::new();
        let result = try_scope(|s| {
            for _ in 0..50 {
                s.spawn(|| until_cancelled().inspect_err(|_| _ = ended.add()));
            }
            s.spawn(|| Err("first"));
            until_cancelled()
        });
        assert_eq!((result, ended.get()), (Err("first"), 50));
        assert!(!cancel::is_cancelled());
    });
}

#[test]
fn an_error_of_the_body_or_any_panic_cancels_the_children() {
    everywhere(|| {
        let with_sleeper =
            |rest: fn(&TryScope<'_, '_, &'static str>) -> Result<(), &'static str>| {
                try_scope(|s| {
                    s.spawn(until_cancelled);
                    rest(s)
                })
            };
        assert_eq!(with_sleeper(|_| Err("body")), Err("body"));
        assert_eq!(panic_of(|| with_sleeper(|_| fail("body"))), "body");
        let child_panics = || {
            try_scope(|s| {
                s.spawn(until_cancelled);
                s.spawn(|| fail("child"));
                Ok(())
            })
        };
        assert_eq!(panic_of(child_panics), "child");
    });
}

#[test]
fn the_limit_is_reached_and_never_passed() {
    everywhere(|| {
        let (gauge, together) = (Gauge::default(), Barrier::new(5));
        let result = try_scope_with_limit(5, |s| {
            for _ in 0..200 {
                s.spawn(|| gauge.measure(|| Ok::<_, ()>(_ = together.wait())));
            }
            Ok("done")
        });
        assert_eq!((result, gauge.peak(), gauge.calls.get()), (Ok("done"), 5, 200));
    });
}

#[test]
fn children_spawn_children_under_a_limit_of_one() {
    fn crawl<'scope>(s: &'scope TryScope<'scope, '_, ()>, depth: u32, gauge: &'scope Gauge) {
        s.spawn(move || {
            gauge.measure(|| {
                (0..depth.min(2)).for_each(|_| crawl(s, depth - 1, gauge));
                yield_now();
            });
            Ok(())
        });
    }
    everywhere(|| {
        let gauge = Gauge::default();
        let result = try_scope_with_limit(1, |s| {
            crawl(s, 5, &gauge);
            Ok(())
        });
        assert_eq!((result, gauge.peak(), gauge.calls.get()), (Ok(()), 1, 47));
    });
}

#[test]
fn try_spawn_hands_the_child_back_at_the_limit() {
    everywhere(|| {
        let (_sender, receiver) = chan::bounded::<()>(0);
        let result = try_scope_with_limit(1, |s| {
            assert!(s.try_spawn(|| receiver.recv().map_err(|_| "cancelled")).is_ok());
            s.try_spawn(|| Err("run by the caller")).unwrap_err()()
        });
        assert_eq!(result, Err("run by the caller"));
    });
}

#[test]
fn no_child_is_skipped_when_the_caller_is_cancelled() {
    everywhere(|| {
        let ran = Counter::new();
        let result = cancel::with_timeout(Duration::ZERO, || {
            try_scope_with_limit(1, |s| {
                (0..20).for_each(|_| s.spawn(|| (ran.add(), cancel::check()).1));
                Ok(())
            })
        });
        assert_eq!((result, ran.get()), (Err(Cancelled::DeadlineExceeded), 20));
    });
}

#[test]
fn a_limit_of_zero_is_refused() {
    assert!(panic_of(|| try_scope_with_limit(0, |_| Ok::<_, ()>(()))).contains("at least 1"));
}
