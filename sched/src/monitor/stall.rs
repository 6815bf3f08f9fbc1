//! Following tasks that have lost their processor, and reporting those that hold a thread for long.

use std::io::Write;
use std::panic::{self, AssertUnwindSafe, Location};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, SyncSender};
use std::time::Duration;
use std::{fmt, io, thread};

use super::STALL;
use crate::lanes::Lane;
use crate::runtime::{Runtime, StallHandler};
use crate::task::Task;
use crate::time::{NEVER, Nanos};
use crate::worker::Worker;

/// A shared lane whose tasks have waited this long is taken to be stuck.
const STUCK: Nanos = 1_000_000_000;
/// A stuck lane is reported again this often, and stderr gets at most one report in this time.
const REPEAT: Nanos = 10_000_000_000;
/// With thousands of blocked threads the list is long, so it is gone through only this often.
const REVIEW_PERIOD: Nanos = 10_000_000;
/// How often an otherwise idle monitor looks at a shared lane that is held.
const LANE_PERIOD: Nanos = 250_000_000;
/// Reports that may wait for a slow handler. Later ones are only counted.
const BACKLOG: usize = 1024;

/// What a stalled task was doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum StallCause {
    /// It was asleep in the kernel, in a call that the runtime was not told about.
    Blocked,
    /// It was using the CPU.
    Spinning,
}

/// A report of a task that has held its worker thread for 20 ms or more.
///
/// The other tasks of its processor have moved on. Those that share its lane cannot, and while any of
/// them waits the report is repeated after a second and then every ten.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Stall {
    /// The task's id.
    pub task: crate::TaskId,
    /// Its name, if it has one.
    pub name: Option<String>,
    /// Where it was spawned.
    pub spawn_site: &'static Location<'static>,
    /// How long it has held the thread so far.
    pub duration: Duration,
    /// What it was doing.
    pub cause: StallCause,
    /// How many tasks are waiting for its lane.
    pub waiting_lane_mates: usize,
}

impl fmt::Display for Stall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { task, name, spawn_site, duration, cause, waiting_lane_mates } = self;
        crate::task::write_label(f, *task, name.as_deref())?;
        let doing = match cause {
            StallCause::Blocked => "blocked",
            StallCause::Spinning => "spinning",
        };
        write!(f, ", spawned at {spawn_site}, has been {doing} for {duration:.0?}")?;
        if *waiting_lane_mates > 0 {
            write!(
                f,
                ", and {waiting_lane_mates} task(s) wait for its shared lane. Put the call inside \
                 `greenlane::blocking`, use `greenlane::sync` for a lock that is held across a park, \
                 or spawn the task with `Builder::private_lane`"
            )?;
        }
        Ok(())
    }
}

/// A task that runs on after losing its processor.
pub(super) struct Detached {
    pub(super) worker: Arc<Worker>,
    /// The worker's count of returns when it lost the processor.
    pub(super) returns: u64,
    pub(super) task: Task,
    pub(super) lane: Option<Arc<Lane>>,
    pub(super) since: Nanos,
    /// The worker's CPU time at the last look.
    pub(super) cpu_time: Nanos,
    pub(super) cause: StallCause,
    /// Whether other work was waiting for the processor.
    pub(super) is_awaited: bool,
    /// How many of its times for a report have passed.
    pub(super) reports: u64,
}

impl Detached {
    fn is_over(&self) -> bool {
        self.worker.returns.get() != self.returns
    }

    fn has_fallen_asleep(&mut self) -> bool {
        let probe = &self.worker.probe;
        let before = std::mem::replace(&mut self.cpu_time, probe.cpu_time());
        self.cpu_time.saturating_sub(before) < REVIEW_PERIOD / 64 && probe.is_asleep() == Some(true)
    }

    /// The shared lane that the task keeps others from.
    fn held_lane(&self) -> Option<&Lane> {
        let holds = self.task.header().context.copying
            || !self.worker.in_blocking.load(Relaxed)
            || self.worker.kept_lane.is_on_offer();
        self.lane.as_deref().filter(|lane| holds && lane.is_shared())
    }

    /// When there may next be something to report.
    fn due(&self) -> Nanos {
        match self.reports {
            0 => self.since + STALL,
            _ if self.held_lane().is_none() => NEVER,
            reports => self.since + STUCK + (reports - 1) * REPEAT,
        }
    }

