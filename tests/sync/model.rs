//! Channels, select and futures against a model that is a queue and two counters.

use std::collections::VecDeque;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use greenlane::chan::{self, Select, TryRecvError, TrySendError};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const CHANNELS: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Side {
    Send,
    Receive,
}

#[derive(Clone, Debug)]
enum Step {
    Try(usize, Side),
    /// Polls a future once and drops it.
    Poll(usize, Side),
    Clone(usize, Side),
    Drop(usize, Side),
    Select {
        arms: Vec<(usize, Side)>,
        biased: bool,
        complete: bool,
    },
}

fn step() -> impl Strategy<Value = Step> {
    let arm = || (0..CHANNELS, prop_oneof![Just(Side::Send), Just(Side::Receive)]);
    prop_oneof![
        8 => arm().prop_map(|(channel, side)| Step::Try(channel, side)),
        3 => arm().prop_map(|(channel, side)| Step::Poll(channel, side)),
        1 => arm().prop_map(|(channel, side)| Step::Clone(channel, side)),
        1 => arm().prop_map(|(channel, side)| Step::Drop(channel, side)),
        8 => (prop::collection::vec(arm(), 0..5), any::<bool>(), prop::bool::weighted(0.8))
            .prop_map(|(arms, biased, complete)| Step::Select { arms, biased, complete }),
    ]
}

/// How an operation ends: with a message sent or received, or disconnected. `None` would wait.
type Outcome = Option<Result<usize, ()>>;

/// A channel's real ends beside the queue that it should hold.
struct Pair {
    senders: Vec<chan::Sender<usize>>,
    receivers: Vec<chan::Receiver<usize>>,
    capacity: Option<usize>,
    queue: VecDeque<usize>,
}

impl Pair {
    fn new(capacity: Option<usize>) -> Self {
        let (sender, receiver) = capacity.map_or_else(chan::unbounded, chan::bounded);
        Self { senders: vec![sender], receivers: vec![receiver], capacity, queue: VecDeque::new() }
    }

    fn has(&self, side: Side) -> bool {
        if side == Side::Send { !self.senders.is_empty() } else { !self.receivers.is_empty() }
    }

    fn predict(&self, side: Side, message: usize) -> Outcome {
        match side {
            Side::Send if self.receivers.is_empty() => Some(Err(())),
            Side::Send => (Some(self.queue.len()) != self.capacity).then_some(Ok(message)),
            Side::Receive => self
                .queue
                .front()
                .map(|&front| Ok(front))
                .or(self.senders.is_empty().then_some(Err(()))),
        }
    }

    fn record(&mut self, side: Side, message: usize, outcome: Outcome) {
        assert_eq!(outcome, self.predict(side, message));
        match (side, outcome) {
            (Side::Send, Some(Ok(_))) => self.queue.push_back(message),
            (Side::Receive, Some(Ok(_))) => drop(self.queue.pop_front()),
            _ => {}
        }
    }

    fn attempt(&self, side: Side, message: usize) -> Outcome {
        match side {
            Side::Send => match self.senders[0].try_send(message) {
                Err(TrySendError::Full(_)) => None,
                sent => Some(sent.map(|()| message).map_err(drop)),
            },
            Side::Receive => match self.receivers[0].try_recv() {
                Err(TryRecvError::Empty) => None,
                received => Some(received.map_err(drop)),
            },
        }
    }

    fn poll(&self, side: Side, message: usize) -> Outcome {
        let context = &mut Context::from_waker(Waker::noop());
        let polled = match side {
            Side::Send => Pin::new(&mut self.senders[0].send_async(message))
                .poll(context)
                .map_ok(|()| message)
                .map_err(drop),
            Side::Receive => {
                Pin::new(&mut self.receivers[0].recv_async()).poll(context).map_err(drop)
            }
        };
        if let Poll::Ready(outcome) = polled { Some(outcome) } else { None }
    }
}

fn select(
    pairs: &mut [Pair],
    mut arms: Vec<(usize, Side)>,
    biased: bool,
    complete: bool,
    message: usize,
) {
    arms.retain(|&(channel, side)| pairs[channel].has(side));
    let ready: Vec<_> = (0..arms.len())
        .filter(|&arm| pairs[arms[arm].0].predict(arms[arm].1, message).is_some())
        .collect();
    let allowed = &ready[..if biased { ready.len().min(1) } else { ready.len() }];
    let is_allowed =
        |index: Option<usize>| index.map_or(allowed.is_empty(), |index| allowed.contains(&index));

    let mut select = if biased { Select::new_biased() } else { Select::new() };
    for &(channel, side) in &arms {
        match side {
            Side::Send => select.send(&pairs[channel].senders[0]),
            Side::Receive => select.recv(&pairs[channel].receivers[0]),
        };
    }
    assert!(is_allowed(select.try_ready().ok()));
    // A zero timeout enlists with every arm and leaves again.
    let chosen = select.select_timeout(std::time::Duration::ZERO).ok();
    assert!(is_allowed(chosen.as_ref().map(|operation| operation.index())));
    let completed = chosen.filter(|_| complete).map(|operation| match arms[operation.index()] {
        arm @ (channel, Side::Send) => (
            arm,
            operation.send(&pairs[channel].senders[0], message).map(|()| message).map_err(drop),
        ),
        arm @ (channel, Side::Receive) => {
            (arm, operation.recv(&pairs[channel].receivers[0]).map_err(drop))
        }
    });
    if let Some(((channel, side), outcome)) = completed {
        pairs[channel].record(side, message, Some(outcome));
    }
}

fn apply(pairs: &mut [Pair], step: Step, message: usize) {
    match step {
        Step::Select { arms, biased, complete } => select(pairs, arms, biased, complete, message),
        Step::Try(at, side) | Step::Poll(at, side) | Step::Clone(at, side)
            if !pairs[at].has(side) => {}
        Step::Try(at, side) => pairs[at].record(side, message, pairs[at].attempt(side, message)),
        Step::Poll(at, side) => pairs[at].record(side, message, pairs[at].poll(side, message)),
        Step::Clone(at, Side::Send) => pairs[at].senders.extend_from_within(..1),
        Step::Clone(at, Side::Receive) => pairs[at].receivers.extend_from_within(..1),
        Step::Drop(at, Side::Send) => drop(pairs[at].senders.pop()),
        Step::Drop(at, Side::Receive) => drop(pairs[at].receivers.pop()),
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn channels_and_select_behave_as_queues(
        capacities in prop::array::uniform::<_, CHANNELS>(prop::option::weighted(0.8, 0..4_usize)),
        steps in prop::collection::vec(step(), 0..80),
    ) {
        crate::support::within_deadline(move || {
            let mut pairs = capacities.map(Pair::new);
            for (message, step) in steps.into_iter().enumerate() {
                apply(&mut pairs, step, message);
                for pair in &pairs {
                    assert!(pair.receivers.iter().all(|receiver| receiver.len() == pair.queue.len()));
                }
            }
        });
    }
}
