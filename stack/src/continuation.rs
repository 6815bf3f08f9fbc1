//! One-shot coroutines, for tasks and plain threads alike.
//!
//! A [`Continuation`] runs a closure on a stack of its own. The closure can suspend itself at any
//! depth through its [`Suspender`], and values pass both ways. No scheduler is involved: it runs
//! only inside [`resume`](Continuation::resume), as part of the task or thread that called that.
//!
//! ```
//! use greenlane_stack::continuation::{Continuation, Step};
//!
//! let mut totals = Continuation::new(|suspender, first: u32| {
//!     let mut total = first;
//!     while total < 10 {
//!         total += suspender.suspend(total)?;
//!     }
//!     Some("full")
//! });
//! assert_eq!(totals.resume(3), Step::Suspended(3));
//! assert_eq!(totals.resume(4), Step::Suspended(7));
//! assert_eq!(totals.resume(5), Step::Finished(Some("full")));
//! ```

use std::any::Any;
use std::cell::{Cell, UnsafeCell};
use std::marker::PhantomData;
use std::mem::{ManuallyDrop, offset_of};
use std::panic::{self, AssertUnwindSafe};
use std::{fmt, hint, ptr, thread};

use greenlane_arch::{self as arch, STACK_ALIGN, StackPointer};
use static_assertions::{assert_not_impl_any, const_assert_eq};

use crate::ending::Listing;
pub use crate::ending::end_suspended;
use crate::stack::Link;
use crate::{Stack, StackError, StackSize};

/// A closure up to this size waits on its own stack, in the top page. A larger one is boxed.
const INLINE_CLOSURE: usize = 1024;

/// In place of a tenant: the continuation is being unwound because its thread is ending, or has been.
const ENDING: u64 = u64::MAX - 1;
const ENDED: u64 = u64::MAX;

thread_local! {
    static TENANT: Cell<u64> = const { Cell::new(0) };
}

/// Says which task now runs under this thread's identity, or with zero that none does. A continuation's
/// frames may borrow its task's own state, so it runs for that task only.
#[inline]
pub fn set_tenant(task: u64) {
    TENANT.with(|tenant| tenant.set(task));
}

#[inline]
pub(crate) fn tenant() -> u64 {
    TENANT.with(Cell::get)
}

/// What both sides of a continuation share, at the top of its stack.
///
/// Each switch carries a pointer to a value, which the other side takes at once. A null pointer
/// going in means "you are being dropped"; coming out, "I have finished".
#[repr(C)]
pub(crate) struct Header {
    /// The continuation's context while it is suspended, and null while it runs.
    saved: Cell<StackPointer>,
    /// The task that it runs for.
    tenant: Cell<u64>,
    listing: Listing,
    /// Once it has finished, its [`Outcome`].
    outcome: Cell<*mut ()>,
    /// Whether a panic is passing through its frames, so that it must not start another.
    unwinding: Cell<bool>,
    link: UnsafeCell<Link>,
}

const_assert_eq!(offset_of!(Header, link) + size_of::<Link>(), size_of::<Header>());

impl Header {
    pub(crate) fn is_suspended(&self) -> bool {
        !self.saved.get().is_null()
    }

    #[inline]
    fn parent(&self) -> *mut StackPointer {
        self.link.get().cast()
    }

    /// The thread has one panic flag for all its stacks. A panic is the continuation's own if the
    /// flag went up while it ran, and until the flag comes down.
    #[cold]
    fn track_panic(&self, was_panicking: bool) {
        self.unwinding.set(thread::panicking() && (self.unwinding.get() || !was_panicking));
    }
}

/// How a closure ended. `None` means that it was dropped before it began.
type Outcome<Return> = thread::Result<Option<Return>>;

/// The payload of the panic that unwinds a dropped continuation.
struct Dropped;

/// How a call of [`Continuation::resume`] ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Step<Yield, Return> {
    /// The closure called [`Suspender::suspend`] with this value, and can be resumed.
    Suspended(Yield),
    /// The closure returned this value.
    Finished(Return),
}

