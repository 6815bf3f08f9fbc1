//! `madvise` and `mprotect` on parts of regions.

use std::ffi::c_int;
use std::io;

use crate::{Span, pointer};

/// Stands for the calling thread where a pidfd is expected (Linux 6.15). Unlike a real descriptor
/// it is still right in a forked child.
const PIDFD_SELF: c_int = -10000;

/// Turns a system call's -1 into the error that it left.
pub(crate) fn check(result: c_int) -> io::Result<c_int> {
    if result == -1 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

/// Gives `advice` on `span`.
///
/// # Safety
/// The advice destroys nothing that is in use.
pub(crate) unsafe fn advise(span: Span, advice: c_int) -> io::Result<()> {
    // SAFETY: the caller's promise.
    check(unsafe { libc::madvise(pointer(span.start), span.len(), advice) }).map(drop)
}

/// Gives `advice` on every span, in one system call and one TLB flush where the kernel can.
///
/// # Safety
/// As for [`advise`].
pub(crate) unsafe fn advise_all(
    spans: impl Iterator<Item = Span>,
    advice: c_int,
) -> io::Result<()> {
    let vectors: Vec<_> = spans
        .map(|span| libc::iovec { iov_base: pointer(span.start), iov_len: span.len() })
        .collect();
    for batch in vectors.chunks(libc::UIO_MAXIOV as usize) {
        let (start, count) = (batch.as_ptr(), batch.len());
        // SAFETY: `start` points to `count` vectors, for which the caller vouches.
        let done = unsafe {
            libc::syscall(libc::SYS_process_madvise, PIDFD_SELF, start, count, advice, 0)
        };
        let mut done = usize::try_from(done).unwrap_or(0);
        for &libc::iovec { iov_base, iov_len } in batch {
            if done < iov_len {
                // SAFETY: the caller's promise.
                unsafe { advise(iov_base.addr()..iov_base.addr() + iov_len, advice) }?;
            }
            done = done.saturating_sub(iov_len);
        }
    }
    Ok(())
}

/// Sets the protection of `span`.
///
/// # Safety
/// The protection forbids no access that is still to come.
pub(crate) unsafe fn protect(span: Span, protection: c_int) -> io::Result<()> {
    // SAFETY: the caller's promise.
    check(unsafe { libc::mprotect(pointer(span.start), span.len(), protection) }).map(drop)
}
