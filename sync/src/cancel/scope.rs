//! The scopes that a task has entered.
//!
//! Each scope sums up all that enclosed it when it was entered, so only the innermost is ever read.
//! Scopes live in the task's record and are left by number, because a continuation may leave its
//! scopes out of order, or never.

use std::mem;
use std::time::Instant;

use greenlane_sched::{Task, cancel_requested, with_current};

use super::token::Watch;
use super::{Cancelled, Token};
use crate::wait::{Guard, Locked, earlier, has_passed};

/// What a task keeps once it has had to do with cancellation.
#[derive(Default)]
struct Context(Locked<Scopes>);

#[derive(Default)]
struct Scopes {
    /// Apart from the rest, so that a task that enters one scope at a time allocates no list.
    innermost: Scope,
    /// Those around it, outermost first. The scope that a task starts in is left out while it is blank.
    outer: Vec<Scope>,
    last_number: u64,
    /// Stands for the task's own cancellation among the parents of the tokens from `current`.
    task_token: Option<Token>,
    task_cancelled: bool,
    /// Notifies the task of a cancel. It is set up by the first wait under a token, and serves the rest.
    watch: Option<Watch>,
}

#[derive(Default)]
struct Scope {
    /// Zero for the scope that a task starts in.
    number: u64,
    token: Option<Token>,
    /// No later than the token's.
    deadline: Option<Instant>,
    /// Out of reach of the task's own cancellation.
    shielded: bool,
    /// What `heritage` gives in this scope, once it has been asked.
    heritage: Option<Token>,
}

impl Scopes {
    /// Whether the innermost token, if there is one, will notify the task.
    #[inline]
    fn is_watched(&self) -> bool {
        let is_watched = |token| self.watch.as_ref().is_some_and(|watch| watch.is_on(token));
        self.innermost.token.as_ref().is_none_or(is_watched)
    }
}

/// Unlocks, and returns the scope's number.
#[inline]
fn enter(mut scopes: Guard<'_, Scopes>, scope: Scope) -> u64 {
    let number = scopes.last_number + 1;
    scopes.last_number = number;
    let outer = mem::replace(&mut scopes.innermost, Scope { number, ..scope });
    if outer.number != 0 || outer.heritage.is_some() {
        scopes.outer.push(outer);
    }
    number
}

impl Context {
    fn leave(&self, number: u64) {
        let mut scopes = self.0.lock();
        let _left = if scopes.innermost.number == number {
            let outer = scopes.outer.pop().unwrap_or_default();
            Some(mem::replace(&mut scopes.innermost, outer))
        } else {
            let position = scopes.outer.iter().rposition(|scope| scope.number == number);
            position.map(|position| scopes.outer.remove(position))
        };
        let Scopes { innermost, watch, .. } = &mut *scopes;
        let is_stale =
            |watch: &mut Watch| innermost.token.as_ref().is_none_or(|it| !watch.is_on(it));
        let _stale = watch.take_if(is_stale);
        drop(scopes);
    }

    /// The deadline of the innermost scope, unless that is cancelled. If the task `will_wait`, a later
    /// cancel notifies it.
    #[inline(never)]
    fn limit(&self, will_wait: bool) -> Result<Option<Instant>, Cancelled> {
        let mut scopes = self.0.lock();
        while will_wait && !scopes.is_watched() {
            scopes = self.watch(scopes);
        }
        let scope = &scopes.innermost;
        if let Some(cause) = scope.token.as_ref().and_then(Token::recorded_cause) {
            return Err(cause);
        }
        if !scope.shielded && (scopes.task_cancelled || cancel_requested()) {
            return Err(Cancelled::Requested);
        }
        let limit = scope.deadline;
        drop(scopes);
        if has_passed(limit) { Err(Cancelled::DeadlineExceeded) } else { Ok(limit) }
    }

