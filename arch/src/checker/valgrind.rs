//! Switches that valgrind can follow.
//!
//! It takes a move of the stack pointer for a switch only between stacks that it knows, and forbids
//! whatever lies below the pointer. So every stack is registered, and a context opens the dead part
//! of its own as it stops: other frames may be laid out or copied there.

use std::arch::asm;

use super::{Bounds, stack_of};
pub use crate::x86_64::call_as;
use crate::{RED_ZONE, StackPointer, ThreadPointer, stack_pointer, x86_64};

/// Request codes, from `valgrind.h` and `memcheck.h`.
const STACK_REGISTER: usize = 0x1501;
const STACK_DEREGISTER: usize = 0x1502;
const MAKE_MEM_UNDEFINED: usize = 0x4d43_0001;

/// What is opened on a thread's own stack: room for a prepared context and its red zone.
const BORROWED_STACK: usize = 4 * RED_ZONE;

/// Makes a client request. Without valgrind it does nothing, and answers zero.
#[inline(always)]
fn request(code: usize, first: usize, second: usize) -> usize {
    let answer;
    // SAFETY: the rotations add up to two whole turns, and the exchange changes nothing.
    unsafe {
        asm!(
            "rol rdi, 3; rol rdi, 13; rol rdi, 61; rol rdi, 51",
            "xchg rbx, rbx",
            in("rax") &[code, first, second, 0, 0, 0],
            inout("rdx") 0_usize => answer,
            options(nostack),
        );
    }
    answer
}

/// Valgrind's number for a stack.
#[derive(Debug)]
pub(super) struct Registration(usize);

impl Registration {
    pub(super) fn new(stack: Bounds) -> Self {
        Self(request(STACK_REGISTER, stack.start, stack.end - 1))
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        request(STACK_DEREGISTER, self.0, 0);
    }
}

/// Inlined, and followed by no call: a return would forbid the callee's frame again.
#[inline(always)]
fn open_dead_stack() {
    let live = stack_pointer().addr() - RED_ZONE;
    let bottom = stack_of(live).map_or(live - BORROWED_STACK, |stack| stack.start);
    request(MAKE_MEM_UNDEFINED, bottom, live.saturating_sub(bottom));
}

/// Suspends the running context into `save` and resumes `to`.
///
/// # Safety
/// As for the plain `switch`.
#[inline(never)]
pub unsafe fn switch(save: *mut StackPointer, to: StackPointer, message: *mut ()) -> *mut () {
    open_dead_stack();
    // SAFETY: the caller's promise.
    unsafe { x86_64::switch(save, to, message) }
}

/// As [`switch`], for a context that belongs to `thread`.
///
/// # Safety
/// As for the plain `switch_as`.
#[inline(never)]
pub unsafe fn switch_as(
    save: *mut StackPointer,
    to: StackPointer,
    thread: ThreadPointer,
    message: *mut (),
) -> *mut () {
    open_dead_stack();
    // SAFETY: the caller's promise.
    unsafe { x86_64::switch_as(save, to, thread, message) }
}
