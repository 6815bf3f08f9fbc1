//! Freezing stacks in batches, and watching the regions that hold them.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::mem::{self, ManuallyDrop};
use std::sync::atomic::{AtomicUsize, Ordering::*};
use std::sync::{Arc, Mutex, MutexGuard};
use std::{io, ptr};

use greenlane_arch::StackPointer;

use super::berth::{Berth, Frozen};
use super::holders::{self, Holders};
use super::server;
use super::userfault::{USERFAULT, Unavailable, Userfault};
use crate::advice::advise_all;
use crate::region::Region;
use crate::table::Layout;
use crate::{PAGE, Segment, Span, lock, page_of, pointer, pool};

/// Frames longer than this would fill a segment as large as the page that they leave.
const WORTHWHILE: usize = 3 << 10;

/// Stacks that are frozen together. It bounds how long a write to one of them waits: under a millisecond.
pub const BATCH: usize = 128;

/// Pages this close are migrated by one call, with those between them. A call costs as much as
/// six pages, and briefly involves every CPU, so sixteen default stacks are worth spanning.
const NEARBY: usize = 4 << 20;

static STATE: Mutex<State> = Mutex::new(State::Idle);

/// A statistic, so Relaxed.
static FROZEN: AtomicUsize = AtomicUsize::new(0);

enum State {
    Idle,
    Running(Freezer),
    Forked,
}

struct Freezer {
    userfault: &'static Userfault,
    holders: Holders,
    /// By base.
    watched: BTreeMap<usize, Watched>,
}

/// A region whose faults go to the server.
struct Watched {
    region: Arc<Region>,
    berths: Arc<[Berth]>,
}

/// A stack that is worth freezing.
struct Candidate {
    /// Its place among the results.
    place: usize,
    layout: Layout,
    index: usize,
    /// The part of its frames that is in `page`.
    frames: Span,
    page: usize,
}

impl Candidate {
    fn new((place, end): (usize, &StackPointer)) -> Option<Self> {
        let (end, page) = (end.addr(), page_of(end.addr()));
        let layout = Layout::containing(end)?;
        let index = layout.index_of(end);
        let frames = end..layout.slot(index).top().min(page + PAGE);
        (frames.len() <= WORTHWHILE).then_some(Self { place, layout, index, frames, page })
    }

    fn is_near(&self, next: &Self) -> bool {
        self.layout == next.layout && next.page - self.page <= NEARBY
    }
}

/// The pages of `stacks`, joined wherever there is only a guard and dead pages between them.
fn runs<'a>(stacks: impl IntoIterator<Item = &'a Candidate>) -> Vec<Span> {
    let mut runs = Vec::<Span>::new();
    for Candidate { layout, index, page, .. } in stacks {
        let slot = layout.slot(*index);
        match runs.last_mut() {
            Some(run) if run.end == slot.start => run.end = page + PAGE,
            _ => runs.push(slot.bottom()..page + PAGE),
        }
    }
    runs
}

/// How many stacks are hibernating.
pub fn frozen() -> usize {
    FROZEN.load(Relaxed)
}

pub(super) fn count_thaw() {
    FROZEN.fetch_sub(1, Relaxed);
}

/// Hibernates the stack of each of `ends`, and returns the results in the same order. `None` is a
/// stack that was left as it was: the kernel or a forked child holds its page, or freezing it would
/// save nothing. The others are [shrunk](crate::Stack::shrink) too. Neighbours cost the least.
///
/// The first call starts a thread, so it must be made under a real thread's identity.
///
/// # Errors
/// If stacks cannot hibernate in this process.
///
/// # Safety
/// Each of `ends` is the [`frames_end`](crate::Stack::frames_end) of a different stack, which is
/// not frozen already. It neither runs nor is dropped until its `Frozen` has been thawed.
pub unsafe fn freeze(ends: &[StackPointer]) -> Result<Vec<Option<Frozen>>, Unavailable> {
    let mut state = lock(&STATE);
    if let State::Idle = *state {
        *state = State::Running(Freezer::start()?);
    }
    let State::Running(freezer) = &mut *state else { return Err(Unavailable::Forked) };
    let mut results: Vec<_> = ends.iter().map(|_| None).collect();
    let mut candidates: Vec<_> = ends.iter().enumerate().filter_map(Candidate::new).collect();
    candidates.sort_unstable_by_key(|stack| stack.page);
    for batch in candidates.chunk_by(Candidate::is_near).flat_map(|near| near.chunks(BATCH)) {
        if freezer.watch(batch[0].layout).is_ok() {
            // SAFETY: the caller's promise.
            unsafe { freezer.freeze(batch, &mut results) };
        }
    }
    Ok(results)
}

