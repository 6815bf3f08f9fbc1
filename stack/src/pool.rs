//! The process-wide pool of stacks.
//!
//! A slot is *fresh* (no guard, no memory), *in use*, or *warm* (guarded, used before, and free).
//! Warm slots are reused last in, first out. Those that nobody took between two calls of [`trim`]
//! become fresh again, and a region that is all fresh is unmapped.
//!
//! Guarding, touching and clearing slots all happen outside the lock.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use crate::advice::{advise, advise_all};
use crate::error::Cause;
use crate::region::Region;
use crate::table::{Layout, Slot};
use crate::{PAGE, Span, Stack, StackSize, guard, hibernation, lock};

static POOL: Mutex<Pool> = Mutex::new(Pool { classes: Vec::new(), trimmers: 0 });

/// With nobody to trim it, the pool keeps this much address space of each size warm: about as much
/// as glibc keeps of threads' stacks.
const KEPT_UNTRIMMED: usize = 64 << 20;

struct Pool {
    /// One for each size in use: seldom more than three.
    classes: Vec<Class>,
    trimmers: usize,
}

/// The slots of one size.
struct Class {
    size: StackSize,
    /// By base. Hibernation keeps a region mapped for as long as it watches it.
    regions: BTreeMap<usize, Arc<Region>>,
    /// The length of all the slots of all the regions.
    reserved: usize,
    /// Maximal runs of fresh slots, as start and end. No run spans two regions.
    fresh: BTreeMap<usize, usize>,
    /// The starts of the warm slots, hottest last.
    warm: Vec<usize>,
    /// The shortest that `warm` has been since the last trim.
    unused: usize,
    in_use: usize,
}

impl Pool {
    fn class(&mut self, size: StackSize) -> &mut Class {
        let index = self.classes.iter().position(|class| class.size == size).unwrap_or_else(|| {
            self.classes.push(Class::new(size));
            self.classes.len() - 1
        });
        &mut self.classes[index]
    }
}

impl Class {
    fn new(size: StackSize) -> Self {
        let (regions, fresh) = Default::default();
        Self { size, regions, reserved: 0, fresh, warm: Vec::new(), unused: 0, in_use: 0 }
    }

    /// Takes the lowest run of at most `count` fresh slots.
    fn take_fresh(&mut self, count: usize) -> Result<Span, Cause> {
        let run = match self.fresh.pop_first() {
            Some((start, end)) => start..end,
            None => {
                let region = Region::map(self.size, self.reserved)?;
                let span = region.layout.span();
                self.reserved += span.len();
                self.regions.insert(span.start, Arc::new(region));
                span
            }
        };
        let count = count.min(run.len() / self.size.stride());
        let end = run.start + count * self.size.stride();
        if end < run.end {
            self.fresh.insert(end, run.end);
        }
        self.in_use += count;
        Ok(run.start..end)
    }

    /// Lists `run` as fresh. If that frees its whole region, returns the region to be unmapped.
    fn put_fresh(&mut self, mut run: Span) -> Option<Arc<Region>> {
        if let Some(end) = self.fresh.remove(&run.end) {
            run.end = end;
        }
        if let Some((&start, &end)) = self.fresh.range(..run.start).next_back()
            && end == run.start
        {
            self.fresh.remove(&start);
            run.start = start;
        }
        if is_whole_region(&run) {
            self.reserved -= run.len();
            return self.regions.remove(&run.start);
        }
        self.fresh.insert(run.start, run.end);
        None
    }

    /// Takes the warm slots that nobody has needed since the last call.
    fn take_unused(&mut self) -> Vec<usize> {
        let kept = self.warm.split_off(self.unused);
        self.unused = kept.len();
        std::mem::replace(&mut self.warm, kept)
    }

    /// If more slots are warm than an untrimmed pool keeps, takes enough to leave half of that.
    fn take_excess(&mut self) -> Option<Vec<usize>> {
        let most = KEPT_UNTRIMMED / self.size.stride();
        (self.warm.len() > most).then(|| {
            self.unused = self.warm.len() - most / 2;
            self.take_unused()
        })
    }
}

fn is_whole_region(run: &Span) -> bool {
    Layout::containing(run.start).is_some_and(|layout| layout.span() == *run)
}

/// Hands `receive` between one and `count` stacks, hottest last.
pub(crate) fn take(
    size: StackSize,
    count: usize,
    mut receive: impl FnMut(Stack),
) -> Result<(), Cause> {
    // SAFETY: each slot passed below has just left the pool, and is guarded.
    let mut hand_over = |start| receive(unsafe { Stack::from_slot(Slot { start, size }) });
    let mut pool = lock(&POOL);
    let class = pool.class(size);
    if class.warm.is_empty() {
        let run = class.take_fresh(count)?;
        drop(pool);
        prepare(run, size)?.step_by(size.stride()).for_each(hand_over);
    } else {
        let left = class.warm.len().saturating_sub(count);
        class.in_use += class.warm.len() - left;
        class.unused = class.unused.min(left);
        class.warm.drain(left..).for_each(&mut hand_over);
    }
    Ok(())
}

