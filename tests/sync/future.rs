//! Channel ends that are awaited.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};

use greenlane::cancel::{Cancelled, Token};
use greenlane::chan::{self, Select, SendError};
use greenlane::time::{Timer, now};
use greenlane::{block_on, select};

use crate::harness::{LONG, PARTIES, SHORT, among_every_kind, in_order, parked};
use crate::support;

fn poll<F: Future + Unpin>(future: &mut F) -> Poll<F::Output> {
    Pin::new(future).poll(&mut Context::from_waker(Waker::noop()))
}

#[test]
fn futures_tasks_and_selects_share_one_channel() {
    for capacity in [0, 2] {
        let (sender, receiver) = chan::bounded(capacity);
        let sums = among_every_kind(move |party| {
            let step = |number: usize| match (party < PARTIES / 2, number % 3) {
                (true, 0) => block_on(sender.send_async(number)).map(|()| 0).unwrap(),
                (true, 1) => select! { send(sender, number) -> sent => sent.map(|()| 0).unwrap() },
                (true, _) => sender.send(number).map(|()| 0).unwrap(),
                (false, 0) => block_on(receiver.recv_async()).unwrap(),
                (false, 1) => select! { recv(receiver) -> message => message.unwrap() },
                (false, _) => receiver.recv().unwrap(),
            };
            (0..200).map(step).sum::<usize>()
        });
        assert_eq!(sums.iter().sum::<usize>(), PARTIES / 2 * (0..200).sum::<usize>());
    }
}

#[test]
fn a_dropped_receive_leaves_its_message_first_in_line() {
    let (sender, receiver) = chan::bounded(1);
    let mut future = receiver.recv_async();
    assert!(poll(&mut future).is_pending());
    (1..=2).for_each(|number| sender.try_send(number).unwrap());
    drop(future);
    assert!(receiver.try_iter().eq([1, 2]));
}

#[test]
fn a_receive_dropped_while_a_select_owes_it_a_message_passes_that_on() {
    in_order(|| {
        let (sender, receiver) = chan::bounded(0);
        let mut future = receiver.recv_async();
        assert!(poll(&mut future).is_pending());
        let mut select = Select::new();
        select.send(&sender);
        let operation = select.try_select().unwrap();
        assert!(poll(&mut future).is_pending());
        drop(future);
        let next = parked(move || receiver.recv());
        assert_eq!((operation.send(&sender, 1), next.join().unwrap()), (Ok(()), Ok(1)));
    });
}

#[test]
fn an_unfinished_send_hands_its_message_back() {
    let (sender, receiver) = chan::bounded(0);
    let [mut taken, mut withdrawn, mut refused] = [1, 2, 3].map(|number| sender.send_async(number));
    assert!(
        [&mut taken, &mut withdrawn, &mut refused]
            .into_iter()
            .all(|future| poll(future).is_pending())
    );
    assert_eq!(receiver.try_recv(), Ok(1));
    assert_eq!((taken.into_message(), withdrawn.into_message()), (None, Some(2)));
    drop(receiver);
    assert_eq!(poll(&mut refused), Poll::Ready(Err(SendError(3))));
}

#[test]
fn the_latest_waker_is_woken_and_may_use_the_channel() {
    struct Reenter(chan::Sender<u32>);
    impl Wake for Reenter {
        fn wake(self: Arc<Self>) {
            self.0.try_send(2).unwrap();
        }
    }
    support::within_deadline(|| {
        let (sender, receiver) = chan::unbounded();
        let mut future = receiver.recv_async();
        assert!(poll(&mut future).is_pending());
        let waker = Waker::from(Arc::new(Reenter(sender.clone())));
        assert!(Pin::new(&mut future).poll(&mut Context::from_waker(&waker)).is_pending());
        sender.send(1).unwrap();
        assert_eq!((poll(&mut future), receiver.try_recv()), (Poll::Ready(Ok(1)), Ok(2)));
    });
}

#[test]
fn timers_and_tokens_can_be_awaited() {
    in_order(|| {
        let start = now();
        assert!(
            block_on(chan::after(SHORT).recv_async())
                .is_ok_and(|due| start + SHORT <= due && due <= now())
        );

        let (timer, token) = (Timer::new(LONG), Token::new());
        let (ticks, done) = (timer.clone(), token.done());
        let awaiting =
            parked(move || (block_on(ticks.recv_async()).is_ok(), block_on(done.recv_async())));
        timer.reset(SHORT);
        greenlane::sleep(SHORT * 2);
        token.cancel();
        assert_eq!(awaiting.join().unwrap(), (true, Ok(Cancelled::Requested)));
    });
}
