//! Unix signals, received as a blocking iterator.
//!
//! ```
//! use greenlane::signal::{Signal, Signals};
//!
//! let mut signals = Signals::new([Signal::HANGUP, Signal::TERMINATE])?;
//! # // SAFETY: the signal has a handler by now.
//! # unsafe { libc::raise(libc::SIGTERM) };
//! for signal in &mut signals {
//!     match signal {
//!         Signal::HANGUP => println!("reloading"),
//!         _ => break,
//!     }
//! }
//! # Ok::<(), std::io::Error>(())
//! ```

use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};

use rustix::event::{EventfdFlags, eventfd};
use signal_hook_registry::{FORBIDDEN, SigId};

use crate::io::Polled;
use crate::io::wait::Operation;

/// A signal's number. One that has no constant here converts from `i32`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Signal(i32);

impl Signal {
    /// `SIGHUP`: the terminal has gone or, by custom, a daemon should reload.
    pub const HANGUP: Self = Self(libc::SIGHUP);
    /// `SIGINT`: Ctrl-C.
    pub const INTERRUPT: Self = Self(libc::SIGINT);
    /// `SIGQUIT`: Ctrl-\\.
    pub const QUIT: Self = Self(libc::SIGQUIT);
    /// `SIGUSR1`.
    pub const USER1: Self = Self(libc::SIGUSR1);
    /// `SIGUSR2`.
    pub const USER2: Self = Self(libc::SIGUSR2);
    /// `SIGPIPE`: a write to a pipe that has no reader.
    pub const PIPE: Self = Self(libc::SIGPIPE);
    /// `SIGALRM`: an interval timer has expired.
    pub const ALARM: Self = Self(libc::SIGALRM);
    /// `SIGTERM`: a request to end.
    pub const TERMINATE: Self = Self(libc::SIGTERM);
    /// `SIGCHLD`: a child has ended or stopped.
    pub const CHILD: Self = Self(libc::SIGCHLD);
    /// `SIGWINCH`: the terminal has changed size.
    pub const WINDOW_CHANGE: Self = Self(libc::SIGWINCH);

    /// Its place in a set, unless it cannot be caught, or returning from its handler would only
    /// repeat the fault.
    fn bit(self) -> io::Result<u64> {
        let Self(number) = self;
        // glibc keeps the numbers between the standard signals and the real-time ones.
        let exists =
            (1..=libc::SIGSYS).contains(&number) || (libc::SIGRTMIN()..=64).contains(&number);
        if !exists || number == libc::SIGBUS || FORBIDDEN.contains(&number) {
            let message = format!("signal {number} cannot be received");
            return Err(io::Error::new(ErrorKind::InvalidInput, message));
        }
        Ok(1 << (number - 1))
    }
}

impl From<i32> for Signal {
    fn from(number: i32) -> Self {
        Self(number)
    }
}

impl From<Signal> for i32 {
    fn from(signal: Signal) -> Self {
        signal.0
    }
}

/// A subscription to some signals. Every subscription receives each of its signals.
///
/// Repeats of a signal that has not yet been received count as one. A handler that the program
/// installed earlier still runs. The default action does not, even after this is dropped.
#[derive(Debug)]
pub struct Signals {
    mailbox: Arc<Mailbox>,
    handlers: Vec<SigId>,
    /// Taken from the mailbox as a batch, so that a frequent signal cannot starve another.
    taken: u64,
}

#[derive(Debug)]
struct Mailbox {
    pending: AtomicU64,
    doorbell: Polled<OwnedFd>,
}

impl Signals {
    /// Starts to collect `signals`. One that cannot be caught, such as `SIGKILL`, is an error.
    pub fn new(signals: impl IntoIterator<Item = impl Into<Signal>>) -> io::Result<Self> {
        // All are checked first: a handler, once installed, displaces the default action for good.
        let checked = signals.into_iter().map(Into::into).map(|signal| Ok((signal, signal.bit()?)));
        let signals = checked.collect::<io::Result<Vec<_>>>()?;

        let doorbell = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        let mailbox = Mailbox { pending: 0.into(), doorbell: Polled::from_nonblocking(doorbell) };
        let mut subscription = Self { mailbox: Arc::new(mailbox), handlers: Vec::new(), taken: 0 };
        for (Signal(number), bit) in signals {
            let mailbox = subscription.mailbox.clone();
            let handler = move || {
                // Pairs with the swap in `recv`.
                mailbox.pending.fetch_or(bit, Release);
                // This fails only if the counter is full, and then the bell is ringing.
                let _ = rustix::io::write(&mailbox.doorbell, &1u64.to_ne_bytes());
            };
            // SAFETY: the handler does one atomic operation and one system call, both
            // async-signal-safe, and cannot panic.
            subscription.handlers.push(unsafe { signal_hook_registry::register(number, handler) }?);
        }
        Ok(subscription)
    }

    /// Waits for the next signal.
    pub fn recv(&mut self) -> io::Result<Signal> {
        while self.taken == 0 {
            let Mailbox { pending, doorbell } = &*self.mailbox;
            doorbell.perform(Operation::SIGNAL, |bell| Ok(rustix::io::read(bell, &mut [0; 8])?))?;
            // Pairs with the handler's `fetch_or`. A bit set after this rings the bell again.
            self.taken = pending.swap(0, Acquire);
        }
        let position = self.taken.trailing_zeros();
        self.taken &= !(1 << position);
        Ok(Signal(position.cast_signed() + 1))
    }
}

/// Ends when [`recv`](Signals::recv) fails, as it does once the caller is cancelled.
impl Iterator for Signals {
    type Item = Signal;

    fn next(&mut self) -> Option<Signal> {
        self.recv().ok()
    }
}

impl Drop for Signals {
    fn drop(&mut self) {
        for &handler in &self.handlers {
            signal_hook_registry::unregister(handler);
        }
    }
}

/// Waits for Ctrl-C. From the first call on, Ctrl-C no longer ends the process.
pub fn ctrl_c() -> io::Result<()> {
    Signals::new([Signal::INTERRUPT])?.recv().map(drop)
}
