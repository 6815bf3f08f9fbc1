//! The tree of tokens.
//!
//! A child keeps its parents alive and they know it only weakly, so a dropped token leaves nothing
//! behind. Cancelling and dropping both walk the tree with a list of their own, never by recursion.
//! A deadline is only ever compared with the clock: it arms no timer.

use std::sync::{Arc, OnceLock, Weak};
use std::task::Waker;
use std::time::{Duration, Instant};
use std::{fmt, mem};

use greenlane_sched::{deadline_after, now};
use slab::Slab;

use super::Cancelled;
use super::scope::{Entered, Restriction};
use crate::chan::Receiver;
use crate::chan::signal::{Signal, Source, Watchers};
use crate::primitive::atomic::AtomicU8;
use crate::primitive::atomic::Ordering::{Acquire, Release};
use crate::wait::{Key, Locked, Sleeper, Wakes, earlier, has_passed};

const LIVE: u8 = 0;
const REQUESTED: u8 = 1;
const EXPIRED: u8 = 2;

/// A childless token keeps room for this many children (1 KiB), so that churn does not allocate.
const KEPT_CHILDREN: usize = 64;

/// A handle by which work is cancelled. Clones share one state.
///
/// Cancelling a token cancels its descendants, and never its parent. Dropping one cancels nothing.
#[derive(Clone, Default)]
pub struct Token(Arc<Node>);

static_assertions::assert_impl_all!(Token: Send, Sync);

#[derive(Default)]
struct Node {
    /// Leaves `LIVE` once, under the lock of `children`, which is emptied for good at that moment.
    state: AtomicU8,
    /// No later than any parent's.
    deadline: Option<Instant>,
    /// A scope under two unrelated tokens has two parents. Set after the node is made, because
    /// a parent must be able to reach a child from the moment that it lists it.
    parents: OnceLock<[Option<Parent>; 2]>,
    children: Locked<Slab<Weak<Node>>>,
    watchers: Watchers,
}

struct Parent {
    node: Arc<Node>,
    /// The child's place among this parent's children.
    place: usize,
}

impl Token {
    /// A token with no parent.
    pub fn new() -> Self {
        Self::default()
    }

    /// A token that is cancelled when this one is.
    pub fn child(&self) -> Self {
        Self::below([Some(self), None], None)
    }

    /// A child that is also cancelled after `timeout`.
    pub fn child_with_timeout(&self, timeout: Duration) -> Self {
        Self::below([Some(self), None], deadline_after(timeout))
    }

    /// A child that is also cancelled at `deadline`.
    pub fn child_with_deadline(&self, deadline: Instant) -> Self {
        Self::below([Some(self), None], Some(deadline))
    }

    pub(super) fn below(parents: [Option<&Self>; 2], deadline: Option<Instant>) -> Self {
        let deadline =
            parents.iter().flatten().map(|parent| parent.deadline()).fold(deadline, earlier);
        let token = Self(Arc::new(Node::new(deadline)));
        let mut links = [None, None];
        for (link, parent) in links.iter_mut().zip(parents.into_iter().flatten()) {
            let mut children = parent.0.children.lock();
            if parent.recorded_cause().is_none() {
                *link = Some(Parent {
                    node: parent.0.clone(),
                    place: children.insert(Arc::downgrade(&token.0)),
                });
            } else {
                drop(children);
                token.cancel();
            }
        }
        token.0.parents.get_or_init(|| links);
        token
    }

    /// Cancels this token and its descendants, and wakes whoever waits under them. Of two calls that
    /// race, one may return while the other is still cancelling descendants.
    pub fn cancel(&self) {
        // Dropped last: whoever wakes finds the whole tree cancelled.
        let mut wakes = Wakes::default();
        let mut pending = Vec::new();
        self.0.cancel(&mut pending, &mut wakes);
        while let Some(node) = pending.pop() {
            node.cancel(&mut pending, &mut wakes);
        }
    }

    /// Fails if this token is cancelled.
    pub fn check(&self) -> Result<(), Cancelled> {
        self.0.cause().map_or(Ok(()), Err)
    }

    /// Whether this token is cancelled.
    pub fn is_cancelled(&self) -> bool {
        self.check().is_err()
    }

    /// When this token will be cancelled at the latest.
    #[inline]
    pub fn deadline(&self) -> Option<Instant> {
        self.0.deadline
    }

    /// Runs `f` in a scope that is cancelled when this token, or the enclosing scope, is.
    pub fn run<T>(&self, f: impl FnOnce() -> T) -> T {
        let _scope = Entered::new(Restriction::Token(self));
        f()
    }

