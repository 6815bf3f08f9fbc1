//! Knowing when a scope's last child has ended.
//!
//! The count of members is that of an `Arc`. A child's reference is the waker that the scheduler keeps
//! for its joiner and lets go of when the task is over. So it makes no difference whether the child ran
//! or could not start, or whether its handle is held, dropped or forgotten.

use std::sync::atomic::Ordering::Acquire;
use std::sync::atomic::fence;
use std::sync::{Arc, OnceLock, Weak};
use std::task::{Wake, Waker};

use greenlane_sched::{self as sched, Reason};

/// Notifies the owner when dropped.
#[derive(Default)]
struct Roll {
    /// Set when it begins to wait.
    owner: OnceLock<sched::Task>,
}

impl Wake for Roll {
    /// Letting go of the reference is all that a wake means.
    fn wake(self: Arc<Self>) {}
}

impl Drop for Roll {
    fn drop(&mut self) {
        if let Some(owner) = self.owner.get() {
            owner.notify();
        }
    }
}

/// Keeps a scope from ending.
pub(super) struct Member(Arc<Roll>);

impl From<Member> for Waker {
    fn from(member: Member) -> Self {
        member.0.into()
    }
}

pub(super) struct Members(Weak<Roll>);

impl Members {
    /// The first member is the scope's owner.
    pub(super) fn new() -> (Self, Member) {
        let roll = Arc::default();
        (Self(Arc::downgrade(&roll)), Member(roll))
    }

    pub(super) fn add(&self) -> Member {
        Member(self.0.upgrade().expect("only a member can reach its scope"))
    }

    /// Parks until every other member has left.
    pub(super) fn wait(&self, owner: Member) {
        if Arc::strong_count(&owner.0) > 1 {
            owner.0.owner.get_or_init(sched::current);
            drop(owner);
            while self.0.strong_count() > 0 {
                sched::park(Reason::Scope, None);
            }
        }
        // Pairs with the `Release` by which each member's `Arc` was dropped.
        fence(Acquire);
    }
}
