//! Which kernel threads run under lanes, and who each of them really is.

use std::cell::UnsafeCell;
use std::marker::PhantomData;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicI32, Ordering};
use std::{io, iter};

use greenlane_arch::ThreadPointer;
use libc::pid_t;
use static_assertions::assert_not_impl_any;

use crate::control_block;
use crate::process::Process;

/// Declares that this kernel thread runs under lanes' thread pointers, for as long as it lives.
///
/// Without one, a `setuid` anywhere in the process hangs if it finds the thread on a lane.
#[derive(Debug)]
pub struct Carrier {
    seat: &'static Seat,
    this_thread: PhantomData<*const ()>,
}

assert_not_impl_any!(Carrier: Send, Sync);

impl Carrier {
    /// Registers the calling thread.
    ///
    /// # Errors
    /// The caller is on a lane, where its own identity cannot be seen.
    pub fn register() -> io::Result<Self> {
        let id = control_block::kernel_thread_id();
        if control_block::recorded_thread_id() != id {
            return Err(io::Error::other("a carrier must register under its own identity"));
        }
        let seat = Process::current().carriers.claim();
        // SAFETY: the seat is ours, and our signal handler ignores it until the store below.
        unsafe { *seat.identity.get() = Some(ThreadPointer::current()) };
        // Release pairs with `own_identity`, in a signal handler on this thread.
        seat.occupant.store(id, Ordering::Release);
        Ok(Self { seat, this_thread: PhantomData })
    }
}

impl Drop for Carrier {
    fn drop(&mut self) {
        // Release pairs with the next `claim`.
        self.seat.occupant.store(VACANT, Ordering::Release);
    }
}

const VACANT: pid_t = 0;
const CLAIMED: pid_t = -1;

/// A list that only grows, so that a signal handler can walk it. Seats are reused.
#[derive(Debug, Default)]
pub(crate) struct Carriers(OnceLock<&'static Seat>);

#[derive(Debug, Default)]
struct Seat {
    /// A kernel thread id, [`VACANT`] or [`CLAIMED`].
    occupant: AtomicI32,
    identity: UnsafeCell<Option<ThreadPointer>>,
    rest: Carriers,
}

// SAFETY: only the occupant touches `identity`.
unsafe impl Sync for Seat {}

impl Carriers {
    fn claim(&self) -> &'static Seat {
        let mut list = self;
        loop {
            let seat = *list.0.get_or_init(|| Box::leak(Box::default()));
            // Acquire pairs with the last occupant's drop.
            let vacancy = seat.occupant.compare_exchange(
                VACANT,
                CLAIMED,
                Ordering::Acquire,
                Ordering::Relaxed,
            );
            if vacancy.is_ok() {
                return seat;
            }
            list = &seat.rest;
        }
    }

    /// The calling kernel thread's own thread pointer, if it is a carrier. Async-signal-safe.
    pub(crate) fn own_identity(&self) -> Option<ThreadPointer> {
        let id = control_block::kernel_thread_id();
        // Acquire pairs with `register`.
        let seat = iter::successors(self.0.get(), |seat| seat.rest.0.get())
            .find(|seat| seat.occupant.load(Ordering::Acquire) == id)?;
        // SAFETY: this thread is the occupant, and has finished writing.
        unsafe { *seat.identity.get() }
    }
}
