//! Back-pressure. Tasks are cheap, so nothing limits how many call a database at once unless you do.
//!
//! | To | Use |
//! |---|---|
//! | Run at most N tasks at once | [`Limiter`], or [`try_scope_with_limit`](crate::try_scope_with_limit) if they borrow |
//! | Keep N workers that each own something costly | [`Pool`] |
//! | Run one at a time, while other callers skip it or share its result | [`SingleFlight`] |
//!
//! Waiting callers are the only queue, so memory stays bounded. They are served in order of arrival,
//! and may be [cancelled](crate::cancel). A job that is not run is handed back, and one that panics
//! takes no slot with it.
//!
//! ```
//! use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
//! use greenlane::pool::Limiter;
//!
//! static SENT: AtomicU32 = AtomicU32::new(0);
//!
//! let limiter = Limiter::new(10);
//! for _ in 0..1000 {
//!     limiter.spawn(|| SENT.fetch_add(1, Relaxed)).unwrap();
//! }
//! limiter.wait();
//! assert_eq!(SENT.load(Relaxed), 1000);
//! ```

mod crew;
mod error;
mod limiter;
mod mark;
mod reply;
mod resident;
mod single_flight;
mod worker;

use std::time::Instant;

pub use self::error::{ProcessError, Refusal, Rejected};
pub use self::limiter::Limiter;
pub(crate) use self::mark::{Mark, Marks};
pub use self::resident::Pool;
pub use self::single_flight::SingleFlight;

/// How long a caller will wait for a slot.
#[derive(Clone, Copy)]
enum Patience {
    None,
    Until(Instant),
    Endless,
}

impl Patience {
    fn lasting(timeout: std::time::Duration) -> Self {
        greenlane_sched::deadline_after(timeout).map_or(Self::Endless, Self::Until)
    }

    /// The deadline of a wait for the slots that `mark` stands for, or why there must be no wait.
    fn deadline(self, mark: Mark) -> Result<Option<Instant>, Refusal> {
        match self {
            Self::None => Err(Refusal::Full),
            Self::Until(deadline) => Ok(Some(deadline)),
            Self::Endless if mark.is_on_caller() => Err(Refusal::Reentrant),
            Self::Endless => Ok(None),
        }
    }
}
