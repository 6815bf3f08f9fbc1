//! Makes a lane: starts a pthread on memory of ours, and ends its kernel thread behind glibc's back.
//!
//! ```text
//!  | spare stack        | stack   <- | thread-local storage | control block | stagger |
//!  +------- half -------+----------------- half: what glibc is given -----------------+
//! ```
//!
//! glibc does not say how much room thread-local storage needs, but refuses a block that is too
//! small, so the halves double until it accepts. The spare half keeps a tight fit from leaving the
//! thread no stack. Only the pages at the top are ever touched.

use std::mem::{self, MaybeUninit};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicI32, AtomicU32, AtomicUsize, Ordering};
use std::{io, ptr};

use greenlane_arch::ThreadPointer;
use libc::c_void;
use memmap2::{Advice, MmapOptions};

use crate::control_block::{self, Specimen};
use crate::setxid;

/// Starts with room for the largest signal frame (11 KiB, with AMX) and a few calls.
static HALF: AtomicUsize = AtomicUsize::new(32 << 10);

/// Makes each mapping an odd number of pages. At a stride of a power of two, the thread-local storage
/// of all lanes falls in a few sets of the TLB.
const ODD_PAGE: usize = 4096;

/// Starts above the kernel's `PID_MAX_LIMIT`, so that no kernel thread has a lane's id.
static NEXT_ID: AtomicI32 = AtomicI32::new((1 << 22) + 1);

/// What a new thread and its maker share. It lives on the maker's stack.
struct Birth {
    maker: Specimen,
    /// Left empty if the thread could not take its id.
    lane: OnceLock<ThreadPointer>,
    /// The kernel clears this, and wakes its waiter, once the thread will touch no more memory.
    alive: AtomicU32,
}

pub(crate) fn make_lane() -> io::Result<ThreadPointer> {
    let birth =
        Birth { maker: Specimen::this_thread(), lane: OnceLock::new(), alive: AtomicU32::new(1) };
    birth.start()?;
    birth.wait_until_gone();
    let lane = birth.lane.into_inner().ok_or_else(|| {
        let cause = "cannot make a lane: this C library does not keep thread ids as glibc does";
        io::Error::new(io::ErrorKind::Unsupported, cause)
    })?;
    // SAFETY: the thread has gone, and nobody else has the lane yet.
    unsafe { control_block::forget_cpu(lane) };
    Ok(lane)
}

impl Birth {
    fn start(&self) -> io::Result<()> {
        let explain = |step: &str, error: io::Error| {
            io::Error::new(error.kind(), format!("cannot make a lane: {step}: {error}"))
        };
        // Lanes' thread-local variables would otherwise all fall in the same few cache sets. An
        // odd number of cache lines visits every offset in a page. Relaxed: any value will do.
        let stagger = NEXT_ID.load(Ordering::Relaxed) as usize * 5 * 64 % 4096;
        loop {
            // Relaxed: a hint, checked by glibc.
            let half = HALF.load(Ordering::Relaxed);
            let mut memory = MmapOptions::new()
                .len(2 * half + ODD_PAGE)
                .stack()
                .map_anon()
                .map_err(|error| explain("no memory for its thread-local storage", error))?;
            // Fails only where there are no huge pages to avoid.
            _ = memory.advise(Advice::NoHugePage);
            // Valgrind takes a new thread's stack to reach down through all the mappings that adjoin it.
            // SAFETY: nothing is kept in the lowest page.
            #[cfg(greenlane_checker = "valgrind")]
            unsafe {
                libc::mprotect(memory.as_mut_ptr().cast(), 1, libc::PROT_NONE)
            };
            // SAFETY: the memory is leaked if the thread starts, and `make_lane` waits for it.
            match unsafe { self.start_on(&mut memory[half..2 * half - stagger]) } {
                0 => {
                    mem::forget(memory);
                    return Ok(());
                }
                libc::EINVAL => _ = HALF.fetch_max(2 * half, Ordering::Relaxed),
                code => {
                    let step = "no thread could be started (see `ulimit -u` and `pids.max`)";
                    return Err(explain(step, io::Error::from_raw_os_error(code)));
                }
            }
        }
    }

    /// Returns what `pthread_create` does. The thread starts with the application's signals
    /// blocked: their handlers are not to run on so small a stack.
    ///
    /// # Safety
    /// On success, `block` is never freed and `self` outlives the kernel thread.
    unsafe fn start_on(&self, block: &mut [u8]) -> libc::c_int {
        let (mut attributes, mut masks) = (MaybeUninit::uninit(), [MaybeUninit::uninit(); 2]);
        let attributes = attributes.as_mut_ptr();
        let [all, before] = masks.each_mut().map(MaybeUninit::as_mut_ptr);
        let birth = ptr::from_ref(self).cast_mut().cast();
        // SAFETY: each object is initialised before it is read; the caller vouches for the rest.
        unsafe {
            libc::pthread_attr_init(attributes);
            let mut code =
                libc::pthread_attr_setstack(attributes, block.as_mut_ptr().cast(), block.len());
            if code == 0 {
                libc::sigfillset(all);
                libc::pthread_sigmask(libc::SIG_SETMASK, all, before);
                code = libc::pthread_create(&mut 0, attributes, become_lane, birth);
                libc::pthread_sigmask(libc::SIG_SETMASK, before, ptr::null_mut());
            }
            libc::pthread_attr_destroy(attributes);
            code
        }
    }

    fn wait_until_gone(&self) {
        // Acquire pairs with the kernel's store, which follows all that the thread did.
        while self.alive.load(Ordering::Acquire) != 0 {
            let forever = ptr::null::<libc::timespec>();
            // SAFETY: the word outlives the call. The kernel's wake is not a private one.
            unsafe { libc::syscall(libc::SYS_futex, &self.alive, libc::FUTEX_WAIT, 1, forever) };
        }
    }
}

/// The whole life of the kernel thread. Returning would have glibc tear the identity down.
extern "C" fn become_lane(birth: *mut c_void) -> *mut c_void {
    // SAFETY: the maker keeps the `Birth`, and stays, until this thread has gone.
    let birth = unsafe { &*birth.cast::<Birth>() };
    // Relaxed: only has to be unique.
    let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
    // SAFETY: as above; and this thread has taken no lock.
    if unsafe { control_block::rename_this_thread(id, birth.maker) } {
        birth.lane.get_or_init(ThreadPointer::current);
    }
    setxid::quiesce();
    // SAFETY: `alive` outlives this thread, and no frame here has anything to drop.
    unsafe {
        libc::syscall(libc::SYS_set_tid_address, &birth.alive);
        libc::syscall(libc::SYS_exit, 0);
    }
    unreachable!("the thread has exited")
}
