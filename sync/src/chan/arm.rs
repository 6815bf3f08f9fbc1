//! Senders and receivers as a select sees them, whatever their type of message.

use std::time::Instant;

use greenlane_sched::Waiter;

use super::channel::Channel;
use super::receiver::Flavor;
use super::state::{Berth, Incoming, Outgoing, State, Taken};
use super::{Receiver, Sender};
use crate::cancel::Cancelled;
use crate::wait::{Key, Sleeper, has_passed};

/// The right to complete one operation without waiting. It fits in a register.
#[derive(Clone, Copy)]
pub(super) enum Claim {
    /// The message is in this detached node among the channel's receivers.
    Message(Key),
    /// A signal was taken.
    Signal,
    Berth(Berth),
    /// Nothing is held: the channel is disconnected, or was only observed.
    Empty,
    Cancelled(Cancelled),
}

static_assertions::assert_eq_size!(Option<Claim>, u64);

/// What a select wants of its arms.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Goal {
    /// A claim on one of them.
    Operate,
    /// Only to learn that one is ready.
    Observe,
}

/// The outcome of [`Arm::enlist`].
pub(super) enum Enlisted {
    /// Not enlisted, because the arm has become ready.
    Ready,
    /// Enlisted under `key`, unless nothing could wake it. The arm becomes ready unannounced at `due`.
    Waiting { key: Option<Key>, due: Option<Instant> },
}

/// What stands behind an arm, in the order in which a cancelled select prefers to fail them: callers
/// expect a channel to fail, and seldom look at what a timer delivers.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Kind {
    Channel,
    Signal,
    Never,
}

pub(super) trait Arm {
    fn kind(&self) -> Kind;

    fn is_ready(&self) -> bool;

    /// Claims the operation if it is ready; a signal also says when it was `due`. The caller has no
    /// `Wait` open.
    fn try_claim(&self, due: &mut Option<Instant>) -> Option<Claim>;

    fn enlist(&self, waiter: Waiter, token: u32, goal: Goal) -> Enlisted;

    /// Leaves a list that did not win the wait, or that was only observed.
    fn delist(&self, key: Key, goal: Goal);

    /// Leaves the list that won the wait, with the claim that its waker made, if it made one.
    fn accept(&self, key: Key) -> Option<Claim>;

    /// Gives up a claim, so that nothing is lost.
    fn release(&self, claim: Claim);
}

impl<T> Channel<T> {
    /// Enlists by `join`, or as an observer, unless the channel is `ready`.
    #[inline]
    fn enlist(
        &self,
        (waiter, token, goal): (Waiter, u32, Goal),
        ready: impl FnOnce(&State<T>, Option<Waiter>) -> bool,
        join: impl FnOnce(&mut State<T>, Sleeper) -> Key,
    ) -> Enlisted {
        let sleeper = Sleeper::Task(waiter, token);
        let key = match goal {
            // Not a `change`: observers would wake each other for ever.
            Goal::Observe => {
                let mut state = self.state.lock();
                (!ready(&state, Some(waiter)))
                    .then(|| state.observers.get_or_insert_default().push_back(sleeper, ()))
            }
            Goal::Operate => {
                self.change(|state, _| (!ready(state, Some(waiter))).then(|| join(state, sleeper)))
            }
        };
        if key.is_some() { Enlisted::Waiting { key, due: None } } else { Enlisted::Ready }
    }

    fn stop_observing(&self, key: Key) {
        if let Some(observers) = &mut self.state.lock().observers {
            observers.remove(key);
        }
    }

    /// Claims what has come to the receiver's detached node at `key`, or removes the node.
    fn claim_delivery(&self, key: Key) -> Option<Claim> {
        let mut state = self.settled(key);
        if matches!(state.receivers[key], Incoming::Message(_)) {
            return Some(Claim::Message(key));
        }
        state.receivers.remove(key);
        None
    }

