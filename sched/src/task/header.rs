//! The part of a task's record that does not depend on its closure.

use std::cell::{Cell, UnsafeCell};
use std::ops::Deref;
use std::panic::Location;
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU8, AtomicU32};
use std::task::Waker;

use greenlane_arch::{StackPointer, ThreadPointer};
use greenlane_stack::{Segment, Stack, StackSize};

use super::body::Vtable;
use super::extension::Extensions;
use super::state::{ParkState, Rouse};
use super::{Options, Task, TaskId};
use crate::cold::Chill;
use crate::lanes::Lane;
use crate::queue::Pointer;
use crate::runtime::{Registration, Runtime};
use crate::shim::{self, fence};
use crate::timers::TimerLink;

/// The bits of [`Header::life`]. The count of references fills the rest of the word.
pub(super) mod life {
    /// The `Joinable` exists.
    pub(crate) const JOINABLE: u32 = 1;
    /// The result is in the record, and belongs to the `Joinable`.
    pub(crate) const STORED: u32 = 1 << 1;
    /// The task no longer counts as live, and `join` may return.
    pub(crate) const FINISHED: u32 = 1 << 2;
    /// `joiner` is set. The `Joinable` may write it only while this and `FINISHED` are clear.
    pub(crate) const JOINER: u32 = 1 << 3;
    /// The token of the public `park` and `unpark`.
    pub(crate) const PERMIT: u32 = 1 << 4;
    /// Someone asked the task to stop.
    pub(crate) const CANCEL: u32 = 1 << 5;
    pub(crate) const REFERENCE: u32 = 1 << 6;
}

/// The start of a task's record. A plain thread that parks gets one too, with no runtime.
///
/// What a switch touches comes first, here and in [`Context`], so that it spans few cache lines.
#[repr(C)]
pub(crate) struct Header {
    pub(crate) state: ParkState,
    pub(super) life: shim::AtomicU32,
    /// The `Reason` of the latest park, and its time in the runtime's milliseconds. For dumps.
    pub(crate) reason: AtomicU8,
    pub(crate) since: AtomicU32,
    pub(crate) context: Context,
    /// Alive until the task finishes: a runtime stops only when it has no tasks.
    pub(super) runtime: Option<NonNull<Runtime>>,
    pub(super) vtable: &'static Vtable,
    pub(super) extensions: Extensions,
    pub(super) joiner: UnsafeCell<Option<Waker>>,
    pub(crate) id: TaskId,
    pub(crate) site: &'static Location<'static>,
    pub(crate) timer: TimerLink,
}

/// What it takes to resume a task. Only the holder of its `Runnable` touches this, except that the
/// holder of a lane's lock may move the frames of a copying task on that lane.
#[repr(C)]
pub(crate) struct Context {
    pub(crate) saved: Cell<StackPointer>,
    /// The lane's thread pointer if it is private. A switch then has no need to touch the lane.
    private_thread: Cell<Option<ThreadPointer>>,
    pub(crate) registration: Cell<Option<Registration>>,
    /// Resuming it takes work that only the scheduler's own context does.
    pub(crate) detour: Cell<bool>,
    pub(crate) copying: bool,
    /// Set when the task first runs.
    lane: UnsafeCell<Option<Arc<Lane>>>,
    pub(crate) stack: Cell<Option<Stack>>,
    /// The frames of a copying task, while another has the run stack.
    pub(crate) segment: Cell<Option<Segment>>,
    /// How much of its stack a long park has given back. Anyone may read it.
    pub(crate) chill: Chill,
    pub(crate) stack_size: StackSize,
    pub(crate) wants_private_lane: bool,
    /// It was suspended while unwinding, and left its shared lane locked.
    pub(crate) keeps_lane: Cell<bool>,
}

impl Context {
    #[inline]
    pub(crate) fn lane(&self) -> Option<&Arc<Lane>> {
        // SAFETY: `replace_lane`'s callers rule out a concurrent write.
        unsafe { (*self.lane.get()).as_ref() }
    }

    #[inline]
    pub(crate) fn private_thread(&self) -> Option<ThreadPointer> {
        self.private_thread.get()
    }

    /// Notes that the task is being suspended with its shared lane left locked.
    pub(crate) fn keep_lane(&self) {
        self.keeps_lane.set(true);
        self.detour.set(true);
    }

    /// # Safety
    /// The caller holds the task's `Runnable`, and no result of `lane` is in use.
    #[inline]
    pub(crate) unsafe fn replace_lane(&self, lane: Option<Arc<Lane>>) -> Option<Arc<Lane>> {
        self.private_thread.set(lane.as_ref().filter(|it| !it.is_shared()).map(|it| it.thread));
        // SAFETY: the caller has the field to itself.
        unsafe { self.lane.get().replace(lane) }
    }
}

