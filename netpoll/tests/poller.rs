//! The poller against the real kernel. Events are raised before each poll, so none can hang.
#![cfg(not(loom))]

use std::io::Write;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::task::{Wake, Waker};
use std::time::{Duration, Instant};

use greenlane_netpoll::{Direction, Doorbell, Outcome, Poller, Source, Tick, wait_on_thread};

const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Default)]
struct Wakes(AtomicUsize);

impl Wake for Wakes {
    fn wake(self: Arc<Self>) {
        self.0.fetch_add(1, SeqCst);
    }
}

fn setup() -> (Poller, Source<UnixStream>, UnixStream) {
    let (near, far) = UnixStream::pair().unwrap();
    (Poller::new().unwrap(), Source::new(near), far)
}

#[test]
fn each_interrupt_is_reported_once() {
    let poller = Poller::new().unwrap();
    for _ in 0..3 {
        poller.interrupt();
        assert_eq!(poller.poll(false), Outcome { interrupted: true, alarm: false });
        assert_eq!(poller.poll(false), Outcome::default());
    }
}

#[test]
fn an_alarm_replaces_the_last_and_is_never_early() {
    let poller = Poller::new().unwrap();
    for after in [Duration::ZERO, Duration::from_micros(100), Duration::from_millis(5)] {
        poller.set_alarm(Duration::MAX);
        assert!(!poller.poll(false).alarm);
        let start = Instant::now();
        poller.set_alarm(after);
        while !poller.poll(false).alarm {
            assert!(start.elapsed() < PATIENCE);
        }
        assert!(start.elapsed() >= after);
        assert!(!poller.poll(false).alarm);
    }
}

#[test]
fn an_event_wakes_one_waiter_who_wakes_the_next_on_leaving() {
    let (poller, source, mut far) = setup();
    let readiness = source.register(&poller, Direction::Read).unwrap();
    let wakes: [Arc<Wakes>; 3] = Default::default();
    let counts = || wakes.each_ref().map(|wakes| wakes.0.load(SeqCst));
    let [first, second, _third] = wakes.each_ref().map(|wakes| {
        let mut waiter = readiness.waiter();
        assert!(waiter.enlist(readiness.tick(), wakes.clone().into()));
        waiter
    });
    far.write_all(b"x").unwrap();
    poller.poll(false);
    assert_eq!(counts(), [1, 0, 0]);
    drop(second);
    assert_eq!(counts(), [1, 0, 0]);
    drop(first);
    assert_eq!(counts(), [1, 0, 1]);
}

#[test]
fn a_short_read_counts_as_drained_only_until_a_hang_up() {
    let (poller, source, far) = setup();
    let readiness = source.register(&poller, Direction::Read).unwrap();
    readiness.mark_drained(readiness.tick());
    assert!(readiness.is_drained(readiness.tick()));
    drop(far);
    poller.poll(false);
    readiness.mark_drained(readiness.tick());
    assert!(!readiness.is_drained(readiness.tick()));
}

#[test]
fn each_poller_and_direction_is_watched_only_on_request() {
    let (one, source, mut far) = setup();
    let two = Poller::new().unwrap();
    far.write_all(b"x").unwrap();
    for poller in [&one, &two] {
        for direction in [Direction::Read, Direction::Write] {
            assert!(source.readiness(poller, direction).is_none());
            source.register(poller, direction).unwrap();
            poller.poll(false);
            assert_ne!(source.readiness(poller, direction).unwrap().tick(), Tick::default());
        }
    }
    drop(one);
    assert!(two.has_sources());
    let source = Source::new(source.into_inner());
    assert!(!two.has_sources());
    source.register(&two, Direction::Read).unwrap();
}

#[test]
fn a_doorbell_ends_one_wait() {
    let (_, source, _far) = setup();
    let doorbell = Doorbell::of_this_thread().unwrap();
    let wait = |timeout| {
        let start = Instant::now();
        let descriptor = source.get_ref().as_fd();
        wait_on_thread(descriptor, Direction::Read, Some(timeout), Some(&doorbell)).unwrap();
        start.elapsed() >= timeout
    };
    Waker::from(doorbell.clone()).wake();
    assert!(!wait(PATIENCE));
    assert!(wait(Duration::from_millis(5)));
}
