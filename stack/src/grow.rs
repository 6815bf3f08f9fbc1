//! Recursion deeper than any one stack.

use std::cell::OnceCell;
use std::mem::MaybeUninit;
use std::ptr;

use greenlane_arch as arch;

use crate::continuation::{Continuation, Step, Suspender};
use crate::table::Slot;
use crate::{Span, Stack, StackSize};

/// Calls `f` on a further guarded stack of `bytes`, and returns its result.
///
/// `f` is still part of the calling task or thread: it may borrow, park and panic.
///
/// ```
/// # use greenlane_stack as stack;
/// fn depth(n: u64) -> u64 {
///     let deeper = || if n == 0 { 0 } else { depth(n - 1) + 1 };
///     if stack::remaining() < 32 << 10 { stack::grow(4 << 20, deeper) } else { deeper() }
/// }
/// assert_eq!(depth(500_000), 500_000);
/// ```
///
/// # Panics
/// If `bytes` is above 16 GiB, or the process is out of address space or of mappings.
#[track_caller]
pub fn grow<T>(bytes: usize, f: impl FnOnce() -> T) -> T {
    let stack = match StackSize::new(bytes.max(1)).and_then(Stack::new) {
        Ok(stack) => stack,
        Err(error) => panic!("{error}"),
    };
    // SAFETY: the closure never suspends, so it finishes within this call.
    match unsafe { Continuation::on(stack, |_: &Suspender, ()| f()) }.resume(()) {
        Step::Finished(value) => value,
        Step::Suspended(()) => unreachable!("the closure never suspends"),
    }
}

/// How many bytes are left on the stack that the caller is running on, be it a task's, a thread's,
/// a [`Continuation`]'s or one from [`grow`]. On some other library's stack the answer is zero.
#[inline]
pub fn remaining() -> usize {
    let here = arch::stack_pointer().addr();
    match Slot::containing(here) {
        Some(slot) => here.saturating_sub(slot.bottom()),
        None => remaining_on_thread(here),
    }
}

fn remaining_on_thread(here: usize) -> usize {
    thread_local! {
        static STACK: OnceCell<Option<Span>> = const { OnceCell::new() };
    }
    STACK.with(|stack| match stack.get_or_init(thread_stack) {
        Some(stack) if stack.contains(&here) => here - stack.start,
        _ => 0,
    })
}

/// The calling thread's own stack, without its guard.
fn thread_stack() -> Option<Span> {
    let mut attributes = MaybeUninit::uninit();
    let (mut bottom, mut length) = (ptr::null_mut(), 0);
    // SAFETY: the attributes are read and destroyed only if they were initialised.
    unsafe {
        if libc::pthread_getattr_np(libc::pthread_self(), attributes.as_mut_ptr()) != 0 {
            return None;
        }
        libc::pthread_attr_getstack(attributes.as_ptr(), &mut bottom, &mut length);
        libc::pthread_attr_destroy(attributes.as_mut_ptr());
    }
    Some(bottom.addr()..bottom.addr() + length)
}