impl Freezer {
    fn start() -> Result<Self, Unavailable> {
        let userfault = match USERFAULT.get() {
            Some(userfault) => super::available().map(|()| userfault)?,
            None => {
                let opened = Userfault::open()?;
                // SAFETY: the handlers may run around any fork, from now on.
                match unsafe {
                    libc::pthread_atfork(Some(before_fork), Some(in_parent), Some(in_child))
                } {
                    0 => USERFAULT.get_or_init(|| opened),
                    code => return Err(io::Error::from_raw_os_error(code).into()),
                }
            }
        };
        let holders = Holders::open()?;
        server::start(userfault)?;
        Ok(Self { userfault, holders, watched: BTreeMap::new() })
    }

    /// # Safety
    /// As for [`freeze`]; and `batch` is in one watched region, in rising order.
    unsafe fn freeze(&self, batch: &[Candidate], results: &mut [Option<Frozen>]) {
        let Watched { region, berths } = &self.watched[&batch[0].layout.base];
        batch.iter().for_each(|stack| berths[stack.index].close(stack.page));
        let protected = runs(batch);
        // A page that this fails to protect is not among the unheld.
        protected.iter().for_each(|run| _ = self.userfault.protect(run.clone()));
        let pages: Vec<_> = batch.iter().map(|stack| stack.page).collect();
        let copy = |(stack, is_unheld): (&Candidate, bool)| {
            let Span { start, end } = stack.frames;
            // SAFETY: nobody can write to an unheld page.
            is_unheld.then(|| unsafe { Segment::freeze(pointer(start), pointer(end)) })?
        };
        let segments: Vec<_> = batch.iter().zip(self.holders.none_of(&pages)).map(copy).collect();
        let copied =
            runs(batch.iter().zip(&segments).filter_map(|(it, copy)| copy.as_ref().and(Some(it))));
        // SAFETY: these pages are dead or copied, and none comes back while its berth is closed.
        let is_gone = unsafe { advise_all(copied.iter().cloned(), libc::MADV_DONTNEED) }.is_ok();
        for (stack, segment) in batch.iter().zip(segments) {
            let berth = &berths[stack.index];
            let Some(segment) = segment else {
                berth.reopen();
                continue;
            };
            FROZEN.fetch_add(1, Relaxed);
            // SAFETY: the berth is closed, and its region is watched until it is empty.
            let frozen = unsafe { berth.settle(segment, stack.frames.end) };
            // Locked memory stays. Whatever went before that was met is thawed again here.
            results[stack.place] = is_gone.then_some(frozen);
        }
        if !is_gone || copied != protected {
            protected.into_iter().for_each(|run| self.userfault.unprotect(run));
        }
        // The server left the faults that it met on closed berths.
        self.userfault.wake(region.layout.span());
    }

    fn watch(&mut self, layout: Layout) -> io::Result<()> {
        let Entry::Vacant(vacant) = self.watched.entry(layout.base) else { return Ok(()) };
        let berths = (0..layout.slots).map(|_| Berth::default()).collect();
        let watched = Watched { region: pool::region(layout), berths };
        // SeqCst: pairs with the server's load.
        layout.berths().store(watched.berths.as_ptr().cast_mut(), SeqCst);
        server::wait_to_leave(layout.span());
        // These split a mapping, so they fail in a process that has none left.
        holders::prepare(layout.span())?;
        self.userfault.watch(layout.span())?;
        vacant.insert(watched);
        Ok(())
    }
}

impl Drop for Watched {
    fn drop(&mut self) {
        let layout = self.region.layout;
        // SeqCst: see `SERVING`.
        layout.berths().store(ptr::null_mut(), SeqCst);
        server::wait_to_leave(layout.span());
        // If this fails, the region's pages keep coming from the node that touches them.
        let _ = holders::restore(layout.span());
    }
}

/// Stops watching the regions in which nothing is frozen, since a first touch there is slow.
pub(crate) fn sweep() {
    let State::Running(Freezer { userfault, watched, .. }) = &mut *lock(&STATE) else { return };
    watched.retain(|_, watched| {
        let idle = watched.berths.iter().all(Berth::is_empty);
        // SAFETY: nothing is frozen there, and the lock keeps it so.
        !(idle && unsafe { userfault.unwatch(watched.region.layout.span()) }.is_ok())
    });
}

thread_local! {
    /// Held across a fork, so that no page is half frozen. It must have no destructor,
    /// since a task may fork.
    static FORKING: Cell<Option<ManuallyDrop<MutexGuard<'static, State>>>> = const { Cell::new(None) };
}

extern "C" fn before_fork() {
    FORKING.set(Some(ManuallyDrop::new(lock(&STATE))));
}

extern "C" fn in_parent() {
    drop(FORKING.take().map(ManuallyDrop::into_inner));
}

extern "C" fn in_child() {
    let Some(mut state) = FORKING.take().map(ManuallyDrop::into_inner) else { return };
    // The descriptor acts on the parent, so it must not be used again; and tasks point at berths.
    if let State::Running(freezer) = &*ManuallyDrop::new(mem::replace(&mut *state, State::Forked)) {
        for berth in freezer.watched.values().flat_map(|watched| &*watched.berths) {
            // SAFETY: a child starts with one thread.
            unsafe { berth.restore_in_child() };
        }
    }
    FROZEN.store(0, Relaxed);
}
