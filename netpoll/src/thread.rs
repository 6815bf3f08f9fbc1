//! Waiting for one descriptor on a thread that has no poller.

use std::cell::OnceCell;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::task::Wake;
use std::time::Duration;

use rustix::event::{EventfdFlags, PollFd, PollFlags, eventfd, poll};
use rustix::io::{Errno, retry_on_intr};

use crate::{Direction, timespec};

/// Ends a [`wait_on_thread`] from another thread, by way of a [`Waker`](std::task::Waker).
#[derive(Debug)]
pub struct Doorbell(OwnedFd);

impl Doorbell {
    /// The calling thread's doorbell, which takes a descriptor from first use until the thread ends.
    pub fn of_this_thread() -> io::Result<Arc<Self>> {
        thread_local!(static DOORBELL: OnceCell<Arc<Doorbell>> = const { OnceCell::new() });

        if let Ok(Some(doorbell)) = DOORBELL.try_with(|kept| kept.get().cloned()) {
            return Ok(doorbell);
        }
        let doorbell = Arc::new(Self(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?));
        // A thread that is already running its destructors keeps nothing.
        let _ = DOORBELL.try_with(|kept| kept.set(doorbell.clone()));
        Ok(doorbell)
    }
}

impl Wake for Doorbell {
    fn wake(self: Arc<Self>) {
        // This fails only if the counter is full, and then the bell is ringing.
        let _ = rustix::io::write(&self.0, &1u64.to_ne_bytes());
    }
}

/// Blocks until `source` is ready, `timeout` has passed, `doorbell` rings or a signal arrives.
pub fn wait_on_thread(
    source: BorrowedFd<'_>,
    direction: Direction,
    timeout: Option<Duration>,
    doorbell: Option<&Doorbell>,
) -> io::Result<()> {
    let bell = doorbell.map_or(source, |doorbell| doorbell.0.as_fd());
    let mut watched =
        [PollFd::new(&source, interest(direction)), PollFd::new(&bell, PollFlags::IN)];
    let count = 1 + usize::from(doorbell.is_some());
    match poll(&mut watched[..count], timeout.map(timespec).as_ref()) {
        Ok(_) | Err(Errno::INTR) => {}
        Err(error) => return Err(error.into()),
    }
    if !watched[1].revents().is_empty() {
        // This fails only if a forked child, which shares the bell, has silenced it first.
        let _ = rustix::io::read(bell, &mut [0; 8]);
    }
    Ok(())
}

/// Whether an operation on `source` would return without waiting, be it with an error.
pub fn is_ready(source: BorrowedFd<'_>, direction: Direction) -> io::Result<bool> {
    let mut watched = [PollFd::new(&source, interest(direction))];
    Ok(retry_on_intr(|| poll(&mut watched, Some(&timespec(Duration::ZERO))))? != 0)
}

fn interest(direction: Direction) -> PollFlags {
    match direction {
        Direction::Read => PollFlags::IN,
        Direction::Write => PollFlags::OUT,
    }
}
