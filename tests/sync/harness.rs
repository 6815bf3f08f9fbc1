//! What the tests of this binary share.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::Duration;

use greenlane::{Runtime, task};

use crate::support;

/// A wait that is meant to run out.
pub(crate) const SHORT: Duration = Duration::from_millis(2);
/// A wait that is not.
pub(crate) const LONG: Duration = Duration::from_secs(3600);
/// How many parties [`among_every_kind`] runs.
pub(crate) const PARTIES: usize = 8;

/// Runs `party(0..PARTIES)` at once and returns the results in order. Two each are plain threads,
/// tasks of one runtime, tasks of another, and tasks on copying stacks that share one run stack.
///
/// A party must not lend its locals to another.
pub(crate) fn among_every_kind<T: Send + 'static>(
    party: impl Fn(usize) -> T + Send + Sync + 'static,
) -> Vec<T> {
    support::within_deadline(move || {
        let party = Arc::new(party);
        let first = Runtime::builder().procs(2).build().unwrap();
        let second = Runtime::builder().procs(1).private_lanes(0).shared_lanes(1).build().unwrap();
        let start = |number: usize| -> Box<dyn FnOnce() -> T> {
            let party = party.clone();
            let body = move || party(number);
            let handle = match number % 4 {
                0 => {
                    let handle = thread::spawn(body);
                    return Box::new(|| handle.join().unwrap());
                }
                1 => first.spawn(body),
                2 => second.spawn(body),
                // SAFETY: parties share only what is on the heap.
                _ => second
                    .run(|| unsafe { task::Builder::new().copying_stack() }.spawn(body).unwrap()),
            };
            Box::new(|| handle.join().unwrap())
        };
        let joins: Vec<_> = (0..PARTIES).map(start).collect();
        joins.into_iter().map(|join| join()).collect()
    })
}

/// Runs `f` as a task on one processor, where [`parked`] can fix the order of events.
pub(crate) fn in_order(f: impl Fn() + Send + Sync + 'static) {
    support::on(Runtime::builder().procs(1).private_lanes(0).shared_lanes(1), f);
}

/// Spawns `f` and lets it run until it first parks. Only within [`in_order`], whose one lane lets no
/// other task run before that.
pub(crate) fn parked<T: Send + 'static>(
    f: impl FnOnce() -> T + Send + 'static,
) -> task::JoinHandle<T> {
    let (started, start) = greenlane::chan::bounded(1);
    let handle = greenlane::spawn(move || {
        started.try_send(()).unwrap();
        f()
    });
    start.recv().unwrap();
    handle
}

/// Counts how often the values that it has issued are dropped.
#[derive(Clone, Default)]
pub(crate) struct Drops(Arc<AtomicUsize>);

impl Drops {
    pub(crate) fn issue(&self) -> Counted {
        Counted(self.clone())
    }

    pub(crate) fn count(&self) -> usize {
        self.0.load(SeqCst)
    }
}

pub(crate) struct Counted(Drops);

impl Drop for Counted {
    fn drop(&mut self) {
        self.0.0.fetch_add(1, SeqCst);
    }
}
