//! Switches that AddressSanitizer can follow.
//!
//! It keeps two things. The *bounds* of the running stack are in thread-local storage, so they belong
//! to the thread pointer, and each is told of the stack that it is about to run on. The *shadow* marks
//! the gaps between locals. A context clears its shadow as it stops, and carries that of its
//! innermost frames on its own stack, to put back when it resumes.
//!
//! Fake stacks are not switched, so `detect_stack_use_after_return` must be off.

use std::arch::asm;
use std::cell::Cell;
use std::mem::MaybeUninit;
use std::ptr;

use super::{Bounds, stack_of};
use crate::{StackPointer, ThreadPointer, stack_pointer, x86_64};

/// Each byte of shadow describes this many of memory, and on x86_64 Linux they start at this address.
const SHADOW_SCALE: usize = 8;
const SHADOW_BASE: usize = 0x7fff_8000;

/// The shadow that a context carries. Frames more than 32 KiB above a switch go unchecked after it.
const CARRIED: usize = 4 << 10;

/// The room assumed for a context that starts on a thread's own stack: more than the scheduler uses.
const BORROWED_STACK: usize = 64 << 10;

unsafe extern "C" {
    fn __sanitizer_start_switch_fiber(fake_stack: *mut *mut (), bottom: usize, size: usize);
    fn __sanitizer_finish_switch_fiber(fake_stack: *mut (), bottom: *mut usize, size: *mut usize);
    fn __asan_unpoison_memory_region(start: usize, size: usize);
}

/// AddressSanitizer keeps no list of stacks.
#[derive(Debug)]
pub(super) struct Registration;

impl Registration {
    pub(super) fn new(_: Bounds) -> Self {
        Self
    }
}

thread_local! {
    /// Whether the bounds are half replaced, as a signal handler may find them.
    static REPLACING: Cell<bool> = const { Cell::new(false) };
}

/// Gives the current thread pointer new bounds, and returns its old ones.
#[inline(never)]
fn replace_bounds(new: &Bounds) -> Bounds {
    let (mut fake_stack, mut bottom, mut size) = (ptr::null_mut(), 0, 0);
    REPLACING.set(true);
    // SAFETY: the calls come as a pair, and write only these three locals.
    unsafe {
        __sanitizer_start_switch_fiber(&mut fake_stack, new.start, new.len());
        __sanitizer_finish_switch_fiber(fake_stack, &mut bottom, &mut size);
    }
    REPLACING.set(false);
    bottom..bottom + size
}

/// As [`replace_bounds`], for another thread pointer.
///
/// # Safety
/// As for [`x86_64::call_as`].
unsafe fn set_bounds_of(thread: ThreadPointer, back: ThreadPointer, mut new: Bounds) {
    unsafe extern "C" fn set(new: *mut ()) {
        // SAFETY: it points to the argument above.
        replace_bounds(unsafe { &*new.cast() });
    }
    // SAFETY: the caller's promise.
    unsafe { x86_64::call_as((&raw mut new).cast(), set, thread, back) };
}

/// Copies bytes where `memcpy`, which is checked, would refuse to.
#[inline(always)]
unsafe fn copy_unchecked(from: usize, to: usize, count: usize) {
    // SAFETY: the caller lends both ranges.
    unsafe {
        asm!("rep movsb", inout("rsi") from => _, inout("rdi") to => _, inout("rcx") count => _)
    };
}

/// Switches, with the shadow below `top` cleared meanwhile. This frame has no shadow of its own.
#[sanitize(address = "off")]
#[inline(never)]
unsafe fn switch_unshadowed(
    save: *mut StackPointer,
    to: StackPointer,
    thread: Option<ThreadPointer>,
    message: *mut (),
    top: usize,
) -> *mut () {
    let mut carried = MaybeUninit::<[u8; CARRIED]>::uninit();
    let carried = (&raw mut carried).expose_provenance();
    let start = (carried + CARRIED).next_multiple_of(SHADOW_SCALE);
    let (shadow, length) = (start / SHADOW_SCALE + SHADOW_BASE, top.saturating_sub(start));
    let count = CARRIED.min(length / SHADOW_SCALE);
    // SAFETY: that is the shadow of this stack's live frames. The caller vouches for the switch.
    unsafe {
        copy_unchecked(shadow, carried, count);
        __asan_unpoison_memory_region(start, length);
        let received = match thread {
            Some(thread) => x86_64::switch_as(save, to, thread, message),
            None => x86_64::switch(save, to, message),
        };
        copy_unchecked(carried, shadow, count);
        received
    }
}

unsafe fn switch_to(
    save: *mut StackPointer,
    to: StackPointer,
    thread: Option<ThreadPointer>,
    message: *mut (),
) -> *mut () {
    // A context that is resumed knows its own bounds. These are for one that starts.
    let target = stack_of(to.addr()).unwrap_or(to.addr() - BORROWED_STACK..to.addr());
    let own = replace_bounds(&target);
    // On a stack that other code made, the extent of the frames is unknown.
    let top = if own.contains(&stack_pointer().addr()) { own.end } else { 0 };
    // SAFETY: the caller holds `thread`, and vouches for the switch.
    let received = unsafe {
        if let Some(thread) = thread {
            set_bounds_of(thread, ThreadPointer::current(), target);
        }
        switch_unshadowed(save, to, thread, message, top)
    };
    replace_bounds(&own);
    received
}

/// Suspends the running context into `save` and resumes `to`.
///
/// # Safety
/// As for the plain `switch`.
pub unsafe fn switch(save: *mut StackPointer, to: StackPointer, message: *mut ()) -> *mut () {
    // SAFETY: the caller's promise.
    unsafe { switch_to(save, to, None, message) }
}

/// As [`switch`], for a context that belongs to `thread`.
///
/// # Safety
/// As for the plain `switch_as`.
pub unsafe fn switch_as(
    save: *mut StackPointer,
    to: StackPointer,
    thread: ThreadPointer,
    message: *mut (),
) -> *mut () {
    // SAFETY: the caller's promise.
    unsafe { switch_to(save, to, Some(thread), message) }
}

/// Calls `function(data)` on this stack under `thread`, then returns to `back`.
///
/// # Safety
/// As for the plain `call_as`.
pub unsafe fn call_as(
    data: *mut (),
    function: unsafe extern "C" fn(*mut ()),
    thread: ThreadPointer,
    back: ThreadPointer,
) {
    if REPLACING.get() {
        // SAFETY: the caller's promise.
        return unsafe { x86_64::call_as(data, function, thread, back) };
    }
    let own = replace_bounds(&(0..0));
    // SAFETY: the caller's promise.
    unsafe {
        set_bounds_of(thread, back, own.clone());
        x86_64::call_as(data, function, thread, back);
    }
    // Other contexts may have run under `back` meanwhile.
    replace_bounds(&own);
}
