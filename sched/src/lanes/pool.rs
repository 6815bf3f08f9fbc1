//! Which lane a starting task gets: a private one while there are any, and then a shared one.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::{Duration, Instant};
use std::{io, ptr};

use crossbeam_utils::CachePadded;

use super::{Kind, Lane};
use crate::shim::{Mutex, lock};

/// Tasks bound to one shared lane in a row. Neighbours tend to wake together, and switches among
/// them are the cheapest; a larger batch would put more of them behind one stalled lane-mate.
const BATCH: u32 = 32;
/// How long every shared lane may stay held before they count as stuck: about one monitor tick.
const CROWDED_GRACE: Duration = Duration::from_millis(2);

/// A processor's free private lanes. Others take them when they have none, which keeps the limit exact.
pub(crate) type SpareLanes = Mutex<Vec<Arc<Lane>>>;

/// The shared lane that a processor is filling.
#[derive(Default)]
pub(crate) struct Batch {
    lane: Option<Arc<Lane>>,
    left: u32,
}

impl Batch {
    /// The lane, locked, if it has room and is free or is the one that the caller `holds`.
    #[inline]
    pub(crate) fn extend(&mut self, holds: Option<&Lane>) -> Option<Arc<Lane>> {
        let lane = self.lane.as_ref().filter(|_| self.left > 0)?;
        (holds.is_some_and(|held| ptr::eq(held, &**lane)) || lane.lock.try_lock()).then(|| {
            self.left -= 1;
            lane.clone()
        })
    }

    /// Takes back the places of tasks that have ended, so that brief tasks make no new lanes.
    fn recount(&mut self) {
        // Beside its tasks, the pool and this batch refer to the lane.
        let tasks = self.lane.as_ref().map_or(0, |lane| Arc::strong_count(lane) - 2);
        self.left = self.left.max(BATCH.saturating_sub(tasks.try_into().unwrap_or(BATCH)));
    }
}

pub(crate) struct LanePool {
    private_limit: usize,
    private_made: AtomicUsize,
    /// A hint that no private lane is to be had. It is set before the last look at the spares and
    /// cleared after a return to them, so their mutexes keep it from staying wrongly set.
    exhausted: AtomicBool,
    shared_limit: usize,
    /// Apart from `exhausted`, which every start reads.
    shared: CachePadded<Mutex<SharedLanes>>,
}

#[derive(Default)]
struct SharedLanes {
    lanes: Vec<Arc<Lane>>,
    next: usize,
    crowded_since: Option<Instant>,
}

impl LanePool {
    /// Makes the first shared lane now, so that tasks can start even after threads have run out.
    pub(crate) fn new(private_limit: usize, shared_limit: usize) -> io::Result<Self> {
        let lanes = vec![Lane::new(Kind::Shared)?];
        Ok(Self {
            private_limit,
            private_made: AtomicUsize::new(0),
            exhausted: AtomicBool::new(private_limit == 0),
            shared_limit,
            shared: Mutex::new(SharedLanes { lanes, ..SharedLanes::default() }).into(),
        })
    }

    #[inline]
    pub(crate) fn is_exhausted(&self) -> bool {
        self.exhausted.load(Relaxed)
    }

    /// Has the next task look for a private lane again, in case making one has stopped failing.
    #[inline]
    pub(crate) fn reconsider(&self) {
        if self.is_exhausted() {
            self.exhausted.store(false, Relaxed);
        }
    }

    /// Finds a private lane among `spares`, or makes one.
    pub(crate) fn take_private<'a>(
        &self,
        spares: impl Iterator<Item = &'a SpareLanes> + Clone,
    ) -> Option<Arc<Lane>> {
        if self.is_exhausted() {
            return None;
        }
        let find = || spares.clone().find_map(|spares| lock(spares).pop());
        find().or_else(|| self.make_private()).or_else(|| {
            self.exhausted.store(true, Relaxed);
            find().inspect(|_| self.reconsider())
        })
    }

    fn make_private(&self) -> Option<Arc<Lane>> {
        let one_more = |made| (made < self.private_limit).then_some(made + 1);
        self.private_made.fetch_update(Relaxed, Relaxed, one_more).ok()?;
        Lane::new(Kind::Pooled).inspect_err(|_| _ = self.private_made.fetch_sub(1, Relaxed)).ok()
    }

    #[inline]
    pub(crate) fn give_back(&self, lane: Arc<Lane>, spares: &SpareLanes) {
        if lane.is_spoiled() {
            self.private_made.fetch_sub(1, Relaxed);
        } else {
            lock(spares).push(lane);
        }
        self.reconsider();
    }

    /// Locks a shared lane for a starting task. `None` means that all are busy: try again soon.
    pub(crate) fn take_shared(&self, batch: &mut Batch, procs: usize) -> Option<Arc<Lane>> {
        batch.recount();
        if let Some(lane) = batch.extend(None) {
            return Some(lane);
        }
        let mut shared = lock(&self.shared);
        let count = shared.lanes.len();
        if shared.next == count && count < self.shared_limit {
            // If this fails, the lanes that exist will do.
            shared.lanes.extend(Lane::new(Kind::Shared));
        }
        let lane = match shared.lock_next() {
            Some(lane) => lane,
            // Each processor holds one lane at most, so if many more are held, they are stuck.
            None if count > 2 * procs || shared.has_been_crowded() => {
                // With no thread to make one from, the task waits for one that exists.
                shared.lanes.push(Lane::new(Kind::Shared).ok()?);
                shared.next = shared.lanes.len() - 1;
                shared.lock_next().expect("nobody else knows the new lane")
            }
            None => return None,
        };
        *batch = Batch { lane: Some(lane.clone()), left: BATCH - 1 };
        Some(lane)
    }

    pub(crate) fn shared(&self) -> Vec<Arc<Lane>> {
        lock(&self.shared).lanes.clone()
    }

    /// How many private and shared lanes the runtime has made, not counting those asked for by name.
    pub(crate) fn counts(&self) -> (usize, usize) {
        (self.private_made.load(Relaxed), lock(&self.shared).lanes.len())
    }
}

impl SharedLanes {
    fn lock_next(&mut self) -> Option<Arc<Lane>> {
        let mut round = (self.next..self.lanes.len()).chain(0..self.next);
        let index = round.find(|&index| self.lanes[index].lock.try_lock())?;
        (self.next, self.crowded_since) = (index + 1, None);
        Some(self.lanes[index].clone())
    }

    fn has_been_crowded(&mut self) -> bool {
        self.crowded_since.get_or_insert_with(Instant::now).elapsed() > CROWDED_GRACE
    }
}
