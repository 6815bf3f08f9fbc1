//! The two fields of glibc's thread control block that speak of the kernel thread: its id and its
//! CPU. Neither offset is assumed.

use std::sync::atomic::{AtomicI32, Ordering};

use greenlane_arch::ThreadPointer;
use libc::pid_t;

/// How far into a control block to look for the id. glibc 2.36 has it at byte 720 of over 2,000.
const SEARCHED_BYTES: usize = 1024;

/// Where `cpu_id` is in the kernel's `struct rseq`, and the value that says "ask the kernel".
const RSEQ_CPU_ID: isize = 4;
const RSEQ_CPU_ID_REGISTRATION_FAILED: i32 = -2;

/// The id of the kernel thread that is running the caller. Async-signal-safe.
pub(crate) fn kernel_thread_id() -> pid_t {
    // SAFETY: no preconditions. glibc has no wrapper before 2.30.
    unsafe { libc::syscall(libc::SYS_gettid) as pid_t }
}

/// The id that glibc believes the caller to have. A thread's CPU clock is named after it.
pub(crate) fn recorded_thread_id() -> pid_t {
    let mut clock = 0;
    // SAFETY: the calling thread is live and `clock` is writable.
    unsafe { libc::pthread_getcpuclockid(libc::pthread_self(), &mut clock) };
    !clock >> 3
}

/// A thread that stands still while its control block is compared with another's.
#[derive(Clone, Copy)]
pub(crate) struct Specimen {
    block: ThreadPointer,
    id: pid_t,
}

impl Specimen {
    pub(crate) fn this_thread() -> Self {
        Self { block: ThreadPointer::current(), id: recorded_thread_id() }
    }

    /// # Safety
    /// The thread's control block is still allocated.
    unsafe fn word(&self, index: usize) -> &AtomicI32 {
        // SAFETY: the caller keeps the block alive, and it is longer than what we search.
        unsafe { AtomicI32::from_ptr(self.block.as_ptr().cast::<i32>().add(index)) }
    }
}

/// Makes glibc believe that the calling thread's id is `id`, and says whether that worked.
///
/// The field is the one that holds the thread's id both here and in `other`. One block alone would
/// not do: half of a pointer in it can equal the id by chance.
///
/// # Safety
/// `other` is another thread and outlives the call. The caller holds no lock that tracks its owner.
pub(crate) unsafe fn rename_this_thread(id: pid_t, other: Specimen) -> bool {
    let this = Specimen::this_thread();
    // Relaxed, here and below: `setuid` alone reads the field from outside, and `setxid::quiesce`
    // orders that.
    // SAFETY: both threads are live.
    let holds_id = |of: Specimen, index| unsafe { of.word(index) }.load(Ordering::Relaxed) == of.id;
    (0..SEARCHED_BYTES / size_of::<pid_t>())
        .find(|&index| holds_id(this, index) && holds_id(other, index))
        .is_some_and(|index| {
            // SAFETY: this thread is live.
            unsafe { this.word(index) }.store(id, Ordering::Relaxed);
            recorded_thread_id() == id
        })
}

/// Stops `sched_getcpu` on `lane` from answering with the CPU that its kernel thread last ran on.
///
/// # Safety
/// The lane's kernel thread has gone, and nothing runs on the lane.
pub(crate) unsafe fn forget_cpu(lane: ThreadPointer) {
    if let Some(offset) = rseq_offset() {
        // SAFETY: glibc keeps a `struct rseq` at this offset from every thread pointer.
        unsafe {
            lane.as_ptr()
                .offset(offset + RSEQ_CPU_ID)
                .cast::<i32>()
                .write(RSEQ_CPU_ID_REGISTRATION_FAILED);
        }
    }
}

/// `None` before glibc 2.35, which does not cache the CPU.
#[cfg(not(target_feature = "crt-static"))]
fn rseq_offset() -> Option<isize> {
    use std::sync::OnceLock;

    static OFFSET: OnceLock<Option<isize>> = OnceLock::new();
    if let Some(&offset) = OFFSET.get() {
        return offset;
    }
    // Outside the `OnceLock`: `dlsym` takes the loader's lock, whose holder may be making a lane.
    // SAFETY: where the symbol exists it is a constant `ptrdiff_t`.
    let offset = unsafe {
        libc::dlsym(libc::RTLD_DEFAULT, c"__rseq_offset".as_ptr()).cast::<isize>().as_ref().copied()
    };
    *OFFSET.get_or_init(|| offset)
}

#[cfg(target_feature = "crt-static")]
fn rseq_offset() -> Option<isize> {
    unsafe extern "C" {
        safe static __rseq_offset: isize;
    }
    Some(__rseq_offset)
}
