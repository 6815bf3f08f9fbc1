//! The kernel's `userfaultfd`, as far as hibernation uses it.

use std::ffi::{c_int, c_ulong};
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsRawFd, FromRawFd};
use std::sync::OnceLock;
use std::thread;
use std::time::Duration;

use super::holders::Holders;
use crate::advice::check;
use crate::{PAGE, Span};

// From linux/userfaultfd.h. Every argument is a structure of 64-bit words.
const UFFDIO: u32 = 0xAA;
const API_VERSION: usize = 0xAA;
const NEW: c_ulong = libc::_IO(UFFDIO, 0x00);
const REGISTER: c_ulong = libc::_IOWR::<[u64; 4]>(UFFDIO, 0x00);
const UNREGISTER: c_ulong = libc::_IOR::<[u64; 2]>(UFFDIO, 0x01);
const WAKE: c_ulong = libc::_IOR::<[u64; 2]>(UFFDIO, 0x02);
const COPY: c_ulong = libc::_IOWR::<[u64; 5]>(UFFDIO, 0x03);
const WRITE_PROTECT: c_ulong = libc::_IOWR::<[u64; 3]>(UFFDIO, 0x06);
const API: c_ulong = libc::_IOWR::<[u64; 3]>(UFFDIO, 0x3F);
/// Asked for only because it came with Linux 6.8. Migration did not report every page that it left
/// behind until 6.7, which has no feature to ask for.
const FEATURE_MOVE: usize = 1 << 16;
const MISSING_AND_PROTECTED: usize = 0b11;
const MESSAGE_BYTES: usize = 32;
const MESSAGE_ADDRESS: std::ops::Range<usize> = 16..24;

/// Why stacks cannot hibernate in this process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Unavailable {
    /// The process may not handle the kernel's own faults.
    #[error(
        "no userfaultfd that serves kernel faults; grant access to /dev/userfaultfd or \
         CAP_SYS_PTRACE, or set vm.unprivileged_userfaultfd=1"
    )]
    Refused,
    /// The kernel is too old to be relied on.
    #[error("the kernel is older than Linux 6.8")]
    OldKernel,
    /// There is no way to learn whether I/O holds a page.
    #[error(
        "cannot tell which pages are in use for I/O ({0}); allow mbind, as CAP_SYS_NICE does in a \
         container, and reading /proc/self/pagemap"
    )]
    Blind(io::ErrorKind),
    /// A descriptor, a mapping or a thread could not be had. A later attempt may succeed.
    #[error("could not start: {0}")]
    Resources(io::ErrorKind),
    /// The process was forked from one in which stacks had hibernated.
    #[error("this is a forked child of a process that uses hibernation")]
    Forked,
}

impl From<io::Error> for Unavailable {
    fn from(error: io::Error) -> Self {
        Self::Resources(error.kind())
    }
}

pub(super) fn is_shortage(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE | libc::ENOMEM))
}

/// The process's descriptor, once anything has been frozen.
pub(super) static USERFAULT: OnceLock<Userfault> = OnceLock::new();

/// Whether stacks can hibernate in this process. Asking starts no thread and keeps no descriptor.
///
/// # Errors
/// The reason why they cannot.
pub fn available() -> Result<(), Unavailable> {
    match USERFAULT.get() {
        Some(userfault) if userfault.process == std::process::id() => Ok(()),
        Some(_) => Err(Unavailable::Forked),
        None => Userfault::open().and_then(|_| Holders::open()).map(drop),
    }
}

/// A descriptor that is told of faults on missing and protected pages, the kernel's own included.
#[derive(Debug)]
pub(super) struct Userfault {
    file: File,
    /// The process whose memory it acts on, whoever inherits it.
    process: u32,
}