    fn report(&mut self, now: Nanos) -> Option<Stall> {
        let waiting_lane_mates = self.held_lane().map_or(0, |lane| lane.lock.waiting());
        if let Some(lane) =
            self.held_lane().filter(|_| waiting_lane_mates > 0 && now - self.since >= STUCK)
        {
            self.worker.kept_lane.let_go(lane);
        }
        let is_announced = self.worker.in_blocking.load(Relaxed);
        let is_news = self.reports == 0
            && !is_announced
            && (self.is_awaited || self.cause == StallCause::Blocked);
        if self.reports == 0 || waiting_lane_mates > 0 {
            let age = now - self.since;
            self.reports = age.checked_sub(STUCK).map_or(1, |stuck| 2 + stuck / REPEAT);
        }
        (is_news || waiting_lane_mates > 0).then(|| Stall {
            task: self.task.id(),
            name: self.task.name().map(str::to_owned),
            spawn_site: self.task.spawn_site(),
            duration: Duration::from_nanos(now - self.since),
            cause: self.cause,
            waiting_lane_mates,
        })
    }
}

pub(super) struct Stalls {
    /// Kept apart from the blocked, because the monitor needs their number on every tick.
    spinning: Vec<Detached>,
    blocked: Vec<Detached>,
    last_review: Nanos,
    next_review: Nanos,
    reporter: Reporter,
}

impl Stalls {
    pub(super) fn new(runtime: &Runtime) -> Self {
        let reporter = Reporter { handler: runtime.on_stall.clone(), queue: None, next_warning: 0 };
        Self {
            spinning: Vec::new(),
            blocked: Vec::new(),
            last_review: 0,
            next_review: NEVER,
            reporter,
        }
    }

    pub(super) fn add(&mut self, detached: Detached) {
        self.next_review = self.next_review.min(detached.due());
        match detached.cause {
            StallCause::Blocked => self.blocked.push(detached),
            StallCause::Spinning => self.spinning.push(detached),
        }
    }

    /// How many tasks are using a CPU without a processor.
    pub(super) fn overrunning(&self) -> usize {
        self.spinning.len()
    }

    /// Makes the reports that are due. Returns when it must be called again.
    pub(super) fn review(&mut self, runtime: &Runtime, now: Nanos) -> Nanos {
        self.spinning.retain(|detached| !detached.is_over());
        if now < self.last_review + REVIEW_PERIOD {
            return self.next_review.max(self.last_review + REVIEW_PERIOD);
        }
        self.blocked.retain(|detached| !detached.is_over());
        let fell_asleep = Detached::has_fallen_asleep;
        let asleep = self.spinning.extract_if(.., fell_asleep);
        self.blocked.extend(asleep.map(|it| Detached { cause: StallCause::Blocked, ..it }));

        (self.last_review, self.next_review) = (now, NEVER);
        for detached in self.spinning.iter_mut().chain(&mut self.blocked) {
            if let Some(stall) = (detached.due() <= now).then(|| detached.report(now)).flatten() {
                runtime.monitor.stalls.add(1);
                self.reporter.send(stall, now);
            }
            let due = detached.due();
            self.next_review =
                self.next_review.min(if due <= now { now + LANE_PERIOD } else { due });
        }
        self.next_review
    }
}

/// Delivers reports on a thread of its own. The handler, or stderr, may be waiting for the very task
/// that is stuck, and the monitor must not.
struct Reporter {
    handler: Option<StallHandler>,
    queue: Option<SyncSender<Stall>>,
    next_warning: Nanos,
}

impl Reporter {
    fn send(&mut self, stall: Stall, now: Nanos) {
        if self.handler.is_none() {
            let is_stuck =
                stall.waiting_lane_mates > 0 && stall.duration.as_nanos() >= STUCK.into();
            if !is_stuck || now < self.next_warning {
                return;
            }
            self.next_warning = now + REPEAT;
        }
        if self.queue.is_none() {
            self.queue = self.start();
        }
        // The counter has it even if there is no thread or no room.
        let _ = self.queue.as_ref().map(|queue| queue.try_send(stall));
    }

    fn start(&self) -> Option<SyncSender<Stall>> {
        let handler = self.handler.clone().unwrap_or_else(|| {
            Arc::new(|stall| _ = io::stderr().write_all(format!("greenlane: {stall}\n").as_bytes()))
        });
        let (queue, reports) = mpsc::sync_channel(BACKLOG);
        let deliver = move || {
            for stall in reports {
                // The panic hook has reported any panic, and later stalls still deserve a call.
                let _ = panic::catch_unwind(AssertUnwindSafe(|| handler(&stall)));
            }
        };
        thread::Builder::new().name("greenlane-stall".into()).spawn(deliver).ok().map(|_| queue)
    }
}
