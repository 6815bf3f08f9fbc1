//! The typed part of a task's record: its closure, and later its result.

use std::alloc::Layout;
use std::cell::UnsafeCell;
use std::io;
use std::mem::ManuallyDrop;
use std::panic::{self, AssertUnwindSafe, Location};
use std::ptr::NonNull;
use std::sync::atomic::Ordering::{AcqRel, Acquire};

use greenlane_stack::StackSize;

use super::handle::Name;
use super::header::life;
use super::{Header, JoinError, Joinable, Runnable, Task, TaskId, heap};
use crate::runtime::Runtime;
use crate::shim::{Mutex, lock};

/// How to spawn a task.
#[derive(Clone, Debug)]
pub struct Options {
    /// A name for reports.
    pub name: Option<String>,
    /// The size of a fixed stack, if not the runtime's.
    pub stack_size: Option<StackSize>,
    /// A private lane, even past the runtime's limit.
    pub private_lane: bool,
    /// A copying stack, on a shared lane.
    pub copying: bool,
    /// Where the task was spawned.
    pub site: &'static Location<'static>,
}

impl Default for Options {
    #[inline]
    #[track_caller]
    fn default() -> Self {
        let site = Location::caller();
        Self { name: None, stack_size: None, private_lane: false, copying: false, site }
    }
}

/// The operations that depend on the closure's type.
pub(super) struct Vtable {
    /// Calls the closure, or drops it and fails with the given error. Then settles the result.
    run: unsafe fn(NonNull<Header>, Option<io::Error>),
    pub(super) free: unsafe fn(NonNull<Header>),
    pub(super) result_offset: usize,
}

#[repr(C)]
pub(super) struct Record<F, T> {
    header: Header,
    body: UnsafeCell<Body<F, T>>,
}

#[repr(C)]
union Body<F, T> {
    closure: ManuallyDrop<F>,
    result: ManuallyDrop<Result<T, JoinError>>,
}

impl<F: FnOnce() -> T, T> Record<F, T> {
    const VTABLE: Vtable = Vtable {
        run: Self::run,
        free: Self::free,
        result_offset: std::mem::offset_of!(Self, body),
    };

    #[inline]
    pub(super) fn allocate(
        runtime: Option<&Runtime>,
        id: TaskId,
        options: Options,
        closure: F,
    ) -> io::Result<NonNull<Header>> {
        let Some(record) = heap::allocate(Layout::new::<Self>()) else {
            return Err(io::ErrorKind::OutOfMemory.into());
        };
        let record = record.cast::<Self>();
        let header = Header::new(&Self::VTABLE, runtime, id, &options);
        let body = UnsafeCell::new(Body { closure: ManuallyDrop::new(closure) });
        // SAFETY: the block is fresh, and has the record's layout.
        unsafe { record.write(Self { header, body }) };
        if let Some(name) = options.name {
            // SAFETY: written just above.
            unsafe { record.as_ref() }.header.extensions.insert(Name(name));
        }
        Ok(record.cast())
    }

    /// # Safety
    /// `header` starts a record of this type, which is run once.
    unsafe fn run(header: NonNull<Header>, failure: Option<io::Error>) {
        // SAFETY: the scheduler's reference keeps the record alive.
        let record = unsafe { header.cast::<Self>().as_ref() };
        let body = record.body.get();
        // The closure and the result move as little as possible: unoptimised, each move takes stack.
        // SAFETY: the closure is read once, and the body is the runner's until `STORED`.
        let attempt = panic::catch_unwind(AssertUnwindSafe(|| unsafe {
            let (closure, result) = (body.cast::<F>(), body.cast::<Result<T, JoinError>>());
            match failure {
                None => result.write(Ok(closure.read()())),
                Some(cause) => {
                    closure.drop_in_place();
                    Self::fail(body, JoinError::not_started(cause));
                }
            }
        }));
        if let Err(payload) = attempt {
            // SAFETY: as above; the closure is gone.
            unsafe { Self::fail(body, JoinError::panicked(payload)) };
        }
        // SAFETY: the result has been written.
        unsafe { Self::settle(header) }
    }

