//! [`Task`], the counted reference that anyone may hold, and [`TaskId`].

use std::fmt;
use std::mem::ManuallyDrop;
use std::num::NonZeroU64;
use std::ops::Range;
use std::panic::{Location, RefUnwindSafe, UnwindSafe};
use std::ptr::NonNull;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::task::{RawWaker, RawWakerVTable, Waker};

use super::header::life;
use super::{Header, Runnable};
use crate::runtime::Runtime;
use crate::schedule;

/// A number that no other task or thread of the process has had, or will have.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct TaskId(NonZeroU64);

impl TaskId {
    /// The number, which is never zero.
    #[inline]
    pub fn as_u64(self) -> u64 {
        self.0.get()
    }

    /// The inverse of [`as_u64`](Self::as_u64); `None` for zero.
    #[inline]
    pub fn from_u64(number: u64) -> Option<Self> {
        NonZeroU64::new(number).map(Self)
    }

    pub(crate) fn unique() -> Self {
        TaskIds::default().next_of_block(1)
    }
}

impl fmt::Display for TaskId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A processor's supply of ids, so that spawning seldom touches the shared counter.
#[derive(Default)]
pub(crate) struct TaskIds(Range<u64>);

impl TaskIds {
    #[inline]
    pub(crate) fn next(&mut self) -> TaskId {
        self.next_of_block(256)
    }

    #[inline]
    fn next_of_block(&mut self, block: u64) -> TaskId {
        static ISSUED: AtomicU64 = AtomicU64::new(0);
        if self.0.is_empty() {
            let start = ISSUED.fetch_add(block, Relaxed);
            self.0 = start..start + block;
        }
        self.0.start += 1;
        TaskId(NonZeroU64::new(self.0.start).expect("64 bits do not run out"))
    }
}

/// The extension that holds a task's name.
pub(super) struct Name(pub(super) String);

/// A reference to a task, or to a plain thread in its role as a waiter.
#[derive(PartialEq, Eq, Hash)]
pub struct Task(pub(super) NonNull<Header>);

// SAFETY: this type reaches only the atomic and the immutable fields of the record. By the time that
// the last reference frees it, the closure and the result have been dropped.
unsafe impl Send for Task {}
// SAFETY: as for `Send`.
unsafe impl Sync for Task {}
impl UnwindSafe for Task {}
impl RefUnwindSafe for Task {}

impl Task {
    /// Views a record as a `Task` without counting a reference.
    ///
    /// # Safety
    /// The record outlives the view.
    #[inline]
    pub(crate) unsafe fn borrow(header: NonNull<Header>) -> ManuallyDrop<Self> {
        ManuallyDrop::new(Self(header))
    }

    #[inline]
    pub(crate) fn header(&self) -> &Header {
        // SAFETY: this reference keeps the record alive.
        unsafe { self.0.as_ref() }
    }

    #[inline]
    pub(crate) fn as_ptr(&self) -> NonNull<Header> {
        self.0
    }

    /// The task's runtime, or `None` for a thread.
    ///
    /// # Safety
    /// The task does not finish while the result is in use.
    #[inline]
    pub(crate) unsafe fn runtime(&self) -> Option<&Runtime> {
        // SAFETY: a runtime outlives its unfinished tasks.
        self.header().runtime.map(|runtime| unsafe { runtime.as_ref() })
    }

    /// The task's id.
    #[inline]
    pub fn id(&self) -> TaskId {
        self.header().id
    }

    /// The name that it was spawned with, if any.
    pub fn name(&self) -> Option<&str> {
        self.try_extension().map(|Name(name)| name.as_str())
    }

    /// Where it was spawned.
    pub fn spawn_site(&self) -> &'static Location<'static> {
        self.header().site
    }

    /// Ends the task's current [`park`](crate::park()), or else its next one.
    #[inline]
    pub fn notify(&self) {
        if let Some(task) = self.rouse() {
            schedule::next(task);
        }
    }

    /// Notifies, and leaves it to the caller to schedule the task.
    #[inline]
    pub(crate) fn rouse(&self) -> Option<Runnable> {
        // SAFETY: the `Rouse` is this record's.
        unsafe { Header::roused(self.0, self.header().state.notify()) }
    }