/// A closure that can suspend itself. It is resumed with an `Input`, suspends with a `Yield` and
/// finishes with a `Return`. See the [module](self) for an example.
///
/// Dropping a suspended continuation unwinds it, so that its destructors run. Its frames may borrow
/// thread-locals, so the end of its thread unwinds it too, before those are destroyed. For the same
/// reason it cannot be sent to another task or thread: one that finds it in a thread-local may not
/// resume it, and leaks it on dropping it. It may be leaked while suspended, so it cannot borrow:
///
/// ```compile_fail,E0373
/// let local = 1;
/// std::mem::forget(greenlane_stack::Continuation::<(), (), _>::new(|_, ()| local + 1));
/// ```
///
/// Like any stackful coroutine it can outlast a `scoped-tls` scope: if it suspends inside that crate's
/// `with`, it keeps the value after the value is gone. Use `ScopedValue` instead.
pub struct Continuation<Input = (), Yield = (), Return = ()> {
    /// `None` once the closure has finished.
    stack: Option<Stack>,
    values: PhantomData<*mut (Input, Yield, Return)>,
}

assert_not_impl_any!(Continuation: Send, Sync);

impl<Input: 'static, Yield: 'static, Return: 'static> Continuation<Input, Yield, Return> {
    /// Makes a continuation with a 256 KiB stack. The first [`resume`](Self::resume) calls `body`.
    ///
    /// # Panics
    /// If no stack can be had. [`with_stack_size`](Self::with_stack_size) returns that as an error.
    #[track_caller]
    pub fn new(body: impl FnOnce(&Suspender<Input, Yield>, Input) -> Return + 'static) -> Self {
        match Self::with_stack_size(StackSize::DEFAULT.bytes(), body) {
            Ok(continuation) => continuation,
            Err(error) => panic!("{error}"),
        }
    }

    /// As [`new`](Self::new), with a stack of `bytes`.
    ///
    /// # Errors
    /// If `bytes` is out of range, or the process is out of address space or of mappings.
    pub fn with_stack_size(
        bytes: usize,
        body: impl FnOnce(&Suspender<Input, Yield>, Input) -> Return + 'static,
    ) -> Result<Self, StackError> {
        let stack = Stack::new(StackSize::new(bytes)?)?;
        // SAFETY: nothing is borrowed.
        Ok(unsafe { Self::on(stack, body) })
    }
}

impl<Input, Yield, Return> Continuation<Input, Yield, Return> {
    /// # Safety
    /// The continuation finishes before anything that it borrows is gone.
    pub(crate) unsafe fn on<Body>(stack: Stack, body: Body) -> Self
    where
        Body: FnOnce(&Suspender<Input, Yield>, Input) -> Return,
    {
        if size_of::<Body>() <= INLINE_CLOSURE {
            Self::lay_out(&stack, body);
        } else {
            Self::lay_out(&stack, Box::new(body));
        }
        Self { stack: Some(stack), values: PhantomData }
    }

    /// Writes, from the top of an unused stack down: the header, `body`, and the first frame.
    fn lay_out<Body>(stack: &Stack, body: Body)
    where
        Body: FnOnce(&Suspender<Input, Yield>, Input) -> Return,
    {
        let header = header_of(stack);
        let closure = closure_below::<Body>(header);
        let top = closure.cast::<u8>().map_addr(|address| address & !(STACK_ALIGN - 1));
        // SAFETY: all three fit in the smallest stack, and nothing else is on it.
        unsafe {
            closure.write_unaligned(body);
            header.write(Header {
                saved: Cell::new(arch::prepare(top, Self::enter::<Body>, header.cast())),
                tenant: Cell::new(tenant()),
                listing: Listing::new(),
                outcome: Cell::new(ptr::null_mut()),
                unwinding: Cell::new(false),
                link: UnsafeCell::new(Link { parent: ptr::null_mut() }),
            });
        }
    }

