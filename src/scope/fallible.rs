//! A scope in which the first failure cancels the rest.

use std::{fmt, io, mem};

use greenlane_sync::raw;

use super::Scope;
use crate::cancel::{self, Token};
use crate::pool::Mark;
use crate::sync::{Mutex, Permit, Semaphore};
use crate::task;

/// As [`scope`](super::scope), for work that can fail, as Go's `errgroup`.
///
/// The first error, from a child or from `f`, [cancels](crate::cancel) `f` and every child, and is
/// returned once they have all ended. A panic cancels them too, and is then resumed.
///
/// ```
/// use std::io;
/// use std::time::Duration;
///
/// let result = greenlane::try_scope(|s| {
///     s.spawn(|| Ok(greenlane::cancel::sleep(Duration::MAX)?));
///     s.spawn(|| Err(io::Error::other("no route")));
///     Ok(())
/// });
/// assert_eq!(result.unwrap_err().to_string(), "no route");
/// ```
///
/// Children borrow by the rules of `scope`:
///
/// ```compile_fail,E0373
/// greenlane::try_scope(|s| {
///     let local = 1;
///     s.spawn(|| Err(local + 1));
///     Ok(())
/// });
/// ```
#[track_caller]
pub fn try_scope<'env, F, T, E: Send>(f: F) -> Result<T, E>
where
    F: for<'scope> FnOnce(&'scope TryScope<'scope, 'env, E>) -> Result<T, E>,
{
    run(None, f)
}

/// As [`try_scope`], with at most `limit` children running at once.
///
/// ```
/// let mut sizes = [0; 3];
/// greenlane::try_scope_with_limit(2, |s| {
///     for (text, size) in ["1", "22", "333"].iter().zip(&mut sizes) {
///         s.spawn(|| text.parse().map(|parsed| *size = parsed));
///     }
///     Ok(())
/// })?;
/// assert_eq!(sizes, [1, 22, 333]);
/// # Ok::<(), std::num::ParseIntError>(())
/// ```
///
/// # Panics
/// If `limit` is zero, and as [`scope`](super::scope).
#[track_caller]
pub fn try_scope_with_limit<'env, F, T, E: Send>(limit: usize, f: F) -> Result<T, E>
where
    F: for<'scope> FnOnce(&'scope TryScope<'scope, 'env, E>) -> Result<T, E>,
{
    assert!(limit > 0, "the limit of a scope must be at least 1");
    run(Some(Limit { slots: Semaphore::new(limit), mark: Mark::new() }), f)
}

#[track_caller]
fn run<'env, F, T, E: Send>(limit: Option<Limit>, f: F) -> Result<T, E>
where
    F: for<'scope> FnOnce(&'scope TryScope<'scope, 'env, E>) -> Result<T, E>,
{
    let (scope, owner) = Scope::open();
    let group = TryScope { scope, token: Token::new(), first_error: Mutex::new(None), limit };
    let value = group.scope.run(owner, || group.attempt(Tripwire(&group.token), || f(&group)));
    let error = group.first_error.lock().take();
    error.map_or_else(|| Ok(value.expect("no value means an error")), Err)
}

/// Spawns tasks that may borrow and may fail with an `E`. See [`try_scope`].
pub struct TryScope<'scope, 'env: 'scope, E> {
    scope: Scope<'scope, 'env>,
    token: Token,
    first_error: Mutex<Option<E>>,
    limit: Option<Limit>,
}

struct Limit {
    slots: Semaphore,
    /// On whoever holds a slot.
    mark: Mark,
}

impl Limit {
    /// Waits even if cancelled: a child that was skipped would leave no error to tell of it.
    fn acquire(&self) -> Permit<'_> {
        let wait = || cancel::shield(|| self.slots.acquire()).expect("the wait is shielded");
        self.slots.try_acquire().unwrap_or_else(wait)
    }
}

/// Cancels when dropped: after an error, in a panic, or with a child that never runs.
struct Tripwire<'a>(&'a Token);

impl Drop for Tripwire<'_> {
    fn drop(&mut self) {
        self.0.cancel();
    }
}

impl<'scope, E: Send> TryScope<'scope, '_, E> {
    /// Starts a child. It runs even after another has failed, cancelled from the start.
    ///
    /// At the scope's limit this waits for a slot. Called from a child, which could be waiting for its
    /// own slot, it returns at once and the new child waits instead.
    ///
    /// # Panics
    /// As [`spawn`](crate::spawn).
    #[track_caller]
    pub fn spawn(&'scope self, f: impl FnOnce() -> Result<(), E> + Send + 'scope) {
        task::spawned(self.launch(task::Builder::new(), true, self.slot(), f));
    }

    /// As [`spawn`](Self::spawn), with the settings of `builder`.
    ///
    /// # Errors
    /// As [`task::Builder::spawn`]. The scope is then cancelled, so return the error from it.
    pub fn spawn_with(
        &'scope self,
        builder: task::Builder,
        f: impl FnOnce() -> Result<(), E> + Send + 'scope,
    ) -> io::Result<()> {
        self.launch(builder, false, self.slot(), f)
    }

    /// As [`spawn`](Self::spawn), but at the scope's limit it hands `f` back.
    #[track_caller]
    pub fn try_spawn<F>(&'scope self, f: F) -> Result<(), F>
    where
        F: FnOnce() -> Result<(), E> + Send + 'scope,
    {
        let slot = match self.limit.as_ref().map(|limit| limit.slots.try_acquire()) {
            Some(None) => return Err(f),
            slot => slot.flatten(),
        };
        task::spawned(self.launch(task::Builder::new(), true, slot, f));
        Ok(())
    }

    /// A slot for a new child, unless there is no limit or the child must wait for one itself.
    fn slot(&self) -> Option<Permit<'_>> {
        let limit = self.limit.as_ref()?;
        let wait = || (!limit.mark.is_on_caller()).then(|| limit.acquire());
        limit.slots.try_acquire().or_else(wait)
    }

    fn launch(
        &'scope self,
        builder: task::Builder,
        wait: bool,
        slot: Option<Permit<'scope>>,
        f: impl FnOnce() -> Result<(), E> + Send + 'scope,
    ) -> io::Result<()> {
        let tripwire = Tripwire(&self.token);
        let child = move || match &self.limit {
            Some(limit) => {
                let _slot = slot.unwrap_or_else(|| limit.acquire());
                limit.mark.wear(|| self.attempt(tripwire, f))
            }
            None => self.attempt(tripwire, f),
        };
        self.scope.launch(builder, wait, child).map(drop)
    }

    /// Records an error before it cancels, so that the errors which follow from that come later.
    fn attempt<T>(&self, tripwire: Tripwire<'_>, f: impl FnOnce() -> Result<T, E>) -> Option<T> {
        match if raw::is_under(&self.token) { f() } else { self.token.run(f) } {
            Ok(value) => {
                mem::forget(tripwire);
                Some(value)
            }
            Err(error) => {
                let mut first = self.first_error.lock();
                if first.is_none() {
                    *first = Some(error);
                }
                None
            }
        }
    }
}

impl<E> fmt::Debug for TryScope<'_, '_, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TryScope").field("failed", &self.token.is_cancelled()).finish()
    }
}