impl Header {
    /// A header with a reference for the scheduler and one for a `Joinable`; or, with no `runtime`,
    /// one reference for a thread.
    #[inline]
    pub(super) fn new(
        vtable: &'static Vtable,
        runtime: Option<&Runtime>,
        id: TaskId,
        options: &Options,
    ) -> Self {
        let default_size = runtime.map_or(StackSize::DEFAULT, |runtime| runtime.stack_size);
        let stack_size = options.stack_size.unwrap_or(default_size);
        let unusual = options.copying || options.private_lane || stack_size != default_size;
        let life = runtime.map_or(life::REFERENCE, |_| (2 * life::REFERENCE) | life::JOINABLE);
        Self {
            state: ParkState::default(),
            life: shim::AtomicU32::new(life),
            context: Context {
                saved: Cell::new(ptr::null_mut()),
                lane: UnsafeCell::new(None),
                private_thread: Cell::new(None),
                registration: Cell::new(None),
                stack_size,
                copying: options.copying,
                wants_private_lane: options.private_lane,
                detour: Cell::new(unusual),
                keeps_lane: Cell::new(false),
                stack: Cell::new(None),
                segment: Cell::new(None),
                chill: Chill::default(),
            },
            runtime: runtime.map(NonNull::from),
            vtable,
            extensions: Extensions::default(),
            joiner: UnsafeCell::new(None),
            id,
            site: options.site,
            timer: TimerLink::default(),
            reason: AtomicU8::new(0),
            since: AtomicU32::new(0),
        }
    }

    /// # Safety
    /// `header` is a live record.
    #[inline]
    pub(crate) unsafe fn acquire(header: NonNull<Self>) -> Task {
        // SAFETY: the caller's promise. `Relaxed`, as in `Arc`: the caller has access already.
        let before = unsafe { header.as_ref() }.life.fetch_add(life::REFERENCE, Relaxed);
        if before > u32::MAX / 2 {
            eprintln!("greenlane: more than 33 million references to one task");
            std::process::abort();
        }
        Task(header)
    }

    /// # Safety
    /// The caller gives up one reference.
    #[inline]
    pub(super) unsafe fn release(header: NonNull<Self>) {
        // SAFETY: the reference keeps the record alive until it is given up.
        let (life, free) = unsafe { (&header.as_ref().life, header.as_ref().vtable.free) };
        // As in `Arc`, every other holder's `Release` is acquired before the record is freed.
        let is_last = |life: u32| life / life::REFERENCE == 1;
        if is_last(life.load(Relaxed)) || is_last(life.fetch_sub(life::REFERENCE, Release)) {
            fence(Acquire);
            // SAFETY: no reference is left.
            unsafe { free(header) }
        }
    }

    /// Finishes a notification or a wake, and returns the task if it needs scheduling.
    ///
    /// # Safety
    /// `rouse` came from this record's `state`. The record may be gone unless it says `Schedule`.
    #[inline]
    pub(crate) unsafe fn roused(header: NonNull<Self>, rouse: Rouse) -> Option<Runnable> {
        match rouse {
            Rouse::Schedule => return Some(Runnable(header)),
            Rouse::Thread(thread) => thread.wake(),
            Rouse::Nothing => {}
        }
        None
    }
}

/// The right to run a task. It is never dropped: a park turns it into the record's `PARKED` bit, a
/// wake turns that back, and the end of the task turns it into an ordinary reference.
#[must_use]
pub(crate) struct Runnable(pub(super) NonNull<Header>);

// SAFETY: a task that has not started holds a `Send` closure, and one that has takes its lane along.
unsafe impl Send for Runnable {}

impl Runnable {
    #[inline]
    pub(crate) fn header(&self) -> NonNull<Header> {
        self.0
    }

    /// The task's runtime. The reference must not be used once the task may have finished.
    #[inline]
    pub(crate) fn runtime<'a>(&self) -> &'a Runtime {
        // SAFETY: only spawned tasks are ever runnable, and their runtime outlives them.
        unsafe { self.runtime.unwrap_unchecked().as_ref() }
    }

    #[inline]
    pub(crate) fn belongs_to(&self, runtime: &Runtime) -> bool {
        self.runtime == Some(runtime.into())
    }

    #[inline]
    pub(crate) fn task(&self) -> Task {
        // SAFETY: the scheduler's reference keeps the record alive.
        unsafe { Header::acquire(self.0) }
    }

    /// Leaves the suspended task to its wakers, or returns it if one has come already.
    #[inline]
    pub(crate) fn park(self) -> Option<Self> {
        (!self.state.commit()).then_some(self)
    }

    /// Lets go of a task that has finished.
    #[inline]
    pub(crate) fn retire(self) {
        drop(Task(self.0));
    }
}

impl Deref for Runnable {
    type Target = Header;

    #[inline]
    fn deref(&self) -> &Header {
        // SAFETY: the scheduler's reference keeps the record alive.
        unsafe { self.0.as_ref() }
    }
}

impl Pointer for Runnable {
    #[inline]
    fn into_raw(self) -> NonNull<()> {
        self.0.cast()
    }

    #[inline]
    unsafe fn from_raw(raw: NonNull<()>) -> Self {
        Self(raw.cast())
    }
}

// A parked copying task costs its record and its frames, so the header's size is a promise.
#[cfg(not(loom))]
static_assertions::const_assert!(size_of::<Header>() <= 160);
