//! The `may` baseline, with its default stacks and pool. README.md defines the workloads.

use std::sync::atomic::{AtomicU64, Ordering::AcqRel};
use std::time::{Duration, Instant};

use greenlane_bench::stackful::{self, Countdown, Stackful};
use greenlane_bench::*;
use may::net::{TcpListener, TcpStream};
use may::sync::{Mutex, SyncFlag, mpmc, mpsc};
use may::{coroutine, go};

fn main() {
    drive("may", |name, procs, n| {
        may::config().set_workers(procs);
        go!(move || run(&name, n)).join().unwrap()
    });
}

fn run(name: &str, n: u64) -> Outcome {
    match name {
        "pingpong" => checked(Instant::now(), pingpong(n), n),
        "mpmc" => {
            // `may` has only unbounded channels, so these producers never block.
            let (sender, receiver) = mpmc::channel();
            let send = move |message| sender.send(message).unwrap();
            stackful::mpmc::<May>(n, send, move || receiver.recv().unwrap())
        }
        "mutex" => {
            let count = leak(Mutex::new(0));
            stackful::mutex::<May>(n, move |amount| {
                let mut count = count.lock().unwrap();
                *count += amount;
                *count
            })
        }
        // `may` has no file I/O of its own: each read blocks the worker.
        "file" => read_pages(&temp_file(), n),
        _ => stackful::run::<May>(name, n),
    }
}

fn pingpong(n: u64) -> u64 {
    let ((ping, pings), (pong, pongs)) = (mpsc::channel(), mpsc::channel());
    go!(move || pings.iter().for_each(|ball| pong.send(ball + 1).unwrap()));
    (0..n).fold(0, |ball, _| {
        ping.send(ball).unwrap();
        pongs.recv().unwrap()
    })
}

struct May;

impl Stackful for May {
    type Countdown = Latch;
    std_like_sockets!();

    fn spawn(task: impl FnOnce() + Send + 'static) {
        go!(task);
    }

    fn fan_out(count: u64, part: impl Fn(u64) -> u64 + Clone + Send + 'static) -> u64 {
        let parts = (0..count).zip(std::iter::repeat(part));
        let handles: Vec<_> = parts.map(|(id, part)| go!(move || part(id))).collect();
        handles.into_iter().map(|handle| handle.join().unwrap()).sum()
    }

    fn yield_now() {
        coroutine::yield_now();
    }

    fn sleep(length: Duration) {
        coroutine::sleep(length);
    }
}

/// `may::sync::WaitGroup` would take a mutex twice per task.
struct Latch(AtomicU64, SyncFlag);

impl Countdown for Latch {
    fn new(count: u64) -> Self {
        Self(AtomicU64::new(count), SyncFlag::new())
    }

    fn done(&self) {
        if self.0.fetch_sub(1, AcqRel) == 1 {
            self.1.fire();
        }
    }

    fn wait(&self) {
        self.1.wait();
    }
}