    unsafe extern "C" fn enter<Body>(input: *mut (), header: *mut ()) -> !
    where
        Body: FnOnce(&Suspender<Input, Yield>, Input) -> Return,
    {
        // SAFETY: `lay_out` wrote the header, which a suspender wraps transparently.
        let suspender = unsafe { &*header.cast::<Suspender<Input, Yield>>() };
        let run = AssertUnwindSafe(|| {
            // SAFETY: `lay_out` wrote the closure, and this runs once.
            let body = unsafe { closure_below::<Body>(header.cast()).read_unaligned() };
            // SAFETY: the resumer gave the input up.
            (!input.is_null()).then(|| body(suspender, unsafe { input.cast::<Input>().read() }))
        });
        let mut outcome: ManuallyDrop<Outcome<Return>> =
            ManuallyDrop::new(panic::catch_unwind(run));
        suspender.header.outcome.set((&raw mut outcome).cast());
        suspender.leave(ptr::null_mut());
        unreachable!("a finished continuation is never resumed")
    }

    /// Runs the closure until it next suspends or finishes. It receives `input` as its argument the
    /// first time, and from [`Suspender::suspend`] after that.
    ///
    /// # Panics
    /// If the closure panics, has already finished, or was made by another task.
    // A call around the switch would have its return mispredicted.
    #[inline(always)]
    #[track_caller]
    pub fn resume(&mut self, input: Input) -> Step<Yield, Return> {
        // SAFETY: the header is there until `finish`.
        let header =
            unsafe { &*header_of(self.stack.as_ref().expect("the continuation has finished")) };
        assert!(
            header.tenant.get() == tenant(),
            "the continuation belongs to another task, or its thread has ended"
        );
        let mut input = ManuallyDrop::new(input);
        // SAFETY: the continuation has not finished, and `&mut self` shows that it is not running.
        if let Some(value) = unsafe { Self::run(header, (&raw mut input).cast()) } {
            header.listing.renew((header, Self::end));
            return Step::Suspended(value);
        }
        hint::cold_path();
        match self.finish() {
            Ok(value) => Step::Finished(value.expect("the closure was given an input")),
            Err(payload) => panic::resume_unwind(payload),
        }
    }

    /// Whether the closure has returned, panicked or been unwound.
    pub fn is_finished(&self) -> bool {
        // SAFETY: the header is there until `finish`.
        self.stack.as_ref().is_none_or(|stack| unsafe { &*header_of(stack) }.tenant.get() == ENDED)
    }

    /// Switches in, and returns what the closure suspends with, or `None` if it finishes.
    ///
    /// # Safety
    /// The continuation is suspended. `input` is null, or points to an `Input` that is given up.
    #[inline(always)]
    unsafe fn run(header: &Header, input: *mut ()) -> Option<Yield> {
        let was_panicking = thread::panicking();
        let saved = header.saved.replace(ptr::null_mut());
        // SAFETY: the caller's promise; the type is not `Send`, so the thread pointer is right.
        let output = unsafe { arch::switch_inline(header.parent(), saved, input) };
        if was_panicking || thread::panicking() {
            header.track_panic(was_panicking);
        }
        // SAFETY: `suspend` gave the value up.
        (!output.is_null()).then(|| unsafe { output.cast::<Yield>().read() })
    }

    /// Takes the outcome of a closure that has just finished, and releases its stack.
    fn finish(&mut self) -> Outcome<Return> {
        let stack = self.stack.take().expect("a continuation finishes once");
        // SAFETY: the closure has just finished.
        unsafe { Self::take_outcome(&*header_of(&stack)) }
    }

    /// # Safety
    /// The closure has finished, and this is the only call since.
    unsafe fn take_outcome(header: &Header) -> Outcome<Return> {
        header.listing.cancel();
        // SAFETY: `enter` left the outcome there, and gave it up.
        unsafe { header.outcome.get().cast::<Outcome<Return>>().read() }
    }

    /// Runs the closure to its end without input. Returns the last panic of a value that it yields.
    ///
    /// # Safety
    /// The continuation is suspended.
    unsafe fn unwind(header: &Header) -> Option<Box<dyn Any + Send>> {
        // The stack must outlive its frames even if dropping one of their values panics.
        let mut failure = None;
        // SAFETY: the continuation is suspended, and is so again whenever `run` returns a value.
        while let Some(value) = unsafe { Self::run(header, ptr::null_mut()) } {
            // If the closure caught the unwinding, it can be unwound again.
            header.track_panic(true);
            failure = panic::catch_unwind(AssertUnwindSafe(|| drop(value))).err().or(failure);
        }
        failure
    }

