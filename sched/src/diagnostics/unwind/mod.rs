//! From a stack's words to return addresses, and from those to names.
//!
//! The unwinder follows each module's `.eh_frame`, so it needs no frame pointers, and it reads the
//! stack through a function, so the frames may be anywhere.

mod modules;

use std::path::Path;

use framehop::x86_64::{CacheX86_64, UnwindRegsX86_64, UnwinderX86_64};
use framehop::{FrameAddress, Unwinder as _};
use greenlane_arch::STACK_ALIGN;

use super::Frame;

/// A backtrace stops here. Only runaway recursion is deeper, and its innermost frames show that.
const DEEPEST: usize = 256;
/// How far above a blocked thread's stack pointer its frame pointer is looked for. The functions that
/// make system calls have frames of tens or hundreds of bytes.
const BASE_SEARCH: usize = 2048;
/// The length of the code that calls a context's entry, rounded up to a function's alignment.
const START_CODE: usize = 16;

/// Frames that are in every backtrace and say nothing, by the start of their function's name. Inlined
/// ones may have only a short name, and are known by their file.
const PLUMBING_NAMES: [&str; 11] = [
    "greenlane_sched::",
    "<greenlane_sched::",
    "greenlane_arch::",
    "backtrace::",
    "std::panicking::catch_unwind",
    "std::panic::catch_unwind",
    "do_call<",
    "catch_unwind<",
    "__rust_try",
    "core::ops::function::",
    "<core::panic::unwind_safe::",
];
const PLUMBING_FILES: [&str; 3] =
    ["core/src/ops/function.rs", "core/src/panic/unwind_safe.rs", "std/src/panic.rs"];

pub(super) struct Unwinder {
    tables: UnwinderX86_64<Vec<u8>>,
    cache: CacheX86_64,
}

impl Unwinder {
    /// An unwinder for the modules that are loaded now.
    pub(super) fn new() -> Self {
        let mut tables = UnwinderX86_64::new();
        modules::loaded().into_iter().for_each(|module| tables.add_module(module));
        Self { tables, cache: CacheX86_64::new() }
    }

    /// Unwinds the context that a switch saved at `saved`.
    pub(super) fn unwind_context(
        &mut self,
        saved: usize,
        read: impl Fn(usize) -> Option<usize>,
        into: &mut Vec<usize>,
    ) {
        // The layout is `greenlane_arch`'s: rbx, rbp, the resume address, and then the frames.
        if let (Some(base), Some(resume)) = (read(saved + 8), read(saved + 16)) {
            let registers = UnwindRegsX86_64::new(resume as u64, saved as u64 + 24, base as u64);
            self.walk(registers, read, into);
        }
    }

    /// Fills the empty `into` for a thread that will return from the kernel to `counter`.
    ///
    /// The kernel does not tell rbp, which some frames are based on, the standard library's among them.
    /// So this takes the lowest value with which the walk arrives at the start of the task's stack, and
    /// failing that goes as far as it can without.
    pub(super) fn unwind_thread(
        &mut self,
        counter: usize,
        stack: usize,
        read: impl Fn(usize) -> Option<usize>,
        into: &mut Vec<usize>,
    ) {
        let guesses =
            (stack.next_multiple_of(STACK_ALIGN)..stack + BASE_SEARCH).step_by(STACK_ALIGN);
        for base in guesses.chain([0]) {
            into.clear();
            self.walk(
                UnwindRegsX86_64::new(counter as u64, stack as u64, base as u64),
                &read,
                into,
            );
            if into.last().is_some_and(|&outermost| is_start_of_context(outermost)) {
                return;
            }
        }
    }

    fn walk(
        &mut self,
        mut registers: UnwindRegsX86_64,
        read: impl Fn(usize) -> Option<usize>,
        into: &mut Vec<usize>,
    ) {
        let mut read = |address| read(address as usize).map(|word| word as u64).ok_or(());
        let mut next = Some(registers.ip());
        while into.len() < DEEPEST
            && let Some(frame) = next.and_then(FrameAddress::from_return_address)
        {
            into.push(frame.address() as usize);
            let caller =
                self.tables.unwind_frame(frame, &mut registers, &mut self.cache, &mut read);
            next = caller.ok().flatten();
        }
    }
}

/// Whether `address` returns into the few instructions that every context begins with.
fn is_start_of_context(address: usize) -> bool {
    unsafe extern "C" fn never_run(_: *mut (), _: *mut ()) -> ! {
        unreachable!("the context is only looked at")
    }
    let mut stack = [0_u128; 2];
    // SAFETY: the top is aligned, and there are four words below it. The last is the resume address.
    let start = unsafe {
        let top = stack.as_mut_ptr_range().end;
        greenlane_arch::prepare(top.cast(), never_run, std::ptr::null_mut());
        top.cast::<usize>().sub(1).read()
    };
    address.wrapping_sub(start) < START_CODE
}

/// The caller's own return addresses.
pub(super) fn own_addresses() -> Vec<usize> {
    let mut addresses = Vec::new();
    backtrace::trace(|frame| {
        addresses.extend(Some(frame.ip().addr()).filter(|&address| address != 0));
        addresses.len() < DEEPEST
    });
    addresses
}

/// The calls in progress at a return address, innermost first. There are several if some were inlined.
pub(super) fn resolve(address: usize) -> Vec<Frame> {
    let mut frames = Vec::new();
    backtrace::resolve(std::ptr::without_provenance_mut(address), |symbol| {
        let function = symbol.name().map(|name| format!("{name:#}"));
        let file = symbol.filename().map(Path::to_owned);
        frames.push(Frame { address, function, file, line: symbol.lineno() });
    });
    if frames.is_empty() {
        frames.push(Frame { address, function: None, file: None, line: None });
    }
    frames.retain(|frame| !is_plumbing(frame));
    frames
}

fn is_plumbing(Frame { function, file, .. }: &Frame) -> bool {
    let (function, file) = (function.as_deref().unwrap_or(""), file.as_deref());
    let own_source = Path::new(file!()).ancestors().nth(3).expect("this file is three deep");
    PLUMBING_NAMES.iter().any(|start| function.starts_with(start))
        || file.is_some_and(|file| {
            PLUMBING_FILES.iter().any(|end| file.ends_with(end))
                || file.ancestors().any(|folder| folder.ends_with(own_source))
        })
}
