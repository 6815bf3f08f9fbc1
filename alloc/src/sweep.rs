//! Returning free memory to the OS.
//!
//! Returning it at once would make a program whose usage swings pay a page fault for every page of
//! every swing. Returning it later takes somebody who is awake later, and every thread of the
//! program may be asleep by then. So a thread of our own runs, only while much is waiting.

use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::ptr;
#[cfg(not(all(test, loom)))]
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

#[cfg(all(test, loom))]
use loom::sync::atomic::AtomicBool;

use crate::{arena, mapping};

/// Long enough that refilling what was returned takes a small share of the time between. Memory
/// goes within four of these.
const DELAY: Duration = Duration::from_millis(500);
/// What the arena, and the cache of mappings, may each keep without a thread being started.
const KEPT_BYTES: usize = 1 << 20;
/// The sweeper needs little, but glibc takes the program's thread-locals out of this too.
const STACK_BYTES: usize = 256 << 10;

#[cfg(not(all(test, loom)))]
static SWEEPER: Duty = Duty(AtomicBool::new(false));
#[cfg(all(test, loom))]
loom::lazy_static!(static ref SWEEPER: Duty = Duty::default(););

/// Whether the sweeper is running. The locks of the caches order it: the sweeper clears it and then
/// looks at them, while a free adds to one and then looks here, so one of the two sees the other.
#[derive(Default)]
pub(crate) struct Duty(AtomicBool);

impl Duty {
    /// True if nobody had the duty, and the caller now has.
    pub(crate) fn claim(&self) -> bool {
        !self.0.load(Relaxed) && !self.0.swap(true, Relaxed)
    }

    fn vacate(&self) {
        self.0.store(false, Relaxed);
    }

    /// Gives the duty up, unless work has come that nobody else has claimed it for.
    pub(crate) fn resign(&self, has_work: impl FnOnce() -> bool) -> bool {
        self.vacate();
        !(has_work() && self.claim())
    }
}

/// Which free memory to return.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Age {
    /// What has been free for [`DELAY`].
    Idle,
    Any,
}

/// Returns free memory to the OS, and tells whether any is left.
pub(crate) fn release(age: Age) -> bool {
    let delay = if age == Age::Idle { DELAY } else { Duration::ZERO };
    if let Some(cutoff) = Instant::now().checked_sub(delay) {
        while arena::sweep_one(age, cutoff) {}
        while mapping::sweep_one(cutoff) {}
    }
    is_pending()
}

fn is_pending() -> bool {
    let regions_swept = arena::lock().is_swept();
    !regions_swept || mapping::lock().usage.cached > 0
}

/// Called, with no lock held, when a cache has grown to `bytes`.
pub(crate) fn note_cached(bytes: usize) {
    if bytes > KEPT_BYTES && SWEEPER.claim() && !start_sweeper() {
        SWEEPER.vacate();
        release(Age::Any);
    }
}

/// The sweeper does not survive a fork.
pub(crate) fn forget_sweeper() {
    SWEEPER.vacate();
}

/// `std::thread` would allocate, and we are inside the allocator.
#[cold]
fn start_sweeper() -> bool {
    let mut attributes = MaybeUninit::uninit();
    let mut thread = MaybeUninit::uninit();
    let (mut all, mut previous) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    let attributes = attributes.as_mut_ptr();
    // SAFETY: each value is initialised by the first call that is given it.
    unsafe {
        libc::pthread_attr_init(attributes);
        libc::pthread_attr_setstacksize(attributes, STACK_BYTES);
        libc::pthread_attr_setdetachstate(attributes, libc::PTHREAD_CREATE_DETACHED);
        // The new thread inherits this mask, and so never takes a signal meant for the program.
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), previous.as_mut_ptr());
        let error = libc::pthread_create(thread.as_mut_ptr(), attributes, sweeper, ptr::null_mut());
        libc::pthread_sigmask(libc::SIG_SETMASK, previous.as_ptr(), ptr::null_mut());
        libc::pthread_attr_destroy(attributes);
        error == 0
    }
}

extern "C" fn sweeper(_: *mut c_void) -> *mut c_void {
    // SAFETY: the name is a C string within the kernel's 16 bytes.
    unsafe { libc::prctl(libc::PR_SET_NAME, c"greenlane-sweep".as_ptr()) };
    loop {
        std::thread::sleep(DELAY);
        if !release(Age::Idle) && SWEEPER.resign(is_pending) {
            return ptr::null_mut();
        }
    }
}
