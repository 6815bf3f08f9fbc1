//! The System V x86_64 implementation.
//!
//! ```text
//!  A suspended context            A context that has not started
//!  | its frames     |             +----------------+ <- top
//!  | resume address |             | `begin`        |
//!  | rbp            |             | entry          |
//!  | rbx            | <- pointer  | data           | <- pointer
//! ```
//!
//! The `asm!` blocks that enter a switch declare every other register clobbered, so the compiler
//! saves just those that are live. They jump rather than call, and are jumped back to: the CPU's
//! return predictor stays balanced, and predicts right when both sides parked by the same path.

use std::arch::x86_64::{_MM_HINT_T1, _mm_prefetch};
use std::arch::{asm, naked_asm};
use std::num::NonZeroUsize;

use static_assertions::assert_eq_size;

use crate::{Entry, StackPointer};

/// The alignment that the top of a stack needs.
pub const STACK_ALIGN: usize = 16;

/// How many bytes below the stack pointer a running function may use.
pub const RED_ZONE: usize = 128;

/// `AT_HWCAP2`'s bit for "user code may run `wrfsbase`".
const HWCAP2_FSGSBASE: u64 = 1 << 1;
const ARCH_SET_FS: u32 = 0x1002;

/// The base of a thread's control block and thread-local storage: the FS register.
///
/// The block is aligned, so the low bit is free to say that the register must be written by
/// `arch_prctl`. The switch then needs no global to consult.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub struct ThreadPointer(NonZeroUsize);

assert_eq_size!(Option<ThreadPointer>, usize);

impl ThreadPointer {
    /// The thread pointer of the calling frame.
    pub fn current() -> Self {
        let address: usize;
        // SAFETY: the TLS ABI keeps a pointer to the control block in its own first word.
        unsafe { asm!("mov {}, fs:0", out(reg) address, options(nostack, readonly)) };
        // SAFETY: `getauxval` has no preconditions.
        let by_system_call = unsafe { libc::getauxval(libc::AT_HWCAP2) } & HWCAP2_FSGSBASE == 0;
        let tagged = address | usize::from(by_system_call);
        Self(NonZeroUsize::new(tagged).expect("every thread has a control block"))
    }

    /// The address of the control block.
    pub fn as_ptr(self) -> *mut u8 {
        std::ptr::with_exposed_provenance_mut(self.0.get() & !1)
    }
}

/// The calling function's stack pointer.
#[inline(always)]
pub fn stack_pointer() -> StackPointer {
    let pointer;
    // SAFETY: reads one register.
    unsafe { asm!("mov {}, rsp", out(reg) pointer, options(nomem, nostack, preserves_flags)) };
    pointer
}

/// Starts to bring `bytes` from `address` on into the cache. Any address will do.
#[inline]
pub fn prefetch(address: *const u8, bytes: usize) {
    for offset in (0..bytes).step_by(64) {
        // SAFETY: a prefetch never faults, and every x86_64 has SSE.
        unsafe { _mm_prefetch::<_MM_HINT_T1>(address.wrapping_add(offset).cast()) };
    }
}

/// Lays out a context that will run `entry(message, data)` on the stack that ends at `top`.
///
/// # Safety
/// `top` is aligned to [`STACK_ALIGN`], and the three words below it are writable and unused.
#[inline]
pub unsafe fn prepare(top: *mut u8, entry: Entry, data: *mut ()) -> StackPointer {
    let frame = [data, entry as *mut (), begin as *mut ()];
    // SAFETY: the caller lends these three words.
    unsafe {
        let pointer = top.cast::<[*mut (); 3]>().sub(1);
        pointer.write(frame);
        pointer.cast()
    }
}

/// The outermost frame of every context. Here rdi = message, rbp = entry and rbx = data.
#[unsafe(naked)]
unsafe extern "C" fn begin() -> ! {
    naked_asm!(
        ".cfi_startproc",
        // No return address and no frame pointer: every kind of unwinder stops here.
        ".cfi_undefined rip",
        "mov rax, rbp",
        "xor ebp, ebp",
        "mov rsi, rbx",
        "call rax",
        "ud2",
        ".cfi_endproc",
    )
}

/// Loads FS from r8, keeping every register but rax, rcx, rsi, r9 and r11, and goes on with `$then`,
/// which does not fall through. The usual way takes no branch.
macro_rules! load_thread_pointer {
    ($then:literal) => {
        concat!(
            "test r8b, 1
             jnz 3f
             wrfsbase r8
          4: ",
            $then,
            "
          3: mov r9, rdi
             mov edi, {set_fs}
             lea rsi, [r8 - 1]
             mov eax, {arch_prctl}
             syscall
             mov rdi, r9
             jmp 4b"
        )
    };
}

