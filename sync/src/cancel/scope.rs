//! The scopes that a task has entered.
//!
//! Each scope sums up all that enclosed it when it was entered, so only the innermost is ever read.
//! Scopes live in the task's record and are left by number, because a continuation may leave its
//! scopes out of order, or never.

use std::time::Instant;

use greenlane_sched::{Task, cancel_requested, with_current};

use super::token::Watch;
use super::{Cancelled, Token};
use crate::wait::{Locked, earlier, has_passed};

/// What a task keeps once it has had to do with cancellation.
#[derive(Default)]
struct Context(Locked<Scopes>);

#[derive(Default)]
struct Scopes {
    /// Innermost last, each under the number that leaves it.
    entered: Vec<(u64, Scope)>,
    next_number: u64,
    /// Stands for the task's own cancellation among the parents of the tokens from `current`.
    task_token: Option<Token>,
    task_cancelled: bool,
    /// What `heritage` last gave, until a scope is entered or left.
    heritage: Option<Token>,
    /// The token given to `inherit`, until the first wait that it must be able to end.
    unwatched: Option<Token>,
    watch: Option<Watch>,
}

#[derive(Clone, Default)]
struct Scope {
    token: Option<Token>,
    /// No later than the token's.
    deadline: Option<Instant>,
    /// Out of reach of the task's own cancellation.
    shielded: bool,
}

impl Scopes {
    /// Returns the scope's number, and a token to drop after unlocking.
    fn enter(&mut self, scope: Scope) -> (u64, Option<Token>) {
        self.next_number += 1;
        // Most tasks enter one scope, and there may be a million of them.
        if self.entered.capacity() == 0 {
            self.entered.reserve_exact(1);
        }
        self.entered.push((self.next_number, scope));
        (self.next_number, self.heritage.take())
    }

    /// Returns what to drop after unlocking.
    fn leave(&mut self, number: u64) -> (Option<Scope>, Option<Token>) {
        let position = self.entered.iter().rposition(|(entered, _)| *entered == number);
        (position.map(|position| self.entered.remove(position).1), self.heritage.take())
    }

    fn innermost(&self) -> &Scope {
        const OUTERMOST: &Scope = &Scope { token: None, deadline: None, shielded: false };
        self.entered.last().map_or(OUTERMOST, |(_, scope)| scope)
    }
}

/// How a new scope differs from the one around it.
pub(super) enum Restriction<'a> {
    Deadline(Option<Instant>),
    Token(&'a Token),
    Shield,
}

/// Leaves its scope when dropped.
pub(super) struct Entered {
    task: Task,
    number: u64,
    /// Notifies the task of a cancel, so that parking need not register with any token.
    _watch: Option<Watch>,
}

impl Entered {
    pub(super) fn new(restriction: Restriction<'_>) -> Self {
        let task = greenlane_sched::current();
        let context = &task.extension::<Context>().0;
        let mut scope = context.lock().innermost().clone();
        let mut watch = None;
        match restriction {
            Restriction::Deadline(deadline) => scope.deadline = earlier(scope.deadline, deadline),
            Restriction::Token(token) => {
                let token = match &scope.token {
                    Some(outer) => Token::below([Some(outer), Some(token)], None),
                    None => token.clone(),
                };
                scope.deadline = earlier(scope.deadline, token.deadline());
                scope.token = Some(token.clone());
                watch = Some(token.watch(&task.waker()));
            }
            Restriction::Shield => scope = Scope { shielded: true, ..Scope::default() },
        }
        let (number, _stale) = context.lock().enter(scope);
        Self { task, number, _watch: watch }
    }
}

impl Drop for Entered {
    fn drop(&mut self) {
        let _left = self.task.extension::<Context>().0.lock().leave(self.number);
    }
}

/// Brings `deadline` forward to the current scope's, or fails if that scope is cancelled.
#[inline]
pub(crate) fn bound(deadline: Option<Instant>) -> Result<Option<Instant>, Cancelled> {
    with_current(|task| match task.try_extension::<Context>() {
        Some(context) => context.bound(deadline),
        None if cancel_requested() => Err(Cancelled::Requested),
        None => Ok(deadline),
    })
}

