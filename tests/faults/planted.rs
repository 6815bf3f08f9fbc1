//! Faults planted on purpose, which the memory checker that this build is for must report.

use std::hint::black_box;

use greenlane::{Runtime, spawn, yield_now};

use crate::support::{isolated, on};

/// Runs `fault` in a child process, and expects the running tool's words for it.
fn expect_report(asan: &str, valgrind: &str, fault: fn()) {
    let Some(output) = isolated(|| on(Runtime::builder().procs(1), fault)) else { return };
    let report = String::from_utf8_lossy(&output.stderr);
    let words = if cfg!(greenlane_checker = "asan") { asan } else { valgrind };
    assert!(!output.status.success() && report.contains(words), "no {words:?} in:\n{report}");
}

/// Switches away and back, and then writes one byte past `buffer`.
fn overrun(buffer: &mut [u8]) {
    spawn(yield_now).join().unwrap();
    // SAFETY: none. The checker stops the process here.
    unsafe { buffer.as_mut_ptr().add(black_box(buffer.len())).write_volatile(7) };
}

#[test]
fn an_overrun_of_a_heap_block_is_reported() {
    expect_report("heap-buffer-overflow", "0 bytes after a block of size 24", || {
        overrun(&mut vec![0; black_box(24)]);
    });
}

#[test]
fn a_use_of_a_freed_task_record_is_reported() {
    expect_report("heap-use-after-free", "free'd", || {
        let task = spawn(|| ());
        // SAFETY: none. This copy holds no count, and is used once the record has gone.
        let stale = std::mem::ManuallyDrop::new(unsafe { std::ptr::read(&task) });
        task.join().unwrap();
        black_box(stale.is_finished());
    });
}

#[test]
#[cfg(greenlane_checker = "asan")]
fn an_overrun_of_a_local_is_reported_after_a_switch() {
    expect_report("stack-buffer-overflow", "", || overrun(&mut [0; 24]));
}

#[test]
#[cfg(greenlane_checker = "asan")]
fn an_overrun_of_a_local_is_reported_after_its_frames_are_copied_out_and_back() {
    expect_report("stack-buffer-overflow", "", || {
        let runtime = Runtime::builder().procs(1).private_lanes(0).shared_lanes(1).build().unwrap();
        // SAFETY: neither task lends a local.
        let copying = || unsafe { greenlane::task::Builder::new().copying_stack() };
        let subject = move || {
            let mut local = [0; 24];
            copying().spawn(yield_now).unwrap().join().unwrap();
            overrun(&mut local);
        };
        copying().spawn_on(&runtime, subject).unwrap().join().unwrap();
    });
}

#[test]
#[cfg(greenlane_checker = "valgrind")]
fn a_branch_on_an_unwritten_local_is_reported_after_a_switch() {
    expect_report("", "depends on uninitialised value", || {
        let local = std::mem::MaybeUninit::<[u8; 1024]>::uninit();
        spawn(yield_now).join().unwrap();
        // SAFETY: none. The checker stops the process here.
        if unsafe { black_box(&local).as_ptr().cast::<u8>().add(512).read_volatile() } == 7 {
            yield_now();
        }
    });
}