/// Readies as much of a fresh run as can be guarded, and puts the rest back.
fn prepare(run: Span, size: StackSize) -> Result<Span, Cause> {
    let stride = size.stride();
    // SAFETY: the run has just left the pool.
    let guarded = unsafe { guard::install(run.clone(), stride) };
    let end = run.start + guarded.as_ref().map_or(0, |count| count * stride);
    if end < run.end {
        let mut pool = lock(&POOL);
        let class = pool.class(size);
        class.in_use -= (run.end - end) / stride;
        class.put_fresh(end..run.end);
    }
    if guarded? > 1 {
        let top_pages =
            (run.start..end).step_by(stride).map(|slot| slot + stride - PAGE..slot + stride);
        // SAFETY: this changes no contents. It only saves a fault for each stack, so it may fail.
        let _ = unsafe { advise_all(top_pages, libc::MADV_POPULATE_WRITE) };
    }
    Ok(run.start..end)
}

/// The region of a slot that is in use.
pub(crate) fn region(layout: Layout) -> Arc<Region> {
    lock(&POOL).class(layout.size).regions[&layout.base].clone()
}

/// Takes back slots that were in use.
pub(crate) fn put(slots: impl Iterator<Item = Slot>) {
    let mut pool = lock(&POOL);
    for slot in slots {
        let class = pool.class(slot.size);
        class.in_use -= 1;
        class.warm.push(slot.start);
    }
    if pool.trimmers == 0 {
        let excess = |class: &mut Class| Some((class.size, class.take_excess()?));
        let excess = pool.classes.iter_mut().filter_map(excess).collect();
        drop(pool);
        give_back(excess);
    }
}

/// A promise to call [`trim`] now and then. While there is none, the pool keeps only a few stacks.
#[derive(Debug)]
pub struct Trimmer(());

impl Trimmer {
    /// Makes the promise, until the result is dropped.
    pub fn enlist() -> Self {
        lock(&POOL).trimmers += 1;
        Self(())
    }
}

impl Drop for Trimmer {
    fn drop(&mut self) {
        lock(&POOL).trimmers -= 1;
        hibernation::sweep();
        put(std::iter::empty());
    }
}

/// Gives the system back the pooled stacks that nobody has needed since the last call, page tables
/// and all. Returns whether any are still pooled, and so whether to call again later.
pub fn trim() -> bool {
    hibernation::sweep();
    let unused: Vec<_> =
        lock(&POOL).classes.iter_mut().map(|class| (class.size, class.take_unused())).collect();
    give_back(unused);
    let mut pool = lock(&POOL);
    pool.classes.retain(|class| !class.regions.is_empty());
    pool.classes.iter().any(|class| !class.warm.is_empty())
}

/// Makes fresh the slots, of each size, that have been taken off the warm lists.
fn give_back(taken: Vec<(StackSize, Vec<usize>)>) {
    for (size, mut slots) in taken {
        slots.sort_unstable();
        for neighbours in slots.chunk_by(|low, high| low + size.stride() == *high) {
            let run = neighbours[0]..neighbours[0] + neighbours.len() * size.stride();
            if !is_whole_region(&run) {
                // SAFETY: these slots are free, and out of the pool so that nobody can take them.
                unsafe {
                    guard::remove(run.clone());
                    // Locked memory cannot be given back; the slots are as good as fresh anyway.
                    let _ = advise(run.clone(), libc::MADV_DONTNEED);
                }
            }
            let emptied = lock(&POOL).class(size).put_fresh(run);
            drop(emptied);
            guard::forget_refusal();
        }
    }
}

/// A snapshot of the process's stacks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Stacks that have been handed out, including those that processors keep at hand.
    pub in_use: usize,
    /// Free stacks that still hold memory.
    pub pooled: usize,
    /// Mappings that stacks are carved from.
    pub regions: usize,
    /// The address space of those mappings' slots.
    pub reserved_bytes: usize,
    /// Whether guards are page-table markers. If not, each costs two of the process's mappings.
    pub guard_markers: bool,
}

/// Counts the process's stacks.
pub fn stats() -> Stats {
    let pool = lock(&POOL);
    let sum = |count: fn(&Class) -> usize| pool.classes.iter().map(count).sum();
    Stats {
        in_use: sum(|class| class.in_use),
        pooled: sum(|class| class.warm.len()),
        regions: sum(|class| class.regions.len()),
        reserved_bytes: sum(|class| class.reserved),
        guard_markers: guard::uses_markers(),
    }
}
