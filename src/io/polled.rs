//! The wrapper on which every socket, pipe and child stream is built.

use std::fmt;
use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use greenlane_netpoll::{Direction, Source, is_ready};
use greenlane_sched::cooperate;
use rustix::io::{Errno, ioctl_fionbio};

use super::settings::Settings;
use super::wait::{self, Observation, Operation};

/// Any descriptor that epoll can watch, made to wait by parking the task.
///
/// [`Read`] and [`Write`] go straight to the descriptor. For anything else, including `F`'s own
/// methods, use [`read_with`](Self::read_with) and [`write_with`](Self::write_with). Any number of
/// tasks, of any runtimes, and plain threads may use one `Polled` at once.
///
/// ```
/// use greenlane::io::Polled;
/// use std::os::unix::net::UnixDatagram;
///
/// let (near, far) = UnixDatagram::pair()?;
/// let near = Polled::new(near)?;
/// greenlane::spawn(move || far.send(b"ping"));
///
/// let mut buffer = [0; 16];
/// assert_eq!(near.read_with(|socket| socket.recv(&mut buffer))?, 4);
/// # Ok::<(), std::io::Error>(())
/// ```
pub struct Polled<F> {
    source: Source<F>,
    /// Made on first need: many descriptors are never cloned and have no timeout.
    settings: OnceLock<Arc<Settings>>,
}

impl<F> Polled<F> {
    /// Wraps a descriptor that is in non-blocking mode already.
    pub(crate) const fn from_nonblocking(io: F) -> Self {
        Self { source: Source::new(io), settings: OnceLock::new() }
    }

    /// Wraps a descriptor whose mode is not ours to change.
    pub(crate) fn from_blocking(io: F) -> Self {
        let polled = Self::from_nonblocking(io);
        polled.settings().descriptor_blocks.set(true);
        polled
    }

    /// The wrapped value. Its own operations give `WouldBlock` rather than wait.
    #[inline]
    pub fn get_ref(&self) -> &F {
        self.source.get_ref()
    }

    /// Limits how long one read waits before it fails with `WouldBlock`. Zero is an error.
    pub fn set_read_timeout(&self, timeout: Option<Duration>) -> io::Result<()> {
        self.settings().set_timeout(Direction::Read, timeout)
    }

    /// Limits how long one write waits before it fails with `WouldBlock`. Zero is an error.
    pub fn set_write_timeout(&self, timeout: Option<Duration>) -> io::Result<()> {
        self.settings().set_timeout(Direction::Write, timeout)
    }

    /// The limit on one read's wait.
    pub fn read_timeout(&self) -> Option<Duration> {
        self.timeout(Direction::Read)
    }

    /// The limit on one write's wait.
    pub fn write_timeout(&self) -> Option<Duration> {
        self.timeout(Direction::Write)
    }

    /// Wraps a duplicate of the descriptor, which shares its timeouts and mode.
    pub(crate) fn clone_with(&self, duplicate: fn(&F) -> io::Result<F>) -> io::Result<Self> {
        let source = Source::new(duplicate(self.get_ref())?);
        Ok(Self { source, settings: self.settings().clone().into() })
    }

    fn settings(&self) -> &Arc<Settings> {
        self.settings.get_or_init(Arc::default)
    }

    #[inline]
    fn timeout(&self, direction: Direction) -> Option<Duration> {
        self.settings.get()?.timeout(direction)
    }

    #[inline]
    pub(crate) fn never_waits(&self) -> bool {
        self.settings.get().is_some_and(|settings| settings.never_waits.get())
    }

    #[inline]
    fn descriptor_blocks(&self) -> bool {
        self.settings.get().is_some_and(|settings| settings.descriptor_blocks.get())
    }
}

impl<F: AsFd> Polled<F> {
    /// Puts `io` in non-blocking mode and wraps it.
    ///
    /// Duplicates of the descriptor share that mode, in other processes too, so for the standard
    /// streams use [`stdin`](super::stdin) and its kin instead.
    pub fn new(io: F) -> io::Result<Self> {
        ioctl_fionbio(&io, true)?;
        Ok(Self::from_nonblocking(io))
    }

    /// As `new`, for conversions that cannot fail. Only a path-only descriptor refuses the mode,
    /// and its first operation reports that.
    pub(crate) fn adopt(io: F) -> Self {
        match ioctl_fionbio(&io, true) {
            Ok(()) => Self::from_nonblocking(io),
            Err(_) => Self::from_blocking(io),
        }
    }

    /// Gives the value back in blocking mode, unless [`set_nonblocking`](Self::set_nonblocking)
    /// asked otherwise.
    pub fn into_inner(self) -> F {
        if !self.never_waits() {
            // Clones that stay behind must look before they call from now on.
            self.settings.get().inspect(|settings| settings.descriptor_blocks.set(true));
            // See `adopt` for the one descriptor that refuses; it was never non-blocking.
            let _ = ioctl_fionbio(self.get_ref(), false);
        }
        self.source.into_inner()
    }

