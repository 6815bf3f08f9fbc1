//! One visit to every parked task, to cool the stacks of those that have been parked for long.
//!
//! Cooling *shrinks* a stack, giving back the pages below its frames, and in a crowd also *freezes*
//! it. The task is held meanwhile, and its `detour` then sends its next resumption through [`warm`].

use std::mem::{self, ManuallyDrop};
use std::ptr;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;

use greenlane_arch::StackPointer;
use greenlane_stack::hibernation::{self, BATCH, Frozen};
use greenlane_stack::{Segment, Stack};

use super::pace;
use crate::runtime::Runtime;
use crate::schedule;
use crate::shim::lock;
use crate::task::{Header, Runnable, Task};
use crate::time::{NEVER, Nanos, millis};

const MILLISECOND: Nanos = 1_000_000;
const SECOND: Nanos = 1000 * MILLISECOND;

/// A park is long after this: just over a second, so as to pass over tasks that tick once a second.
const LONG_PARK: Nanos = 1200 * MILLISECOND;
/// A stack is not worth cooling if its task's timer is this near.
const NEAR: Nanos = 4 * SECOND;
/// Stacks are frozen only when there are this many, which hold at least 64 MiB.
pub(super) const CROWD: usize = 1 << 14;
/// With this many, which hold at least 1 GiB, freezing must keep up with spawning.
const THRONG: usize = 1 << 18;
const LONG_PARK_IN_THRONG: Nanos = 100 * MILLISECOND;
const NEAR_IN_THRONG: Nanos = SECOND;
/// A task that is woken within this many seconds of parking was not worth cooling.
const SOON: u8 = 60;
/// A visit that cools this many takes long enough, about 20 ms, for as many more to ripen in a burst.
const BUSY: usize = 4096;

/// How cold a task's stack is, in rising order. Both fields are written by the holder of the task's
/// `Runnable`, and Relaxed because anyone else reads them only as a hint.
#[derive(Default)]
pub(crate) struct Chill {
    stage: AtomicU8,
    /// How many seconds it must stay parked, if it has been woken soon after being cooled.
    patience: AtomicU8,
}

const WARM: u8 = 0;
const SHRUNK: u8 = 1;
/// Shrunk, and freezing it failed or would have saved nothing.
const UNFROZEN: u8 = 2;
const FROZEN: u8 = 3;

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Pass {
    freezes: bool,
    age: Nanos,
    near: Nanos,
}

pub(super) struct Report {
    pub(super) cooled: usize,
    /// When the first task that was passed over will have been parked for long enough.
    pub(super) ripe_at: Nanos,
}

impl Pass {
    /// The pass that suits a runtime with `listed` tasks.
    pub(super) fn plan(runtime: &Runtime, listed: usize) -> Self {
        // Copying tasks are listed too, but have no stack of their own.
        let stacks =
            if listed < CROWD { listed } else { listed.min(greenlane_stack::stats().in_use) };
        let freezes = runtime.hibernation && stacks >= CROWD && hibernation::available().is_ok();
        // Tasks that have yet to start foretell a throng, and freezing needs the head start.
        let coming = runtime.task_count().saturating_sub(listed);
        match freezes && stacks + coming >= THRONG {
            true => Self { freezes, age: LONG_PARK_IN_THRONG, near: NEAR_IN_THRONG },
            false => Self { freezes, age: LONG_PARK, near: NEAR },
        }
    }

    /// How long a task must have been parked.
    pub(super) fn age(self) -> Nanos {
        self.age
    }

    /// Visits the tasks, and again at once for as long as a burst of spawns keeps it busy.
    pub(super) fn run(self, runtime: &Runtime) -> Report {
        let mut report = self.visit(runtime);
        let mut latest = report.cooled;
        while latest >= BUSY && Self::plan(runtime, listed(runtime)) == self {
            let Report { cooled, ripe_at } = self.visit(runtime);
            (latest, report) = (cooled, Report { cooled: report.cooled + cooled, ripe_at });
        }
        pace::set_freezing(false);
        runtime.lanes.shared().iter().for_each(|lane| lane.shrink_run_stack());
        report
    }

    fn visit(self, runtime: &Runtime) -> Report {
        let mut report = Report { cooled: 0, ripe_at: NEVER };
        let ripe = self.survey(runtime, &mut report);
        for tasks in ripe.chunks(BATCH).take_while(|_| !runtime.is_closing()) {
            // A dump reads held tasks too.
            let _turn = lock(&runtime.holding);
            let now = runtime.clock.now();
            let held: Vec<_> = tasks
                .iter()
                .filter_map(|(_, task)| self.hold_if_ripe(task, now, &mut report))
                .collect();
            pace::set_freezing(self.freezes);
            report.cooled += self.cool(&held);
            held.into_iter().for_each(release);
        }
        report
    }

