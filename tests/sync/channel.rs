//! Sending and receiving.

use std::time::Duration;

use greenlane::chan::{
    self, Receiver, RecvError, RecvTimeoutError, SendError, SendTimeoutError, Sender, TryRecvError,
    TrySendError,
};
use greenlane::sync::Mutex;

use crate::harness::{Drops, PARTIES, SHORT, among_every_kind, in_order, parked};
use crate::support;

#[test]
fn every_message_arrives_once_and_in_its_senders_order() {
    const EACH: usize = 300;
    for (sender, receiver) in
        [chan::bounded(0), chan::bounded(1), chan::bounded(16), chan::unbounded()]
    {
        let senders = Mutex::new(vec![sender; PARTIES / 2]);
        let received = among_every_kind(move |party| {
            if party >= PARTIES / 2 {
                return receiver.iter().collect();
            }
            let sender = senders.lock().pop().unwrap();
            (0..EACH).for_each(|number| sender.send((party, number)).unwrap());
            Vec::new()
        });
        for messages in &received {
            assert!(
                (0..PARTIES)
                    .all(|party| messages.iter().filter(|message| message.0 == party).is_sorted())
            );
        }
        let mut all = received.concat();
        all.sort_unstable();
        assert!(all.into_iter().eq((0..PARTIES / 2).flat_map(|party| (0..EACH).map(move |number| (party, number)))));
    }
}

#[test]
fn waiters_are_served_in_order_of_arrival() {
    in_order(|| {
        for capacity in [0, 2] {
            let (sender, receiver) = chan::bounded(capacity);
            let receives: Vec<_> = (0..5)
                .map(|_| receiver.clone())
                .map(|receiver| parked(move || receiver.recv()))
                .collect();
            (0..5).for_each(|number| sender.try_send(number).unwrap());
            assert!(receives.into_iter().map(|receive| receive.join().unwrap().unwrap()).eq(0..5));

            let sends: Vec<_> = (0..5)
                .map(|number| (number, sender.clone()))
                .map(|(number, sender)| parked(move || sender.send(number)))
                .collect();
            assert!(receiver.try_iter().eq(0..5));
            sends.into_iter().for_each(|send| send.join().unwrap().unwrap());
        }
    });
}

#[test]
fn a_disconnection_wakes_everybody_and_hands_messages_back() {
    support::on_each_runtime(|| {
        let (sender, receiver) = chan::bounded::<usize>(0);
        let receives: Vec<_> = vec![receiver; 300]
            .into_iter()
            .map(|receiver| greenlane::spawn(move || receiver.recv()))
            .collect();
        greenlane::sleep(SHORT);
        drop(sender);
        assert!(receives.into_iter().all(|receive| {
            receive.join().unwrap().is_err_and(|error| error.cancelled().is_none())
        }));

        let (sender, receiver) = chan::bounded(0);
        let sends: Vec<_> = vec![sender; 300]
            .into_iter()
            .zip(0..)
            .map(|(sender, number)| greenlane::spawn(move || sender.send(number)))
            .collect();
        greenlane::sleep(SHORT);
        drop(receiver);
        assert!(
            sends
                .into_iter()
                .zip(0..)
                .all(|(send, number)| send.join().unwrap() == Err(SendError(number)))
        );
    });
}

#[test]
fn patterns_written_for_crossbeam_are_exhaustive() -> Result<(), Box<dyn std::error::Error>> {
    let (sender, receiver) = chan::bounded(1);
    sender.send(1)?;
    assert_eq!(sender.try_send(2), Err(TrySendError::Full(2)));
    assert_eq!(sender.send_timeout(2, SHORT), Err(SendTimeoutError::Timeout(2)));
    assert_eq!(receiver.recv_timeout(Duration::MAX)?, 1);
    assert_eq!(receiver.try_recv(), Err(TryRecvError::Empty));
    assert_eq!(receiver.recv_timeout(SHORT), Err(RecvTimeoutError::Timeout));
    drop(sender);
    match receiver.recv() {
        Ok(message) => panic!("received {message}"),
        Err(chan::RecvError) => assert_eq!(
            format!("{RecvError} / {RecvError:?}"),
            "receiving on an empty and disconnected channel / RecvError"
        ),
    }
    let (sender, _) = chan::unbounded();
    let Err(SendError(message)) = sender.send(3) else { panic!("sent to nobody") };
    assert_eq!(message, 3);
    Ok(())
}

#[test]
fn each_kind_of_receiver_reports_its_size_and_identity() {
    fn shape<T>(receiver: &Receiver<T>) -> (Option<usize>, usize, bool, bool) {
        assert!(receiver.same_channel(&receiver.clone()));
        (receiver.capacity(), receiver.len(), receiver.is_empty(), receiver.is_full())
    }
    assert_eq!(shape(&chan::bounded::<()>(0).1), (Some(0), 0, true, true));
    assert_eq!(shape(&chan::bounded::<u64>(usize::MAX).1), (Some(usize::MAX), 0, true, false));
    assert_eq!(shape(&chan::unbounded::<()>().1), (None, 0, true, false));
    assert_eq!(shape(&chan::never::<()>()), (Some(0), 0, true, true));
    assert_eq!(shape(&chan::after(Duration::ZERO)), (Some(1), 1, false, true));
    assert_eq!(shape(&chan::tick(Duration::MAX)), (Some(1), 0, true, false));
    assert!(!chan::unbounded::<()>().0.same_channel(&chan::unbounded().0));
}

#[test]
fn every_message_is_dropped_exactly_once() {
    in_order(|| {
        let drops = Drops::default();
        let (sender, receiver) = chan::bounded(3);
        (0..3).for_each(|_| sender.send(drops.issue()).unwrap());
        let sends = [(); 2]
            .map(|()| (sender.clone(), drops.issue()))
            .map(|(sender, message)| parked(move || sender.send(message)));
        drop(receiver.recv());
        assert_eq!(drops.count(), 1);
        drop(receiver);
        assert_eq!(drops.count(), 4, "the buffer goes with the last receiver");
        assert_eq!(sends.map(|send| send.join().unwrap().is_ok()), [true, false]);
        assert_eq!(drops.count(), 5);
    });
}

#[test]
fn a_destructor_may_use_the_channel_that_drops_it() {
    struct Echo(Option<Sender<Echo>>);
    impl Drop for Echo {
        fn drop(&mut self) {
            if let Some(sender) = &self.0 {
                assert!(sender.send(Echo(None)).is_err());
            }
        }
    }
    support::within_deadline(|| {
        let (sender, receiver) = chan::unbounded();
        sender.send(Echo(Some(sender.clone()))).unwrap();
        drop(receiver);
    });
}

#[test]
fn a_channel_works_inside_blocking() {
    support::on_each_runtime(|| {
        let (sender, receiver) = chan::bounded(0);
        let sending = greenlane::spawn(move || sender.send([7_u8; 4096]).unwrap());
        assert_eq!(greenlane::blocking(|| receiver.recv()), Ok([7; 4096]));
        sending.join().unwrap();
    });
}
