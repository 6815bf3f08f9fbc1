//! The workloads on greenlane.

use std::cell::Cell;
use std::hint::black_box;
use std::io::{Read, Write};
use std::sync::Arc;

use greenlane::cancel::{self, Token};
use greenlane::io::pipe;
use greenlane::net::{TcpListener, TcpStream, UdpSocket, UnixStream};
use greenlane::pool::{Limiter, Pool, SingleFlight};
use greenlane::process::Command;
use greenlane::stack::grow;
use greenlane::sync::{Barrier, Condvar, Mutex, OnceLock, RwLock, Semaphore, WaitGroup};
use greenlane::{Continuation, ScopedValue, chan, fs, select, yield_now};
use greenlane::{task as thread, task_local as local};
use greenlane_bench::{CAPACITY, LOOPBACK, TICK};

use crate::Job;
use crate::place::{Partner, crowd, crowd_and};
use crate::table::{HOUR, SLOTS};

include!("common.rs");

static USER: ScopedValue<u64> = ScopedValue::new();

pub fn spawn(job: Job) -> usize {
    job.size * job.each(|| crowd(Job { repeats: 1, ..job }, (), |()| ()))
}

pub fn scope(job: Job) -> usize {
    job.size * job.each(|| greenlane::scope(|s| (0..job.size).for_each(|_| drop(s.spawn(|| ())))))
}

/// Children inherit a deadline and a scoped value, and look at both.
pub fn scope_inherit(job: Job) -> usize {
    let child = || (cancel::check().unwrap(), USER.get().unwrap());
    let batch = || greenlane::scope(|s| (0..job.size).for_each(|_| drop(s.spawn(child))));
    job.size * USER.bind(1, || cancel::with_timeout(HOUR, || job.each(batch)))
}

fn fill<'scope>(scope: &'scope greenlane::TryScope<'scope, '_, ()>, job: Job) -> Result<(), ()> {
    (0..job.size).for_each(|_| scope.spawn(|| Ok(())));
    Ok(())
}

pub fn try_scope(job: Job) -> usize {
    job.size * job.each(|| greenlane::try_scope(|s| fill(s, job)).unwrap())
}

pub fn try_scope_limit(job: Job) -> usize {
    job.size * job.each(|| greenlane::try_scope_with_limit(SLOTS, |s| fill(s, job)).unwrap())
}

pub fn limiter(job: Job) -> usize {
    let limiter = Limiter::new(SLOTS);
    job.each(|| drop(limiter.spawn(|| ()).unwrap()));
    limiter.wait();
    job.repeats
}

pub fn pool(job: Job) -> usize {
    let pool = Pool::new(SLOTS, || |job: u64| job + 1).unwrap();
    crowd(job, pool, |pool| assert_eq!(pool.process(1).unwrap(), 2))
}

pub fn single_flight(job: Job) -> usize {
    crowd(job, SingleFlight::new(), |flight| flight.run(1_u64, yield_now).unwrap())
}

pub fn yields(job: Job) -> usize {
    crowd(job, (), |()| yield_now())
}

#[inline(never)]
fn descend(frames: usize, bottom: &dyn Fn()) {
    let frame = [frames; 16];
    if frames == 0 {
        bottom()
    } else {
        descend(frames - 1, bottom)
    }
    black_box(&frame);
}

pub fn deep_barrier(job: Job) -> usize {
    crowd(job, Barrier::new(job.size), |barrier| descend(20, &|| _ = barrier.wait()))
}

/// The holder yields, so that the others really queue.
pub fn mutex_held(job: Job) -> usize {
    crowd(job, Mutex::new(()), |mutex| drop((mutex.lock(), yield_now())))
}

pub fn semaphore(job: Job) -> usize {
    let semaphore = Semaphore::new(1);
    job.each(|| drop(semaphore.acquire().unwrap()))
}

pub fn semaphore_held(job: Job) -> usize {
    crowd(job, Semaphore::new(2), |semaphore| drop((semaphore.acquire().unwrap(), yield_now())))
}

pub fn wait_group(job: Job) -> usize {
    let group = Arc::new(WaitGroup::new());
    job.each(|| {
        group.add(job.size);
        for group in std::iter::repeat_n(group.clone(), job.size) {
            Partner::start(move || group.done());
        }
        group.wait();
    });
    job.total()
}

pub fn sleep(job: Job) -> usize {
    crowd(job, (), |()| greenlane::sleep(TICK))
}

/// Every wait arms a timer that does not fire.
pub fn timeouts(job: Job) -> usize {
    crowd(job, Semaphore::new(2), |semaphore| {
        drop((cancel::with_timeout(HOUR, || semaphore.acquire().unwrap()), yield_now()));
    })
}

pub fn timer(job: Job) -> usize {
    let timer = greenlane::time::Timer::new(HOUR);
    job.each(|| timer.reset(HOUR))
}

pub fn with_timeout(job: Job) -> usize {
    job.each(|| cancel::with_timeout(HOUR, || black_box(1)))
}

pub fn check(job: Job) -> usize {
    job.each(cancel::check)
}

pub fn check_token(job: Job) -> usize {
    Token::new().run(|| check(job))
}

pub fn child_token(job: Job) -> usize {
    let parent = Token::new();
    job.each(|| parent.child())
}

/// Starts `size` tasks that wait under one token, and cancels it.
pub fn cancel_crowd(job: Job) -> usize {
    let wait = |(token, started): &(Token, WaitGroup)| {
        started.done();
        token.run(|| cancel::sleep(std::time::Duration::MAX)).unwrap_err();
    };
    job.each(|| {
        let state = (Token::new(), WaitGroup::new());
        state.1.add(job.size);
        crowd_and(Job { repeats: 1, ..job }, state, wait, |(token, started)| {
            started.wait();
            token.cancel();
        })
    });
    job.total()
}

/// Each task initialises a local, which has to be destroyed.
pub fn local_first(job: Job) -> usize {
    let one = Job { repeats: 1, ..job };
    job.size * job.each(|| crowd(one, (), move |()| _ = local(one)))
}

pub fn scoped_get(job: Job) -> usize {
    USER.bind(1, || job.each(|| USER.get()))
}

pub fn scoped_bind(job: Job) -> usize {
    job.each(|| USER.bind(1, || USER.get()))
}

pub fn blocking(job: Job) -> usize {
    crowd(job, (), |()| greenlane::blocking(|| black_box(())))
}

pub fn blocking_sleep(job: Job) -> usize {
    crowd(job, (), |()| greenlane::blocking(|| std::thread::sleep(TICK)))
}

pub fn block_on(job: Job) -> usize {
    job.each(|| greenlane::block_on(async { black_box(1) }))
}

pub fn block_on_barrier(job: Job) -> usize {
    crowd(job, tokio::sync::Barrier::new(job.size), |it| _ = greenlane::block_on(it.wait()))
}

pub fn continuation(job: Job) -> usize {
    job.each(|| {
        let mut continuation = Continuation::new(|suspender, first: u64| suspender.suspend(first));
        (continuation.resume(1), continuation.resume(2))
    })
}