    /// The ripe tasks, by the address of their stacks, since neighbours are cooled by one call.
    fn survey(self, runtime: &Runtime, report: &mut Report) -> Vec<(usize, Task)> {
        let mut ripe = Vec::new();
        let pages = runtime.processors().flat_map(|public| public.registry.pages());
        for page in pages.take_while(|_| !runtime.is_closing()) {
            let _turn = lock(&runtime.holding);
            let now = runtime.clock.now();
            for task in page {
                if let Some(held) = self.hold_if_ripe(&task, now, report) {
                    ripe.push((with_stack(&held, Stack::top).addr(), task));
                    release(held);
                }
            }
        }
        ripe.sort_unstable_by_key(|&(top, _)| top);
        ripe
    }

    fn hold_if_ripe(self, task: &Task, now: Nanos, report: &mut Report) -> Option<Runnable> {
        let (header, chill) = (task.header(), &task.header().context.chill);
        let goal = if self.freezes { UNFROZEN } else { SHRUNK };
        // A task whose timer is near will run, and that will bring another pass.
        if header.context.copying
            || chill.stage.load(Relaxed) >= goal
            || header.timer.fires_by(now + self.near)
        {
            return None;
        }
        let mut is_ripe = || {
            let age = self.age.max(Nanos::from(chill.patience.load(Relaxed)) * SECOND);
            let wait = age.saturating_sub(parked_for(header.since.load(Relaxed), now));
            if wait > 0 {
                report.ripe_at = report.ripe_at.min(now + wait);
            }
            wait == 0
        };
        let held = is_ripe().then(|| task.hold())??;
        // It may have run and parked again since the first look.
        if is_ripe() {
            return Some(held);
        }
        release(held);
        None
    }

    /// Returns how many are colder than they were.
    fn cool(self, held: &[Runnable]) -> usize {
        let end = |task: &Runnable| {
            // SAFETY: a held task is suspended at `saved`, having begun on its stack.
            with_stack(task, |stack| unsafe { stack.frames_end(task.context.saved.get()) })
        };
        let ends: Vec<StackPointer> = held.iter().map(end).collect();
        // SAFETY: the tasks are held and not frozen, and `warm` thaws each before it runs again.
        let frozen = self.freezes.then(|| unsafe { hibernation::freeze(&ends) }.ok()).flatten();
        let mut frozen = frozen.into_iter().flatten();
        let (mut resident, mut cooled) = (Vec::new(), 0);
        for (task, end) in held.iter().zip(ends) {
            let stage = match frozen.next() {
                Some(Some(frozen)) => {
                    // The record has no room for it; `warm` gets it back from the stack.
                    mem::forget(frozen);
                    FROZEN
                }
                Some(None) => UNFROZEN,
                None => SHRUNK,
            };
            resident.extend((stage != FROZEN).then_some(end));
            cooled += usize::from(task.context.chill.stage.swap(stage, Relaxed) < stage);
            task.context.detour.set(true);
        }
        // SAFETY: the tasks are held.
        unsafe { Stack::shrink(&resident) };
        cooled
    }
}

pub(super) fn listed(runtime: &Runtime) -> usize {
    runtime.processors().map(|public| public.registry.len()).sum()
}

fn release(task: Runnable) {
    if let Some(woken) = task.park() {
        schedule::from_outside(woken);
    }
}

/// The time since `since`, which is in wrapping milliseconds and may be a little ahead of `now`.
fn parked_for(since: u32, now: Nanos) -> Nanos {
    Nanos::try_from(millis(now).wrapping_sub(since).cast_signed()).unwrap_or(0) * MILLISECOND
}

fn with_stack<R>(task: &Header, f: impl FnOnce(&Stack) -> R) -> R {
    let stack = task.context.stack.take();
    let result = f(stack.as_ref().expect("a fixed task that has started has a stack"));
    task.context.stack.set(stack);
    result
}

/// If the task's stack is frozen: the address at which the frozen frames stop, and those frames.
///
/// # Safety
/// The caller keeps the task still, and to itself, while it uses the result.
pub(crate) unsafe fn frozen_frames(task: &Header) -> Option<(usize, &Segment)> {
    if task.context.chill.stage.load(Relaxed) != FROZEN {
        return None;
    }
    // SAFETY: `cool` forgot this stack's `Frozen`, as this does again; its segment lasts until `warm`.
    unsafe {
        let frozen = ManuallyDrop::new(with_stack(task, |stack| Frozen::reclaim(stack)));
        frozen.frames().map(|(limit, segment)| (limit, &*ptr::from_ref(segment)))
    }
}

/// Called in the worker's own context before it resumes a task whose `detour` was set.
pub(crate) fn warm(task: &Runnable) {
    let chill = &task.context.chill;
    let stage = chill.stage.load(Relaxed);
    if stage == WARM {
        return;
    }
    chill.stage.store(WARM, Relaxed);
    if stage == FROZEN {
        // SAFETY: `cool` forgot this stack's `Frozen`, and the stage says so only once.
        with_stack(task, |stack| unsafe { Frozen::reclaim(stack) }).thaw();
    }
    // A task that keeps being woken must next stay parked for about twice as long as this time.
    let seconds = parked_for(task.since.load(Relaxed), task.runtime().clock.now()) / SECOND;
    let soon = u8::try_from(seconds).ok().filter(|&seconds| seconds < SOON);
    chill.patience.store(soon.map_or(0, |seconds| 2 * (seconds + 1)), Relaxed);
}
