//! A runtime for tests: its schedule replays, its clock is virtual, and a deadlock fails.
//!
//! One task runs at a time, and at each switch a seeded generator picks the next from all that can
//! run. When none can, the clock jumps to the earliest deadline. Read it with
//! [`time::now`](crate::time::now): `Instant::now` stays real.
//!
//! ```
//! use std::time::Duration;
//!
//! use greenlane::{chan, testing, time};
//!
//! const HOUR: Duration = Duration::from_secs(3600);
//!
//! testing::explore(20, || {
//!     let (start, (sender, receiver)) = (time::now(), chan::bounded(0));
//!     greenlane::spawn(move || {
//!         greenlane::sleep(HOUR);
//!         sender.send("late")
//!     });
//!     assert!(receiver.recv_timeout(HOUR / 2).is_err());
//!     assert_eq!(receiver.recv(), Ok("late"));
//!     assert_eq!(time::now() - start, HOUR);
//! });
//! ```

mod builder;
mod failure;

pub use self::builder::Builder;
pub use self::failure::{Cause, Failure};

/// Runs `test` as the main task of a new test runtime, with the seed in `GREENLANE_SEED` or else 0.
///
/// # Panics
/// As [`Builder::run`].
#[track_caller]
pub fn run<T: Send + 'static>(test: impl FnOnce() -> T + Send + 'static) -> T {
    Builder::new().run(test)
}

/// Runs `test` under each of the seeds in `0..seeds`, or only under `GREENLANE_SEED` if that is set.
///
/// # Panics
/// As [`Builder::run`], at the first seed that fails.
#[track_caller]
pub fn explore(seeds: u64, test: impl Fn() + Clone + Send + 'static) {
    Builder::new().explore(seeds, test);
}
