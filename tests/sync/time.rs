//! Sleeps, timers and tickers.

use std::time::Duration;

use greenlane::chan::{self, TryRecvError};
use greenlane::time::{Ticker, Timer, now, sleep_until};
use greenlane::{cancel, task};

use crate::harness::{LONG, SHORT, among_every_kind, in_order, parked};

#[test]
fn a_short_wait_is_never_early_even_when_unparked() {
    const WAIT: Duration = Duration::from_micros(100);
    among_every_kind(|_| {
        let waits: [fn(); 4] = [
            || sleep_until(now() + WAIT),
            || cancel::sleep(WAIT).unwrap(),
            || assert!(chan::after(WAIT).recv().is_ok()),
            || assert!(chan::never::<()>().recv_timeout(WAIT).is_err()),
        ];
        for wait in waits.repeat(10) {
            let start = now();
            task::current().unpark();
            wait();
            assert!(now() - start >= WAIT);
        }
    });
}

#[test]
fn a_timer_is_due_at_its_exact_instant() {
    let deadline = now() + Duration::from_nanos(100_001);
    assert_eq!(
        (chan::at(deadline).recv(), Timer::at(deadline).recv()),
        (Ok(deadline), Ok(deadline))
    );
}

#[test]
fn resetting_or_stopping_a_timer_that_has_fired_leaves_no_stale_tick() {
    let (timer, ticker) = (Timer::new(Duration::ZERO), Ticker::new(Duration::ZERO));
    assert_eq!((timer.len(), ticker.len()), (1, 1));
    assert!(timer.reset(LONG));
    ticker.reset(LONG);
    assert_eq!([timer.try_recv(), ticker.try_recv()], [Err(TryRecvError::Empty); 2]);

    timer.reset_at(now());
    ticker.reset(Duration::ZERO);
    assert_eq!((timer.stop(), timer.stop()), (true, false));
    ticker.stop();
    assert_eq!([timer.try_recv(), ticker.try_recv()], [Err(TryRecvError::Empty); 2]);

    assert!(!timer.reset(Duration::ZERO));
    assert_eq!(timer.try_iter().count(), 1);
    assert!(!timer.reset(Duration::MAX) && timer.stop());
}

#[test]
fn a_reset_reaches_those_who_already_wait_and_only_one_gets_the_tick() {
    in_order(|| {
        let timer = Timer::new(LONG);
        let (results, outcomes) = chan::unbounded();
        let waits = [(); 3]
            .map(|()| (timer.clone(), results.clone()))
            .map(|(ticks, results)| parked(move || results.send(ticks.recv().is_ok())));
        timer.reset(SHORT);
        assert_eq!(outcomes.recv(), Ok(true));
        waits.iter().for_each(task::JoinHandle::cancel);
        waits.into_iter().for_each(|wait| wait.join().unwrap().unwrap());
        assert!(outcomes.try_iter().eq([false, false]));
    });
}

#[test]
fn missed_ticks_do_not_pile_up() {
    let ticks = chan::tick(SHORT);
    let first = ticks.recv().unwrap();
    sleep_until(now() + SHORT * 5);
    let late = now();
    let (second, third) = (ticks.recv().unwrap(), ticks.recv().unwrap());
    assert!(first + SHORT <= second && second < late && late + SHORT <= third);
}
