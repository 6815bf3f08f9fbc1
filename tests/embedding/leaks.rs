//! Runtimes come and go, and leave nothing behind. Each test has a process to itself.

use std::fs;
use std::io::{Read, Write};
use std::process::Command;
use std::time::Duration;

use greenlane::net::UnixStream;
use greenlane::{Runtime, cancel, task};

use crate::support::{DEADLINE, alone, expect_success, isolated_with, threads, wait_until};

const CYCLES_A_ROUND: usize = 100;
const MOST_ROUNDS: usize = 12;

/// How many threads and descriptors the process has.
fn held() -> (usize, usize) {
    (threads().len(), fs::read_dir("/proc/self/fd").unwrap().count())
}

fn mappings() -> usize {
    fs::read_to_string("/proc/self/maps").unwrap().lines().count()
}

/// What has been allocated and not freed, from the C library and from greenlane's own allocator.
fn heap_bytes() -> usize {
    // SAFETY: it has no preconditions.
    let system = unsafe { libc::mallinfo2() };
    greenlane_alloc::release_idle();
    system.uordblks + system.hblkhd + greenlane_alloc::stats().used_bytes
}

fn is_no_more(later: (usize, usize), earlier: (usize, usize)) -> bool {
    later.0 <= earlier.0 && later.1 <= earlier.1
}

/// Uses both kinds of lane, the poller, timers and `blocking`, and leaves tasks to be cancelled.
fn cycle() {
    let runtime = Runtime::builder().procs(2).private_lanes(2).shared_lanes(2).build().unwrap();
    runtime.run(|| {
        for _ in 0..20 {
            greenlane::spawn(|| cancel::sleep(Duration::MAX));
        }
        let (mut near, mut far) = UnixStream::pair().unwrap();
        greenlane::spawn(move || greenlane::blocking(|| far.write_all(b"x")));
        near.read_exact(&mut [0]).unwrap();
    });
    runtime.shutdown(DEADLINE).unwrap();
}

#[test]
fn many_runtimes_leave_no_thread_descriptor_mapping_stack_or_memory() {
    // glibc counts the free blocks in each lane's cache as used.
    let uncached =
        |child: &mut Command| _ = child.env("GLIBC_TUNABLES", "glibc.malloc.tcache_count=0");
    let output = isolated_with(uncached, || {
        let before = held();
        // The process pools lanes, stacks and heaps, so a round that needs more than any before it
        // grows. With a leak every round does.
        let mut rounds = Vec::with_capacity(MOST_ROUNDS);
        while !matches!(rounds[..], [.., earlier, later] if is_no_more(later, earlier)) {
            assert!(rounds.len() < MOST_ROUNDS, "mappings and bytes never settled: {rounds:?}");
            (0..CYCLES_A_ROUND).for_each(|_| cycle());
            // A thread that has been joined can stay listed for a moment.
            wait_until(|| held() == before);
            assert_eq!(greenlane_stack::stats().in_use, 0);
            rounds.push((mappings(), heap_bytes()));
        }
    });
    output.map(expect_success);
}

#[test]
fn a_runtime_that_timed_out_goes_with_its_last_task() {
    alone(|| {
        let before = held();
        let runtime = Runtime::builder().procs(2).build().unwrap();
        let straggler = runtime.spawn(task::park);
        runtime.shutdown(Duration::ZERO).unwrap_err();
        assert!(held().0 > before.0);

        straggler.task().unpark();
        straggler.join().unwrap();
        wait_until(|| held() == before);
    });
}
