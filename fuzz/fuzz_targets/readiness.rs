//! Sockets on a real poller, against queues of waiters. Each round closes its sockets with events
//! pending, and the next reuses their descriptors and records.
#![no_main]

use std::collections::VecDeque;
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Wake, Waker};

use greenlane_netpoll::{Direction, Poller, Readiness, Source, Tick, Waiter};

const SOCKETS: usize = 3;

#[derive(Debug, arbitrary::Arbitrary)]
enum Operation {
    Send,
    Drain,
    Poll,
    Enlist,
    Leave(u8),
}

#[derive(Default)]
struct Woken(AtomicBool);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        assert!(!self.0.swap(true, Relaxed), "woken twice");
    }
}

struct Socket<'a> {
    ends: (&'a UnixStream, &'a UnixStream),
    readiness: &'a Readiness,
    /// The tick as of the last poll that had an event.
    tick: Tick,
    unread: usize,
    has_news: bool,
    /// Oldest first. The first `woken` have been woken.
    waiters: VecDeque<(Waiter<'a>, Arc<Woken>)>,
    woken: usize,
}

impl Socket<'_> {
    fn wake_next(&mut self) {
        self.woken = self.waiters.len().min(self.woken + 1);
    }

    fn after_poll(&mut self) {
        let (before, now) = (self.tick, self.readiness.tick());
        assert_eq!(now != before, self.has_news);
        if std::mem::take(&mut self.has_news) {
            assert!(!self.readiness.waiter().enlist(before, Waker::noop().clone()));
            self.tick = now;
            self.wake_next();
        }
    }
}

fn round(poller: &Poller, operations: Vec<(u8, Operation)>) {
    let pairs = [(); SOCKETS].map(|()| UnixStream::pair().unwrap());
    let pairs = pairs.map(|(near, far)| (Source::new(near), far));
    let mut sockets = pairs.each_ref().map(|(near, far)| {
        far.set_nonblocking(true).unwrap();
        let readiness = near.register(poller, Direction::Read).unwrap();
        let (ends, tick, waiters) = ((near.get_ref(), far), readiness.tick(), VecDeque::new());
        Socket { ends, readiness, tick, unread: 0, has_news: false, waiters, woken: 0 }
    });
    for (index, operation) in operations {
        let socket = &mut sockets[usize::from(index) % SOCKETS];
        match operation {
            Operation::Send => {
                // A full socket refuses the byte.
                let sent = socket.ends.1.write(b"x").unwrap_or(0);
                socket.unread += sent;
                socket.has_news |= sent > 0;
            }
            Operation::Drain => {
                socket.ends.0.read_exact(&mut vec![0; socket.unread]).unwrap();
                // Epoll looks again before it reports, and drops an event that no longer holds.
                (socket.unread, socket.has_news) = (0, false);
            }
            Operation::Poll => {
                poller.poll(false);
                sockets.iter_mut().for_each(Socket::after_poll);
            }
            Operation::Enlist => {
                let (mut waiter, woken) = (socket.readiness.waiter(), Arc::<Woken>::default());
                assert!(waiter.enlist(socket.tick, woken.clone().into()));
                socket.waiters.push_back((waiter, woken));
            }
            Operation::Leave(place) => {
                let place = usize::from(place % 4);
                drop(socket.waiters.remove(place));
                if place < socket.woken {
                    socket.woken -= 1;
                    socket.wake_next();
                }
            }
        }
        for socket in &sockets {
            for (place, (_, woken)) in socket.waiters.iter().enumerate() {
                assert_eq!(woken.0.load(Relaxed), place < socket.woken);
            }
        }
    }
}

libfuzzer_sys::fuzz_target!(|rounds: Vec<Vec<(u8, Operation)>>| {
    let poller = Poller::new().unwrap();
    rounds.into_iter().for_each(|operations| round(&poller, operations));
    assert!(!poller.has_sources());
});