    /// A receiver that is empty until this token is cancelled, and from then on always gives the cause.
    ///
    /// ```
    /// use greenlane::cancel::{Cancelled, Token};
    /// use greenlane::{chan, select};
    ///
    /// let (_sender, jobs) = chan::unbounded::<u32>();
    /// let token = Token::new();
    /// token.cancel();
    /// select! {
    ///     recv(jobs) -> job => panic!("nobody sent {job:?}"),
    ///     recv(token.done()) -> cause => assert_eq!(cause, Ok(Cancelled::Requested)),
    /// }
    /// ```
    pub fn done(&self) -> Receiver<Cancelled> {
        Receiver::from_source(self.0.clone())
    }

    /// The cause, if `cancel` has reached this token. Does not look at the clock.
    pub(super) fn recorded_cause(&self) -> Option<Cancelled> {
        self.0.recorded_cause()
    }

    /// Whether `other` is a parent or a grandparent. A `try_scope`'s token is that to its children.
    pub(super) fn is_near_below(&self, other: &Self) -> bool {
        let is_other = |node: &Arc<Node>| Arc::ptr_eq(node, &other.0);
        self.0.parents().any(|parent| is_other(parent) || parent.parents().any(is_other))
    }

    pub(crate) fn watch(self, waker: &Waker) -> Watch {
        let key = self.0.watchers.enlist(Sleeper::future(waker));
        let watch = Watch { token: self, key };
        if watch.token.recorded_cause().is_some() {
            waker.wake_by_ref();
        }
        watch
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Token")
            .field("cancelled", &self.0.cause())
            .field("deadline", &self.deadline())
            .finish()
    }
}

impl Node {
    fn new(deadline: Option<Instant>) -> Self {
        let mut node = Self::default();
        node.deadline = deadline;
        node
    }

    fn parents(&self) -> impl Iterator<Item = &Arc<Self>> {
        self.parents.get().into_iter().flatten().flatten().map(|parent| &parent.node)
    }

    #[inline]
    fn recorded_cause(&self) -> Option<Cancelled> {
        // Acquire pairs with the Release in `cancel`: what preceded a cancel is seen with it.
        match self.state.load(Acquire) {
            LIVE => None,
            REQUESTED => Some(Cancelled::Requested),
            _ => Some(Cancelled::DeadlineExceeded),
        }
    }

    fn cause(&self) -> Option<Cancelled> {
        self.recorded_cause()
            .or_else(|| has_passed(self.deadline).then_some(Cancelled::DeadlineExceeded))
    }

    /// Cancels this node alone, and adds its children to `pending`.
    fn cancel(&self, pending: &mut Vec<Arc<Self>>, wakes: &mut Wakes) {
        // The first cause stands.
        let state = if has_passed(self.deadline) { EXPIRED } else { REQUESTED };
        let mut children = self.children.lock();
        if self.recorded_cause().is_some() {
            return;
        }
        // Release pairs with the Acquire in `recorded_cause`.
        self.state.store(state, Release);
        let orphans = mem::take(&mut *children);
        drop(children);
        pending.extend(orphans.into_iter().filter_map(|(_, child)| child.upgrade()));
        self.watchers.wake_all(wakes);
    }

    /// Leaves the parents, and adds to `unowned` those that only this node kept alive.
    fn leave_parents(&mut self, unowned: &mut Vec<Self>) {
        for Parent { node, place } in self.parents.take().into_iter().flatten().flatten() {
            let mut children = node.children.lock();
            children.try_remove(place);
            if children.is_empty() && children.capacity() > KEPT_CHILDREN {
                *children = Slab::new();
            }
            drop(children);
            unowned.extend(Arc::into_inner(node));
        }
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        let mut unowned = Vec::new();
        self.leave_parents(&mut unowned);
        while let Some(mut node) = unowned.pop() {
            node.leave_parents(&mut unowned);
        }
    }
}

impl Signal for Node {
    fn watchers(&self) -> &Watchers {
        &self.watchers
    }

    fn due(&self) -> Option<Instant> {
        if self.recorded_cause().is_some() { Some(now()) } else { self.deadline }
    }

    fn take(&self) -> Option<Instant> {
        self.cause().map(|_| now())
    }
}

impl Source<Cancelled> for Node {
    fn message(&self, _: Instant) -> Cancelled {
        self.recorded_cause().unwrap_or(Cancelled::DeadlineExceeded)
    }
}

/// Keeps a waker registered with a token.
#[derive(Debug)]
#[must_use = "the waker is forgotten when this is dropped"]
pub struct Watch {
    token: Token,
    key: Key,
}

impl Watch {
    #[inline]
    pub(super) fn is_on(&self, token: &Token) -> bool {
        Arc::ptr_eq(&self.token.0, &token.0)
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.token.0.watchers.delist(self.key);
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    #[test]
    fn dropped_children_and_scopes_leave_nothing_in_the_parent() {
        let parent = Token::new();
        let children: Vec<_> = (0..1000).map(|_| parent.child()).collect();
        parent.run(|| parent.run(|| drop(crate::cancel::current())));
        drop(children);
        assert_eq!(parent.0.children.lock().capacity(), 0);
        assert_eq!(Arc::strong_count(&parent.0), 1);
    }
}
