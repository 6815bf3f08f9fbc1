//! Sleeps and timeouts.

use std::time::{Duration, Instant};

use greenlane::{Runtime, sleep, spawn, task};

use crate::support::{on, on_each_runtime};
use crate::{MILLISECOND, join_all};

#[test]
fn no_sleep_ends_early() {
    on_each_runtime(|| {
        let mut random = fastrand::Rng::with_seed(3);
        join_all((0..500).map(|_| Duration::from_micros(random.u64(..3000))).map(|nap| {
            spawn(move || {
                for nap in [nap, nap / 10, nap / 2] {
                    let start = Instant::now();
                    sleep(nap);
                    assert!(start.elapsed() >= nap);
                }
            })
        }));
    });
}

#[test]
fn a_short_timer_is_not_held_up_by_a_long_one_set_before() {
    on_each_runtime(|| {
        let sleeper = spawn(|| {
            task::park_timeout(Duration::from_secs(3600));
            sleep(MILLISECOND);
        });
        sleep(2 * MILLISECOND);
        sleeper.task().unpark();
        sleeper.join().unwrap();
    });
}

#[test]
fn a_timer_left_by_an_earlier_wait_does_not_end_a_later_one() {
    on_each_runtime(|| {
        let parent = task::current();
        spawn(move || parent.unpark());
        task::park_timeout(3 * MILLISECOND);
        let start = Instant::now();
        sleep(10 * MILLISECOND);
        assert!(start.elapsed() >= 10 * MILLISECOND);
    });
}

#[test]
fn huge_timeouts_do_not_overflow() {
    on_each_runtime(|| {
        for timeout in [Duration::MAX, Duration::from_secs(1 << 40), Duration::from_nanos(u64::MAX)]
        {
            let waiter = spawn(move || task::park_timeout(timeout));
            sleep(MILLISECOND);
            assert!(!waiter.is_finished());
            waiter.task().unpark();
            waiter.join().unwrap();
        }
    });
}

#[test]
fn timers_outlive_the_processor_that_they_were_set_on() {
    on(Runtime::builder().procs(4), || {
        let nap = || (0..10).map(|_| sleep(2 * MILLISECOND)).count();
        let sleepers: Vec<_> = (0..200).map(|_| spawn(nap)).collect();
        for procs in [1, 3, 1] {
            sleep(3 * MILLISECOND);
            greenlane::Handle::current().set_procs(procs).unwrap();
        }
        assert_eq!(join_all(sleepers), [10; 200]);
    });
}
