//! Structured concurrency: children that end before their parent goes on.

mod fallible;
mod handle;
mod inheritance;
mod members;
mod outcome;

use std::marker::PhantomData;
use std::panic::{self, AssertUnwindSafe, RefUnwindSafe};
use std::{fmt, io};

use greenlane_sched as sched;

pub use self::fallible::{TryScope, try_scope, try_scope_with_limit};
pub use self::handle::ScopedJoinHandle;
pub(crate) use self::inheritance::Inheritance;
use self::members::{Member, Members};
use self::outcome::Failures;
use crate::{runtime, task};

/// Calls `f` with a [`Scope`] whose tasks may borrow, and waits for them all, as
/// [`std::thread::scope`].
///
/// A child inherits the [cancellation](crate::cancel) and the [`ScopedValue`](crate::ScopedValue)s that
/// are in force where it is spawned. Cancelling the caller reaches the children, and never ends the
/// wait for them. By the time that this returns, their task-local values and the results that nobody
/// joined have been dropped.
///
/// ```
/// let mut numbers = [1, 2, 3, 4];
/// greenlane::scope(|s| {
///     for half in numbers.chunks_mut(2) {
///         s.spawn(|| half.reverse());
///     }
/// });
/// assert_eq!(numbers, [2, 1, 4, 3]);
/// ```
///
/// # Panics
/// Once every child has ended: with the panic of `f`, or else with that of a child that was not joined,
/// or if such a child could not start. At once if the caller has a copying stack.
///
/// # What does not compile
/// A child cannot borrow what ends before the scope does:
///
/// ```compile_fail,E0373
/// greenlane::scope(|s| {
///     let local = 1;
///     s.spawn(|| local + 1);
/// });
/// ```
///
/// What it borrows stays borrowed until then, even if its handle is forgotten:
///
/// ```compile_fail,E0506
/// let mut count = 0;
/// greenlane::scope(|s| {
///     std::mem::forget(s.spawn(|| count += 1));
///     count = 2;
/// });
/// ```
///
/// The scope and its handles cannot get out:
///
/// ```compile_fail,E0521
/// let mut escaped = None;
/// greenlane::scope(|s| escaped = Some(s.spawn(|| ())));
/// ```
///
/// ```compile_fail,E0521
/// greenlane::scope(|s| {
///     greenlane::spawn(move || drop(s.spawn(|| ())));
/// });
/// ```
///
/// Children run in parallel, so what they share must be `Sync`:
///
/// ```compile_fail,E0277
/// let count = std::cell::Cell::new(0);
/// greenlane::scope(|s| drop(s.spawn(|| count.set(1))));
/// ```
#[track_caller]
pub fn scope<'env, F, T>(f: F) -> T
where
    F: for<'scope> FnOnce(&'scope Scope<'scope, 'env>) -> T,
{
    let (scope, owner) = Scope::open();
    scope.run(owner, || f(&scope))
}

/// Spawns tasks that may borrow for `'scope`, from data that lives for `'env`. See [`scope`].
pub struct Scope<'scope, 'env: 'scope> {
    members: Members,
    failures: Failures,
    /// Invariant, or a child could be given a shorter `'scope` than is waited for.
    lifetimes: PhantomData<(&'scope mut &'scope (), &'env mut &'env ())>,
}

static_assertions::assert_impl_all!(Scope<'static, 'static>: Send, Sync);

impl RefUnwindSafe for Scope<'_, '_> {}

impl<'scope> Scope<'scope, '_> {
    /// A scope and its owner's membership. Only the body given to [`run`](Self::run) may spawn on it.
    #[track_caller]
    fn open() -> (Self, Member) {
        assert!(
            !sched::on_copying_stack(),
            "a scope lends its caller's frames to other tasks, which a copying stack cannot do"
        );
        let (members, owner) = Members::new();
        (Self { members, failures: Failures::default(), lifetimes: PhantomData }, owner)
    }

    /// Calls `body` and waits for the children. A panic is held meanwhile, because a task that parks
    /// while unwinding holds up its lane.
    #[track_caller]
    fn run<T>(&self, owner: Member, body: impl FnOnce() -> T) -> T {
        let result = panic::catch_unwind(AssertUnwindSafe(body));
        self.members.wait(owner);
        let value = result.unwrap_or_else(|payload| panic::resume_unwind(payload));
        self.failures.raise();
        value
    }

    /// Starts a child. At the runtime's `max_tasks` it waits for room.
    ///
    /// # Panics
    /// As [`spawn`](crate::spawn). [`task::Builder::spawn_scoped`] returns errors instead.
    #[track_caller]
    pub fn spawn<F, T>(&'scope self, f: F) -> ScopedJoinHandle<'scope, T>
    where
        F: FnOnce() -> T + Send + 'scope,
        T: Send + 'scope,
    {
        task::spawned(self.launch(task::Builder::new(), true, f))
    }

    fn launch<T: Send + 'scope>(
        &'scope self,
        builder: task::Builder,
        wait: bool,
        f: impl FnOnce() -> T + Send + 'scope,
    ) -> io::Result<ScopedJoinHandle<'scope, T>> {
        let member = self.members.add();
        let child = runtime::with_current(|runtime| {
            let (attempt, inheritance) = (self.failures.attempt(), Inheritance::current());
            let body = move || attempt.run(|| inheritance.run(f));
            // SAFETY: `'scope` lasts until `run` has seen every member leave, and the handle gives
            // `member` to the child, which keeps it until it has ended.
            let child = unsafe { builder.launch(runtime, wait, body) };
            child.inspect_err(|_| self.failures.claim())
        })?;
        Ok(ScopedJoinHandle::new(child, member, &self.members, &self.failures))
    }
}

impl fmt::Debug for Scope<'_, '_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scope").finish_non_exhaustive()
    }
}

impl task::Builder {
    /// As [`Scope::spawn`], with these settings.
    ///
    /// # Errors
    /// As [`spawn`](Self::spawn).
    pub fn spawn_scoped<'scope, F, T>(
        self,
        scope: &'scope Scope<'scope, '_>,
        f: F,
    ) -> io::Result<ScopedJoinHandle<'scope, T>>
    where
        F: FnOnce() -> T + Send + 'scope,
        T: Send + 'scope,
    {
        scope.launch(self, false, f)
    }
}
