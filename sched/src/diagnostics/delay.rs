//! Sampling how long runnable tasks wait.
//!
//! A clock read at every wake would cost more than the switch. So once a millisecond a worker marks
//! the task that was queued last, and sets its `detour`, which makes it start or resume by way of
//! [`Worker::dispatch`](crate::worker::Worker). One task is marked at a time.

use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicU32, AtomicU64};
use std::time::Duration;

use crate::processor::{Counter, Processor};
use crate::runtime::Runtime;
use crate::task::{Header, Runnable};
use crate::time::Nanos;

/// Bucket `n` counts the delays under 2ⁿ ns that no earlier one does. The last also takes everything
/// from 4.6 minutes on.
const BUCKETS: usize = 40;

/// How many milliseconds one processor's idea of the time may lag another's: a few monitor ticks.
const SKEW: u32 = 8;

/// Marks no task, and keeps others from marking one.
const CHOOSING: *mut Header = ptr::dangling_mut();

pub(crate) struct DelaySampler {
    /// Null between samples. Whoever takes it from null acquires the other fields, which pass with the
    /// marked task, and are released when it is cleared.
    marked: AtomicPtr<Header>,
    marked_at: AtomicU64,
    /// The millisecond in which the last sample began.
    millis: AtomicU32,
    total: Counter,
    buckets: [Counter; BUCKETS],
}

impl Default for DelaySampler {
    fn default() -> Self {
        Self {
            marked: AtomicPtr::default(),
            marked_at: AtomicU64::default(),
            millis: AtomicU32::default(),
            total: Counter::default(),
            buckets: std::array::from_fn(|_| Counter::default()),
        }
    }
}

impl DelaySampler {
    /// Called as `processor` takes up `task` in the worker's own context.
    #[inline]
    pub(crate) fn observe(&self, runtime: &Runtime, processor: &mut Processor, task: &Runnable) {
        let (marked, millis) =
            (self.marked.load(Relaxed), processor.public.pulse.millis.load(Relaxed));
        if marked.is_null() && self.millis.load(Relaxed).wrapping_sub(millis) > SKEW {
            self.begin(runtime, processor, millis);
        } else if marked == task.header().as_ptr() {
            self.record(runtime.clock.now().saturating_sub(self.marked_at.load(Relaxed)));
        }
    }

    #[cold]
    fn begin(&self, runtime: &Runtime, processor: &mut Processor, millis: u32) {
        if self.marked.compare_exchange(ptr::null_mut(), CHOOSING, Acquire, Relaxed).is_err() {
            return;
        }
        self.millis.store(millis, Relaxed);
        let mark = |task: &Runnable| {
            task.context.detour.set(true);
            self.marked_at.store(runtime.clock.now(), Relaxed);
            self.marked.store(task.header().as_ptr(), Relaxed);
        };
        for queue in [&*runtime.global, &*processor.public.backlog] {
            if queue.len() > 0 && queue.edit(|tasks| tasks.back().map(mark)).is_some() {
                return;
            }
        }
        let Some(task) = processor.queue.pop_back() else { return self.record(0) };
        mark(&task);
        processor.queue.fill(std::iter::once(task));
        // A searcher may have found the queue empty meanwhile.
        runtime.wake_worker();
    }

    #[cold]
    fn record(&self, delay: Nanos) {
        let bucket = (Nanos::BITS - delay.leading_zeros()) as usize;
        self.buckets[bucket.min(BUCKETS - 1)].add(1);
        self.total.add(delay);
        self.marked.store(ptr::null_mut(), Release);
    }

    pub(crate) fn read(&self) -> SchedulingDelay {
        SchedulingDelay {
            total: self.total.get(),
            buckets: self.buckets.each_ref().map(Counter::get),
        }
    }
}

/// How long tasks have waited in run queues.
///
/// About once a millisecond while tasks run, the task at the back of a run queue is timed until a
/// processor takes it up. If none is queued, the sample is zero.
#[derive(Clone, PartialEq, Eq)]
pub struct SchedulingDelay {
    total: Nanos,
    buckets: [u64; BUCKETS],
}

impl SchedulingDelay {
    /// How many samples there are.
    pub fn samples(&self) -> u64 {
        self.buckets.iter().sum()
    }

    /// Their sum.
    pub fn total(&self) -> Duration {
        Duration::from_nanos(self.total)
    }

    /// Their mean, or zero if there are none.
    pub fn mean(&self) -> Duration {
        Duration::from_nanos(self.total.checked_div(self.samples()).unwrap_or(0))
    }

    /// A delay that the given `fraction` of the samples did not exceed, such as 0.99. It overstates by
    /// less than a factor of two.
    ///
    /// # Panics
    /// Unless `fraction` is from 0 to 1.
    #[track_caller]
    pub fn quantile(&self, fraction: f64) -> Duration {
        assert!((0.0..=1.0).contains(&fraction), "a quantile is from 0 to 1, not {fraction}");
        let (rank, mut seen) = (((self.samples() as f64 * fraction).ceil() as u64).max(1), 0);
        let bucket = self.buckets.iter().position(|count| {
            seen += count;
            seen >= rank
        });
        Duration::from_nanos((1 << bucket.unwrap_or(0)) - 1)
    }

    /// The samples taken since an `earlier` reading of the same runtime.
    pub fn since(&self, earlier: &Self) -> Self {
        let count = |bucket: usize| self.buckets[bucket].saturating_sub(earlier.buckets[bucket]);
        Self {
            total: self.total.saturating_sub(earlier.total),
            buckets: std::array::from_fn(count),
        }
    }
}

impl std::fmt::Debug for SchedulingDelay {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let mut fields = f.debug_struct("SchedulingDelay");
        fields.field("samples", &self.samples()).field("mean", &self.mean());
        fields.field("p99", &self.quantile(0.99)).finish()
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    #[test]
    fn a_quantile_bounds_its_share_of_the_samples_within_a_factor_of_two() {
        let (sampler, mut random) = (DelaySampler::default(), fastrand::Rng::with_seed(6));
        assert_eq!(sampler.read().quantile(0.5), Duration::ZERO);
        sampler.record(1 << 35);
        let earlier = sampler.read();
        let mut delays: Vec<_> =
            (0..1000).map(|_| random.u64(..1 << 30) >> random.u32(..32)).collect();
        delays.iter().for_each(|&delay| sampler.record(delay));
        delays.sort_unstable();
        let recent = sampler.read().since(&earlier);
        assert_eq!(recent.mean().as_nanos(), u128::from(delays.iter().sum::<u64>() / 1000));
        for (fraction, rank) in [(0.0, 0), (0.5, 499), (0.75, 749), (1.0, 999)] {
            let bound = recent.quantile(fraction).as_nanos() as u64;
            assert!((delays[rank]..=2 * delays[rank]).contains(&bound), "{fraction}: {bound}");
        }
    }
}
