//! Lanes as the scheduler sees them: who may run on one, and whose frames are on its run stack.

mod lock;
mod pool;

use std::alloc::{Layout, handle_alloc_error};
use std::cell::Cell;
use std::io;
use std::ptr::{self, NonNull};
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use greenlane_arch::ThreadPointer;
use greenlane_stack::{Segment, Stack, StackSize};

use self::lock::LaneLock;
pub(crate) use self::pool::{Batch, LanePool, SpareLanes};
use crate::task::{Header, Runnable};
use crate::time::{Nanos, nanos};

/// How long an unwinding task keeps lane-mates waiting before it assumes that it is waiting for one.
const UNWIND_GRACE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    /// Private, within the runtime's limit, and reused by it.
    Pooled,
    /// Private, for one task that asked for it.
    Extra,
    Shared,
}

/// What the panic of a task that parks does to its shared lane.
#[derive(Clone, Copy)]
enum Unwinding {
    Unhindered,
    KeepingMatesWaiting { since: Nanos },
    LetGo,
}

/// The shared lane that a task has kept while it unwinds inside `blocking`. The task cannot watch the
/// clock there, so it leaves the lock with whoever takes it first: itself on returning, or the monitor.
#[derive(Default)]
pub(crate) struct KeptLane(AtomicPtr<Lane>);

impl KeptLane {
    /// `Release`, paired with the `Acquire` in `take`, passes on what the lock guards.
    pub(crate) fn offer(&self, lane: &Lane) {
        self.0.store(ptr::from_ref(lane).cast_mut(), Release);
    }

    /// True if the caller now holds the lock of `lane`.
    pub(crate) fn take(&self, lane: &Lane) -> bool {
        self.0
            .compare_exchange(ptr::from_ref(lane).cast_mut(), ptr::null_mut(), Acquire, Relaxed)
            .is_ok()
    }

    pub(crate) fn is_on_offer(&self) -> bool {
        !self.0.load(Relaxed).is_null()
    }

    /// Lets the lane-mates run, if `lane` is on offer.
    pub(crate) fn let_go(&self, lane: &Lane) {
        if self.take(lane) {
            lane.unwinding.set(Unwinding::LetGo);
            lane.lock.unlock(crate::schedule::from_outside);
        }
    }
}

#[repr(align(64))]
pub(crate) struct Lane {
    pub(crate) thread: ThreadPointer,
    pub(crate) kind: Kind,
    /// Held while a task runs on a shared lane. It guards the two cells below.
    pub(crate) lock: LaneLock<Runnable>,
    /// The copying task whose frames are on the run stack.
    occupant: Cell<Option<NonNull<Header>>>,
    unwinding: Cell<Unwinding>,
    run_stack: OnceLock<Stack>,
    identity: Option<greenlane_lane::Lane>,
}

// SAFETY: the cells are used only by the lock's holder, and the occupant is an unfinished task.
unsafe impl Send for Lane {}
// SAFETY: as for `Send`.
unsafe impl Sync for Lane {}

impl Drop for Lane {
    fn drop(&mut self) {
        if self.is_spoiled() {
            std::mem::forget(self.identity.take());
        }
    }
}

impl Lane {
    /// Call under a real thread's own identity.
    pub(crate) fn new(kind: Kind) -> io::Result<Arc<Self>> {
        let identity = greenlane_lane::Lane::acquire()?;
        Ok(Arc::new(Self {
            thread: identity.thread_pointer(),
            kind,
            lock: LaneLock::default(),
            occupant: Cell::new(None),
            unwinding: Cell::new(Unwinding::Unhindered),
            run_stack: OnceLock::new(),
            identity: Some(identity),
        }))
    }

    #[inline]
    pub(crate) fn is_shared(&self) -> bool {
        self.kind == Kind::Shared
    }