    /// Keeps a parked task still, until [`Runnable::park`]. Wake-ups are saved for then.
    pub(crate) fn hold(&self) -> Option<Runnable> {
        self.header().state.hold().then_some(Runnable(self.0))
    }

    /// A waker that calls [`notify`](Self::notify).
    #[inline]
    pub fn waker(&self) -> Waker {
        // SAFETY: the pointer is a live record's, and the functions below count references to it.
        unsafe { Waker::from_raw(clone_waker(self.0.as_ptr().cast())) }
    }

    /// The inverse of [`waker`](Self::waker). Any other waker is handed back.
    #[inline]
    pub(crate) fn from_waker(waker: Waker) -> Result<Self, Waker> {
        if !std::ptr::eq(waker.vtable(), &WAKER) {
            return Err(waker);
        }
        // SAFETY: the waker is one of ours, and its reference passes to the result.
        Ok(ManuallyDrop::into_inner(unsafe { task_of(ManuallyDrop::new(waker).data()) }))
    }

    /// Leaves a permit for [`take_permit`](Self::take_permit), and notifies.
    pub fn give_permit(&self) {
        self.header().life.fetch_or(life::PERMIT, Release);
        self.notify();
    }

    /// Takes the permit if there is one, acquiring what its giver released.
    pub fn take_permit(&self) -> bool {
        self.header().life.fetch_and(!life::PERMIT, Acquire) & life::PERMIT != 0
    }

    /// Makes [`cancel_requested`](crate::cancel_requested) true in the task from now on, and notifies.
    pub fn request_cancel(&self) {
        self.header().life.fetch_or(life::CANCEL, Release);
        self.notify();
    }

    /// Whether [`request_cancel`](Self::request_cancel) was called, acquiring what its caller released.
    #[inline]
    pub fn is_cancel_requested(&self) -> bool {
        self.header().life.load(Acquire) & life::CANCEL != 0
    }

    /// The task's value of type `T`, made on first use. It is dropped with the record, on any thread,
    /// and its destructor must not park.
    #[inline]
    pub fn extension<T: Default + Send + Sync + 'static>(&self) -> &T {
        self.try_extension().unwrap_or_else(|| self.header().extensions.insert(T::default()))
    }

    /// The task's value of type `T`, if one has been made.
    #[inline]
    pub fn try_extension<T: 'static>(&self) -> Option<&T> {
        self.header().extensions.get()
    }
}

static WAKER: RawWakerVTable = RawWakerVTable::new(
    clone_waker,
    // SAFETY: waking by value consumes the waker's reference.
    |data| ManuallyDrop::into_inner(unsafe { task_of(data) }).notify(),
    // SAFETY: the waker's reference outlives the call.
    |data| unsafe { task_of(data) }.notify(),
    // SAFETY: dropping consumes the waker's reference.
    |data| drop(ManuallyDrop::into_inner(unsafe { task_of(data) })),
);

/// # Safety
/// `data` is a live record.
unsafe fn task_of(data: *const ()) -> ManuallyDrop<Task> {
    // SAFETY: the caller's promise.
    unsafe { Task::borrow(NonNull::new_unchecked(data.cast_mut().cast())) }
}

/// # Safety
/// `data` is a live record.
unsafe fn clone_waker(data: *const ()) -> RawWaker {
    // SAFETY: the caller's promise.
    std::mem::forget(Task::clone(&*unsafe { task_of(data) }));
    RawWaker::new(data, &WAKER)
}

impl Clone for Task {
    #[inline]
    fn clone(&self) -> Self {
        // SAFETY: this reference keeps the record alive.
        unsafe { Header::acquire(self.0) }
    }
}

impl Drop for Task {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: gives up this reference.
        unsafe { Header::release(self.0) }
    }
}

/// `task 7`, or `task 7 "name"` with the name escaped. It neither allocates nor locks.
impl fmt::Display for Task {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_label(f, self.id(), self.name())
    }
}

pub(crate) fn write_label(
    f: &mut fmt::Formatter<'_>,
    id: TaskId,
    name: Option<&str>,
) -> fmt::Result {
    write!(f, "task {id}")?;
    name.map_or(Ok(()), |name| write!(f, " {name:?}"))
}

impl fmt::Debug for Task {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Task").field("id", &self.id()).field("name", &self.name()).finish()
    }
}
