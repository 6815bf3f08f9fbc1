//! Takes a program's steps.

use std::any::Any;
use std::hint::black_box;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use greenlane::continuation::{self, Continuation, Suspender};
use greenlane::{JoinHandle, cancel, stack};

use super::world::{PERMITS, Value, World, persist};
use super::{Fate, Frame, Lock, Step, channels, predict, streams, turns};

/// More readers than any program has.
const READERS: usize = 1 << 20;

type Outcome = Result<(), Box<dyn Any + Send>>;

fn micros(count: impl Into<u64>) -> Duration {
    Duration::from_micros(count.into())
}

/// Calls its closure when it is dropped.
struct Defer<F: FnMut()>(F);

impl<F: FnMut()> Drop for Defer<F> {
    fn drop(&mut self) {
        self.0();
    }
}

/// A panic that the program asked for carries a [`Value`]. Any other is a failed check.
fn expect_outcome(steps: &[Step], outcome: Outcome) {
    match outcome {
        Err(payload) if !payload.is::<Value>() => panic::resume_unwind(payload),
        outcome => assert_eq!(outcome.is_err(), predict(steps).panics, "after {steps:?}"),
    }
}

/// Where steps are running.
#[derive(Clone)]
pub(super) struct Context {
    world: Arc<World>,
    copying: bool,
    /// Locks of a lower rank may be held by this task or one that waits for it, and are passed over.
    lowest_rank: usize,
}

impl Context {
    pub(super) fn new(world: Arc<World>) -> Self {
        Self { world, copying: false, lowest_rank: 0 }
    }

    /// Starts a task that nobody waits for.
    pub(super) fn detach(self, steps: &[Step]) {
        self.spawn(steps, |context, steps| context.contain(&steps));
    }

