//! When an idle processor takes work from a busy one, and how much.

use std::mem;

use crate::processor::{Processor, Public};
use crate::runtime::Runtime;
use crate::time::Nanos;

/// The pause between looks at other processors. Each look costs a busy one a cache miss or two.
pub(super) const PROBE_PERIOD: Nanos = 3_000;
/// Looks before sleeping. Together they take about as long as waking a sleeper would.
pub(super) const PROBES: u32 = 8;
/// A queue up to this long is left alone while its owner is switching quickly: the owner will get to
/// it before a thief would, and tasks that talk to each other stay on one core.
const SHORT_QUEUE: usize = 8;
/// When stolen tasks keep colliding with those left behind, one core is faster than two, and a thief's
/// patience doubles up to this. It is about the time of two wake-ups.
const MOST_PATIENCE: Nanos = 128_000;
/// Collisions count against a steal if they come more often than this.
const COLLISION_PERIOD: Nanos = 20_000;
/// The most taken from a backlog at once, which keeps its lock for about 10 µs.
const MOST_FROM_BACKLOG: usize = 4096;

/// What a look at the other processors came to.
#[derive(PartialEq)]
pub(super) enum Look {
    Stole,
    /// There is work, which its owner is about to do.
    Declined,
    Nothing,
}

#[derive(Default)]
pub(super) struct Thief {
    /// Each processor's count of switches at the last look, and when that count was first seen.
    seen: Vec<(u64, Nanos)>,
    /// How long one task may keep a short queue waiting before the queue is taken.
    patience: Nanos,
    /// This processor's count of collisions when it last searched.
    collisions: u64,
    last_steal: Nanos,
    search_began: Nanos,
}

impl Thief {
    /// Judges the last steal by the work that followed it.
    pub(super) fn begin_search(&mut self, own: &Processor, now: Nanos) {
        let total = own.public.pulse.collisions.get();
        let collisions = total.saturating_sub(mem::replace(&mut self.collisions, total));
        let did_harm = collisions * COLLISION_PERIOD > now.saturating_sub(self.last_steal);
        let patience = if did_harm { self.patience * 2 } else { self.patience - self.patience / 4 };
        (self.patience, self.search_began) = (patience.clamp(PROBE_PERIOD, MOST_PATIENCE), now);
    }

    pub(super) fn steal(&mut self, runtime: &Runtime, own: &mut Processor, now: Nanos) -> Look {
        // Coming straight back would take tasks one by one from a spawner, and slow it to a crawl.
        if now.saturating_sub(self.last_steal) < PROBE_PERIOD {
            return Look::Declined;
        }
        let count = runtime.processor_count();
        self.seen.resize(count, (u64::MAX, 0));
        let (first, mut look) = (own.random.usize(..count), Look::Nothing);
        for index in (first..count).chain(0..first) {
            let victim = runtime.processor(index as u16);
            if victim.has_work() {
                look = Look::Declined;
                let stolen = self.take_from(victim, own, now);
                if stolen > 0 {
                    own.public.pulse.steals.add(stolen as u64);
                    self.last_steal = now;
                    return Look::Stole;
                }
            }
        }
        look
    }

    /// Takes half of the backlog, or half of the queue, or last of all the task in run-next.
    fn take_from(&mut self, victim: &Public, own: &mut Processor, now: Nanos) -> usize {
        let (switches, seen) =
            (victim.pulse.switches.get(), &mut self.seen[usize::from(victim.index)]);
        if seen.0 != switches {
            *seen = (switches, now);
        }
        let is_held_up = now.saturating_sub(seen.1) >= self.patience;
        let has_waited =
            now.saturating_sub(self.search_began) >= self.patience * Nanos::from(PROBES);
        let mut loot = Vec::new();
        if victim.backlog.len() > 0 {
            let half = |waiting: usize| waiting.div_ceil(2).min(MOST_FROM_BACKLOG);
            victim.backlog.edit(|tasks| loot.extend(tasks.drain(..half(tasks.len()))));
        } else if is_held_up || has_waited || victim.queue.len() > SHORT_QUEUE {
            match victim.queue.steal_half(&mut own.queue) {
                0 if is_held_up => loot.extend(victim.queue.steal_next()),
                stolen => return stolen,
            }
        }
        loot.into_iter().map(|task| own.push_last(task)).count()
    }
}
