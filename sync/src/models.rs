//! Loom models of the races among wake, timeout, cancel and close.
//!
//! Loom has no clock, so a timeout is a deadline that has already passed: the waiter enlists and
//! gives up at once, and loom places its waker at every step in between.

use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use greenlane_sched::{Reason, now};
use loom::cell::UnsafeCell;
use loom::thread::spawn;

use crate::cancel::{self, Cancelled, Token};
use crate::chan::{Failure, RecvError, bounded};
use crate::select_biased;
use crate::sync::{Entry, RawMutex, RawRwLock, Semaphore, WaitGroup};

fn model(f: impl Fn() + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(2);
    builder.check(f);
}

#[test]
fn loom_a_rendezvous_that_times_out_delivers_or_hands_back() {
    model(|| {
        let (sender, receiver) = bounded(0);
        let sending = spawn(move || sender.send(1).is_ok());
        let received = receiver.recv_checked(Some(now())).is_ok();
        drop(receiver);
        assert_eq!(sending.join().unwrap(), received);
    });
}

#[test]
fn loom_a_send_racing_with_a_cancel_and_a_close_delivers_or_hands_back() {
    model(|| {
        let (sender, receiver) = bounded(0);
        let token = Token::new();
        let canceller = token.clone();
        let sending = spawn(move || token.run(|| sender.send(1).is_ok()));
        let cancelling = spawn(move || canceller.cancel());
        let received = receiver.recv().is_ok();
        assert_eq!(sending.join().unwrap(), received);
        cancelling.join().unwrap();
    });
}

#[test]
fn loom_a_select_takes_one_of_two_messages() {
    model(|| {
        let ((left_sender, left), (right_sender, right)) = (bounded(0), bounded(0));
        let sends =
            [left_sender, right_sender].map(|sender| spawn(move || sender.send(()).is_ok()));
        let chosen = select_biased! {
            recv(left) -> message => [message.is_ok(), false],
            recv(right) -> message => [false, message.is_ok()],
        };
        drop((left, right));
        assert_eq!(sends.map(|send| send.join().unwrap()), chosen);
        assert!(chosen.contains(&true));
    });
}

#[test]
fn loom_two_selects_meet_exactly_once() {
    model(|| {
        let ((there, from_here), (back, from_there)) = (bounded(0), bounded(0));
        let other = spawn(move || {
            let sent = select_biased! {
                send(back, ()) -> sent => sent.map(|()| true).unwrap(),
                recv(from_here) -> message => message.map(|()| false).unwrap(),
            };
            (sent, back, from_here)
        });
        let sent = select_biased! {
            send(there, ()) -> sent => sent.map(|()| true).unwrap(),
            recv(from_there) -> message => message.map(|()| false).unwrap(),
        };
        assert_ne!(other.join().unwrap().0, sent);
    });
}

#[test]
fn loom_a_selected_send_binds_a_receiver_that_is_timing_out() {
    model(|| {
        let (sender, receiver) = bounded(0);
        let sending = spawn(move || select_biased! { send(sender, 1) -> sent => sent.is_ok() });
        let received = receiver.recv_checked(Some(now()));
        drop(receiver);
        assert_eq!(received, if sending.join().unwrap() { Ok(1) } else { Err(Failure::Timeout) });
    });
}

#[test]
fn loom_a_dropped_future_passes_its_message_on() {
    model(|| {
        let (sender, receiver) = bounded(0);
        let sending = spawn(move || sender.send(1).unwrap());
        let polled =
            Box::pin(receiver.recv_async()).as_mut().poll(&mut Context::from_waker(Waker::noop()));
        let message = if let Poll::Ready(message) = polled { message } else { receiver.recv() };
        assert_eq!((message, receiver.recv()), (Ok(1), Err(RecvError)));
        sending.join().unwrap();
    });
}

#[test]
fn loom_a_cancel_reaches_a_child_that_is_being_made() {
    model(|| {
        let parent = Token::new();
        let canceller = parent.clone();
        let cancelling = spawn(move || canceller.cancel());
        assert_eq!(parent.child().done().recv(), Ok(Cancelled::Requested));
        cancelling.join().unwrap();
    });
}

#[test]
fn loom_cancelling_a_task_reaches_a_token_that_it_is_taking() {
    model(|| {
        let task = greenlane_sched::current();
        // The record's extension is made first: loom must see its lock created before it is shared.
        cancel::shield(|| ());
        let cancelling = spawn(move || crate::raw::cancel_task(&task));
        let inherited = cancel::current();
        cancelling.join().unwrap();
        assert!(inherited.is_cancelled());
    });
}

#[test]
fn loom_a_cancelled_acquire_loses_no_permit() {
    model(|| {
        let (semaphore, token) = (Arc::new(Semaphore::new(0)), Token::new());
        let (adder, canceller) = (semaphore.clone(), token.clone());
        let others = [spawn(move || adder.add_permits(1)), spawn(move || canceller.cancel())];
        drop(token.run(|| semaphore.acquire()));
        others.into_iter().for_each(|other| other.join().unwrap());
        assert_eq!(semaphore.available_permits(), 1);
    });
}

/// A primitive beside a value that loom watches for unordered access.
struct Guarded<L>(L, UnsafeCell<u32>);

// SAFETY: loom fails the model if the primitive lets two accesses race.
unsafe impl<L: Sync> Sync for Guarded<L> {}

impl<L> Guarded<L> {
    fn new(primitive: L) -> Arc<Self> {
        Arc::new(Self(primitive, UnsafeCell::new(0)))
    }

    fn write(&self) {
        self.1.with_mut(|_| ());
    }

    fn read(&self) {
        self.1.with(|_| ());
    }
}

#[test]
fn loom_a_mutex_excludes_and_survives_a_waiter_that_times_out() {
    model(|| {
        let mutex = Guarded::new(RawMutex::new());
        let visit = |mutex: &Guarded<RawMutex>, deadline, fair| {
            if mutex.0.acquire(Reason::Mutex, || deadline) {
                mutex.write();
                mutex.0.release(fair);
            }
        };
        let others = [(None, true), (Some(now()), false)].map(|(deadline, fair)| {
            let mutex = mutex.clone();
            spawn(move || visit(&mutex, deadline, fair))
        });
        visit(&mutex, None, false);
        visit(&mutex, None, false);
        others.into_iter().for_each(|other| other.join().unwrap());
        assert!(!mutex.0.is_held());
    });
}

#[test]
fn loom_an_rwlock_excludes_and_survives_a_writer_that_times_out() {
    for timed in [false, true] {
        model(move || {
            let lock = Guarded::new(RawRwLock::new());
            let readers = [None, Some(now())].map(|deadline| {
                let lock = lock.clone();
                spawn(move || {
                    if lock.0.read(Entry::InTurn, || deadline) {
                        lock.read();
                        lock.0.stop_reading();
                    }
                })
            });
            if lock.0.write(timed.then(now)) {
                lock.write();
                lock.0.unlock_writer(false);
            }
            readers.into_iter().for_each(|reader| reader.join().unwrap());
            assert!(!lock.0.is_held());
        });
    }
}

#[test]
fn loom_a_wait_group_publishes_all_the_work() {
    model(|| {
        let group = Guarded::new(WaitGroup::new());
        group.0.add(2);
        let workers = [(); 2].map(|()| {
            let group = group.clone();
            spawn(move || {
                group.read();
                group.0.done();
            })
        });
        group.0.wait();
        group.write();
        workers.into_iter().for_each(|worker| worker.join().unwrap());
    });
}