impl Userfault {
    pub(super) fn open() -> Result<Self, Unavailable> {
        // SAFETY: this only makes a descriptor.
        let direct = unsafe { libc::syscall(libc::SYS_userfaultfd, libc::O_CLOEXEC) };
        let descriptor = check(direct as c_int).or_else(|error| {
            if is_shortage(&error) {
                return Err(error.into());
            }
            let device = File::options().read(true).write(true).open("/dev/userfaultfd");
            let new = |device: File| {
                // SAFETY: as above.
                check(unsafe { libc::ioctl(device.as_raw_fd(), NEW, libc::O_CLOEXEC) })
            };
            device.and_then(new).map_err(|_| Unavailable::Refused)
        })?;
        // SAFETY: the descriptor is new.
        let file = unsafe { File::from_raw_fd(descriptor) };
        let userfault = Self { file, process: std::process::id() };
        // SAFETY: the handshake touches no memory but its argument.
        unsafe { userfault.control(API, [API_VERSION, FEATURE_MOVE, 0]) }
            .map_err(|_| Unavailable::OldKernel)?;
        Ok(userfault)
    }

    /// # Safety
    /// `words` is the argument of `request`, and what that does to memory is sound.
    unsafe fn control<const N: usize>(
        &self,
        request: c_ulong,
        mut words: [usize; N],
    ) -> io::Result<()> {
        // SAFETY: the caller's promise.
        check(unsafe { libc::ioctl(self.file.as_raw_fd(), request, words.as_mut_ptr()) }).map(drop)
    }

    /// Has faults on the missing and protected pages of `span` wait for this descriptor.
    pub(super) fn watch(&self, span: Span) -> io::Result<()> {
        // SAFETY: this changes no contents.
        unsafe { self.control(REGISTER, [span.start, span.len(), MISSING_AND_PROTECTED, 0]) }
    }

    /// Lets the missing pages of `span` read as zeroes again.
    ///
    /// # Safety
    /// None of them is frozen.
    pub(super) unsafe fn unwatch(&self, span: Span) -> io::Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.control(UNREGISTER, [span.start, span.len()]) }
    }

    /// Has whoever waits on `span` try again.
    pub(super) fn wake(&self, span: Span) {
        // SAFETY: this changes no contents. It fails only for a span that nobody can wait on.
        let _ = unsafe { self.control(WAKE, [span.start, span.len()]) };
    }

    /// Has writes to the pages that are present in `span` wait until they are gone or unprotected.
    pub(super) fn protect(&self, span: Span) -> io::Result<()> {
        // SAFETY: this changes no contents.
        unsafe { self.control(WRITE_PROTECT, [span.start, span.len(), 1]) }
    }

    /// Undoes [`protect`](Self::protect) on a watched span.
    pub(super) fn unprotect(&self, span: Span) {
        // SAFETY: this changes no contents.
        unsafe { self.control(WRITE_PROTECT, [span.start, span.len(), 0]) }
            .unwrap_or_else(|_| lost());
    }

    /// Gives `page` the contents at `source`, and wakes whoever waits on it. Returns false, having
    /// done neither, if it is present already or no longer watched.
    ///
    /// # Safety
    /// If `page` is missing, those are the contents that it should have.
    pub(super) unsafe fn fill(&self, page: usize, source: *const u8) -> bool {
        loop {
            // SAFETY: the caller's promise.
            let filled =
                unsafe { self.control(COPY, [page, source.expose_provenance(), PAGE, 0, 0]) };
            match filled.map_err(|error| error.raw_os_error()) {
                Ok(()) => return true,
                Err(Some(libc::EEXIST | libc::ENOENT)) => return false,
                // Out of memory, where an ordinary fault would wait too, or dying.
                Err(Some(libc::ENOMEM | libc::EAGAIN | libc::EINTR | libc::ESRCH)) => {
                    thread::sleep(Duration::from_millis(1));
                }
                Err(_) => lost(),
            }
        }
    }

    /// Waits for a fault, and returns its page.
    pub(super) fn next_fault(&self) -> usize {
        let mut message = [0; MESSAGE_BYTES];
        (&self.file).read_exact(&mut message).unwrap_or_else(|_| lost());
        usize::from_ne_bytes(message[MESSAGE_ADDRESS].try_into().expect("an address is one word"))
    }
}

/// Without the descriptor, frozen frames would read as zeroes.
fn lost() -> ! {
    eprintln!(
        "greenlane: the userfaultfd that holds hibernated stacks was closed or blocked; aborting"
    );
    std::process::abort()
}