impl Context {
    #[inline(never)]
    fn bound(&self, deadline: Option<Instant>) -> Result<Option<Instant>, Cancelled> {
        let mut scopes = self.0.lock();
        if let Some(token) = scopes.unwatched.take() {
            drop(scopes);
            let watch = token.watch(&with_current(Task::waker));
            scopes = self.0.lock();
            scopes.watch = Some(watch);
        }
        let scope = scopes.innermost();
        if let Some(cause) = scope.token.as_ref().and_then(Token::recorded_cause) {
            return Err(cause);
        }
        if !scope.shielded && (scopes.task_cancelled || cancel_requested()) {
            return Err(Cancelled::Requested);
        }
        let limit = scope.deadline;
        drop(scopes);
        if has_passed(limit) {
            Err(Cancelled::DeadlineExceeded)
        } else {
            Ok(earlier(limit, deadline))
        }
    }
}

/// The deadline of the current scope, if it has one.
pub fn deadline() -> Option<Instant> {
    with_current(|task| task.try_extension::<Context>()?.0.lock().innermost().deadline)
}

/// A new token that is cancelled when the current scope is, for another task to [run](Token::run)
/// under. Cancelling it does not cancel the caller.
///
/// ```
/// use std::time::Duration;
/// use greenlane::cancel;
///
/// let child = cancel::with_timeout(Duration::from_millis(1), || {
///     let inherited = cancel::current();
///     greenlane::spawn(move || inherited.run(|| cancel::sleep(Duration::MAX)))
/// });
/// assert!(child.join().unwrap().is_err());
/// ```
pub fn current() -> Token {
    with_current(|task| {
        let mut scopes = task.extension::<Context>().0.lock();
        let scope = scopes.innermost().clone();
        let task_token =
            (!scope.shielded).then(|| scopes.task_token.get_or_insert_default().clone());
        let task_cancelled = scopes.task_cancelled || cancel_requested();
        drop(scopes);
        let token = Token::below([task_token.as_ref(), scope.token.as_ref()], scope.deadline);
        if task_cancelled && !scope.shielded {
            token.cancel();
        }
        token
    })
}

/// As [`current`](crate::cancel::current), but one token serves every call in the same scope, so
/// nobody may cancel it.
pub fn heritage() -> Token {
    with_current(|task| {
        let context = &task.extension::<Context>().0;
        let kept = context.lock().heritage.clone();
        kept.unwrap_or_else(|| {
            let token = current();
            context.lock().heritage = Some(token.clone());
            token
        })
    })
}

/// As [`Token::run`], for a task that is in no scope. It registers with the token only if it waits.
pub fn inherit<T>(token: Token, f: impl FnOnce() -> T) -> T {
    struct Leave<'a>(&'a Context, u64);
    impl Drop for Leave<'_> {
        fn drop(&mut self) {
            let mut scopes = self.0.0.lock();
            let left = (scopes.leave(self.1), scopes.unwatched.take(), scopes.watch.take());
            drop(scopes);
            drop(left);
        }
    }
    with_current(|task| {
        let context = task.extension::<Context>();
        let scope =
            Scope { token: Some(token.clone()), deadline: token.deadline(), shielded: false };
        let mut scopes = context.0.lock();
        let (number, stale) = scopes.enter(scope);
        scopes.unwatched = Some(token);
        drop(scopes);
        drop(stale);
        let _leave = Leave(context, number);
        f()
    })
}

pub(crate) fn cancel_task(task: &Task) {
    let mut scopes = task.extension::<Context>().0.lock();
    scopes.task_cancelled = true;
    let token = scopes.task_token.clone();
    drop(scopes);
    // The tokens go first, so that the task finds them cancelled when it wakes.
    if let Some(token) = token {
        token.cancel();
    }
    task.request_cancel();
}