    /// Chooses whether operations fail with `WouldBlock` at once rather than wait.
    pub fn set_nonblocking(&self, nonblocking: bool) -> io::Result<()> {
        if nonblocking && self.descriptor_blocks() {
            ioctl_fionbio(self.get_ref(), true)?;
        }
        self.settings().never_waits.set(nonblocking);
        Ok(())
    }

    /// Calls `attempt` until it gives anything but `WouldBlock`, waiting for input in between.
    ///
    /// Each event has every waiting call try again, so calls may wait for different things, such
    /// as a socket's data and its error queue.
    #[inline]
    pub fn read_with<T>(&self, attempt: impl FnMut(&F) -> io::Result<T>) -> io::Result<T> {
        self.perform(Operation::READ.selective(), attempt)
    }

    /// Calls `attempt` until it gives anything but `WouldBlock`, waiting for room in between.
    #[inline]
    pub fn write_with<T>(&self, attempt: impl FnMut(&F) -> io::Result<T>) -> io::Result<T> {
        self.perform(Operation::WRITE.selective(), attempt)
    }

    #[inline]
    pub(crate) fn perform<T>(
        &self,
        operation: Operation,
        mut attempt: impl FnMut(&F) -> io::Result<T>,
    ) -> io::Result<T> {
        self.drive(operation, |_| false, |_| attempt(self.get_ref()))
    }

    /// As `perform`, on a new descriptor, with a timeout for this call alone.
    pub(crate) fn perform_within<T>(
        &self,
        operation: Operation,
        timeout: Option<Duration>,
        mut attempt: impl FnMut(&F) -> io::Result<T>,
    ) -> io::Result<T> {
        wait::until_ready(&self.source, operation, timeout, |_| false, |_| attempt(self.get_ref()))
    }

    /// Reads from a descriptor on which a short read means that nothing is left, and so saves the
    /// call that would only find that out.
    ///
    /// That is true of TCP alone: Unix streams stop short at passed descriptors and credentials,
    /// and pipes and terminals at packets and lines.
    #[inline]
    pub(crate) fn read_draining(
        &self,
        capacity: usize,
        mut read: impl FnMut(&F) -> io::Result<usize>,
    ) -> io::Result<usize> {
        let attempt = |seen: Observation<'_>| {
            let count = read(self.get_ref())?;
            if (1..capacity).contains(&count) {
                seen.mark_drained();
            }
            Ok(count)
        };
        self.drive(Operation::READ, |seen| seen.is_drained(), attempt)
    }

    /// Writes where the room that is awaited belongs to some other socket, and raises no event here.
    pub(crate) fn write_with_backoff<T>(
        &self,
        mut attempt: impl FnMut(&F) -> io::Result<T>,
    ) -> io::Result<T> {
        let timeout = if self.never_waits() { Some(Duration::ZERO) } else { self.write_timeout() };
        wait::with_backoff(Operation::WRITE, timeout, || attempt(self.get_ref()))
    }

    #[inline]
    fn drive<T>(
        &self,
        operation: Operation,
        is_futile: impl FnOnce(Observation<'_>) -> bool,
        mut attempt: impl FnMut(Observation<'_>) -> io::Result<T>,
    ) -> io::Result<T> {
        let direction = operation.direction;
        let mut guarded = |seen: Observation<'_>| {
            if self.descriptor_blocks() && !is_ready(self.as_fd(), direction)? {
                return Err(Errno::AGAIN.into());
            }
            attempt(seen)
        };
        if self.never_waits() {
            cooperate();
            return guarded(Observation::default());
        }
        wait::until_ready(&self.source, operation, self.timeout(direction), is_futile, guarded)
    }
}

impl<F: AsFd> Read for &Polled<F> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.perform(Operation::READ, |io| Ok(rustix::io::read(io, &mut *buffer)?))
    }

    fn read_vectored(&mut self, buffers: &mut [IoSliceMut<'_>]) -> io::Result<usize> {
        self.perform(Operation::READ, |io| Ok(rustix::io::readv(io, buffers)?))
    }
}

impl<F: AsFd> Write for &Polled<F> {
    fn write(&mut self, buffer: &[u8]) -> io::Result<usize> {
        self.perform(Operation::WRITE, |io| Ok(rustix::io::write(io, buffer)?))
    }

    fn write_vectored(&mut self, buffers: &[IoSlice<'_>]) -> io::Result<usize> {
        self.perform(Operation::WRITE, |io| Ok(rustix::io::writev(io, buffers)?))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

super::macros::forward!(impl[F: AsFd] Read for Polled<F>, |this| &*this);
super::macros::forward!(impl[F: AsFd] Write for Polled<F>, |this| &*this);

impl<F: AsFd> AsFd for Polled<F> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.get_ref().as_fd()
    }
}

impl<F: AsFd> AsRawFd for Polled<F> {
    fn as_raw_fd(&self) -> RawFd {
        self.as_fd().as_raw_fd()
    }
}

impl<F: fmt::Debug> fmt::Debug for Polled<F> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Polled").field(self.get_ref()).finish()
    }
}
