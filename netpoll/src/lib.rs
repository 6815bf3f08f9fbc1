//! Descriptor readiness over epoll for greenlane.
//!
//! A [`Poller`] turns edge-triggered epoll events into calls of [`Waker`](std::task::Waker)s. It
//! knows no task and never points into a waiter's stack. A [`Source`] owns a descriptor and joins
//! any number of pollers; each gives it one [`Readiness`] per [`Direction`]. A thread that has no
//! poller waits with [`wait_on_thread`] instead.
//!
//! Every operation takes a [`Tick`], tries the system call, and on `WouldBlock` enlists against
//! that tick, which fails if an event came in between.
//!
//! ```
//! use greenlane_netpoll::{Direction, Poller, Source};
//! use std::{io::Write, os::unix::net::UnixStream, task::Waker};
//!
//! let poller = Poller::new()?;
//! let (mut sender, receiver) = UnixStream::pair()?;
//! let source = Source::new(receiver);
//! let readiness = source.register(&poller, Direction::Read)?;
//!
//! let seen = readiness.tick();
//! let mut waiter = readiness.waiter();
//! assert!(waiter.enlist(seen, Waker::noop().clone()));
//! sender.write_all(b"ping")?;
//! poller.poll(true);
//! assert_ne!(readiness.tick(), seen);
//! # Ok::<(), std::io::Error>(())
//! ```

mod poller;
mod readiness;
mod record;
mod source;
mod thread;

pub use poller::{Outcome, Poller};
pub use readiness::{Readiness, Tick, Waiter};
pub use source::Source;
pub use thread::{Doorbell, is_ready, wait_on_thread};

/// Which way data is to move through a descriptor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// Reading, accepting, or a process's exit.
    Read,
    /// Writing, or the end of connecting.
    Write,
}

/// Converts for the kernel, saturating at a span that it treats as for ever.
fn timespec(span: std::time::Duration) -> rustix::time::Timespec {
    let tv_sec = span.as_secs().try_into().unwrap_or(i64::MAX);
    rustix::time::Timespec { tv_sec, tv_nsec: span.subsec_nanos().into() }
}

static_assertions::assert_impl_all!(Poller: Send, Sync);
static_assertions::assert_impl_all!(Source<std::os::fd::OwnedFd>: Send, Sync);
