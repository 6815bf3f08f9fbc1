//! How cancellation passes down through scopes.

use std::sync::Arc;
use std::time::Duration;

use greenlane::cancel::{self, Cancelled, Token};
use greenlane::net::UdpSocket;
use greenlane::sync::WaitGroup;
use greenlane::{Runtime, ScopedValue, chan, scope, spawn, task};

use crate::{Counter, everywhere, support};

fn forever() -> Cancelled {
    cancel::sleep(Duration::MAX).unwrap_err()
}

fn in_grandchild<T: Send>(f: impl FnOnce() -> T + Send) -> T {
    scope(|s| s.spawn(|| scope(|s| s.spawn(f).join())).join()).unwrap().unwrap()
}

#[test]
fn deadlines_tokens_and_handles_reach_grandchildren() {
    everywhere(|| {
        let cause = cancel::with_timeout(Duration::from_millis(1), || in_grandchild(forever));
        assert_eq!(cause, Cancelled::DeadlineExceeded);

        let token = Token::new();
        let cause = token.run(|| in_grandchild(|| (token.cancel(), forever()).1));
        assert_eq!(cause, Cancelled::Requested);

        let (started, has_started) = chan::bounded(0);
        let root = spawn(move || in_grandchild(|| (started.send(()), forever()).1));
        has_started.recv().unwrap();
        root.cancel();
        assert_eq!(root.join().unwrap(), Cancelled::Requested);
    });
}

#[test]
fn a_child_takes_the_cancellation_of_the_place_that_spawns_it() {
    everywhere(|| {
        scope(|s| {
            cancel::with_timeout(Duration::ZERO, || {
                s.spawn(|| assert!(cancel::is_cancelled()));
                cancel::shield(|| s.spawn(|| assert!(!cancel::is_cancelled())));
            });
            let one = s.spawn(forever);
            one.cancel();
            assert_eq!(one.join().unwrap(), Cancelled::Requested);
            s.spawn(|| assert!(!cancel::is_cancelled()));
        });
    });
}

#[test]
fn a_child_that_is_cancelled_before_its_first_wait_sees_it() {
    everywhere(|| {
        let (token, gate) = (Token::new(), WaitGroup::new());
        gate.add(1);
        let cause = scope(|s| {
            let child = token.run(|| s.spawn(|| (gate.wait(), forever()).1));
            token.cancel();
            gate.done();
            child.join().unwrap()
        });
        assert_eq!(cause, Cancelled::Requested);
    });
}

#[test]
fn cancelling_a_tree_of_ten_thousand_ends_every_task_and_leaks_nothing() {
    static INHERITED: ScopedValue<Arc<()>> = ScopedValue::new();

    fn tree(depth: u32, index: usize, leaf: &(impl Fn(usize) + Sync)) {
        if depth == 0 {
            return leaf(index);
        }
        scope(|s| {
            for digit in 0..10 {
                s.spawn(move || tree(depth - 1, index * 10 + digit, leaf));
            }
        });
    }

    fn grow_and_cancel() {
        let (witness, parked, ended) = (Arc::new(()), WaitGroup::new(), Counter::new());
        let sockets: Vec<_> = (0..50).map(|_| UdpSocket::bind("127.0.0.1:0").unwrap()).collect();
        let (sender, receiver) = chan::bounded::<Arc<()>>(0);
        let (unheard, _deaf) = chan::bounded(0);
        let leaf = |index: usize| {
            parked.done();
            match index % 4 {
                0 => {
                    let error = sockets[index / 4 % 50].recv_from(&mut [0]).unwrap_err();
                    assert_eq!(error.downcast::<Cancelled>().unwrap(), Cancelled::Requested);
                }
                1 => assert!(receiver.recv().unwrap_err().cancelled().is_some()),
                2 => assert!(unheard.send(witness.clone()).is_err()),
                _ => assert!(cancel::sleep(Duration::from_secs(3600)).is_err()),
            }
            ended.add();
        };
        parked.add(10_000);
        scope(|s| {
            let root = s.spawn(|| INHERITED.bind(witness.clone(), || tree(4, 0, &leaf)));
            parked.wait();
            assert_eq!((ended.get(), task::count()), (0, 1 + 11_111));
            root.cancel();
        });
        assert_eq!((ended.get(), task::count(), Arc::strong_count(&witness)), (10_000, 1, 1));
        assert!(sender.try_send(witness).is_err(), "a receiver was left waiting");
    }

    support::alone(|| {
        let descriptors = || std::fs::read_dir("/proc/self/fd").unwrap().count();
        support::on(Runtime::builder().procs(2), || {
            grow_and_cancel();
            let before = (descriptors(), crate::heap::blocks());
            grow_and_cancel();
            assert_eq!(descriptors(), before.0);
            // Tables and caches may still grow a little, but not by a block for every tenth task.
            assert!(crate::heap::blocks() - before.1 < 1000);
        });
    });
}

#[test]
fn a_token_still_ends_a_wait_after_waits_under_an_inner_one() {
    everywhere(|| {
        let (outer, waiting) = (Token::new(), WaitGroup::new());
        let nap = || cancel::sleep(Duration::from_micros(100)).unwrap();
        waiting.add(1);
        scope(|s| {
            s.spawn(|| {
                waiting.wait();
                nap();
                outer.cancel();
            });
            outer.run(|| {
                nap();
                Token::new().run(nap);
                cancel::shield(nap);
                waiting.done();
                assert_eq!(forever(), Cancelled::Requested);
            });
        });
    });
}

#[test]
fn a_failure_reaches_a_child_that_was_spawned_behind_a_shield() {
    everywhere(|| {
        let result = greenlane::try_scope(|s| {
            let wait = || Err(format!("{}", forever()));
            s.spawn(wait);
            cancel::shield(|| s.spawn(wait));
            Err::<(), _>("first".to_owned())
        });
        assert_eq!(result.unwrap_err(), "first");
    });
}