    fn spawn<T: Send + 'static>(
        &self,
        steps: &[Step],
        f: fn(Self, Vec<Step>) -> T,
    ) -> JoinHandle<T> {
        let (context, steps) = (self.clone(), steps.to_vec());
        self.world.spawn(move |copying| f(Self { copying, ..context }, steps))
    }

    fn contain(&self, steps: &[Step]) {
        expect_outcome(steps, panic::catch_unwind(AssertUnwindSafe(|| self.run(steps))));
    }

    /// Takes the steps until one panics, deals with the tasks that they started, and passes the panic
    /// on. A step that fails a check is not counted, so the failure shows even from a detached task.
    fn run(&self, steps: &[Step]) {
        let (_local, identity) = (self.world.value(), thread::current().id());
        let mut children = Vec::new();
        let outcome = steps.iter().try_for_each(|step| {
            self.world.wait_out_winter();
            let outcome = panic::catch_unwind(AssertUnwindSafe(|| self.take(step, &mut children)));
            assert_eq!(thread::current().id(), identity, "after {step:?}");
            if !matches!(step, Step::Spawn(..)) || outcome.is_err() {
                self.count(&outcome);
            }
            outcome
        });
        for (fate, body, tasks) in children {
            if fate == Fate::Cancelled {
                tasks.iter().for_each(JoinHandle::cancel);
            }
            for task in tasks {
                let result =
                    if fate == Fate::Awaited { greenlane::block_on(task) } else { task.join() };
                expect_outcome(body, result.map(drop).map_err(|error| error.into_panic()));
            }
            self.count(&Ok(()));
        }
        outcome.unwrap_or_else(|payload| panic::resume_unwind(payload));
    }

    fn count(&self, outcome: &Outcome) {
        if outcome.as_ref().err().is_none_or(|payload| payload.is::<Value>()) {
            self.world.steps.fetch_add(1, Relaxed);
        }
    }

    fn take<'a>(&self, step: &'a Step, children: &mut Vec<Brood<'a>>) {
        match *step {
            Step::Yield => greenlane::yield_now(),
            Step::Sleep(span) => {
                let start = Instant::now();
                greenlane::sleep(micros(span));
                assert!(start.elapsed() >= micros(span), "a sleep ended early");
            }
            Step::Stall(span) => thread::sleep(micros(span)),
            Step::Spin(span) => {
                let start = Instant::now();
                while start.elapsed() < micros(span) {}
            }
            Step::SetProcs(procs) => self.world.runtime.set_procs(procs).unwrap(),
            Step::Panic => self.panic(),
            Step::Exchange(exchange) => channels::exchange(&self.world, exchange),
            Step::Echo(medium, bytes) => streams::echo(&self.world, medium, bytes),
            Step::Turns(baton, count) => turns::take(&self.world, baton, count),
            Step::Spawn(count, Fate::Detached, ref body) => {
                (0..count).for_each(|_| self.clone().detach(body));
                children.push((Fate::Detached, body, Vec::new()));
            }
            Step::Spawn(count, fate, ref body) => {
                let child = |context: Self, steps: Vec<Step>| {
                    context.run(&steps);
                    context.world.value()
                };
                children.push((fate, body, (0..count).map(|_| self.spawn(body, child)).collect()));
            }
            Step::Within(frame, ref body) => self.within(frame, body),
        }
    }

    fn panic(&self) -> ! {
        panic::resume_unwind(Box::new(self.world.value()))
    }

    fn within(&self, frame: Frame, body: &[Step]) {
        match frame {
            // On a copying stack `blocking` keeps the lane, so it must not wait for a lane-mate.
            Frame::Blocking if self.copying => {
                greenlane::blocking(|| greenlane::sleep(micros(100u8)));
                self.run(body);
            }
            Frame::Blocking => greenlane::blocking(|| self.run(body)),
            Frame::Recursion(depth) => self.recurse(depth, body),
            Frame::Grown => stack::grow(256 << 10, || self.run(body)),
            Frame::Continuation { abandoned } => self.continued(abandoned, body),
            Frame::Scope if self.copying => self.run(body),
            Frame::Scope => greenlane::scope(|scope| {
                let joined = scope.spawn(|| self.run(body)).join();
                joined.unwrap_or_else(|error| panic::resume_unwind(error.into_panic()));
            }),
            Frame::Timeout(span) => cancel::with_timeout(micros(span), || self.run(body)),
            Frame::Catch => self.contain(body),
            Frame::Unwinding => {
                let unwind = || {
                    let _destructor = Defer(|| self.contain(body));
                    self.panic()
                };
                expect_outcome(&[Step::Panic], panic::catch_unwind(AssertUnwindSafe(unwind)));
            }
            Frame::Result => {
                // Either task may be the one to drop the result, so assume the stricter stack.
                drop(self.spawn(body, |context, steps| {
                    let context = Self { copying: true, ..context };
                    Defer(move || context.contain(&steps))
                }));
            }
            Frame::Lock(lock) => self.locked(lock, body),
        }
    }

    fn recurse(&self, depth: u8, body: &[Step]) {
        let local = [depth; 256];
        let pointer = black_box(&local);
        match depth.checked_sub(1) {
            Some(depth) => self.recurse(depth, body),
            None => self.run(body),
        }
        assert_eq!(*black_box(pointer), [depth; 256], "a frame changed");
    }

    fn continued(&self, abandoned: bool, body: &[Step]) {
        let (context, body) = (self.clone(), body.to_vec());
        let mut continuation = Continuation::new(move |suspender: &Suspender<_, _>, first| {
            let second: Option<Value> = suspender.suspend(first);
            context.run(&body);
            suspender.suspend(context.world.value()).and(second)
        });
        for _ in 0..2 {
            let step = continuation.resume(self.world.value());
            assert!(matches!(step, continuation::Step::Suspended(_)));
            greenlane::yield_now();
        }
        if !abandoned {
            let step = continuation.resume(self.world.value());
            assert!(matches!(step, continuation::Step::Finished(Some(_))));
        }
    }

    fn locked(&self, lock: Lock, body: &[Step]) {
        let world = &*self.world;
        let (rank, share, capacity) = match lock {
            Lock::Permit => (0, 1, PERMITS),
            Lock::Read => (1, 1, READERS),
            Lock::Write => (1, READERS, READERS),
            Lock::Mutex => (2, 1, 1),
        };
        if rank < self.lowest_rank {
            return self.run(body);
        }
        let occupy = |_guard: &dyn Guard| {
            let others = world.occupancy[rank].fetch_add(share, Relaxed);
            let _leave = Defer(|| _ = world.occupancy[rank].fetch_sub(share, Relaxed));
            assert!(others + share <= capacity, "{lock:?} admitted too many");
            Self { lowest_rank: rank + 1, ..self.clone() }.run(body);
        };
        let brief = micros(50u8);
        match lock {
            Lock::Permit => occupy(&persist(|| world.semaphore.acquire()).unwrap()),
            Lock::Read => occupy(&world.rwlock.read()),
            Lock::Write => {
                occupy(&world.rwlock.try_write_for(brief).unwrap_or_else(|| world.rwlock.write()));
            }
            Lock::Mutex => {
                occupy(&world.mutex.try_lock_for(brief).unwrap_or_else(|| world.mutex.lock()));
            }
        }
    }
}

/// The tasks that one step started, with their fate and their steps.
type Brood<'a> = (Fate, &'a [Step], Vec<JoinHandle<Value>>);

/// Anything that is held for its destructor.
trait Guard {}
impl<T> Guard for T {}