    /// Unwinds a continuation whose thread is ending. Its owner, if any, keeps the stack.
    ///
    /// # Safety
    /// It is suspended, and its header was made by this type.
    unsafe fn end(header: *const Header) {
        // SAFETY: the caller's promise. An owner that is dropped meanwhile leaks the stack.
        let header = unsafe { &*header };
        if header.tenant.replace(ENDING) != tenant() {
            eprintln!("greenlane: a thread is ending under a task's continuation; aborting");
            std::process::abort();
        }
        header.listing.cancel();
        // SAFETY: the caller's promise, and then the closure has finished.
        let left = unsafe { (Self::unwind(header), Self::take_outcome(header)) };
        header.tenant.set(ENDED);
        // The panic hook has reported any panic, and there is nobody to pass it to.
        std::mem::forget(panic::catch_unwind(AssertUnwindSafe(|| drop(left))));
    }
}

#[inline]
fn header_of(stack: &Stack) -> *mut Header {
    stack.top().cast::<Header>().wrapping_sub(1)
}

fn closure_below<Body>(header: *mut Header) -> *mut Body {
    header.cast::<Body>().wrapping_sub(1)
}

impl<Input, Yield, Return> Drop for Continuation<Input, Yield, Return> {
    fn drop(&mut self) {
        let Some(stack) = &self.stack else { return };
        // SAFETY: the header is there until `finish`.
        let header = unsafe { &*header_of(stack) };
        match header.tenant.get() {
            ENDED => return,
            other if other != tenant() => return std::mem::forget(self.stack.take()),
            _ => header.listing.cancel(),
        }
        // SAFETY: it has not finished, and `&mut self` shows that it is not running.
        let failure = unsafe { Self::unwind(header) };
        let own = self.finish().err().filter(|payload| !payload.is::<Dropped>());
        if let Some(payload) = own.or(failure)
            && !thread::panicking()
        {
            panic::resume_unwind(payload);
        }
    }
}

impl<Input, Yield, Return> fmt::Debug for Continuation<Input, Yield, Return> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Continuation").field("finished", &self.is_finished()).finish()
    }
}

/// The means by which a [`Continuation`]'s closure suspends itself.
#[repr(transparent)]
pub struct Suspender<Input = (), Yield = ()> {
    header: Header,
    values: PhantomData<*mut (Input, Yield)>,
}

assert_not_impl_any!(Suspender: Send, Sync);

impl<Input, Yield> Suspender<Input, Yield> {
    /// Hands `value` to the caller of [`Continuation::resume`], and returns the next call's input.
    ///
    /// If the continuation is dropped instead, this unwinds. Where it cannot, which is in a
    /// destructor that is running for a panic and under `panic = "abort"`, it returns `None`: no
    /// input will ever come, and the caller should finish up.
    #[inline(always)]
    pub fn suspend(&self, value: Yield) -> Option<Input> {
        let mut value = ManuallyDrop::new(value);
        let input = self.leave((&raw mut value).cast());
        if input.is_null() {
            self.unwind();
            return None;
        }
        // SAFETY: the resumer gave the input up.
        Some(unsafe { input.cast::<Input>().read() })
    }

    #[inline(always)]
    fn leave(&self, output: *mut ()) -> *mut () {
        let header = &self.header;
        // SAFETY: a suspender is lent only to the running closure, so its resumer is waiting.
        unsafe { arch::switch_inline(header.saved.as_ptr(), *header.parent(), output) }
    }

    #[cold]
    fn unwind(&self) {
        if cfg!(panic = "unwind") && !self.header.unwinding.replace(true) {
            panic::resume_unwind(Box::new(Dropped));
        }
    }
}

impl<Input, Yield> fmt::Debug for Suspender<Input, Yield> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Suspender").finish_non_exhaustive()
    }
}
