//! Thread identities that move with greenlane's tasks. All that knows glibc lives here.
//!
//! A [`Lane`] is the control block and thread-local storage of a real pthread whose kernel thread
//! has gone. Code that runs under its thread pointer is, to Rust and to libc, on that thread,
//! whichever kernel thread is the [`Carrier`].
//!
//! ```
//! use greenlane_arch::{ThreadPointer, call_as};
//! use greenlane_lane::{Carrier, Lane};
//!
//! thread_local!(static VISITS: std::cell::Cell<u32> = const { std::cell::Cell::new(0) });
//! extern "C" fn visit(_: *mut ()) {
//!     VISITS.set(VISITS.get() + 1);
//! }
//!
//! let _carrier = Carrier::register()?;
//! let lane = Lane::acquire()?;
//! // SAFETY: the lane is ours alone, and `visit` does not unwind.
//! unsafe { call_as(std::ptr::null_mut(), visit, lane.thread_pointer(), ThreadPointer::current()) };
//! assert_eq!(VISITS.get(), 0);
//! # Ok::<(), std::io::Error>(())
//! ```
//!
//! # What glibc makes of a lane
//!
//! A lane stays on glibc's list of threads for good.
//!
//! | glibc | Effect |
//! |---|---|
//! | `dlopen`, `dlclose` | Set up a lane's thread-local storage and wait for its symbol look-ups, as for any thread |
//! | Locks that track their owner | Each lane has a thread id of its own that no kernel thread can have |
//! | `setuid` and its family | Pass over lanes and change every kernel thread once |
//! | `fork` | The child forgets every thread but the caller, so it starts with an empty pool. If the caller was on a lane, glibc may reuse its carrier's stack and storage |
//! | `pthread_exit` from `main` | Lanes count as live, so the last thread ends the process without running `atexit` handlers |

mod birth;
mod carrier;
mod control_block;
mod process;
mod setxid;

use std::io;

use greenlane_arch::ThreadPointer;
use static_assertions::assert_impl_all;

pub use crate::carrier::Carrier;
use crate::process::Process;

/// Checks that lanes work with this C library, and readies one. May be called again, and on a lane.
///
/// # Errors
/// As for [`Lane::acquire`].
pub fn init() -> io::Result<()> {
    if Process::current().has_lanes() { Ok(()) } else { Lane::acquire().map(drop) }
}

/// The sole right to one thread identity. Dropping it returns the identity to a process-wide pool,
/// with its thread-local values intact.
#[derive(Debug)]
pub struct Lane {
    thread_pointer: ThreadPointer,
    home: &'static Process,
}

assert_impl_all!(Lane: Send, Sync);

impl Lane {
    /// Takes the lane that was used last from the pool, or makes one.
    ///
    /// # Errors
    /// The system has no thread or memory to spare, or this C library lays out its threads in a way
    /// that we do not know. The message says which.
    pub fn acquire() -> io::Result<Self> {
        let home = Process::current();
        Ok(Self { thread_pointer: home.take_lane()?, home })
    }

    /// What to load in order to run on this lane. One CPU at a time may do so.
    #[inline]
    pub fn thread_pointer(&self) -> ThreadPointer {
        self.thread_pointer
    }
}

impl Drop for Lane {
    fn drop(&mut self) {
        self.home.return_lane(self.thread_pointer);
    }
}
