//! Driving a future from a task.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::task::{Context, Poll, Wake, Waker};

use greenlane_sched::{self as sched, Reason};

/// The flag is needed because a poll that itself parks would use up a bare notification.
struct Signal {
    woken: AtomicBool,
    task: sched::Task,
}

impl Wake for Signal {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.woken.store(true, Release);
        self.task.notify();
    }
}

/// Runs a future to its end. While it is pending the task parks, and its worker runs other tasks.
///
/// ```
/// let child = greenlane::spawn(|| 20);
/// assert_eq!(greenlane::block_on(async { child.await.unwrap() + 1 }), 21);
/// ```
pub fn block_on<F: IntoFuture>(future: F) -> F::Output {
    // Executors link pinned futures into their wait lists, and a copying stack does not stay in place.
    if sched::on_copying_stack() {
        drive(Box::pin(future.into_future()))
    } else {
        drive(pin!(future.into_future()))
    }
}

fn drive<F: Future + Unpin>(mut future: F) -> F::Output {
    let signal = Arc::new(Signal { woken: AtomicBool::new(false), task: sched::current() });
    let waker = Waker::from(signal.clone());
    loop {
        if let Poll::Ready(output) = pin!(&mut future).poll(&mut Context::from_waker(&waker)) {
            return output;
        }
        if signal.woken.load(Acquire) {
            // A future that wakes itself is asking to yield.
            sched::yield_now();
        }
        while !signal.woken.swap(false, Acquire) {
            sched::park(Reason::Future, None);
        }
    }
}