    #[inline]
    fn try_claim_message(&self) -> Option<Claim> {
        loop {
            let mut promised = None;
            let claim = self.change(|state, wakes| match state.take(wakes) {
                Taken::Message(message) => Some(Claim::Message(
                    state.receivers.push_detached(Sleeper::Nobody, Incoming::Message(message)),
                )),
                Taken::Disconnected => Some(Claim::Empty),
                Taken::Empty => None,
                Taken::Promised(key) => {
                    promised = Some(key);
                    None
                }
            });
            let Some(key) = promised else { return claim };
            if let Some(claim) = self.claim_delivery(key) {
                return Some(claim);
            }
        }
    }
}

impl<T> Arm for Sender<T> {
    fn kind(&self) -> Kind {
        Kind::Channel
    }

    fn is_ready(&self) -> bool {
        self.channel.state.lock().can_put(None)
    }

    fn try_claim(&self, _: &mut Option<Instant>) -> Option<Claim> {
        self.channel.change(|state, wakes| {
            if state.disconnected {
                Some(Claim::Empty)
            } else {
                state.reserve(wakes).map(Claim::Berth)
            }
        })
    }

    fn enlist(&self, waiter: Waiter, token: u32, goal: Goal) -> Enlisted {
        self.channel.enlist((waiter, token, goal), State::can_put, |state, sleeper| {
            state.senders.push_back(sleeper, Outgoing::Offer)
        })
    }

    fn delist(&self, key: Key, goal: Goal) {
        match goal {
            Goal::Operate => drop(self.channel.state.lock().senders.remove(key)),
            Goal::Observe => self.channel.stop_observing(key),
        }
    }

    fn accept(&self, key: Key) -> Option<Claim> {
        match self.channel.state.lock().senders.remove(key) {
            Outgoing::Accepted(berth) => Some(Claim::Berth(berth)),
            _ => None,
        }
    }

    fn release(&self, claim: Claim) {
        if let Claim::Berth(berth) = claim {
            self.channel.change(|state, wakes| state.vacate(berth, wakes));
        }
    }
}

impl<T> Arm for Receiver<T> {
    fn kind(&self) -> Kind {
        match self.flavor {
            Flavor::Channel(_) => Kind::Channel,
            Flavor::Source(_) => Kind::Signal,
            Flavor::Never => Kind::Never,
        }
    }

    fn is_ready(&self) -> bool {
        match &self.flavor {
            Flavor::Channel(channel) => channel.state.lock().can_take(None),
            Flavor::Source(source) => has_passed(source.due()),
            Flavor::Never => false,
        }
    }

    fn try_claim(&self, due: &mut Option<Instant>) -> Option<Claim> {
        match &self.flavor {
            Flavor::Channel(channel) => channel.try_claim_message(),
            Flavor::Source(source) => {
                *due = source.take();
                due.map(|_| Claim::Signal)
            }
            Flavor::Never => None,
        }
    }

    fn enlist(&self, waiter: Waiter, token: u32, goal: Goal) -> Enlisted {
        match &self.flavor {
            Flavor::Channel(channel) => {
                channel.enlist((waiter, token, goal), State::can_take, |state, sleeper| {
                    state.receivers.push_back(sleeper, Incoming::Nothing)
                })
            }
            Flavor::Source(source) => {
                let key = source.watchers().enlist(Sleeper::Task(waiter, token));
                Enlisted::Waiting { key: Some(key), due: source.due() }
            }
            Flavor::Never => Enlisted::Waiting { key: None, due: None },
        }
    }

    fn delist(&self, key: Key, goal: Goal) {
        match (&self.flavor, goal) {
            (Flavor::Channel(channel), Goal::Operate) => {
                drop(channel.state.lock().receivers.remove(key))
            }
            (Flavor::Channel(channel), Goal::Observe) => channel.stop_observing(key),
            (Flavor::Source(source), _) => source.watchers().delist(key),
            (Flavor::Never, _) => {}
        }
    }

    fn accept(&self, key: Key) -> Option<Claim> {
        if let Flavor::Channel(channel) = &self.flavor {
            return channel.claim_delivery(key);
        }
        self.delist(key, Goal::Operate);
        None
    }

    fn release(&self, claim: Claim) {
        if let (Flavor::Channel(channel), Claim::Message(key)) = (&self.flavor, claim) {
            channel.change(|state, wakes| state.abandon(key, wakes));
        }
    }
}
