//! Select over a list of operations that is built at run time.

use std::time::{Duration, Instant};
use std::{fmt, ptr};

use super::arm::{Arm, Claim};

use super::choose::{Case, MAX_CASES, Order, Patience, choose, observe};
use super::receiver::Flavor;
use super::{
    Failure, ReadyTimeoutError, Receiver, RecvError, SelectTimeoutError, SendError, Sender,
    TryReadyError, TrySelectError,
};

/// Waits for one of any number of channel operations. [`select!`](crate::select) is the form for a
/// fixed list.
///
/// An operation is *ready* if it would not wait, even if that is because it would fail. The `select`
/// methods choose one and make it certain; the `ready` methods only report one.
///
/// ```
/// use greenlane::chan::{self, Select};
///
/// let (senders, receivers): (Vec<_>, Vec<_>) = (0..5).map(|_| chan::bounded(1)).unzip();
/// senders[3].send("three").unwrap();
///
/// let mut select = Select::new();
/// for receiver in &receivers {
///     select.recv(receiver);
/// }
/// let operation = select.select();
/// let index = operation.index();
/// assert_eq!((index, operation.recv(&receivers[index])), (3, Ok("three")));
/// ```
#[derive(Clone, Default)]
pub struct Select<'a> {
    cases: Vec<Case<'a>>,
    next_index: usize,
    order: Order,
}

// SAFETY: a select reaches its channels only under their locks, and there only moves messages from
// slot to slot. To get at a message, or drop one, takes the typed end, which is `Sync` only if `T: Send`.
unsafe impl Send for Select<'_> {}
// SAFETY: as above; `&Select` can only be cloned.
unsafe impl Sync for Select<'_> {}

impl<'a> Select<'a> {
    /// An empty list that chooses at random among ready operations.
    pub fn new() -> Self {
        Self::default()
    }

    /// An empty list that chooses the ready operation with the lowest index.
    pub fn new_biased() -> Self {
        Self { order: Order::Biased, ..Self::default() }
    }

    /// Adds a send, and returns its index.
    pub fn send<T>(&mut self, sender: &'a Sender<T>) -> usize {
        self.add(Case::send(sender, self.next_index))
    }

    /// Adds a receive, and returns its index.
    pub fn recv<T>(&mut self, receiver: &'a Receiver<T>) -> usize {
        self.add(Case::recv(receiver, self.next_index))
    }

    fn add(&mut self, case: Case<'a>) -> usize {
        assert!(self.cases.len() < MAX_CASES, "a `Select` holds at most {MAX_CASES} operations");
        self.cases.push(Case { turn: self.cases.len() as u32, ..case });
        self.next_index += 1;
        case.index
    }

    /// Removes an operation. The others keep their indices.
    ///
    /// # Panics
    ///
    /// Panics if there is no operation with that index.
    #[track_caller]
    pub fn remove(&mut self, index: usize) {
        let Some(position) = self.cases.iter().position(|case| case.index == index) else {
            panic!("this `Select` has no operation with index {index}");
        };
        self.cases.remove(position);
        self.cases.iter_mut().zip(0..).for_each(|(case, turn)| case.turn = turn);
    }

