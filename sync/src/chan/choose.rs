//! How a select chooses: try every arm; else enlist one `Wait` with them all, park, and leave them
//! all. Only one lock is held at a time, so arms need no lock order.

use std::fmt;
use std::time::{Duration, Instant};

use greenlane_sched::{Reason, Wait, cooperate, deadline_after, random};

use super::arm::{Arm, Claim, Enlisted, Goal};
use super::{Receiver, SelectedOperation, Sender};
use crate::cancel::Cancelled;
use crate::wait::{Cancellable, GaveUp, Key, block, earlier, next_look};

/// A `Wait`'s token has 24 bits, and names the case that was woken.
pub(super) const MAX_CASES: usize = 1 << 24;

/// One operation of a select.
#[derive(Clone, Copy)]
pub struct Case<'a> {
    pub(super) arm: &'a dyn Arm,
    /// The caller's name for it.
    pub(super) index: usize,
    /// Over all cases, these list their positions in the order in which to try them.
    pub(super) turn: u32,
    pub(super) key: Option<Key>,
}

impl<'a> Case<'a> {
    /// A receive from `receiver`.
    #[inline]
    pub fn recv<T>(receiver: &'a Receiver<T>, index: usize) -> Self {
        Self { arm: receiver, index, turn: index as u32, key: None }
    }

    /// A send to `sender`.
    #[inline]
    pub fn send<T>(sender: &'a Sender<T>, index: usize) -> Self {
        Self { arm: sender, index, turn: index as u32, key: None }
    }
}

impl fmt::Debug for Case<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Case").field("index", &self.index).finish_non_exhaustive()
    }
}

/// Which of several ready cases is chosen.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Order {
    /// Each is as likely.
    #[default]
    Fair,
    /// The first.
    Biased,
}

/// How long a select waits.
#[derive(Clone, Copy, Debug)]
pub enum Patience {
    /// Not at all.
    None,
    /// Until the deadline, or for ever.
    Until(Option<Instant>),
}

impl Patience {
    /// For at most `timeout`.
    pub fn timeout(timeout: Duration) -> Self {
        Self::Until(deadline_after(timeout))
    }
}

/// Claims one of `cases`, or runs out of patience.
#[inline]
pub fn choose<'a>(
    cases: &mut [Case<'a>],
    order: Order,
    patience: Patience,
) -> Option<SelectedOperation<'a>> {
    let mut due = None;
    let (position, claim) =
        run(cases, order, patience, Goal::Operate, |arm| arm.try_claim(&mut due))?;
    let Case { arm, index, .. } = cases[position];
    Some(SelectedOperation { arm, index, due, claim: Some(claim) })
}

/// The index of one of `cases` that is ready.
pub(super) fn observe(cases: &mut [Case<'_>], order: Order, patience: Patience) -> Option<usize> {
    let (position, _) =
        run(cases, order, patience, Goal::Observe, |arm| arm.is_ready().then_some(Claim::Empty))?;
    Some(cases[position].index)
}

/// The position of the chosen case, and the claim that `attempt`, or a waker, made on it.
#[inline(always)]
fn run(
    cases: &mut [Case<'_>],
    order: Order,
    patience: Patience,
    goal: Goal,
    mut attempt: impl FnMut(&dyn Arm) -> Option<Claim>,
) -> Option<(usize, Claim)> {
    if let Patience::Until(_) = patience {
        cooperate();
    }
    // With no arm to report a cancel through, a select is a plain sleep.
    let cancellable = if cases.is_empty() { Cancellable::No } else { Cancellable::Yes };
    let mut gave_up = None;
    loop {
        // After giving up too: an arm that is ready, such as the token that was cancelled, comes first.
        if let Some(chosen) = try_each(cases, order, &mut attempt) {
            return Some(chosen);
        }
        let deadline = match (patience, gave_up) {
            (Patience::None, _) | (_, Some(GaveUp::Timeout)) => return None,
            (_, Some(GaveUp::Cancelled(cause))) => return fail_one(cases, cause),
            (Patience::Until(deadline), None) => deadline,
        };
        if let Some(chosen) = wait_once(cases, deadline, goal, cancellable) {
            return Some(chosen);
        }
        gave_up = next_look(deadline, cancellable).err();
    }
}

#[inline(always)]
fn try_each(
    cases: &mut [Case<'_>],
    order: Order,
    mut attempt: impl FnMut(&dyn Arm) -> Option<Claim>,
) -> Option<(usize, Claim)> {
    for turn in 0..cases.len() {
        // A shuffle that stops at the first ready case. A random start alone would favour the case
        // that follows a run of idle ones.
        let left = cases.len() - turn;
        if order == Order::Fair && left > 1 {
            let other = turn + ((u64::from(random()) * left as u64) >> 32) as usize;
            (cases[turn].turn, cases[other].turn) = (cases[other].turn, cases[turn].turn);
        }
        let position = cases[turn].turn as usize;
        if let Some(claim) = attempt(cases[position].arm) {
            return Some((position, claim));
        }
    }
    None
}

/// Goes by the order in which the cases were just tried, and so is as fair as that was.
#[cold]
fn fail_one(cases: &[Case<'_>], cause: Cancelled) -> Option<(usize, Claim)> {
    let position = cases
        .iter()
        .map(|case| case.turn as usize)
        .min_by_key(|&position| cases[position].arm.kind())?;
    Some((position, Claim::Cancelled(cause)))
}

/// Waits until something changes. Returns the claim, if a waker made one for this select.
#[inline(never)]
fn wait_once(
    cases: &mut [Case<'_>],
    mut deadline: Option<Instant>,
    goal: Goal,
    cancellable: Cancellable,
) -> Option<(usize, Claim)> {
    let wait = Wait::open();
    let all_waiting = cases.iter_mut().zip(0..).all(|(case, token)| {
        match case.arm.enlist(wait.waiter(), token, goal) {
            Enlisted::Ready => false,
            Enlisted::Waiting { key, due } => {
                case.key = key;
                deadline = earlier(deadline, due);
                true
            }
        }
    });
    let token = if all_waiting {
        block(&wait, Reason::Select, deadline, cancellable).ok()
    } else {
        wait.close()
    };
    let winner = token.filter(|_| goal == Goal::Operate).map(|token| token as usize);
    // The winner goes last, because accepting may open another `Wait`.
    let winning_key = winner.and_then(|position| cases[position].key.take());
    for case in &mut *cases {
        if let Some(key) = case.key.take() {
            case.arm.delist(key, goal);
        }
    }
    let position = winner?;
    Some((position, cases[position].arm.accept(winning_key?)?))
}
