//! Freezing stacks in batches, and watching the regions that hold them.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::mem::{self, ManuallyDrop};
use std::sync::atomic::{AtomicUsize, Ordering::*};
use std::sync::{Arc, Mutex, MutexGuard};
use std::{io, ptr};

use greenlane_arch::StackPointer;
use memmap2::{MmapMut, MmapOptions};

use super::berth::{Berth, Frozen};
use super::server;
use super::userfault::{USERFAULT, Unavailable, Userfault};
use crate::advice::advise;
use crate::region::Region;
use crate::table::Layout;
use crate::{PAGE, Segment, lock, page_of, pointer, pool};

/// Frames longer than this would fill a segment as large as the page that they leave.
const WORTHWHILE: usize = 3 << 10;

/// How many pages are moved out before they are freed together. It also bounds how long a fault
/// on a page that is being frozen waits: about a third of a millisecond.
const BATCH: usize = 64;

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
    /// Where pages are moved to be read. All missing between batches.
    landing: MmapMut,
    /// By base.
    watched: BTreeMap<usize, Watched>,
}

/// A region whose faults go to the server.
struct Watched {
    region: Arc<Region>,
    berths: Arc<[Berth]>,
}

/// How many stacks are hibernating.
pub fn frozen() -> usize {
    FROZEN.load(Relaxed)
}

pub(super) fn count_thaw() {
    FROZEN.fetch_sub(1, Relaxed);
}

/// Hibernates the stack of each of `ends`, and returns the results in the same order. `None` is a
/// stack that was left as it was: it is pinned for I/O, or freezing it would save nothing.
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
    let mut results = Vec::with_capacity(ends.len());
    for batch in ends.chunks(BATCH) {
        let landing = freezer.landing.as_mut_ptr().expose_provenance();
        let landing = landing..landing + batch.len() * PAGE;
        for (end, to) in batch.iter().zip(landing.clone().step_by(PAGE)) {
            // SAFETY: the caller's promise.
            results.push(unsafe { freezer.freeze(end.addr(), to) });
        }
        // The server left the faults that it met on closed berths.
        let everything = freezer.watched.first_key_value().zip(freezer.watched.last_key_value());
        if let Some(((&start, _), (_, last))) = everything {
            freezer.userfault.wake(start..last.region.layout.span().end);
        }
        // SAFETY: the pages have been copied. If they are locked and stay, later moves fail.
        let _ = unsafe { advise(landing, libc::MADV_DONTNEED) };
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
        let landing = MmapOptions::new().len(BATCH * PAGE).stack().map_anon()?;
        userfault.watch(landing.as_ptr().addr()..landing.as_ptr().addr() + landing.len())?;
        server::start(userfault)?;
        Ok(Self { userfault, landing, watched: BTreeMap::new() })
    }

    /// # Safety
    /// As for [`freeze`]; and `to` is a page of the landing area.
    unsafe fn freeze(&mut self, end: usize, to: usize) -> Option<Frozen> {
        let layout = Layout::containing(end)?;
        let index = layout.index_of(end);
        let page = page_of(end);
        let limit = layout.slot(index).top().min(page + PAGE);
        if limit - end > WORTHWHILE {
            return None;
        }
        let userfault = self.userfault;
        let berth = &self.watch(layout)?.berths[index];
        berth.close(page);
        // SAFETY: the region is watched and the berth closed, so a touch waits until the page has
        // been copied to a segment or put back.
        unsafe {
            if take_page(userfault, page, to).is_ok() {
                let moved = |address: usize| pointer(to + (address - page));
                if let Some(segment) = Segment::freeze(moved(end), moved(limit)) {
                    FROZEN.fetch_add(1, Relaxed);
                    return Some(berth.settle(segment, limit));
                }
                userfault.fill(page, pointer(to));
            }
        }
        berth.reopen();
        None
    }

    fn watch(&mut self, layout: Layout) -> Option<&Watched> {
        let vacant = match self.watched.entry(layout.base) {
            Entry::Occupied(watched) => return Some(watched.into_mut()),
            Entry::Vacant(vacant) => vacant,
        };
        let berths = (0..layout.slots).map(|_| Berth::default()).collect();
        let watched = Watched { region: pool::region(layout), berths };
        // SeqCst: pairs with the server's load.
        layout.berths().store(watched.berths.as_ptr().cast_mut(), SeqCst);
        server::wait_to_leave(layout.span());
        // This splits a mapping, so it fails in a process that has none left.
        self.userfault.watch(layout.span()).ok()?;
        Some(vacant.insert(watched))
    }
}

/// Moves `page` to `to`, unless I/O has pinned it.
///
/// # Safety
/// As for [`Userfault::move_page`].
unsafe fn take_page(userfault: &Userfault, page: usize, to: usize) -> io::Result<()> {
    // SAFETY: the caller's promise. Populating a present page changes no contents.
    unsafe {
        match userfault.move_page(page, to) {
            // A page that a fork once shared is also refused, until it is written.
            Err(error) if error.raw_os_error() == Some(libc::EBUSY) => {
                advise(page..page + PAGE, libc::MADV_POPULATE_WRITE)?;
                userfault.move_page(page, to)
            }
            moved => moved,
        }
    }
}

impl Drop for Watched {
    fn drop(&mut self) {
        let layout = self.region.layout;
        // SeqCst: see `SERVING`.
        layout.berths().store(ptr::null_mut(), SeqCst);
        server::wait_to_leave(layout.span());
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
    /// Held across a fork, so that no page is in the landing area. It must have no destructor,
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