    /// Waits until an operation is ready, and selects it. If the caller is cancelled instead, this
    /// selects one that then fails.
    ///
    /// # Panics
    ///
    /// Panics if the list is empty.
    #[track_caller]
    pub fn select(&mut self) -> SelectedOperation<'a> {
        self.for_ever(choose)
    }

    /// Selects an operation if one is ready.
    pub fn try_select(&mut self) -> Result<SelectedOperation<'a>, TrySelectError> {
        choose(&mut self.cases, self.order, Patience::None).ok_or(TrySelectError)
    }

    /// As [`select`](Self::select), waiting for at most `timeout`.
    pub fn select_timeout(
        &mut self,
        timeout: Duration,
    ) -> Result<SelectedOperation<'a>, SelectTimeoutError> {
        choose(&mut self.cases, self.order, Patience::timeout(timeout)).ok_or(SelectTimeoutError)
    }

    /// As [`select`](Self::select), waiting until `deadline` at most.
    pub fn select_deadline(
        &mut self,
        deadline: Instant,
    ) -> Result<SelectedOperation<'a>, SelectTimeoutError> {
        choose(&mut self.cases, self.order, Patience::Until(Some(deadline)))
            .ok_or(SelectTimeoutError)
    }

    /// Waits until an operation is ready, and returns its index.
    ///
    /// Another task may get there first, so follow this with a `try_` operation in a loop. It also
    /// returns an index when the caller is cancelled, so that loop should call
    /// [`cancel::check`](crate::cancel::check).
    ///
    /// # Panics
    ///
    /// Panics if the list is empty.
    #[track_caller]
    pub fn ready(&mut self) -> usize {
        self.for_ever(observe)
    }

    /// The index of an operation that is ready.
    pub fn try_ready(&mut self) -> Result<usize, TryReadyError> {
        observe(&mut self.cases, self.order, Patience::None).ok_or(TryReadyError)
    }

    /// As [`ready`](Self::ready), waiting for at most `timeout`.
    pub fn ready_timeout(&mut self, timeout: Duration) -> Result<usize, ReadyTimeoutError> {
        observe(&mut self.cases, self.order, Patience::timeout(timeout)).ok_or(ReadyTimeoutError)
    }

    /// As [`ready`](Self::ready), waiting until `deadline` at most.
    pub fn ready_deadline(&mut self, deadline: Instant) -> Result<usize, ReadyTimeoutError> {
        observe(&mut self.cases, self.order, Patience::Until(Some(deadline)))
            .ok_or(ReadyTimeoutError)
    }

    #[track_caller]
    fn for_ever<R>(
        &mut self,
        wait: impl FnOnce(&mut [Case<'a>], Order, Patience) -> Option<R>,
    ) -> R {
        assert!(!self.cases.is_empty(), "no operations have been added to this `Select`");
        wait(&mut self.cases, self.order, Patience::Until(None))
            .expect("a select without a deadline cannot time out")
    }
}

impl fmt::Debug for Select<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Select").finish_non_exhaustive()
    }
}

/// An operation that a select has chosen, to be completed by [`send`](Self::send) or
/// [`recv`](Self::recv). Do so promptly: in a rendezvous the receiver is waiting for it.
///
/// Dropping it undoes the choice. A message goes back to the front of its channel, and room goes to
/// the next sender; only a timer's tick is spent.
#[must_use = "a selected operation is undone unless it is completed"]
pub struct SelectedOperation<'a> {
    pub(super) arm: &'a dyn Arm,
    pub(super) index: usize,
    /// When the signal was due, if one was claimed.
    pub(super) due: Option<Instant>,
    /// `None` once completed.
    pub(super) claim: Option<Claim>,
}

impl SelectedOperation<'_> {
    /// The index of the operation.
    #[inline]
    pub fn index(&self) -> usize {
        self.index
    }

    /// Completes a send.
    ///
    /// # Panics
    ///
    /// Panics if `sender` is not the one that was selected.
    #[inline]
    #[track_caller]
    pub fn send<T>(self, sender: &Sender<T>, message: T) -> Result<(), SendError<T>> {
        let Some(Claim::Berth(berth)) = self.redeem(sender) else { return Err(SendError(message)) };
        sender.channel.change(|state, wakes| state.fill(berth, message, wakes)).map_err(SendError)
    }

    /// Completes a receive.
    ///
    /// # Panics
    ///
    /// Panics if `receiver` is not the one that was selected.
    #[inline]
    #[track_caller]
    pub fn recv<T>(self, receiver: &Receiver<T>) -> Result<T, RecvError> {
        self.recv_checked(receiver).map_err(RecvError::from_failure)
    }

    #[inline]
    #[track_caller]
    pub(super) fn recv_checked<T>(self, receiver: &Receiver<T>) -> Result<T, Failure> {
        let due = self.due;
        match (self.redeem(receiver), &receiver.flavor) {
            (Some(Claim::Message(key)), Flavor::Channel(channel)) => {
                channel.collect(key).ok_or(Failure::Disconnected)
            }
            (Some(Claim::Signal), Flavor::Source(source)) => {
                due.map(|due| source.message(due)).ok_or(Failure::Disconnected)
            }
            (Some(Claim::Cancelled(cause)), _) => Err(cause.into()),
            _ => Err(Failure::Disconnected),
        }
    }

    #[inline]
    #[track_caller]
    fn redeem(mut self, end: &impl Arm) -> Option<Claim> {
        assert!(
            ptr::addr_eq(self.arm, end),
            "passed a sender or receiver that was not the one selected"
        );
        self.claim.take()
    }
}

impl Drop for SelectedOperation<'_> {
    #[inline]
    fn drop(&mut self) {
        if let Some(claim) = self.claim {
            self.arm.release(claim);
        }
    }
}

impl fmt::Debug for SelectedOperation<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SelectedOperation").field("index", &self.index()).finish_non_exhaustive()
    }
}
