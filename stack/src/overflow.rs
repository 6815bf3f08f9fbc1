//! The report of a stack overflow.
//!
//! A fault in one of our guard pages prints who overflowed, the stack's size and the remedy, and
//! aborts. Every other fault goes to the handler that was there before, which is usually the one by
//! which `std` reports a thread's overflow. The handler neither locks nor allocates.
//!
//! ```
//! use greenlane_stack::overflow;
//!
//! overflow::install(|report| report.write_str("the only task"));
//! let _for_this_thread = overflow::SignalStack::install()?;
//! # Ok::<(), std::io::Error>(())
//! ```

use std::ffi::{c_int, c_void};
use std::fmt::{self, Write};
use std::sync::{Once, OnceLock};
use std::{io, mem, ptr};

use memmap2::{MmapMut, MmapOptions};

use crate::advice::{check, protect};
use crate::table::Slot;
use crate::{PAGE, StackSize};

type NameTask = fn(&mut dyn Write) -> fmt::Result;
type Handler = unsafe extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void);

static NAME_TASK: OnceLock<NameTask> = OnceLock::new();
static PREVIOUS: OnceLock<libc::sigaction> = OnceLock::new();

/// Has reports begin with what `name_task` writes, such as `task 7 "db"`. It runs in the signal
/// handler, on the thread that overflowed. Only the first call has an effect.
pub fn install(name_task: fn(&mut dyn Write) -> fmt::Result) {
    NAME_TASK.get_or_init(|| name_task);
    install_handler();
}

pub(crate) fn install_handler() {
    static INSTALLED: Once = Once::new();
    // SAFETY: all zeroes is a valid `sigaction`, and `on_fault` has the form that SA_SIGINFO calls.
    INSTALLED.call_once(|| unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        libc::sigaction(libc::SIGSEGV, ptr::null(), &mut action);
        PREVIOUS.get_or_init(|| action);
        // The mask stays as the previous handler expects it.
        action.sa_sigaction = on_fault as Handler as usize;
        action.sa_flags =
            libc::SA_SIGINFO | libc::SA_ONSTACK | (action.sa_flags & libc::SA_NODEFER);
        libc::sigaction(libc::SIGSEGV, &action, ptr::null_mut());
    });
}

unsafe extern "C" fn on_fault(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    // SAFETY: the kernel passes a valid `info`, with an address if the signal came from a fault.
    let address = unsafe { ((*info).si_code > 0).then(|| (*info).si_addr().addr()) };
    if let Some(address) = address
        && let Some(slot) = Slot::containing(address)
        && address < slot.bottom()
    {
        let _ = report(slot.size);
        std::process::abort();
    }
    let Some(previous) = PREVIOUS.get() else { return };
    // SAFETY: `signal` and `raise` are safe in a handler, and the previous handler is called in the
    // form that its flags declare.
    unsafe {
        if previous.sa_flags & libc::SA_RESETHAND != 0 {
            libc::signal(signal, libc::SIG_DFL);
        }
        match previous.sa_sigaction {
            libc::SIG_IGN if address.is_none() => {}
            libc::SIG_DFL | libc::SIG_IGN => {
                libc::signal(signal, libc::SIG_DFL);
                libc::raise(signal);
            }
            handler if previous.sa_flags & libc::SA_SIGINFO != 0 => {
                mem::transmute::<usize, Handler>(handler)(signal, info, context);
            }
            handler => mem::transmute::<usize, unsafe extern "C" fn(c_int)>(handler)(signal),
        }
    }
}

fn report(size: StackSize) -> fmt::Result {
    let out = &mut RawStderr;
    out.write_str("\ngreenlane: ")?;
    match NAME_TASK.get() {
        Some(name_task) => name_task(out)?,
        None => out.write_str("a thread")?,
    }
    writeln!(
        out,
        " has overflowed its stack of {size}; aborting\n\
         Ask for a larger one (task::Builder::stack_size, Continuation::with_stack_size), \
         or run deep recursion inside stack::grow."
    )
}

/// Standard error without the lock, which the code that overflowed may hold.
struct RawStderr;

impl Write for RawStderr {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        // SAFETY: `text` is readable for its length.
        let written = unsafe { libc::write(libc::STDERR_FILENO, text.as_ptr().cast(), text.len()) };
        if written < 0 { Err(fmt::Error) } else { Ok(()) }
    }
}

/// The calling thread's stack for signal handlers, without which an overflow cannot be reported.
/// Dropping it puts back the one that the thread had before.
#[derive(Debug)]
pub struct SignalStack {
    previous: libc::stack_t,
    _mapping: MmapMut,
}

impl SignalStack {
    /// Room for the largest signal frame (11 KiB, with AMX) and for other people's handlers.
    const BYTES: usize = 64 << 10;

    /// Gives the calling thread a guarded signal stack.
    ///
    /// # Errors
    /// If it cannot be mapped, or the caller is running on a signal stack.
    pub fn install() -> io::Result<Self> {
        let mut mapping = MmapOptions::new().len(PAGE + Self::BYTES).stack().map_anon()?;
        let guard = mapping.as_mut_ptr().expose_provenance();
        let ss_sp = mapping[PAGE..].as_mut_ptr().cast();
        let stack = libc::stack_t { ss_sp, ss_flags: 0, ss_size: Self::BYTES };
        let mut previous = stack;
        // SAFETY: the mapping is new, and outlives its use as the signal stack.
        unsafe {
            protect(guard..guard + PAGE, libc::PROT_NONE)?;
            check(libc::sigaltstack(&stack, &mut previous))?;
        }
        Ok(Self { previous, _mapping: mapping })
    }
}

impl Drop for SignalStack {
    fn drop(&mut self) {
        // SAFETY: this is the thread that had `previous`, since the type is not `Send`.
        unsafe { libc::sigaltstack(&self.previous, ptr::null_mut()) };
    }
}

static_assertions::assert_not_impl_any!(SignalStack: Send);
