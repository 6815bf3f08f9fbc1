//! An overflow stops at the guard: when the process aborts, the stack below is as it was.

use std::env;
use std::hint::black_box;
use std::mem::{self, MaybeUninit};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use greenlane::continuation::{Continuation, Suspender};
use greenlane::{Runtime, stack, task};
use greenlane_stack::{Stack, StackSize};

use crate::support::{isolated_with, on};

/// The size of a copying task's run stack, so that every kind of stack comes from the same regions.
const SIZE: StackSize = StackSize::MAIN;
/// More than any one frame here could reach past the guard.
const WATCHED: usize = 2 << 20;
const PATTERN: u8 = 0xA5;
/// The exit status if the neighbour is intact.
const INTACT: i32 = 42;

/// Where the neighbour's pattern starts.
static NEIGHBOUR: AtomicUsize = AtomicUsize::new(0);

extern "C" fn inspect_neighbour(_: libc::c_int) {
    let start = std::ptr::with_exposed_provenance::<u8>(NEIGHBOUR.load(Relaxed));
    // SAFETY: the neighbour is never freed, and `_exit` is safe in a handler.
    unsafe {
        let is_intact = std::slice::from_raw_parts(start, WATCHED).iter().all(|&it| it == PATTERN);
        libc::_exit(if is_intact { INTACT } else { 1 });
    }
}

/// Fills the top of a stack whose upper neighbour is the next to be handed out.
fn place_neighbour() {
    // Regions double from one slot, so the fifth stack is the first of four.
    let stacks = [(); 5].map(|()| Stack::new(SIZE).unwrap());
    let start = stacks[4].top().wrapping_sub(WATCHED);
    mem::forget(stacks);
    NEIGHBOUR.store(start.expose_provenance(), Relaxed);
    // SAFETY: the stack is ours, and the handler only reads it.
    unsafe {
        start.write_bytes(PATTERN, WATCHED);
        libc::signal(libc::SIGABRT, inspect_neighbour as *const () as libc::sighandler_t);
    }
}

fn descend<const FRAME: usize>() {
    let mut frame = MaybeUninit::<[u8; FRAME]>::uninit();
    // SAFETY: the byte is the frame's lowest.
    unsafe { frame.as_mut_ptr().cast::<u8>().write_volatile(0) };
    if black_box(true) {
        descend::<FRAME>();
    }
    black_box(&frame);
}

fn overflow_by<const FRAME: usize>() {
    let bottom = greenlane_arch::stack_pointer().addr() - stack::remaining();
    let gap = bottom.wrapping_sub(NEIGHBOUR.load(Relaxed) + WATCHED);
    assert!(gap <= 8 << 10, "the neighbour is elsewhere");
    descend::<FRAME>();
}

/// Calls a function on one kind of stack.
type Kind = fn(fn());

const KINDS: [Kind; 4] = [
    |f| task::Builder::new().stack_size(SIZE.bytes()).spawn(f).unwrap().join().unwrap(),
    // SAFETY: the task lends no local.
    |f| unsafe { task::Builder::new().copying_stack() }.spawn(f).unwrap().join().unwrap(),
    |f| stack::grow(SIZE.bytes(), f),
    |f| {
        let body = move |_: &Suspender, ()| f();
        Continuation::with_stack_size(SIZE.bytes(), body).unwrap().resume(());
    },
];

#[test]
fn neither_recursion_nor_one_huge_frame_touches_the_stack_below() {
    let overflows = [overflow_by::<16>, overflow_by::<{ 1 << 20 }>];
    for case in 0..KINDS.len() * overflows.len() {
        let crash = || {
            let case: usize = env::var("CASE").unwrap().parse().unwrap();
            on(Runtime::builder().procs(1), || {
                place_neighbour();
                KINDS[case / overflows.len()](overflows[case % overflows.len()]);
            });
        };
        let Some(output) = isolated_with(|child| _ = child.env("CASE", case.to_string()), crash)
        else {
            return;
        };
        let report = String::from_utf8_lossy(&output.stderr);
        assert!(report.contains("has overflowed its stack"), "case {case}: {report}");
        assert_eq!(output.status.code(), Some(INTACT), "case {case}: {report}");
    }
}
