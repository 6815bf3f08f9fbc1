//! A lost wake-up leaves a thread parked for ever, which loom reports as a deadlock.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::task::{Wake, Waker};

use loom::sync::{Notify, atomic::AtomicUsize};
use loom::thread::{self, JoinHandle};

use super::{Readiness, Tick};

struct Parker(Notify);

impl Wake for Parker {
    fn wake(self: Arc<Self>) {
        self.0.notify();
    }
}

/// Stands for the kernel's side of a socket.
struct Socket {
    readiness: Readiness,
    queued: AtomicUsize,
}

impl Socket {
    fn deliver(&self, items: usize) {
        self.queued.fetch_add(items, SeqCst);
        self.readiness.signal(0, false);
    }

    /// Waits until `attempt` succeeds, by the protocol in the crate's documentation.
    fn retry(&self, mut attempt: impl FnMut(Tick) -> bool) {
        let parker = Arc::new(Parker(Notify::new()));
        let mut waiter = self.readiness.waiter();
        let mut seen = self.readiness.tick();
        let mut skip = self.readiness.is_drained(seen);
        while std::mem::take(&mut skip) || !attempt(seen) {
            if waiter.enlist(seen, parker.clone().into()) {
                parker.0.wait();
            }
            seen = self.readiness.tick();
        }
    }

    fn take_one(&self) {
        self.retry(|_| self.queued.fetch_update(SeqCst, SeqCst, |n| n.checked_sub(1)).is_ok());
    }
}

fn model(body: fn(&Arc<Socket>)) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(3);
    builder.check(move || {
        body(&Arc::new(Socket { readiness: Readiness::new(), queued: AtomicUsize::new(0) }));
    });
}

fn spawn(socket: &Arc<Socket>, body: fn(&Socket)) -> JoinHandle<()> {
    let socket = socket.clone();
    thread::spawn(move || body(&socket))
}

#[test]
fn loom_one_edge_serves_every_waiter() {
    model(|socket| {
        let takers = [spawn(socket, Socket::take_one), spawn(socket, Socket::take_one)];
        socket.deliver(2);
        takers.into_iter().for_each(|taker| taker.join().unwrap());
    });
}

#[test]
fn loom_a_waiter_that_gives_up_passes_its_wake_up_on() {
    model(|socket| {
        let quitter = spawn(socket, |socket| {
            let _ = socket.readiness.waiter().enlist(Tick::default(), Waker::noop().clone());
        });
        let taker = spawn(socket, Socket::take_one);
        socket.deliver(1);
        quitter.join().unwrap();
        taker.join().unwrap();
    });
}

#[test]
fn loom_a_selective_waiter_keeps_no_event_from_the_others() {
    model(|socket| {
        let mut selective = socket.readiness.selective_waiter();
        assert!(selective.enlist(Tick::default(), Waker::noop().clone()));
        let taker = spawn(socket, Socket::take_one);
        socket.deliver(1);
        taker.join().unwrap();
    });
}

#[test]
fn loom_a_short_read_never_hides_later_data() {
    model(|socket| {
        let sender = spawn(socket, |socket| (0..2).for_each(|_| socket.deliver(1)));
        let mut received = 0;
        while received < 2 {
            socket.retry(|seen| {
                let count = socket.queued.swap(0, SeqCst);
                socket.readiness.mark_drained(seen);
                received += count;
                count > 0
            });
        }
        sender.join().unwrap();
    });
}

#[test]
fn loom_a_late_event_never_reaches_the_next_owner() {
    model(|socket| {
        let late = spawn(socket, |socket| socket.readiness.signal(0, true));
        socket.readiness.reset(1);
        late.join().unwrap();
        assert_eq!(socket.readiness.tick(), Tick::default());
    });
}