/// Defines a naked switch. On entry rax = resume address, rdi = message, rsi = where to save the
/// old context, rdx = the new one, and r8 = its thread pointer. `$resume` jumps to rdx, with
/// rdi = message. It comes last because `wrfsbase` stalls: loads ahead of it overlap with the stall.
macro_rules! naked_switch {
    ($name:ident, $resume:expr, $($operands:tt)*) => {
        #[unsafe(naked)]
        unsafe extern "C" fn $name() {
            naked_asm!(
                ".cfi_startproc",
                ".cfi_def_cfa rsp, 0",
                ".cfi_register rip, rax",
                "push rax",
                ".cfi_def_cfa_offset 8",
                ".cfi_offset rip, -8",
                "push rbp",
                ".cfi_def_cfa_offset 16",
                ".cfi_offset rbp, -16",
                "push rbx",
                ".cfi_def_cfa_offset 24",
                ".cfi_offset rbx, -24",
                "mov [rsi], rsp",
                // Both stacks have the same shape, so the unwind rules hold across this.
                "mov rsp, rdx",
                "pop rbx",
                ".cfi_def_cfa_offset 16",
                ".cfi_restore rbx",
                "pop rbp",
                ".cfi_def_cfa_offset 8",
                ".cfi_restore rbp",
                "pop rdx",
                ".cfi_def_cfa_offset 0",
                ".cfi_register rip, rdx",
                $resume,
                ".cfi_endproc",
                $($operands)*
            )
        }
    };
}

naked_switch!(swap_stack, "jmp rdx",);
naked_switch!(
    swap_stack_and_thread,
    load_thread_pointer!("jmp rdx"),
    set_fs = const ARCH_SET_FS,
    arch_prctl = const libc::SYS_arch_prctl,
);

/// Enters a naked switch and evaluates to the message that later resumes this context.
macro_rules! enter {
    ($switch:ident, $save:expr, $to:expr, $message:expr, $($operands:tt)*) => {{
        let received;
        asm!(
            "lea rax, [rip + 2f]",
            "jmp {switch}",
            "2:",
            switch = sym $switch,
            inout("rdi") $message => received,
            in("rsi") $save,
            in("rdx") $to,
            $($operands)*
            lateout("r12") _, lateout("r13") _, lateout("r14") _, lateout("r15") _,
            clobber_abi("sysv64"),
        );
        received
    }};
}

/// Suspends the running context into `save` and resumes `to`, handing it `message`. Returns the
/// message of the switch that resumes this context in turn.
///
/// # Safety
/// `save` is writable. `to` is a suspended or prepared context that nobody else resumes, whose
/// frames are in place and belong to the current thread pointer.
#[inline(always)]
pub unsafe fn switch(save: *mut StackPointer, to: StackPointer, message: *mut ()) -> *mut () {
    // SAFETY: the caller vouches for both contexts; rbx, rbp and rsp come back as they were.
    unsafe { enter!(swap_stack, save, to, message,) }
}

/// As [`switch`], expanded in place: a few more bytes of code buy one jump fewer, and a jump that is
/// predicted for each call site. A profiler cannot unwind from its last two instructions.
///
/// # Safety
/// As for [`switch`].
#[inline(always)]
pub unsafe fn switch_inline(
    save: *mut StackPointer,
    to: StackPointer,
    message: *mut (),
) -> *mut () {
    let received;
    // SAFETY: as in `switch`. Both contexts are within the red zone while rsp is above them.
    unsafe {
        asm!(
            "lea rax, [rip + 2f]",
            "lea rcx, [rsp - 24]",
            "mov [rsp - 8], rax",
            "mov [rsp - 16], rbp",
            "mov [rsp - 24], rbx",
            "mov [rsi], rcx",
            "mov rbx, [rdx]",
            "mov rbp, [rdx + 8]",
            "lea rsp, [rdx + 24]",
            "jmp [rdx + 16]",
            "2:",
            inout("rdi") message => received,
            in("rsi") save,
            in("rdx") to,
            lateout("r12") _, lateout("r13") _, lateout("r14") _, lateout("r15") _,
            clobber_abi("sysv64"),
        );
    }
    received
}

/// As [`switch`], for a context that belongs to `thread`.
///
/// # Safety
/// As for [`switch`]; and no other CPU uses `thread` until this one has left it.
#[inline(always)]
pub unsafe fn switch_as(
    save: *mut StackPointer,
    to: StackPointer,
    thread: ThreadPointer,
    message: *mut (),
) -> *mut () {
    // SAFETY: as in `switch`.
    unsafe { enter!(swap_stack_and_thread, save, to, message, in("r8") thread.0.get(),) }
}

/// Calls `function(data)` on this stack under `thread`, then returns to `back`.
///
/// # Safety
/// `back` is the caller's thread pointer. No other CPU uses `thread` during the call, nor `back`
/// once it returns. `function` does not unwind, and is sound to call with `data`.
#[unsafe(naked)]
pub unsafe extern "C" fn call_as(
    data: *mut (),
    function: unsafe extern "C" fn(*mut ()),
    thread: ThreadPointer,
    back: ThreadPointer,
) {
    naked_asm!(
        ".cfi_startproc",
        "push rcx",
        ".cfi_def_cfa_offset 16",
        "mov r8, rdx",
        "mov rdx, rsi",
        load_thread_pointer!("jmp 5f"),
        "5: call rdx",
        "pop r8",
        ".cfi_def_cfa_offset 8",
        load_thread_pointer!("ret"),
        ".cfi_endproc",
        set_fs = const ARCH_SET_FS,
        arch_prctl = const libc::SYS_arch_prctl,
    )
}
