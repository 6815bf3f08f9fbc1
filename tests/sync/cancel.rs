//! Tokens, deadlines and shields.

use std::io;
use std::panic::catch_unwind;
use std::time::Duration;

use greenlane::cancel::{self, Cancelled, Token};
use greenlane::chan::{self, Failure, RecvTimeoutError, SendError, SendFailure};
use greenlane::sync::{Mutex, Semaphore, WaitGroup};
use greenlane::time::now;
use greenlane::{Continuation, Runtime, select};

use crate::harness::{LONG, SHORT, among_every_kind, in_order, parked};
use crate::support;

/// Waits for ever in one of the cancellable ways, and returns what ended that.
fn wait_for_cancel(way: usize) -> Option<Cancelled> {
    let (sender, receiver) = chan::bounded::<()>(0);
    match way % 6 {
        0 => receiver.recv().unwrap_err().cancelled(),
        1 => match sender.send_checked((), None) {
            Err(SendFailure { cause: Failure::Cancelled(cause), .. }) => Some(cause),
            _ => None,
        },
        2 => {
            select! { recv(receiver) -> message => message.unwrap_err().cancelled(), default(LONG) => None }
        }
        3 => Semaphore::new(0).acquire().err(),
        4 => chan::after(LONG).recv().unwrap_err().cancelled(),
        _ => cancel::sleep(Duration::MAX).err(),
    }
}

#[test]
fn a_token_or_a_deadline_ends_every_cancellable_wait_everywhere() {
    among_every_kind(|_| {
        for way in 0..6 {
            assert_eq!(
                cancel::with_timeout(SHORT, || wait_for_cancel(way)),
                Some(Cancelled::DeadlineExceeded)
            );
            let token = Token::new();
            let child = token.child();
            let canceller = std::thread::spawn(move || token.cancel());
            assert_eq!(child.run(|| wait_for_cancel(way)), Some(Cancelled::Requested));
            greenlane::blocking(|| canceller.join().unwrap());
            assert_eq!(cancel::check(), Ok(()));
        }
    });
}

#[test]
fn cancelling_a_task_ends_the_ten_thousand_that_inherited_from_it() {
    static STARTED: WaitGroup = WaitGroup::new();
    fn subtree(depth: u32, way: usize) -> usize {
        let spawn = |way| {
            let inherited = cancel::current();
            greenlane::spawn(move || inherited.run(|| subtree(depth - 1, way)))
        };
        let children: Vec<_> = (0..if depth == 0 { 0 } else { 100 }).map(spawn).collect();
        STARTED.done();
        let ended = usize::from(wait_for_cancel(way) == Some(Cancelled::Requested));
        ended + children.into_iter().map(|child| child.join().unwrap()).sum::<usize>()
    }
    support::on(Runtime::builder().procs(2), || {
        STARTED.add(10_101);
        let root = greenlane::spawn(|| subtree(2, 0));
        STARTED.wait();
        root.cancel();
        assert_eq!(root.join().unwrap(), 10_101);
    });
}

#[test]
fn a_cancelled_operation_looks_disconnected_says_why_and_harms_nothing() {
    let (sender, receiver) = chan::bounded(1);
    let mut messages = receiver.iter();
    cancel::with_timeout(Duration::ZERO, || {
        assert_eq!((sender.send(1), sender.send(2)), (Ok(()), Err(SendError(2))));
        assert!(messages.by_ref().eq([1]));
        assert_eq!(receiver.recv_timeout(LONG), Err(RecvTimeoutError::Disconnected));
        let error = receiver.recv().unwrap_err();
        assert!(matches!(error, chan::RecvError));
        assert_eq!(error.to_string(), "receiving was cancelled because the deadline passed");
    });
    sender.send(3).unwrap();
    assert_eq!((messages.next(), receiver.recv()), (None, Ok(3)));
}

#[test]
fn a_scope_heeds_all_that_enclose_it_up_to_a_shield() {
    let (outer, inner, soon) = (Token::new(), Token::new(), now() + LONG);
    outer.run(|| {
        cancel::with_deadline(soon, || {
            inner.run(|| {
                assert_eq!(cancel::with_timeout(Duration::MAX, cancel::deadline), Some(soon));
                let (inherited, shielded) = (cancel::current(), cancel::shield(cancel::current));
                cancel::current().cancel();
                assert!(!cancel::is_cancelled());
                outer.cancel();
                assert!(
                    cancel::is_cancelled() && inherited.is_cancelled() && !inner.is_cancelled()
                );
                assert_eq!((shielded.check(), shielded.deadline()), (Ok(()), None));
                assert_eq!(cancel::shield(|| cancel::sleep(SHORT)), Ok(()));
                assert!(
                    cancel::shield(|| cancel::with_timeout(SHORT, || cancel::sleep(LONG))).is_err()
                );
            });
        });
    });
    assert!(catch_unwind(|| outer.run(|| panic!("leaves the scope"))).is_err());
    assert_eq!((cancel::check(), cancel::deadline()), (Ok(()), None));
}

#[test]
fn a_shield_and_a_lock_outlast_the_tasks_own_cancellation() {
    static LOCK: Mutex<()> = Mutex::new(());
    in_order(|| {
        let (sender, receiver) = chan::bounded(0);
        let guard = LOCK.lock();
        let task = parked(move || {
            drop(LOCK.lock());
            (cancel::shield(|| receiver.recv()), cancel::check())
        });
        task.cancel();
        greenlane::sleep(SHORT);
        drop(guard);
        greenlane::sleep(SHORT);
        sender.send(1).unwrap();
        assert_eq!(task.join().unwrap(), (Ok(1), Err(Cancelled::Requested)));
    });
}

#[test]
fn scopes_may_be_left_out_of_order_or_never() {
    in_order(|| {
        let suspended_under = |token: Token| {
            let mut continuation = Continuation::<(), (), _>::new(move |suspender, ()| {
                token.run(|| suspender.suspend(()))
            });
            continuation.resume(());
            continuation
        };
        let token = Token::new();
        let mut outlasting = cancel::with_timeout(LONG, || suspended_under(token.clone()));
        token.cancel();
        assert!(cancel::is_cancelled());
        outlasting.resume(());
        assert_eq!((cancel::check(), cancel::deadline()), (Ok(()), None));

        let token = Token::new();
        std::mem::forget(suspended_under(token.clone()));
        token.cancel();
        assert_eq!(cancel::shield(|| cancel::sleep(SHORT)), Ok(()));
    });
}

#[test]
fn the_first_cause_stands() {
    let parent = Token::new();
    let (expired, pending) = (parent.child_with_deadline(now()), parent.child_with_timeout(LONG));
    parent.cancel();
    assert_eq!(expired.check(), Err(Cancelled::DeadlineExceeded));
    assert_eq!([pending.check(), parent.child().check()], [Err(Cancelled::Requested); 2]);
}

#[test]
fn a_deep_chain_is_cancelled_and_dropped_on_a_task_stack() {
    in_order(|| {
        let root = Token::new();
        let [cancelled, live] =
            [root.clone(), Token::new()].map(|top| (0..30_000).fold(top, |token, _| token.child()));
        root.cancel();
        assert!(cancelled.is_cancelled() && !live.is_cancelled());
    });
}

#[test]
fn a_cancellation_is_never_an_interruption() {
    for (cause, kind) in [
        (Cancelled::Requested, io::ErrorKind::Other),
        (Cancelled::DeadlineExceeded, io::ErrorKind::TimedOut),
    ] {
        let error = io::Error::from(cause);
        assert_eq!((error.kind(), error.downcast().ok()), (kind, Some(cause)));
    }
}