    /// Whether the running task, about to be suspended, should leave this shared lane locked. It does
    /// so while it unwinds, so that no lane-mate sees its `panicking()`.
    ///
    /// # Safety
    /// The caller runs on this lane.
    #[inline]
    pub(crate) unsafe fn should_keep(&self, now: impl FnOnce() -> Nanos) -> bool {
        if !std::thread::panicking() {
            self.unwinding.set(Unwinding::Unhindered);
            return false;
        }
        self.keep_unless_overdue(now())
    }

    #[cold]
    fn keep_unless_overdue(&self, now: Nanos) -> bool {
        use Unwinding::*;
        self.unwinding.set(match self.unwinding.get() {
            Unhindered if self.lock.waiting() > 0 => KeepingMatesWaiting { since: now },
            KeepingMatesWaiting { since } if now.saturating_sub(since) > nanos(UNWIND_GRACE) => {
                LetGo
            }
            unchanged => unchanged,
        });
        !matches!(self.unwinding.get(), LetGo)
    }

    /// Notes that a task is ending on this lane, and returns whether the lane is spoiled: left with
    /// `panicking()` set, as by a task that abandons an unwinding continuation. Unless the flag comes
    /// down, such a lane returns to no pool.
    ///
    /// # Safety
    /// The caller runs on this lane.
    #[inline]
    pub(crate) unsafe fn note_end(&self) -> bool {
        let is_spoiled = std::thread::panicking();
        self.unwinding.set(if is_spoiled { Unwinding::LetGo } else { Unwinding::Unhindered });
        is_spoiled
    }

    /// Call only while nothing runs on the lane.
    #[inline]
    fn is_spoiled(&self) -> bool {
        matches!(self.unwinding.get(), Unwinding::LetGo)
    }

    /// Puts the frames of a copying task on the run stack, after freezing those of the last one to run
    /// there. Returns the top of the stack. Only a task that has not started can be refused.
    ///
    /// # Safety
    /// The caller holds the lock, is not on the run stack, and will run `task` on this lane.
    pub(crate) unsafe fn move_in(&self, task: &Runnable) -> io::Result<*mut u8> {
        let stack = match self.run_stack.get() {
            Some(stack) => stack,
            None => {
                let stack = Stack::new(StackSize::MAIN).map_err(Into::<io::Error>::into)?;
                self.run_stack.get_or_init(|| stack)
            }
        };
        if let Some(occupant) = self.occupant.get().filter(|&it| it != task.header()) {
            // SAFETY: an occupant is unfinished, and the lock keeps it suspended.
            let context = &unsafe { occupant.as_ref() }.context;
            // SAFETY: its frames are on this stack, and end where it says.
            match unsafe { Segment::freeze(stack.frames_end(context.saved.get()), stack.top()) } {
                Some(segment) => context.segment.set(Some(segment)),
                None if task.context.lane().is_none() => {
                    return Err(io::ErrorKind::OutOfMemory.into());
                }
                None => handle_alloc_error(Layout::new::<[u8; 2048]>()),
            }
        }
        if let Some(segment) = task.context.segment.take() {
            // SAFETY: these frames were frozen from this stack, which is now free.
            unsafe { segment.thaw(stack.top()) };
        }
        self.occupant.set(Some(task.header()));
        Ok(stack.top())
    }

    pub(crate) fn run_stack(&self) -> Option<&Stack> {
        self.run_stack.get()
    }

    /// Gives back the pages of the run stack that no frames are in, unless the lane is busy.
    pub(crate) fn shrink_run_stack(&self) {
        let Some(stack) = self.run_stack().filter(|_| self.lock.try_lock()) else { return };
        // SAFETY: the lock keeps the occupant suspended, and everyone else off the stack.
        unsafe {
            let saved = self.occupant.get().map(|occupant| occupant.as_ref().context.saved.get());
            Stack::shrink(&[saved.map_or(stack.top().sub(1), |saved| stack.frames_end(saved))]);
        }
        self.lock.unlock(crate::schedule::from_outside);
    }

    /// Forgets the frames of the copying task that is finishing.
    ///
    /// # Safety
    /// The caller is that task.
    #[inline]
    pub(crate) unsafe fn move_out(&self) {
        self.occupant.set(None);
    }
}
