//! Context switching for greenlane: the only crate with assembly in it.
//!
//! A *context* is a suspended line of execution, named by its [`StackPointer`]. [`prepare`] makes
//! one and [`switch`] trades the running one for another. [`switch_as`] and [`call_as`] change the
//! [`ThreadPointer`] too, and with it the thread that Rust and libc believe they are on.
//!
//! **Each Rust frame sees one thread pointer for its whole life.** The compiler keeps thread-local
//! addresses across calls, so the register is written only inside naked functions, and a context
//! must be resumed under the thread pointer that it was suspended under.

#![cfg_attr(greenlane_checker = "asan", feature(sanitize))]

#[cfg(not(all(
    target_arch = "x86_64",
    target_pointer_width = "64",
    target_os = "linux",
    target_env = "gnu"
)))]
compile_error!("greenlane runs only on x86_64 Linux with glibc (x86_64-unknown-linux-gnu)");

#[cfg(greenlane_checker)]
pub mod checker;
#[cfg(target_arch = "x86_64")]
#[cfg_attr(greenlane_checker, allow(dead_code, unreachable_pub, reason = "wrappers hide some"))]
mod x86_64;
#[cfg(greenlane_checker)]
pub use checker::tool::{call_as, switch, switch as switch_inline, switch_as};
#[cfg(target_arch = "x86_64")]
pub use x86_64::*;

/// The first function of a context. It receives the `message` of the switch that started it and the
/// `data` given to [`prepare`], and leaves only by switching away.
pub type Entry = unsafe extern "C" fn(message: *mut (), data: *mut ()) -> !;

/// Where a suspended context's frames end. Nothing below this address is live.
pub type StackPointer = *mut u8;
