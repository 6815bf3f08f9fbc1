//! The workloads that read the same on greenlane and on may, written once for both.

use std::io::{self, Read, Write};
use std::net::SocketAddr;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use crate::*;

/// What those workloads need from a runtime.
pub trait Stackful: 'static {
    type Countdown: Countdown;
    type Stream: Read + Write + Send;

    fn spawn(task: impl FnOnce() + Send + 'static);
    /// Runs `count` tasks and sums their results.
    fn fan_out(count: u64, part: impl Fn(u64) -> u64 + Clone + Send + 'static) -> u64;
    fn yield_now();
    fn sleep(length: Duration);
    /// Listens on loopback. The function accepts a connection and turns Nagle's algorithm off.
    fn listen() -> (SocketAddr, impl Fn() -> Self::Stream + Send + 'static);
    fn connect(address: SocketAddr) -> Self::Stream;
}

/// Lets any number of tasks wait for a count to reach zero.
pub trait Countdown: Sync {
    fn new(count: u64) -> Self;
    fn done(&self);
    fn wait(&self);
}

pub fn run<R: Stackful>(name: &str, n: u64) -> Outcome {
    let start = Instant::now();
    match name {
        "spawn" => checked(start, spawn::<R>(n), n),
        "yield" => checked(start, yields::<R>(n), n),
        "skynet" => checked(start, skynet::<R>(0, n), n * (n - 1) / 2),
        "parked" => parked::<R>(n, |crowd| R::spawn(|| crowd.join())),
        "sleep" => sleep::<R>(n),
        "blocked" => stall::<R>(n, thread::sleep),
        "hog" => stall::<R>(n, spin),
        "cpu" => cpu::<R>(n),
        "echo" => checked(start, echo::<R>(n), n),
        "http" => serve_runner::<R>(http),
        "tail" => serve_runner::<R>(tail),
        _ => wakers::<R>(n, Wakers::period(name)),
    }
}

fn spawn<R: Stackful>(n: u64) -> u64 {
    let (count, done) = leak((AtomicU64::new(0), R::Countdown::new(n)));
    for _ in 0..n {
        R::spawn(move || {
            count.fetch_add(1, Relaxed);
            done.done();
        });
    }
    done.wait();
    count.load(Relaxed)
}

fn yields<R: Stackful>(n: u64) -> u64 {
    R::fan_out(TASKS, move |_| (0..n / TASKS).inspect(|_| R::yield_now()).count() as u64)
}

fn skynet<R: Stackful>(first: u64, size: u64) -> u64 {
    if size == 1 {
        return first;
    }
    R::fan_out(10, move |i| skynet::<R>(first + i * size / 10, size / 10))
}

/// Tasks that all park at one gate.
pub struct Crowd<C> {
    pub ready: C,
    pub gate: C,
    pub done: C,
    passed: AtomicU64,
}

impl<C: Countdown> Crowd<C> {
    pub fn of(n: u64) -> &'static Self {
        leak(Self { ready: C::new(n), gate: C::new(1), done: C::new(n), passed: 0.into() })
    }

    /// The whole life of a task that runs `then` once it is through the gate.
    pub fn join_then(&self, then: impl FnOnce()) {
        self.ready.done();
        self.gate.wait();
        then();
        self.done.done();
    }

    pub fn join(&self) {
        self.join_then(|| _ = self.passed.fetch_add(1, Relaxed));
    }
}

/// `spawn` starts a task that calls [`Crowd::join`].
pub fn parked<R: Stackful>(n: u64, spawn: impl Fn(&'static Crowd<R::Countdown>)) -> Outcome {
    let crowd = Crowd::of(n);
    let (before, start) = (memory(), Instant::now());
    (0..n).for_each(|_| spawn(crowd));
    crowd.ready.wait();
    let (park, grown) = (start.elapsed(), memory() - before);
    assert_eq!(crowd.passed.load(Relaxed), 0);
    let start = Instant::now();
    crowd.gate.done();
    crowd.done.wait();
    parked_outcome(n, grown, park, checked(start, crowd.passed.load(Relaxed), n).span)
}

fn wakers<R: Stackful>(n: u64, period: Duration) -> Outcome {
    let (wakers, crowd) = (leak(Wakers::new(n, period)), Crowd::<R::Countdown>::of(n));
    for i in 0..n {
        R::spawn(move || crowd.join_then(|| wakers.naps(i).for_each(R::sleep)));
    }
    crowd.ready.wait();
    let start = Stopwatch::start();
    crowd.gate.done();
    R::sleep(wakers.until_steady());
    let steady = memory();
    crowd.done.wait();
    wakers.outcome(start, steady)
}

fn sleep<R: Stackful>(n: u64) -> Outcome {
    let (naps, done) = leak((Naps::start(n), R::Countdown::new(n)));
    for i in 0..n {
        R::spawn(move || {
            let start = Instant::now();
            R::sleep(Naps::length(i));
            naps.record(i, start.elapsed());
            done.done();
        });
    }
    done.wait();
    naps.outcome()
}

/// Watches a 1 ms ticker while another task holds its worker for `n` ms.
fn stall<R: Stackful>(n: u64, hold: fn(Duration)) -> Outcome {
    let (begin, held) = leak((R::Countdown::new(1), AtomicU64::new(0)));
    R::spawn(move || {
        begin.wait();
        held.store(time_hold(hold, n), Relaxed);
    });
    let (mut tick, mut last, mut worst) = (0, Instant::now(), Duration::ZERO);
    while held.load(Relaxed) == 0 {
        if tick == 20 {
            begin.done();
        }
        R::sleep(TICK);
        let now = Instant::now();
        (tick, last, worst) = (tick + 1, now, worst.max(now - last));
    }
    stall_outcome(n, held.load(Relaxed), worst)
}

fn cpu<R: Stackful>(n: u64) -> Outcome {
    let jobs = leak(Jobs::start());
    R::fan_out(n, move |_| jobs.run_one());
    jobs.outcome(n)
}

fn echo<R: Stackful>(n: u64) -> u64 {
    let (address, accept) = R::listen();
    R::spawn(move || {
        serve::<R>(accept, |mut stream| {
            // Spare room lets a runtime see a short read and skip the next, empty one.
            let mut buffer = [0; 128];
            while let got @ 1.. = stream.read(&mut buffer)? {
                stream.write_all(&buffer[..got])?;
            }
            Ok(())
        })
    });
    R::fan_out(TASKS, move |_| {
        let mut stream = R::connect(address);
        let (mut out, mut back, mut count) = ([0; 64], [0; 128], 0u64);
        while count < n / TASKS {
            count += 1;
            out[..8].copy_from_slice(&count.to_le_bytes());
            stream.write_all(&out).unwrap();
            let got = stream.read(&mut back).unwrap();
            assert_eq!(back[..got], out);
        }
        count
    })
}

fn http(mut stream: impl Read + Write) -> io::Result<()> {
    let (mut buffer, mut used) = (vec![0; PAGE], 0);
    while let got @ 1.. = stream.read(&mut buffer[used..])? {
        used += got;
        if buffer[..used].ends_with(b"\r\n\r\n") {
            stream.write_all(RESPONSE)?;
            used = 0;
        }
    }
    Ok(())
}

fn tail(mut stream: impl Read + Write) -> io::Result<()> {
    let mut request = [0; 128];
    while stream.read(&mut request)? > 0 {
        stream.write_all(&answer(&request))?;
    }
    Ok(())
}

fn serve_runner<R: Stackful>(handle: fn(R::Stream) -> io::Result<()>) -> ! {
    let (address, accept) = R::listen();
    announce(Ok(address));
    serve::<R>(accept, handle)
}

fn serve<R: Stackful>(
    accept: impl Fn() -> R::Stream,
    handle: fn(R::Stream) -> io::Result<()>,
) -> ! {
    loop {
        let stream = accept();
        // An error means that the client went away.
        R::spawn(move || _ = handle(stream));
    }
}

/// Implements the socket half of [`Stackful`] for the `TcpListener` and `TcpStream` in scope.
#[macro_export]
macro_rules! std_like_sockets {
    () => {
        type Stream = TcpStream;

        fn listen() -> (std::net::SocketAddr, impl Fn() -> TcpStream + Send + 'static) {
            let listener = TcpListener::bind($crate::LOOPBACK).unwrap();
            (listener.local_addr().unwrap(), move || {
                let (stream, _) = listener.accept().unwrap();
                stream.set_nodelay(true).unwrap();
                stream
            })
        }

        fn connect(address: std::net::SocketAddr) -> TcpStream {
            let stream = TcpStream::connect(address).unwrap();
            stream.set_nodelay(true).unwrap();
            stream
        }
    };
}

/// The `mpmc` workload, on one channel.
pub fn mpmc<R: Stackful>(
    n: u64,
    send: impl Fn(u64) + Clone + Send + 'static,
    receive: impl Fn() -> u64 + Clone + Send + 'static,
) -> Outcome {
    let start = Instant::now();
    let sum = R::fan_out(8, move |id| {
        if id < 4 {
            (0..n / 4).for_each(|i| send(i * 4 + id));
            0
        } else {
            (0..n / 4).map(|_| receive()).sum()
        }
    });
    checked(start, sum, n * (n - 1) / 2)
}

/// The `mutex` workload. `add` adds to a locked count and returns the total.
pub fn mutex<R: Stackful>(n: u64, add: impl Fn(u64) -> u64 + Copy + Send + 'static) -> Outcome {
    let start = Instant::now();
    R::fan_out(TASKS, move |_| (0..n / TASKS).fold(0, |_, _| add(1)));
    checked(start, add(0), n)
}
