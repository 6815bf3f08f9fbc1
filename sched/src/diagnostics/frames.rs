//! Reading a task's frames where they are now, without moving or thawing them.

use std::fs::{self, File};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::ptr;

use greenlane_stack::{Segment, Stack};

use super::unwind::Unwinder;
use crate::task::Header;

const WORD: usize = size_of::<usize>();

/// Whether `address` is on the stack that a copying task shares with its lane-mates. The caller keeps
/// the task from running.
pub(super) fn is_on_run_stack(task: &Header, address: usize) -> bool {
    let stack = task.context.lane().filter(|_| task.context.copying).and_then(|it| it.run_stack());
    stack.is_some_and(|it| it.top().addr().wrapping_sub(address) <= it.size().bytes())
}

/// The stack that a task began on, and any of its frames that are elsewhere, with their own address.
///
/// # Safety
/// As for [`unwind_suspended`], for as long as the result is used.
unsafe fn locate(task: &Header) -> Option<(&Stack, Option<(usize, &Segment)>)> {
    let context = &task.context;
    // SAFETY: nobody writes to the context meanwhile.
    let (stack, copy) = unsafe {
        if context.copying {
            let stack = context.lane()?.run_stack()?;
            let segment = (*context.segment.as_ptr()).as_ref();
            (stack, segment.map(|segment| (stack.top().addr(), segment)))
        } else {
            // In this order, because the first takes the stack out of its cell and puts it back.
            let frozen = crate::cold::frozen_frames(task);
            ((*context.stack.as_ptr()).as_ref()?, frozen)
        }
    };
    Some((stack, copy.map(|(limit, segment)| (limit - segment.bytes(), segment))))
}

/// Fills the empty `into` with a suspended task's return addresses, through any chained stacks.
///
/// # Safety
/// The task stays suspended, and the caller has the runtime's `holding`. If the task has a copying
/// stack, the world is stopped: only a worker whose core is entered moves such frames.
pub(super) unsafe fn unwind_suspended(
    unwinder: &mut Unwinder,
    task: &Header,
    into: &mut Vec<usize>,
) {
    // SAFETY: the caller's promise.
    let Some((stack, copy)) = (unsafe { locate(task) }) else { return };
    let read = |frames: &Range<usize>, address: usize| {
        let is_valid = frames.contains(&address) && address.is_multiple_of(WORD);
        let word = match copy {
            Some((start, segment)) if address.wrapping_sub(start) < segment.bytes() => {
                segment.as_ptr().wrapping_add(address - start).cast()
            }
            _ => ptr::with_exposed_provenance::<usize>(address),
        };
        // SAFETY: the word is in a live frame, or in the copy of one.
        is_valid.then(|| unsafe { word.read_volatile() })
    };
    // SAFETY: the task is suspended at `saved`, having begun on this stack.
    let chain = unsafe { stack.chain(task.context.saved.get()) };
    // Behind a stack that other code made, the whole of this one counts as live, and has no known context.
    for frames in chain.filter(|frames| frames.start != stack.bottom()) {
        unwinder.unwind_context(frames.start, |address| read(&frames, address), into);
    }
    // The innermost is whichever of the scheduler's switches the task happened to take.
    into.drain(..into.len().min(1));
}

/// What the kernel says of a thread that is asleep in a system call.
#[derive(PartialEq)]
pub(super) struct SystemCall(String);

impl SystemCall {
    /// `None` if the thread is not in one, or `/proc` will not say.
    pub(super) fn of(thread: libc::pid_t) -> Option<Self> {
        let line = fs::read_to_string(format!("/proc/self/task/{thread}/syscall")).ok()?;
        line.starts_with(|first: char| first.is_ascii_digit()).then_some(Self(line))
    }

    /// Appends the thread's return addresses to `into`. It may wake at any moment, so the kernel does
    /// the reading, and the result counts only if the thread is in the same call afterwards.
    pub(super) fn unwind(&self, unwinder: &mut Unwinder, into: &mut Vec<usize>) -> Option<()> {
        // The line ends with the stack pointer and the program counter.
        let mut fields = self.0.split_whitespace().rev();
        let mut next = || usize::from_str_radix(fields.next()?.strip_prefix("0x")?, 16).ok();
        let (counter, stack) = (next()?, next()?);
        let memory = File::open("/proc/self/mem").ok()?;
        let read = |address| {
            let mut word = [0; WORD];
            memory
                .read_exact_at(&mut word, address as u64)
                .ok()
                .map(|()| usize::from_ne_bytes(word))
        };
        unwinder.unwind_thread(counter, stack, read, into);
        Some(())
    }
}
