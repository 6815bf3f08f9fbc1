//! Keeps `setuid` and its family working.
//!
//! Credentials belong to kernel threads, so glibc broadcasts a change. Holding the lock on its list
//! of threads, it flags every control block but the caller's and signals the id in each. The handler
//! makes the system call and clears the flag *of the current thread pointer*. Flagged threads are
//! signalled until none is left or reachable, and the caller makes the call last. Lanes' ids are
//! unreachable, which leaves three cases:
//!
//! - A carrier is signalled while on a lane. It must clear its own flag, not the lane's.
//! - The caller is on a lane, so it signals its own carrier, and would make the call twice. That
//!   can differ from once: a first `setuid(0)` regains the privilege with which a second does more.
//! - A thread that is becoming a lane is signalled as it exits, and never answers.

use std::mem::MaybeUninit;
use std::ptr;
use std::sync::{Once, OnceLock};

use greenlane_arch::{ThreadPointer, call_as};
use libc::{c_int, c_void, greg_t, siginfo_t, ucontext_t};

use crate::control_block;
use crate::process::Process;

/// The second real-time signal, which glibc keeps for the broadcast.
const SIGSETXID: c_int = 33;

type Handler = unsafe extern "C" fn(c_int, *mut siginfo_t, *mut ucontext_t);

static GLIBC_HANDLER: OnceLock<Handler> = OnceLock::new();

/// The kernel's `struct sigaction`. glibc's `sigaction` refuses to touch this signal.
#[repr(C)]
#[derive(Default)]
struct Action {
    handler: Option<Handler>,
    flags: u64,
    restorer: usize,
    mask: u64,
}

/// Puts [`on_broadcast`] in front of glibc's handler, once.
pub(crate) fn wrap_handler() {
    static WRAP: Once = Once::new();
    WRAP.call_once(|| {
        let exchange = |new: *const Action, old: *mut Action| {
            // SAFETY: each pointer is null or to an `Action`, whose handler suits its flags.
            unsafe { libc::syscall(libc::SYS_rt_sigaction, SIGSETXID, new, old, size_of::<u64>()) }
        };
        let mut action = Action::default();
        exchange(ptr::null(), &mut action);
        if let Some(handler) = action.handler.replace(on_broadcast) {
            GLIBC_HANDLER.get_or_init(|| handler);
            exchange(&action, ptr::null_mut());
        }
    });
}

unsafe extern "C" fn on_broadcast(_: c_int, info: *mut siginfo_t, context: *mut ucontext_t) {
    unsafe extern "C" fn forward(arguments: *mut ()) {
        if let Some(handler) = GLIBC_HANDLER.get() {
            // SAFETY: these are the kernel's arguments, passed on from below.
            unsafe {
                let (info, context) = *arguments.cast::<(*mut siginfo_t, *mut ucontext_t)>();
                handler(SIGSETXID, info, context);
            }
        }
    }

    // SAFETY: the kernel lends the interrupted context to the handler.
    if fail_if_sent_to_self(unsafe { &mut (*context).uc_mcontext.gregs }) {
        return;
    }
    let current = ThreadPointer::current();
    let own = Process::existing().and_then(|process| process.carriers.own_identity());
    let mut arguments = (info, context);
    // SAFETY: no other kernel thread uses this one's identity, and `forward` does not unwind.
    unsafe { call_as((&raw mut arguments).cast(), forward, own.unwrap_or(current), current) };
}

/// If the interrupted code has just sent this signal to its own kernel thread, makes that `tgkill`
/// report that there is no such thread. glibc then expects no answer.
fn fail_if_sent_to_self(registers: &mut [greg_t]) -> bool {
    let register = |name: c_int| registers[name as usize];
    let argument = |name| register(name) as c_int;
    // The `syscall` instruction leaves its return address in rcx, and the arguments as they were.
    let sent_to_self = register(libc::REG_RCX) == register(libc::REG_RIP)
        && register(libc::REG_RAX) == 0
        && argument(libc::REG_RDI) == std::process::id().cast_signed()
        && argument(libc::REG_RSI) == control_block::kernel_thread_id()
        && argument(libc::REG_RDX) == SIGSETXID;
    if sent_to_self {
        registers[libc::REG_RAX as usize] = -greg_t::from(libc::ESRCH);
    }
    sent_to_self
}

/// Waits out any broadcast that is under way, and so may have read the caller's old id.
///
/// No public function just takes the lock on the list of threads. But `pthread_create` takes it to
/// look for a cached stack, and then fails at once if no address space could hold that stack.
pub(crate) fn quiesce() {
    const IMPOSSIBLE_STACK: usize = 1 << 62;
    extern "C" fn never_started(_: *mut c_void) -> *mut c_void {
        ptr::null_mut()
    }

    let mut attributes = MaybeUninit::uninit();
    let attributes = attributes.as_mut_ptr();
    // SAFETY: the attributes are initialised first and destroyed last.
    unsafe {
        libc::pthread_attr_init(attributes);
        libc::pthread_attr_setstacksize(attributes, IMPOSSIBLE_STACK);
        libc::pthread_create(&mut 0, attributes, never_started, ptr::null_mut());
        libc::pthread_attr_destroy(attributes);
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;
    use std::thread;
    use std::time::Duration;

    use super::*;

    const ONLY_SIGSETXID: u64 = 1 << (SIGSETXID - 1);

    fn mask(how: c_int) {
        // SAFETY: the set is valid, and the old one is not asked for.
        unsafe { libc::syscall(libc::SYS_rt_sigprocmask, how, &ONLY_SIGSETXID, 0usize, 8usize) };
    }

    fn is_pending() -> bool {
        let mut pending = 0u64;
        // SAFETY: the set is writable.
        unsafe { libc::syscall(libc::SYS_rt_sigpending, &mut pending, 8usize) };
        pending & ONLY_SIGSETXID != 0
    }

    /// This thread holds a broadcast open by blocking its signal.
    #[test]
    fn quiescing_outlasts_a_broadcast() {
        // SAFETY: no preconditions. The alarm ends a hang.
        unsafe { libc::alarm(90) };
        let (blocked, under_way) = (Barrier::new(2), Barrier::new(2));
        thread::scope(|scope| {
            // SAFETY: no preconditions.
            scope.spawn(|| (blocked.wait(), unsafe { libc::setegid(libc::getegid()) }));
            let quiescing = scope.spawn(|| (under_way.wait(), quiesce()));
            mask(libc::SIG_BLOCK);
            blocked.wait();
            while !is_pending() {
                thread::yield_now();
            }
            under_way.wait();
            thread::sleep(Duration::from_millis(100));
            let returned_early = quiescing.is_finished();
            mask(libc::SIG_UNBLOCK);
            assert!(!returned_early);
        });
    }
}
