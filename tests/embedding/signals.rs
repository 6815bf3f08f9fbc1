//! Handlers that the host installed first still run.

use std::ptr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicPtr, AtomicUsize};

use greenlane::signal::{Signal, Signals};
use libc::{c_int, c_void};

use crate::support::alone;

const PAGE_BYTES: usize = 4096;

// Each signal here is handled on the thread that caused it, so nothing needs ordering.
static CALLS: AtomicUsize = AtomicUsize::new(0);
static PAGE: AtomicPtr<c_void> = AtomicPtr::new(ptr::null_mut());

fn install(signal: c_int, handler: extern "C" fn(c_int)) {
    // SAFETY: both handlers below are async-signal-safe.
    assert_ne!(unsafe { libc::signal(signal, handler as usize) }, libc::SIG_ERR);
}

extern "C" fn count(_: c_int) {
    CALLS.fetch_add(1, Relaxed);
}

extern "C" fn unprotect(signal: c_int) {
    count(signal);
    // SAFETY: the page is the test's own.
    unsafe { libc::mprotect(PAGE.load(Relaxed), PAGE_BYTES, libc::PROT_READ) };
}

#[test]
fn the_hosts_handler_runs_beside_a_subscription_and_after_it() {
    alone(|| {
        // SAFETY: the signal has a handler.
        let raise = || assert_eq!(unsafe { libc::raise(libc::SIGUSR1) }, 0);
        install(libc::SIGUSR1, count);
        greenlane::run(|| {
            let mut signals = Signals::new([Signal::USER1]).unwrap();
            raise();
            assert_eq!((signals.recv().unwrap(), CALLS.load(Relaxed)), (Signal::USER1, 1));
        });
        raise();
        assert_eq!(CALLS.load(Relaxed), 2);
    });
}

#[test]
fn a_fault_that_is_no_overflow_reaches_the_hosts_handler() {
    alone(|| {
        let touch_protected_page = || {
            let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
            // SAFETY: the mapping is new, and the handler makes it readable.
            unsafe {
                let page = libc::mmap(ptr::null_mut(), PAGE_BYTES, libc::PROT_NONE, flags, -1, 0);
                assert_ne!(page, libc::MAP_FAILED);
                PAGE.store(page, Relaxed);
                page.cast::<u8>().read_volatile()
            }
        };
        install(libc::SIGSEGV, unprotect);
        assert_eq!((greenlane::run(touch_protected_page), CALLS.load(Relaxed)), (0, 1));
        assert_eq!((touch_protected_page(), CALLS.load(Relaxed)), (0, 2));
    });
}
