//! The barrier.

use std::fmt;

use greenlane_sched::Reason;

use crate::primitive::const_fn;
use crate::wait::{Locked, WaitList, release_all, until_released};

/// Holds tasks back until a set number have arrived, as `std::sync::Barrier`. It can be used again.
pub struct Barrier {
    parties: usize,
    waiters: Locked<WaitList<()>>,
}

/// What [`Barrier::wait`] returns.
#[derive(Debug)]
pub struct BarrierWaitResult {
    is_leader: bool,
}

impl BarrierWaitResult {
    /// True for exactly one task of each round.
    pub fn is_leader(&self) -> bool {
        self.is_leader
    }
}

impl Barrier {
    const_fn! {
        /// A barrier for rounds of `parties` tasks.
        pub fn new(parties: usize) -> Self {
            Self { parties, waiters: Locked::new(WaitList::new()) }
        }
    }

    /// Waits until the round is complete.
    pub fn wait(&self) -> BarrierWaitResult {
        let waiters = self.waiters.lock();
        let is_leader = waiters.len() + 1 >= self.parties;
        if is_leader {
            release_all(waiters);
        } else {
            until_released(&self.waiters, waiters, |waiters| waiters, Reason::Barrier, None);
        }
        BarrierWaitResult { is_leader }
    }
}

impl fmt::Debug for Barrier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Barrier").field("parties", &self.parties).finish_non_exhaustive()
    }
}