    #[inline(never)]
    fn watch(&self, mut scopes: Guard<'_, Scopes>) -> Guard<'_, Scopes> {
        let (token, stale) = (scopes.innermost.token.clone(), scopes.watch.take());
        drop(scopes);
        drop(stale);
        let watch = token.map(|token| token.watch(&with_current(Task::waker)));
        let mut scopes = self.0.lock();
        scopes.watch = watch;
        scopes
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
}

impl Entered {
    #[inline]
    pub(super) fn new(restriction: Restriction<'_>) -> Self {
        let task = greenlane_sched::current();
        let context = &task.extension::<Context>().0;
        let mut scopes = context.lock();
        let Scope { deadline, shielded, ref token, .. } = scopes.innermost;
        let scope = match restriction {
            Restriction::Deadline(limit) => {
                let (token, deadline) = (token.clone(), earlier(deadline, limit));
                Scope { token, deadline, shielded, ..Scope::default() }
            }
            Restriction::Token(inner) => {
                let mut joint = inner.clone();
                if let Some(outer) = token.clone() {
                    drop(scopes);
                    joint = Token::below([Some(&outer), Some(inner)], None);
                    drop(outer);
                    scopes = context.lock();
                }
                let deadline = earlier(deadline, joint.deadline());
                Scope { token: Some(joint), deadline, shielded, ..Scope::default() }
            }
            Restriction::Shield => Scope { shielded: true, ..Scope::default() },
        };
        let number = enter(scopes, scope);
        Self { task, number }
    }
}

impl Drop for Entered {
    #[inline]
    fn drop(&mut self) {
        self.task.extension::<Context>().leave(self.number);
    }
}

#[inline]
fn limit(will_wait: bool) -> Result<Option<Instant>, Cancelled> {
    with_current(|task| match task.try_extension::<Context>() {
        Some(context) => context.limit(will_wait),
        None if cancel_requested() => Err(Cancelled::Requested),
        None => Ok(None),
    })
}

/// Fails if the caller is cancelled.
#[inline]
pub fn check() -> Result<(), Cancelled> {
    limit(false).map(drop)
}

/// Readies the caller to park: brings `deadline` forward to the current scope's, and sees to it that a
/// cancel ends the park. Fails if that scope is cancelled already.
#[inline]
pub(crate) fn bound(deadline: Option<Instant>) -> Result<Option<Instant>, Cancelled> {
    limit(true).map(|limit| earlier(limit, deadline))
}

/// The deadline of the current scope, if it has one.
pub fn deadline() -> Option<Instant> {
    with_current(|task| task.try_extension::<Context>()?.0.lock().innermost.deadline)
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
        let Scope { deadline, shielded, ref token, .. } = scopes.innermost;
        let outer = token.clone();
        let task_token = (!shielded).then(|| scopes.task_token.get_or_insert_default().clone());
        let task_cancelled = scopes.task_cancelled || cancel_requested();
        drop(scopes);
        let token = Token::below([task_token.as_ref(), outer.as_ref()], deadline);
        if task_cancelled && !shielded {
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
        let kept = context.lock().innermost.heritage.clone();
        kept.unwrap_or_else(|| {
            let token = current();
            context.lock().innermost.heritage = Some(token.clone());
            token
        })
    })
}

/// As [`Token::run`], but out of reach of any enclosing scope. The caller is on its task's own stack.
#[inline]
pub fn inherit<T>(token: Token, f: impl FnOnce() -> T) -> T {
    struct Leave<'a>(&'a Context, u64);
    impl Drop for Leave<'_> {
        fn drop(&mut self) {
            self.0.leave(self.1);
        }
    }
    with_current(|task| {
        let context = task.extension::<Context>();
        let scope = Scope { deadline: token.deadline(), token: Some(token), ..Scope::default() };
        let _leave = Leave(context, enter(context.0.lock(), scope));
        f()
    })
}

/// Whether cancelling `token`, which is live, is known to cancel the current scope. [`Token::run`]
/// would then add nothing for as long as that scope lasts.
pub fn is_under(token: &Token) -> bool {
    with_current(|task| {
        let scopes = task.extension::<Context>().0.lock();
        scopes.innermost.token.as_ref().is_some_and(|own| own.is_near_below(token))
    }) && token.recorded_cause().is_none()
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
