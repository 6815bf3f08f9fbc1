//! Every feature, its twin, and the sizes and places that can matter to it.

use std::fmt;
use std::pin::Pin;
use std::time::Duration;

use greenlane_bench::CAPACITY;

use crate::place::Place::{self, Copying, Fresh, Outside, Shared, Task, Thread};
use crate::twins::{futures, threads};
use crate::{Job, ours};

/// A timeout that does not pass.
pub const HOUR: Duration = Duration::from_secs(3600);
/// The size of every pool and limit.
pub const SLOTS: usize = 8;

/// Messages of 8 bytes and of 4 KiB, in words.
const SMALL: usize = 1;
const LARGE: usize = 512;

/// Every combination of some sizes, places and numbers of processors.
struct Cross(&'static [usize], &'static [Place], &'static [usize]);

const ALONE: Cross = Cross(&[1], &[Task, Thread], &[2]);
const STARTUP: Cross = Cross(&[1, 1000], &[Fresh], &[2, 16]);
const CROWDS: Cross = Cross(&[3, 700], &[Task], &[1, 2, 16]);
const LANES: Cross = Cross(&[3, 700], &[Shared], &[2]);
const STACKS: Cross = Cross(&[3, 700], &[Shared, Copying], &[2]);
const HUGE: Cross = Cross(&[30_000, 300_000], &[Task], &[2]);
const HUGE_COPYING: Cross = Cross(&[30_000, 300_000], &[Copying], &[2]);
const OUTSIDE: Cross = Cross(&[3, 700], &[Outside], &[2]);
const THREADS: Cross = Cross(&[3, 16], &[Thread], &[2]);
const PAIR: Cross = Cross(&[1], &[Task, Shared, Copying, Outside], &[1, 2, 16]);
const TRANSFERS: Cross = Cross(&[1, 1 << 20], &[Task, Copying, Thread], &[2]);

#[derive(Clone, Copy)]
pub enum Run {
    Blocking(fn(Job) -> usize),
    Async(fn(Job) -> Pin<Box<dyn Future<Output = usize> + Send>>),
}

pub struct Twin {
    pub name: &'static str,
    pub run: Run,
}

pub struct Feature {
    name: &'static str,
    pub ours: fn(Job) -> usize,
    pub twin: Twin,
    crosses: &'static [Cross],
}

macro_rules! twin {
    (tokio $run:expr) => {
        Twin { name: "tokio", run: Run::Async(|job| Box::pin($run(job))) }
    };
    ($name:tt $run:expr) => {
        Twin { name: $name, run: Run::Blocking($run) }
    };
}

macro_rules! features {
    ($($name:literal: $ours:expr, $twin:tt $run:expr, $crosses:expr;)*) => {
        &[$(Feature { name: $name, ours: $ours, twin: twin!($twin $run), crosses: &$crosses }),*]
    };
}

static FEATURES: &[Feature] = features! {
    "spawn": ours::spawn, tokio futures::spawn, [STARTUP, CROWDS, STACKS, OUTSIDE, HUGE];
    "parked": ours::barrier, tokio futures::barrier, [STARTUP];
    "scope": ours::scope, tokio futures::scope, [CROWDS, LANES, OUTSIDE, HUGE];
    "scope_inherit": ours::scope_inherit, tokio futures::scope_inherit, [CROWDS];
    "try_scope": ours::try_scope, tokio futures::scope, [CROWDS, LANES, OUTSIDE, HUGE];
    "try_scope_limit": ours::try_scope_limit, tokio futures::try_scope_limit, [CROWDS];
    "wait_group": ours::wait_group, tokio futures::scope, [CROWDS, OUTSIDE, HUGE];
    "limiter": ours::limiter, tokio futures::limiter, [Cross(&[1], &[Task, Outside], &[1, 2, 16])];
    "pool": ours::pool, tokio futures::pool, [CROWDS, STACKS, HUGE_COPYING];
    "single_flight": ours::single_flight, tokio futures::single_flight, [CROWDS, HUGE_COPYING];
    "yield": ours::yields, tokio futures::yields, [CROWDS, STACKS, HUGE_COPYING];
    "unpark": ours::unpark, "std" threads::unpark, [ALONE];

    "local": ours::local, "std" threads::local, [ALONE];
    "local_first": ours::local_first, tokio futures::local_first, [Cross(&[700], &[Task], &[1, 2])];
    "scoped_get": ours::scoped_get, tokio futures::scoped_get, [ALONE];
    "scoped_bind": ours::scoped_bind, tokio futures::scoped_bind, [ALONE];

    "mutex": ours::mutex, "parking_lot" threads::mutex, [ALONE];
    "read_lock": ours::read_lock, "parking_lot" threads::read_lock, [ALONE];
    "write_lock": ours::write_lock, "parking_lot" threads::write_lock, [ALONE];
    "once_lock": ours::once_lock, "std" threads::once_lock, [ALONE];
    "notify_nobody": ours::notify_nobody, "parking_lot" threads::notify_nobody, [ALONE];
    "semaphore": ours::semaphore, tokio futures::semaphore, [ALONE];
    "mutex_crowd": ours::mutex_crowd, tokio futures::mutex_crowd, [CROWDS, STACKS];
    "mutex_crowd": ours::mutex_crowd, "parking_lot" threads::mutex_crowd, [THREADS];
    "rwlock_crowd": ours::rwlock_crowd, tokio futures::rwlock_crowd, [CROWDS, STACKS];
    "rwlock_crowd": ours::rwlock_crowd, "parking_lot" threads::rwlock_crowd, [THREADS];
    "mutex_held": ours::mutex_held, tokio futures::mutex_held, [CROWDS, STACKS, HUGE_COPYING];
    "semaphore_held": ours::semaphore_held, tokio futures::semaphore_held, [CROWDS, HUGE_COPYING];
    "barrier": ours::barrier, tokio futures::barrier, [CROWDS, STACKS, HUGE, HUGE_COPYING];
    "barrier": ours::barrier, "std" threads::barrier, [THREADS];
    "deep_barrier": ours::deep_barrier, tokio futures::deep_barrier, [CROWDS, STACKS];
    "condvar": ours::condvar, tokio futures::barrier, [CROWDS, HUGE_COPYING];
    "condvar": ours::condvar, "parking_lot" threads::condvar, [THREADS];

    "channel_new": ours::channel_new, "crossbeam" threads::channel_new, [Cross(&[0, 1, 700], &[Task], &[2])];
    "send_receive_8": ours::send_receive::<SMALL>, "crossbeam" threads::send_receive::<SMALL>, [ALONE];
    "send_receive_4k": ours::send_receive::<LARGE>, "crossbeam" threads::send_receive::<LARGE>, [ALONE];
    "backlog": ours::backlog, "crossbeam" threads::backlog, [Cross(&[3, 700, 300_000], &[Task], &[2])];
    "ping_pong_8": ours::ping_pong::<SMALL>, tokio futures::ping_pong::<SMALL>, [PAIR];
    "ping_pong_8": ours::ping_pong::<SMALL>, "crossbeam" threads::ping_pong::<SMALL>, [Cross(&[1], &[Thread], &[2])];
    "ping_pong_4k": ours::ping_pong::<LARGE>, tokio futures::ping_pong::<LARGE>, [Cross(&[1], &[Task, Copying], &[2])];
    "rendezvous": ours::fan_in::<0, SMALL>, tokio futures::fan_in::<0, SMALL>, [CROWDS, OUTSIDE];
    "rendezvous": ours::fan_in::<0, SMALL>, "crossbeam" threads::fan_in::<0, SMALL>, [THREADS];
    "bounded_8": ours::fan_in::<CAPACITY, SMALL>, tokio futures::fan_in::<CAPACITY, SMALL>, [CROWDS, STACKS, OUTSIDE, HUGE_COPYING];
    "bounded_8": ours::fan_in::<CAPACITY, SMALL>, "crossbeam" threads::fan_in::<CAPACITY, SMALL>, [THREADS];
    "bounded_4k": ours::fan_in::<CAPACITY, LARGE>, tokio futures::fan_in::<CAPACITY, LARGE>, [CROWDS, STACKS];
    "unbounded": ours::fan_in::<{ usize::MAX }, SMALL>, tokio futures::fan_in::<{ usize::MAX }, SMALL>, [CROWDS];
    "unbounded": ours::fan_in::<{ usize::MAX }, SMALL>, "crossbeam" threads::fan_in::<{ usize::MAX }, SMALL>, [THREADS];
    "select_ready": ours::select_ready, "crossbeam" threads::select_ready, [ALONE];
    "select_many": ours::select_many, "crossbeam" threads::select_many, [Cross(&[3, 70, 700], &[Task], &[2])];
    "select_after": ours::select_after, "crossbeam" threads::select_after, [ALONE];

    "sleep": ours::sleep, tokio futures::sleep, [CROWDS, HUGE_COPYING];
    "timeouts": ours::timeouts, tokio futures::timeouts, [CROWDS, HUGE_COPYING];
    "timer": ours::timer, tokio futures::timer, [ALONE];
    "with_timeout": ours::with_timeout, tokio futures::with_timeout, [ALONE];
    "check": ours::check, tokio futures::check, [ALONE];
    "check_token": ours::check_token, tokio futures::check, [ALONE];
    "child_token": ours::child_token, tokio futures::child_token, [ALONE];
    "cancel_crowd": ours::cancel_crowd, tokio futures::cancel_crowd, [CROWDS, HUGE_COPYING];

    "blocking": ours::blocking, tokio futures::blocking, [Cross(&[3, 700], &[Task, Copying], &[2])];
    "blocking_sleep": ours::blocking_sleep, tokio futures::blocking_sleep, [Cross(&[3, 700], &[Task], &[2])];
    "block_on": ours::block_on, "tokio" futures::block_on, [ALONE];
    "block_on_barrier": ours::block_on_barrier, tokio futures::barrier, [Cross(&[3, 700], &[Task, Copying], &[2])];
    "continuation": ours::continuation, "corosensei" threads::continuation, [ALONE];
    "grow": ours::grow_stack, "stacker" threads::grow_stack, [Cross(&[64 << 10, 16 << 20], &[Task, Thread], &[2])];

    "tcp": ours::tcp, "std" threads::tcp, [TRANSFERS, Cross(&[1], &[Task], &[1, 16])];
    "tcp_connect": ours::tcp_connect, "std" threads::tcp_connect, [ALONE];
    "unix": ours::unix, "std" threads::unix, [TRANSFERS];
    "pipe": ours::pipes, "std" threads::pipes, [TRANSFERS];
    "udp": ours::udp, "std" threads::udp, [Cross(&[1, 4096], &[Task, Thread], &[2])];
    "file": ours::file, "std" threads::file, [Cross(&[1, 1 << 20], &[Task, Thread], &[2])];
    "metadata": ours::metadata, "std" threads::metadata, [ALONE];
    "process": ours::process, "std" threads::process, [ALONE];
};

pub struct Row {
    pub feature: &'static Feature,
    pub size: usize,
    pub place: Place,
    pub procs: usize,
}

/// The slashes at both ends let a filter name a whole part, as `/3/` does.
impl fmt::Display for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let place = format!("{:?}", self.place).to_lowercase();
        write!(f, "/{}/{}/{place}/{}P/", self.feature.name, self.size, self.procs)
    }
}

pub fn rows() -> impl Iterator<Item = Row> {
    FEATURES.iter().flat_map(|feature| {
        feature.crosses.iter().flat_map(move |&Cross(sizes, places, procs)| {
            sizes.iter().flat_map(move |&size| {
                places.iter().flat_map(move |&place| {
                    procs.iter().map(move |&procs| Row { feature, size, place, procs })
                })
            })
        })
    })
}
