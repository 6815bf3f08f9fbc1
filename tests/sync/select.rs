//! `select!` and `Select`.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use greenlane::cancel::{self, Token};
use greenlane::chan::{self, Select, SendError, TrySendError, select_biased};
use greenlane::select;

use crate::harness::{LONG, SHORT, among_every_kind, in_order, parked};
use crate::support;

#[test]
fn racing_a_timeout_a_close_and_a_cancel_delivers_each_message_once_or_hands_it_back() {
    support::on_each_runtime(|| {
        let mut random = fastrand::Rng::with_seed(6);
        for round in 0..40 {
            let mut moment = || Duration::from_micros(random.u64(0..200));
            let (patience, cancel_after) = (moment(), moment());
            let ((left_sender, left), (right_sender, right)) =
                (chan::bounded(0), chan::bounded(round % 2));
            let token = Token::new();
            let sends = [(left_sender, 0), (right_sender, 100)].map(|(sender, first)| {
                let token = token.clone();
                let send = move |number: &u32| match number % 3 {
                    0 => sender.send(*number).is_ok(),
                    1 => sender.send_timeout(*number, patience).is_ok(),
                    _ => select! { send(sender, *number) -> sent => sent.is_ok(), default(patience) => false },
                };
                greenlane::spawn(move || token.run(|| (first..first + 20).filter(send).collect::<Vec<_>>()))
            });
            let scope = token.clone();
            let receiving = greenlane::spawn(move || {
                let next = || loop {
                    select! {
                        recv(left) -> message => break message.ok(),
                        recv(right) -> message => break message.ok(),
                        default(patience) => {}
                    }
                };
                (scope.run(|| std::iter::from_fn(next).collect::<Vec<_>>()), right)
            });
            greenlane::sleep(cancel_after);
            token.cancel();
            let sent = sends.map(|send| send.join().unwrap()).concat();
            let (mut received, right) = receiving.join().unwrap();
            received.extend(right.try_iter());
            received.sort_unstable();
            assert_eq!(received, sent);
        }
    });
}

#[test]
fn selects_that_both_send_and_receive_pair_off_and_never_meet_themselves() {
    let (sender, receiver) = chan::bounded(0);
    let (enough, met) = (Token::new(), greenlane::sync::Mutex::new(0));
    let tallies = among_every_kind(move |party| {
        let mut balance = 0_i64;
        loop {
            select! {
                send(sender, party) -> sent => balance += sent.map(|()| party as i64).unwrap(),
                recv(receiver) -> from => {
                    assert_ne!(from, Ok(party));
                    balance -= from.unwrap() as i64;
                    let mut met = met.lock();
                    *met += 1;
                    if *met == 1000 {
                        enough.cancel();
                    }
                }
                recv(enough.done()) -> _ => return balance,
            }
        }
    });
    assert_eq!(tallies.iter().sum::<i64>(), 0);
}

#[test]
fn ready_arms_are_equally_likely_wherever_the_idle_ones_are() {
    let (ready, idle) = (chan::tick(Duration::ZERO), chan::never::<()>());
    let mut counts = [0; 2];
    for _ in 0..4000 {
        select! {
            recv(idle) -> _ => unreachable!(),
            recv(idle) -> _ => unreachable!(),
            recv(ready) -> _ => counts[0] += 1,
            recv(ready) -> _ => counts[1] += 1,
        }
    }
    // Twelve standard deviations; a random starting point alone would give 3000 and 1000.
    assert!(counts.iter().all(|count| (1600..2400).contains(count)), "{counts:?}");
}

#[test]
fn a_biased_select_keeps_its_order_after_a_removal() {
    let ready = chan::tick(Duration::ZERO);
    let mut select = Select::new_biased();
    let indices = [(); 4].map(|()| select.recv(&ready));
    for index in indices {
        assert_eq!((select.ready(), select.select().index()), (index, index));
        select.remove(index);
    }
    assert!(
        select.try_select().is_err()
            && select.select_timeout(SHORT).is_err()
            && select.ready_timeout(SHORT).is_err()
    );
    assert!(catch_unwind(AssertUnwindSafe(|| select.select().index())).is_err());
}

#[test]
fn the_macro_takes_crossbeams_syntax() {
    let (sender, mut receiver) = chan::unbounded::<String>();
    let message = String::from("moved only if chosen");
    let kept = select_biased! {
        default() => unreachable!(),
        recv([chan::after(Duration::ZERO)].first().unwrap(),) -> _ => { message }
        send(&&sender, message,) -> _ => unreachable!(),
    };
    assert_eq!(select! { send(sender, kept) -> sent => sent }, Ok(()));
    select! {
        recv(receiver) -> mut message => {
            message.as_mut().unwrap().clear();
            receiver = chan::never();
        },
    }
    assert_eq!(select! { recv(receiver) -> _ => 1, default(SHORT,) => 2 }, 2);
    assert_eq!(select! { default => 3 }, 3);
    select! { send(sender, String::new()) -> sent => { drop(sender); assert_eq!(sent, Err(SendError(String::new()))) } }
}

#[test]
fn an_operation_that_is_not_completed_loses_nothing() {
    let (sender, receiver) = chan::bounded(2);
    sender.send(1).unwrap();
    let mut select = Select::new();
    select.send(&sender);
    let reserved = select.select();
    assert_eq!(sender.try_send(9), Err(TrySendError::Full(9)));
    drop(reserved);
    sender.try_send(2).unwrap();

    let mut select = Select::new();
    select.recv(&receiver);
    assert!(
        catch_unwind(AssertUnwindSafe(|| select.select().recv(&chan::never::<i32>()))).is_err()
    );
    assert!(receiver.try_iter().eq([1, 2]));
}

#[test]
fn a_receiver_outlasts_a_message_expression_that_parks_or_leaves() {
    in_order(|| {
        let (sender, receiver) = chan::bounded(0);
        let receiving = parked(move || receiver.recv());
        let offer = |message: Option<u32>| {
            select! { send(sender, { greenlane::sleep(SHORT); message? }) -> sent => sent.ok() }
        };
        assert_eq!((offer(None), offer(Some(5))), (None, Some(())));
        assert_eq!(receiving.join().unwrap(), Ok(5));
    });
}

#[test]
fn ready_reports_a_waiting_partner_without_taking_it() {
    in_order(|| {
        let (sender, receiver) = chan::bounded(0);
        let observed = receiver.clone();
        let observing = parked(move || {
            let idle = chan::never::<()>();
            let mut select = Select::new();
            select.recv(&idle);
            select.recv(&observed);
            select.ready_timeout(LONG)
        });
        let sending = parked(move || sender.send(1));
        assert_eq!(observing.join().unwrap(), Ok(1));
        assert_eq!((receiver.try_recv(), sending.join().unwrap()), (Ok(1), Ok(())));
    });
}

#[test]
fn a_cancelled_select_prefers_the_token_then_a_channel() {
    let (_sender, receiver) = chan::bounded::<()>(0);
    let token = Token::new().child_with_timeout(SHORT);
    let arm = |done: chan::Receiver<_>| {
        select! {
            recv(chan::after(LONG)) -> _ => "timer",
            recv(receiver) -> message => message.unwrap_err().cancelled().map(|_| "channel").unwrap(),
            recv(done) -> _ => "token",
            default(LONG) => "default",
        }
    };
    for _ in 0..50 {
        assert_eq!(
            token.run(|| (arm(cancel::current().done()), arm(Token::new().done()))),
            ("token", "channel")
        );
    }
}
