//! Loom models of a task's end racing with its `Joinable`.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Poll, Wake, Waker};

use loom::cell::UnsafeCell;
use loom::thread::{JoinHandle, spawn};

use super::body::Record;
use super::header::life;
use super::{Header, Joinable, Options, Task, TaskId};

/// Loom reports a drop that is not ordered after the write that made this.
struct Witness(UnsafeCell<()>, Arc<AtomicUsize>);

impl Drop for Witness {
    fn drop(&mut self) {
        self.0.with_mut(|_| self.1.fetch_add(1, Relaxed));
    }
}

#[derive(Default)]
struct Wakes(AtomicUsize);

impl Wake for Wakes {
    fn wake(self: Arc<Self>) {
        self.0.fetch_add(1, Relaxed);
    }
}

/// Runs a task on a thread of the model. The counter is of its result's drops.
fn start() -> (Joinable<Witness>, JoinHandle<()>, Arc<AtomicUsize>) {
    let drops = Arc::new(AtomicUsize::new(0));
    let counter = drops.clone();
    let body = move || {
        let witness = Witness(UnsafeCell::new(()), counter);
        witness.0.with_mut(|_| ());
        witness
    };
    let header = Record::allocate(None, TaskId::unique(), Options::default(), body).unwrap();
    let task = Task(header);
    task.header().life.fetch_add(life::REFERENCE | life::JOINABLE, Relaxed);
    let runner = spawn(move || {
        // SAFETY: this thread is the task's runner.
        let joiner = unsafe {
            Header::run(header, None);
            Header::finish(header)
        };
        joiner.into_iter().for_each(Waker::wake);
        drop(task);
    });
    // SAFETY: the second reference was counted above.
    (unsafe { Joinable::new(Task(header)) }, runner, drops)
}

#[test]
fn loom_a_result_is_dropped_once_if_its_task_is_detached_as_it_ends() {
    loom::model(|| {
        let (joinable, runner, drops) = start();
        drop(joinable);
        runner.join().unwrap();
        assert_eq!(drops.load(Relaxed), 1);
    });
}

#[test]
fn loom_a_joiner_gets_the_result_or_its_latest_waker_is_woken() {
    loom::model(|| {
        let (mut joinable, runner, drops) = start();
        let wakes = [(); 2].map(|()| Arc::new(Wakes::default()));
        let is_ready = wakes.iter().any(|it| joinable.poll(&it.clone().into()).is_ready());
        runner.join().unwrap();
        if !is_ready {
            assert_eq!(wakes.each_ref().map(|it| it.0.load(Relaxed)), [0, 1]);
            assert!(matches!(joinable.poll(Waker::noop()), Poll::Ready(Ok(_))));
        }
        drop(joinable);
        assert_eq!((drops.load(Relaxed), wakes.map(|it| Arc::strong_count(&it))), (1, [1, 1]));
    });
}
