//! Keeps a burst of spawns from outrunning hibernation.
//!
//! Freezing a stack takes longer than making one. So once the stacks that wait to be frozen hold a
//! lot of memory, a worker that needs more of them first gives the freezer a moment.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::Duration;

use greenlane_stack::hibernation::frozen;

/// Resident stacks above which workers wait. It keeps the peak of a million tasks just below Go's.
const BACKLOG: usize = 400_000;
/// About the time that a worker's batch of stacks takes to freeze.
const PAUSE: Duration = Duration::from_micros(200);
/// Other tasks wait meanwhile, so a worker goes ahead after about a millisecond.
const MOST_PAUSES: usize = 4;

/// Whether a pass has just found stacks to freeze. Like the stacks it is the whole process's, and it
/// is only a hint, so Relaxed.
static FREEZING: AtomicBool = AtomicBool::new(false);

pub(super) fn set_freezing(is_freezing: bool) {
    FREEZING.store(is_freezing, Relaxed);
}

/// Called by a worker before it takes a batch of stacks from the pool.
pub(crate) fn pace() {
    for _ in 0..MOST_PAUSES {
        if !FREEZING.load(Relaxed) {
            return;
        }
        let stacks = greenlane_stack::stats();
        if stacks.pooled > 0 || stacks.in_use.saturating_sub(frozen()) <= BACKLOG {
            return;
        }
        thread::sleep(PAUSE);
    }
}