    /// # Safety
    /// `body` is empty, and the caller's.
    #[cold]
    unsafe fn fail(body: *mut Body<F, T>, error: JoinError) {
        // SAFETY: the caller's promise.
        unsafe { (*body).result = ManuallyDrop::new(Err(error)) };
    }

    /// Leaves the result to the `Joinable`, or drops it if that is gone. Apart from `run`, so that
    /// its frame is no part of a parked task.
    ///
    /// # Safety
    /// `header` starts a record of this type, whose runner has just written the result.
    #[inline(never)]
    unsafe fn settle(header: NonNull<Header>) {
        // SAFETY: the scheduler's reference keeps the record alive.
        let (record, task) = unsafe { (header.cast::<Self>().as_ref(), Task::borrow(header)) };
        let run_exit_hooks = || task.try_extension().map(ExitHooks::run);
        run_exit_hooks();
        // `STORED` releases the result to the `Joinable`; a drop of that sees it, or is seen here.
        let life = &record.header.life;
        if life.load(Acquire) & life::JOINABLE == 0
            || life.fetch_or(life::STORED, AcqRel) & life::JOINABLE == 0
        {
            let result = record.body.get().cast::<Result<T, JoinError>>();
            // SAFETY: nobody else will take the result, and each arm is its last use.
            contain(&task, || unsafe {
                match &mut *result {
                    Ok(value) => std::ptr::drop_in_place(value),
                    Err(error) => std::ptr::read(error).report(&task),
                }
            });
            // The result's destructor may have added more.
            run_exit_hooks();
        }
    }

    /// # Safety
    /// `header` starts a record of this type with no references, and nothing in its body.
    unsafe fn free(header: NonNull<Header>) {
        // SAFETY: the caller's promise; the block came from this allocator.
        unsafe {
            header.drop_in_place();
            heap::free(header.cast());
        }
    }
}

/// Runs user code whose panic has nobody to reach.
#[inline]
fn contain(task: &Task, code: impl FnOnce()) {
    if let Err(payload) = panic::catch_unwind(AssertUnwindSafe(code)) {
        let error = JoinError::panicked(payload);
        // The payload's own destructor may panic too, and so on without end.
        std::mem::forget(panic::catch_unwind(AssertUnwindSafe(|| error.report(task))));
    }
}

/// Makes the record of a task of `runtime`.
#[inline]
pub(crate) fn allocate<F: FnOnce() -> T, T>(
    runtime: &Runtime,
    options: Options,
    closure: F,
) -> io::Result<(Runnable, Joinable<T>)> {
    let id = crate::current::worker()
        .and_then(|worker| worker.with_processor(|processor| processor.ids.next()))
        .unwrap_or_else(TaskId::unique);
    let header = Record::allocate(Some(runtime), id, options, closure)?;
    // SAFETY: a new record has these two references, and its result is a `T`.
    Ok((Runnable(header), unsafe { Joinable::new(Task(header)) }))
}

impl Task {
    /// A record for the calling thread, which parks in the kernel.
    pub(crate) fn for_thread() -> Self {
        let name = std::thread::current().name().map(str::to_owned);
        let record =
            Record::allocate(None, TaskId::unique(), Options { name, ..Options::default() }, || ());
        Self(record.unwrap_or_else(|_| std::alloc::handle_alloc_error(Layout::new::<Header>())))
    }
}

impl Header {
    /// Runs the task's closure to its end; or, given a `failure`, drops it unrun. Never unwinds.
    ///
    /// # Safety
    /// The caller is the task's runner, and calls this once.
    #[inline]
    pub(crate) unsafe fn run(header: NonNull<Self>, failure: Option<io::Error>) {
        // SAFETY: the vtable is the record's own.
        unsafe { (header.as_ref().vtable.run)(header, failure) }
    }
}

#[derive(Default)]
struct ExitHooks(Mutex<Vec<fn()>>);

impl ExitHooks {
    #[cold]
    fn run(&self) {
        let next = || lock(&self.0).pop();
        while let Some(hook) = next() {
            crate::with_current(|task| contain(task, hook));
        }
    }
}

/// Calls `hook` in the current task after its closure returns, and before anyone can join it.
/// Hooks run last first, and may park. On a plain thread they never run.
pub fn at_exit(hook: fn()) {
    crate::with_current(|task| lock(&task.extension::<ExitHooks>().0).push(hook));
}
