//! greenlane, with its default settings and the system allocator. README.md defines the workloads.

use std::hint::black_box;
use std::time::{Duration, Instant};

use greenlane::continuation::Step;
use greenlane::net::{TcpListener, TcpStream};
use greenlane::sync::{Mutex, WaitGroup};
use greenlane::{Continuation, Runtime, chan, fs, select, spawn, task};
use greenlane_bench::stackful::{self, Countdown, Crowd, Stackful};
use greenlane_bench::*;

fn main() {
    drive("greenlane", |name, procs, n| {
        // Never dropped: like the peers, the program exits with its servers still accepting.
        let mut builder = Runtime::builder().procs(procs);
        if std::env::var_os("BENCH_NO_HIBERNATION").is_some() {
            builder = builder.hibernation(false);
        }
        if name == "steal" {
            // Hand-off would spread the long tasks over the CPUs by itself, and hide the stealing.
            builder = builder.max_threads(procs);
        }
        let runtime = leak(builder.build().unwrap());
        runtime.run(|| if name == "steal" { steal(runtime, procs, n) } else { run(&name, n) })
    });
}

fn run(name: &str, n: u64) -> Outcome {
    let start = Instant::now();
    match name {
        "pingpong" => checked(start, pingpong(n), n),
        "select" => checked(start, selects(n), n * (n - 1) / 2),
        "blocking" => checked(start, (0..n).map(|_| greenlane::blocking(|| black_box(1))).sum(), n),
        "continuation" => checked(start, continuation(n), n),
        "mpmc" => {
            let (sender, receiver) = chan::bounded(CAPACITY);
            let send = move |message| sender.send(message).unwrap();
            stackful::mpmc::<Greenlane>(n, send, move || receiver.recv().unwrap())
        }
        "mutex" => {
            let count = leak(Mutex::new(0));
            stackful::mutex::<Greenlane>(n, move |amount| {
                let mut count = count.lock();
                *count += amount;
                *count
            })
        }
        "parked_copying" => stackful::parked::<Greenlane>(n, |crowd| {
            // SAFETY: the task lends nothing on its stack to anyone.
            unsafe { task::Builder::new().copying_stack() }.spawn(|| crowd.join()).unwrap();
        }),
        "file" => read_pages(&fs::File::from(temp_file()), n),
        _ => stackful::run::<Greenlane>(name, n),
    }
}

fn pingpong(n: u64) -> u64 {
    let ((ping, pings), (pong, pongs)) = (chan::bounded(0), chan::bounded(0));
    spawn(move || pings.iter().for_each(|ball: u64| pong.send(ball + 1).unwrap()));
    (0..n).fold(0, |ball, _| {
        ping.send(ball).unwrap();
        pongs.recv().unwrap()
    })
}

fn selects(n: u64) -> u64 {
    let [first, second, third, fourth] = [0, 1, 2, 3].map(|id| {
        let (sender, receiver) = chan::bounded(CAPACITY);
        let sender = leak(sender);
        spawn(move || (0..n / 4).for_each(|i| sender.send(i * 4 + id).unwrap()));
        receiver
    });
    let receive = |_| {
        select! {
            recv(first) -> message => message,
            recv(second) -> message => message,
            recv(third) -> message => message,
            recv(fourth) -> message => message,
        }
    };
    (0..n).map(receive).map(Result::unwrap).sum()
}

fn continuation(n: u64) -> u64 {
    let mut counter = Continuation::<u64, u64, ()>::new(|suspender, mut count| {
        while let Some(next) = suspender.suspend(count + 1) {
            count = next;
        }
    });
    (0..n).fold(0, |count, _| match counter.resume(black_box(count)) {
        Step::Suspended(count) => count,
        Step::Finished(()) => unreachable!("it counts for ever"),
    })
}

fn steal(runtime: &Runtime, procs: usize, n: u64) -> Outcome {
    runtime.set_procs(1).unwrap();
    let crowd = Crowd::<Group>::of(8);
    for _ in 0..8 {
        spawn(move || crowd.join_then(|| _ = burn(n / 8 * STEPS_PER_MS)));
    }
    crowd.ready.wait();
    runtime.set_procs(procs).unwrap();
    let start = Instant::now();
    crowd.gate.done();
    crowd.done.wait();
    Outcome::since(start)
}

struct Greenlane;

impl Stackful for Greenlane {
    type Countdown = Group;
    std_like_sockets!();

    fn spawn(task: impl FnOnce() + Send + 'static) {
        spawn(task);
    }

    fn fan_out(count: u64, part: impl Fn(u64) -> u64 + Clone + Send + 'static) -> u64 {
        let parts = (0..count).zip(std::iter::repeat(part));
        let handles: Vec<_> = parts.map(|(id, part)| spawn(move || part(id))).collect();
        handles.into_iter().map(|handle| handle.join().unwrap()).sum()
    }

    fn yield_now() {
        greenlane::yield_now();
    }

    fn sleep(length: Duration) {
        greenlane::sleep(length);
    }
}

struct Group(WaitGroup);

impl Countdown for Group {
    fn new(count: u64) -> Self {
        let group = WaitGroup::new();
        group.add(count as usize);
        Self(group)
    }

    fn done(&self) {
        self.0.done();
    }

    fn wait(&self) {
        self.0.wait();
    }
}
