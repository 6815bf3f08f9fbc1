//! The bookkeeping of the workloads that report more than their time.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{fs, iter};

use crate::{STEPS_PER_MS, burn};

/// A workload's timed span and any further metrics.
pub struct Outcome {
    pub span: Duration,
    pub extras: Vec<(&'static str, f64)>,
}

impl Outcome {
    pub fn since(start: Instant) -> Self {
        Self { span: start.elapsed(), extras: Vec::new() }
    }

    fn with(mut self, metric: &'static str, value: f64) -> Self {
        self.extras.push((metric, value));
        self
    }
}

pub fn checked(start: Instant, got: u64, want: u64) -> Outcome {
    assert_eq!(got, want, "wrong result");
    Outcome::since(start)
}

pub fn parked_outcome(n: u64, grown: u64, park: Duration, wake: Duration) -> Outcome {
    let bytes = (grown / n) as f64;
    let extras =
        vec![("bytes_per_task", bytes), ("park_ns", per(park, n)), ("wake_ns", per(wake, n))];
    Outcome { span: park + wake, extras }
}

/// Holds this thread for `n` ms, and returns how many nanoseconds that took.
pub fn time_hold(hold: fn(Duration), n: u64) -> u64 {
    let start = Instant::now();
    hold(Duration::from_millis(n));
    start.elapsed().as_nanos() as u64
}

pub fn stall_outcome(n: u64, held_ns: u64, worst: Duration) -> Outcome {
    assert!(held_ns >= n * 1_000_000, "the stall ended early");
    let extras = vec![("worst_gap_ms", worst.as_secs_f64() * 1e3)];
    Outcome { span: Duration::from_nanos(held_ns), extras }
}

/// Wall time and this process's CPU time.
#[derive(Clone, Copy)]
pub struct Stopwatch {
    wall: Instant,
    cpu: Duration,
}

impl Stopwatch {
    pub fn start() -> Self {
        Self { cpu: cpu_time(0), wall: Instant::now() }
    }

    fn outcome(self, operations: u64) -> Outcome {
        Outcome::since(self.wall).with("cpu_ns", per(cpu_time(0) - self.cpu, operations))
    }
}

/// The `sleep` workload.
pub struct Naps {
    late_us: Vec<AtomicU64>,
    start: Stopwatch,
}

impl Naps {
    pub fn start(n: u64) -> Self {
        let late_us = (0..n).map(|_| AtomicU64::new(u64::MAX)).collect();
        Self { late_us, start: Stopwatch::start() }
    }

    pub fn length(i: u64) -> Duration {
        Duration::from_millis(1 + ((i * 2654435761) >> 16) % 100)
    }

    pub fn record(&self, i: u64, slept: Duration) {
        let late = slept.checked_sub(Self::length(i)).expect("a task woke early");
        self.late_us[i as usize].store(late.as_micros() as u64, Relaxed);
    }

    pub fn outcome(&self) -> Outcome {
        let n = self.late_us.len();
        let outcome = self.start.outcome(n as u64);
        let mut late: Vec<_> = self.late_us.iter().map(|us| us.load(Relaxed)).collect();
        late.sort_unstable();
        assert_ne!(late[n - 1], u64::MAX, "a task never woke");
        outcome
            .with("p50_late_us", late[n / 2] as f64)
            .with("p99_late_us", late[n * 99 / 100] as f64)
    }
}

/// The `wakers_PERIOD` workloads.
pub struct Wakers {
    tasks: u64,
    period: Duration,
    rounds: u32,
    memory_before: u64,
}

impl Wakers {
    /// The period in a workload's name. Programs try this last, so any other name is unknown.
    pub fn period(workload: &str) -> Duration {
        let period = workload.strip_prefix("wakers_").and_then(|period| period.parse().ok());
        Duration::from_millis(period.unwrap_or_else(|| panic!("unknown workload {workload}")))
    }

    pub fn new(tasks: u64, period: Duration) -> Self {
        let rounds = (1000 / period.as_millis() as u32).max(2);
        Self { tasks, period, rounds, memory_before: memory() }
    }

    /// The first nap spreads the tasks evenly over a period.
    pub fn naps(&self, task: u64) -> impl Iterator<Item = Duration> {
        let phase = self.period * (task as u32 + 1) / self.tasks as u32;
        iter::once(phase).chain(iter::repeat_n(self.period, self.rounds as usize))
    }

    /// By then every task has woken, and none has finished.
    pub fn until_steady(&self) -> Duration {
        self.period * self.rounds * 3 / 4
    }

    pub fn outcome(&self, start: Stopwatch, steady_memory: u64) -> Outcome {
        let bytes = (steady_memory - self.memory_before) / self.tasks;
        start.outcome(self.tasks * u64::from(self.rounds + 1)).with("bytes_per_task", bytes as f64)
    }
}

/// The `cpu` workload.
pub struct Jobs {
    peak_threads: AtomicU64,
    finished: AtomicU64,
    start: Instant,
}

impl Jobs {
    pub fn start() -> Self {
        Self { peak_threads: 0.into(), finished: 0.into(), start: Instant::now() }
    }

    pub fn run_one(&self) -> u64 {
        burn(20 * STEPS_PER_MS);
        self.peak_threads.fetch_max(status("Threads:"), Relaxed);
        self.finished.fetch_add(1, Relaxed)
    }

    pub fn outcome(&self, n: u64) -> Outcome {
        checked(self.start, self.finished.load(Relaxed), n)
            .with("peak_threads", self.peak_threads.load(Relaxed) as f64)
    }
}

/// VmRSS + VmPTE in bytes.
pub fn memory() -> u64 {
    (status("VmRSS:") + status("VmPTE:")) * 1024
}

/// A number from `/proc/self/status`.
pub fn status(field: &str) -> u64 {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let (_, rest) = status.split_once(field).unwrap();
    rest.split_whitespace().next().unwrap().parse().unwrap()
}

/// The CPU time that a child process has used, or with 0 this one.
pub fn cpu_time(process: u32) -> Duration {
    let (mut clock, mut time) = (0, libc::timespec { tv_sec: 0, tv_nsec: 0 });
    // SAFETY: `clock` and `time` are valid for writes.
    let found = unsafe {
        libc::clock_getcpuclockid(process.cast_signed(), &mut clock) == 0
            && libc::clock_gettime(clock, &mut time) == 0
    };
    assert!(found, "process {process} has no CPU clock");
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

/// Nanoseconds for each of `n` operations.
pub fn per(span: Duration, n: u64) -> f64 {
    span.as_nanos() as f64 / n as f64
}
