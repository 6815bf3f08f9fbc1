//! A kernel that does not let user code write the thread pointer, so that each switch between lanes
//! calls `arch_prctl`.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use greenlane_arch::ThreadPointer;
use libc::c_ulong;

use crate::nothing_is_lost;
use crate::support::{alone, on_each_runtime};

const HWCAP2_FSGSBASE: c_ulong = 1 << 1;

static HIDDEN: AtomicBool = AtomicBool::new(false);

/// Stands in for glibc's, throughout this test program.
#[unsafe(no_mangle)]
extern "C" fn getauxval(kind: c_ulong) -> c_ulong {
    unsafe extern "C" {
        safe fn __getauxval(kind: c_ulong) -> c_ulong;
    }
    let hides = kind == libc::AT_HWCAP2 && HIDDEN.load(Relaxed);
    __getauxval(kind) & !if hides { HWCAP2_FSGSBASE } else { 0 }
}

#[test]
fn without_fsgsbase_lanes_are_switched_by_system_call() {
    alone(|| {
        let had_it = getauxval(libc::AT_HWCAP2) & HWCAP2_FSGSBASE != 0;
        let before = ThreadPointer::current();
        HIDDEN.store(true, Relaxed);
        assert_eq!(ThreadPointer::current() != before, had_it, "the runtime was not misled");

        on_each_runtime(|| {
            let lane = ThreadPointer::current();
            assert_ne!(greenlane::blocking(ThreadPointer::current), lane);
            assert_eq!(ThreadPointer::current(), lane);
        });
        nothing_is_lost();
    });
}
