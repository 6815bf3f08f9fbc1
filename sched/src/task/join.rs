//! Passing a task's result to whoever joins it.

use std::any::Any;
use std::error::Error;
use std::io::{self, Write};
use std::marker::PhantomData;
use std::ptr::NonNull;
use std::sync::atomic::Ordering::{AcqRel, Acquire};
use std::task::{Poll, Waker};
use std::{fmt, mem};

use super::header::life;
use super::{Header, Task};
use crate::park::{Reason, park};

/// The reference to a task that may take its result. Dropping it detaches the task.
pub struct Joinable<T> {
    task: Task,
    taken: bool,
    result: PhantomData<T>,
}

// SAFETY: a shared reference gives no access to the result.
unsafe impl<T: Send> Sync for Joinable<T> {}
impl<T> Unpin for Joinable<T> {}

impl<T> Joinable<T> {
    /// # Safety
    /// `task` is the reference that `JOINABLE` stands for, and the task's result is a `T`.
    #[inline]
    pub(super) unsafe fn new(task: Task) -> Self {
        Self { task, taken: false, result: PhantomData }
    }

    /// The task.
    #[inline]
    pub fn task(&self) -> &Task {
        &self.task
    }

    /// Whether [`join`](Self::join) would return at once.
    #[inline]
    pub fn is_finished(&self) -> bool {
        self.task.header().life.load(Acquire) & life::FINISHED != 0
    }

    /// Parks until the task has finished.
    #[inline]
    pub fn join(mut self) -> Result<T, JoinError> {
        if !self.is_finished() {
            wait_for(&self.task);
        }
        self.take()
    }

    /// Takes the result, or arranges for `waker` to be woken when there is one. The waker is kept until
    /// the task has finished, even if this is dropped; only another `poll` or `join` drops it sooner.
    ///
    /// # Panics
    /// If the result has been taken.
    pub fn poll(&mut self, waker: &Waker) -> Poll<Result<T, JoinError>> {
        if set_joiner(self.task.header(), waker.clone()) {
            Poll::Pending
        } else {
            self.take().into()
        }
    }

    /// Call only after seeing `STORED`, which comes before `FINISHED`.
    #[inline]
    fn take(&mut self) -> Result<T, JoinError> {
        assert!(!mem::replace(&mut self.taken, true), "the task was already joined");
        let offset = self.task.header().vtable.result_offset;
        // SAFETY: the result is stored there, and is taken once.
        unsafe { self.task.as_ptr().byte_add(offset).cast().read() }
    }
}

fn wait_for(task: &Task) {
    let joiner = crate::with_current(|current| {
        assert!(current != task, "{task} cannot join itself");
        current.waker()
    });
    let header = task.header();
    if set_joiner(header, joiner) {
        while header.life.load(Acquire) & life::FINISHED == 0 {
            park(Reason::Join, None);
        }
    }
}

/// False if the task has finished. Only the holder of the `Joinable` calls this.
fn set_joiner(header: &Header, waker: Waker) -> bool {
    let unless_finished = |change: fn(u32) -> u32| {
        let change = |life| (life & life::FINISHED == 0).then(|| change(life));
        header.life.fetch_update(AcqRel, Acquire, change).is_ok()
    };
    let is_set = header.life.load(Acquire) & life::JOINER != 0;
    if is_set && !unless_finished(|life| life & !life::JOINER) {
        return false;
    }
    // SAFETY: with `JOINER` clear, the finishing task leaves the field alone.
    let _old = unsafe { header.joiner.get().replace(Some(waker)) };
    let is_set = unless_finished(|life| life | life::JOINER);
    if !is_set {
        // SAFETY: as above.
        drop(unsafe { header.joiner.get().replace(None) });
    }
    is_set
}

impl Header {
    /// Lets `join` return, and gives the waker of whoever is waiting for that.
    ///
    /// # Safety
    /// The caller is the task's runner, and has run it.
    #[inline]
    pub(crate) unsafe fn finish(header: NonNull<Self>) -> Option<Waker> {
        // SAFETY: the scheduler's reference keeps the record alive.
        let header = unsafe { header.as_ref() };
        let mut life = header.life.load(Acquire);
        if life & life::JOINABLE != 0 {
            life = header.life.fetch_or(life::FINISHED, AcqRel);
        }
        // SAFETY: the `Joinable` is gone, or sees `FINISHED` and leaves the field alone.
        if life & life::JOINER != 0 { unsafe { (*header.joiner.get()).take() } } else { None }
    }
}

impl<T> Drop for Joinable<T> {
    #[inline]
    fn drop(&mut self) {
        // Pairs with the runner's setting of `STORED`: whichever comes second drops the result.
        let life = &self.task.header().life;
        if !self.taken
            && life.fetch_and(!life::JOINABLE, AcqRel) & life::STORED != 0
            && let Err(error) = self.take()
        {
            error.report(&self.task);
        }
    }
}

impl<T> fmt::Debug for Joinable<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.task.fmt(f)
    }
}

/// Why a task gave no result: it panicked, or there was no stack or lane to start it on.
pub struct JoinError(Box<Failure>);

enum Failure {
    Panic(Box<dyn Any + Send>),
    NotStarted(io::Error),
}

// SAFETY: through a shared reference a payload is only read as a `&str` or a `String`, both `Sync`.
unsafe impl Sync for JoinError {}

impl JoinError {
    /// The error of a task that panicked with `payload`.
    #[cold]
    pub fn panicked(payload: Box<dyn Any + Send>) -> Self {
        Self(Box::new(Failure::Panic(payload)))
    }

    #[cold]
    pub(super) fn not_started(cause: io::Error) -> Self {
        Self(Box::new(Failure::NotStarted(cause)))
    }

    /// Whether the task panicked, as opposed to never starting.
    pub fn is_panic(&self) -> bool {
        matches!(*self.0, Failure::Panic(_))
    }

    /// The panic's message, if it had one.
    pub fn panic_message(&self) -> Option<&str> {
        let Failure::Panic(payload) = &*self.0 else { return None };
        payload.downcast_ref().copied().or_else(|| payload.downcast_ref().map(String::as_str))
    }

    /// The payload, for [`std::panic::resume_unwind`]. For a task that never started, it is this
    /// error's message.
    pub fn into_panic(self) -> Box<dyn Any + Send> {
        match *self.0 {
            Failure::Panic(payload) => payload,
            Failure::NotStarted(_) => Box::new(self.to_string()),
        }
    }

    /// Prints an error that nobody will join.
    #[cold]
    pub(super) fn report(self, task: &Task) {
        let line = format!("greenlane: {task}, spawned at {}: {self}\n", task.spawn_site());
        // With stderr closed there is nowhere left to tell.
        let _ = io::stderr().write_all(line.as_bytes());
    }
}

impl fmt::Display for JoinError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&*self.0, self.panic_message()) {
            (Failure::NotStarted(cause), _) => write!(f, "the task could not start: {cause}"),
            (Failure::Panic(_), Some(message)) => write!(f, "the task panicked: {message}"),
            (Failure::Panic(_), None) => f.write_str("the task panicked"),
        }
    }
}

impl fmt::Debug for JoinError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("JoinError").field(&self.to_string()).finish()
    }
}

impl Error for JoinError {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        match &*self.0 {
            Failure::NotStarted(cause) => Some(cause),
            Failure::Panic(_) => None,
        }
    }
}
