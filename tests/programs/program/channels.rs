//! Every message arrives once and in order, however it is sent and received.
//!
//! An operation is first tried in some way that may give up, and then waits without a limit, so that
//! no timeout hides a lost wake-up.

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use greenlane::chan::{self, Receiver, Select, Sender};
use greenlane::{block_on, cancel, select};

use super::Exchange;
use super::world::{Value, World, persist};

struct Message {
    sender: usize,
    number: usize,
    _value: Value,
}

pub(super) fn exchange(world: &Arc<World>, exchange: Exchange) {
    let Exchange { channels, capacity, senders, receivers, messages, seed } = exchange;
    let mut random = Rng::with_seed(seed.into());
    let (outboxes, inboxes): (Vec<_>, Vec<_>) =
        (0..channels).map(|_| capacity.map_or_else(chan::unbounded, chan::bounded)).unzip();

    let mut tasks = Vec::new();
    for sender in 0..senders {
        let (outboxes, mut random, source) = (outboxes.clone(), random.fork(), world.clone());
        tasks.push(world.spawn(move |_| {
            for number in 0..messages {
                send(&outboxes, Message { sender, number, _value: source.value() }, &mut random);
            }
            Vec::new()
        }));
    }
    drop(outboxes);
    for _ in 1..receivers {
        let (inboxes, random) = (inboxes.clone(), random.fork());
        tasks.push(world.spawn(move |_| receive_all(inboxes, random)));
    }
    if let Some(victim) = tasks.get(random.usize(..2 * tasks.len())) {
        greenlane::yield_now();
        victim.cancel();
    }

    let mut received = receive_all(inboxes, random);
    received.extend(tasks.into_iter().flat_map(|task| task.join().unwrap()));
    received.sort_unstable();
    let sent = (0..senders).flat_map(|sender| (0..messages).map(move |number| (sender, number)));
    assert_eq!(received, Vec::from_iter(sent), "in {exchange:?}");
}

fn brief(random: &mut Rng) -> Duration {
    Duration::from_micros(random.u64(..40))
}

fn send(outboxes: &[Sender<Message>], message: Message, random: &mut Rng) {
    let (outbox, limit) = (&outboxes[random.usize(..outboxes.len())], brief(random));
    let unsent = match random.u8(..6) {
        0 => outbox.send(message).err().map(|error| error.0),
        1 => outbox.try_send(message).err().map(|error| error.into_inner()),
        2 => outbox.send_timeout(message, limit).err().map(|error| error.into_inner()),
        3 => cancel::with_timeout(limit, || outbox.send(message)).err().map(|error| error.0),
        4 => block_on(outbox.send_async(message)).err().map(|error| error.0),
        _ => select! {
            send(outboxes[0], message) -> sent => sent.err().map(|error| error.0),
            send(outboxes[outboxes.len() - 1], message) -> sent => sent.err().map(|error| error.0),
            default(limit) => Some(message),
        },
    };
    if let Some(message) = unsent {
        cancel::shield(|| outbox.send(message)).expect("the receivers wait for every sender");
    }
}

/// Returns the sender and number of each message that it got.
fn receive_all(inboxes: Vec<Receiver<Message>>, mut random: Rng) -> Vec<(usize, usize)> {
    let mut open = Vec::from_iter(0..inboxes.len());
    let mut received = vec![Vec::new(); inboxes.len()];
    while !open.is_empty() {
        let (index, limit) = (open[random.usize(..open.len())], brief(&mut random));
        let inbox = &inboxes[index];
        let message = match random.u8(..7) {
            0 => inbox.try_recv().ok(),
            1 => inbox.recv_timeout(limit).ok(),
            2 => cancel::with_timeout(limit, || inbox.recv()).ok(),
            3 => select! {
                recv(inbox) -> message => message.ok(),
                recv(chan::after(limit)) -> _ => None,
            },
            4 if open.len() == 1 => block_on(inbox.recv_async()).ok(),
            5 if open.len() == 1 => inbox.recv().ok(),
            _ => None,
        };
        let wait = || {
            let mut select = Select::new();
            open.iter().for_each(|&index| _ = select.recv(&inboxes[index]));
            let chosen = select.select();
            let index = open[chosen.index()];
            chosen.recv(&inboxes[index]).map(|message| (index, message)).map_err(|_| index)
        };
        match message.map_or_else(|| persist(wait), |message| Ok((index, message))) {
            Ok((index, message)) => received[index].push((message.sender, message.number)),
            Err(closed) => open.retain(|&index| index != closed),
        }
    }
    for messages in &received {
        let mut by_sender = messages.clone();
        by_sender.sort_by_key(|&(sender, _)| sender);
        assert!(by_sender.is_sorted(), "a channel reordered {messages:?}");
    }
    received.concat()
}
