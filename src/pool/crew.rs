//! What a pool's callers and workers share.
//!
//! An idle worker's mailbox lies in one channel, on which callers wait. Whoever takes a mailbox out
//! sends it exactly one order, without waiting: so a job is either still its caller's or sure to be
//! answered, and no queue of jobs is left to clear at the end.

use super::reply::Reply;
use super::{Mark, Patience, ProcessError, Refusal};
use crate::chan::{self, Failure, Receiver, Sender};
use crate::scope::Inheritance;
use crate::sync::{Mutex, WaitGroup};

pub(super) enum Order<J, O> {
    Process(Request<J, O>),
    Retire,
}

pub(super) struct Request<J, O> {
    pub(super) job: J,
    pub(super) caller: Inheritance,
    pub(super) reply: Reply<Result<O, ProcessError<J>>>,
}

/// The way to one worker.
pub(super) struct Mailbox<J, O>(Sender<Order<J, O>>);

impl<J, O> Mailbox<J, O> {
    pub(super) fn new() -> (Self, Receiver<Order<J, O>>) {
        let (sender, orders) = chan::bounded(1);
        (Self(sender), orders)
    }

    pub(super) fn send(self, order: Order<J, O>) {
        assert!(self.0.try_send(order).is_ok(), "an idle worker awaits one order");
    }
}

pub(super) struct Crew<J, O> {
    roster: Mutex<Roster<J, O>>,
    idle: Receiver<Mailbox<J, O>>,
    /// Callers that are waiting for a worker.
    pub(super) queue: WaitGroup,
    /// Workers that have yet to drop their state.
    pub(super) alive: WaitGroup,
    pub(super) mark: Mark,
}

struct Roster<J, O> {
    /// How many workers there should be.
    size: usize,
    /// How many are idle or busy. It exceeds `size` only while none is idle.
    serving: usize,
    admitting: bool,
    /// `None` once closed, which ends the callers' waits.
    idle: Option<Sender<Mailbox<J, O>>>,
}

impl<J, O> Crew<J, O> {
    pub(super) fn new() -> Self {
        let (sender, idle) = chan::unbounded();
        let roster =
            Mutex::new(Roster { size: 0, serving: 0, admitting: true, idle: Some(sender) });
        Self { roster, idle, queue: WaitGroup::new(), alive: WaitGroup::new(), mark: Mark::new() }
    }

    pub(super) fn size(&self) -> usize {
        self.roster.lock().size
    }

    pub(super) fn is_admitting(&self) -> bool {
        self.roster.lock().admitting
    }

    /// Takes an idle worker, to whom the caller then owes an order.
    pub(super) fn hire(&self, patience: Patience) -> Result<Mailbox<J, O>, Refusal> {
        let roster = self.roster.lock();
        if !roster.admitting {
            return Err(Refusal::Closed);
        }
        if let Ok(mailbox) = self.idle.try_recv() {
            return Ok(mailbox);
        }
        let deadline = patience.deadline(self.mark)?;
        self.queue.add(1);
        drop(roster);
        let mailbox = self.idle.recv_checked(deadline);
        self.queue.done();
        mailbox.map_err(|failure| match failure {
            Failure::Disconnected => Refusal::Closed,
            Failure::Timeout => Refusal::Timeout,
            Failure::Cancelled(cause) => cause.into(),
        })
    }

    /// Counts a new worker in. It must then [`offer`](Self::offer) itself.
    pub(super) fn enrol(&self) {
        self.roster.lock().serving += 1;
    }

    /// Makes a worker idle, or orders it to retire if it is one too many.
    pub(super) fn offer(&self, mailbox: &Mailbox<J, O>) {
        let mailbox = Mailbox(mailbox.0.clone());
        let mut roster = self.roster.lock();
        match &roster.idle {
            Some(idle) if roster.serving <= roster.size => {
                assert!(idle.try_send(mailbox).is_ok(), "the crew holds the receiver");
            }
            _ => roster.retire(mailbox),
        }
    }

    /// Sets the size, and returns how many workers are missing; `None` if closed.
    pub(super) fn set_size(&self, size: usize) -> Option<usize> {
        let mut roster = self.roster.lock();
        roster.admitting.then(|| {
            roster.size = size;
            self.retire_surplus(&mut roster);
            size.saturating_sub(roster.serving)
        })
    }

    /// Gives up on the workers that are missing.
    pub(super) fn settle_for_present(&self) {
        let mut roster = self.roster.lock();
        roster.size = roster.size.min(roster.serving);
    }

    pub(super) fn stop_admitting(&self) {
        self.roster.lock().admitting = false;
    }

    pub(super) fn close(&self) {
        let mut roster = self.roster.lock();
        (roster.size, roster.admitting, roster.idle) = (0, false, None);
        self.retire_surplus(&mut roster);
    }

    fn retire_surplus(&self, roster: &mut Roster<J, O>) {
        let surplus = roster.serving.saturating_sub(roster.size);
        self.idle.try_iter().take(surplus).for_each(|mailbox| roster.retire(mailbox));
    }
}

impl<J, O> Roster<J, O> {
    fn retire(&mut self, mailbox: Mailbox<J, O>) {
        self.serving -= 1;
        mailbox.send(Order::Retire);
    }
}
