//! A task that can get no stack fails with the cause and the remedy, and the rest run on.

use std::{fs, panic, thread};

use greenlane::continuation::Continuation;
use greenlane::{Runtime, chan, stack, task};

use crate::support;
use crate::support::crowd::Crowd;
use crate::support::system::{Limit, refuse_guard_markers};

/// Parks tasks until one fails, and checks that every way to ask for a stack then fails with
/// `remedy`, that the process can carry on, and that all is well once the tasks have ended.
fn exhaust(most: usize, remedy: &str) {
    let (open, gate) = chan::bounded::<()>(0);
    let mut parked = Vec::new();
    let error = loop {
        assert!(parked.len() < most, "stacks never ran out");
        let (started, has_started) = chan::bounded(1);
        let gate = gate.clone();
        let task = greenlane::spawn(move || started.send(()).is_ok() && gate.recv().is_err());
        match has_started.recv() {
            Ok(()) => parked.push(task),
            Err(_) => break task.join().unwrap_err().to_string(),
        }
    };
    assert!(!parked.is_empty() && error.contains(remedy), "{error}");

    let large = 1 << 30;
    let continued = Continuation::<(), (), ()>::with_stack_size(large, |_, ()| ()).unwrap_err();
    let grown = panic::catch_unwind(|| stack::grow(large, || ())).unwrap_err();
    let sized = task::Builder::new().stack_size(large).spawn(|| ()).unwrap().join().unwrap_err();
    for error in [continued.to_string(), *grown.downcast().unwrap(), sized.to_string()] {
        assert!(error.contains(remedy), "{error}");
    }
    let needs_mappings = || thread::spawn(|| vec![1u8; 4 << 20].len()).join().unwrap();
    assert_eq!(greenlane::blocking(needs_mappings), 4 << 20);

    drop(open);
    assert!(parked.into_iter().all(|task| task.join().unwrap()));
    Crowd::gather(20, task::Builder::new, || ()).dismiss();
}

#[test]
fn running_out_of_address_space_fails_only_that_task() {
    // glibc reserves 64 MiB for each thread's arena, whenever that thread first allocates.
    let one_arena = |child: &mut std::process::Command| _ = child.env("MALLOC_ARENA_MAX", "1");
    let test = || {
        support::on(Runtime::builder().procs(1).private_lanes(0).shared_lanes(1), || {
            let _limit = Limit::address_space(400 << 20);
            exhaust(2000, "RLIMIT_AS");
        });
    };
    support::isolated_with(one_arena, test).map(support::expect_success);
}

#[test]
fn running_out_of_mappings_fails_only_that_task() {
    support::alone(|| {
        let limit = fs::read_to_string("/proc/sys/vm/max_map_count").unwrap();
        // Use up all but a few thousand, with pages whose protections alternate.
        let pairs = (limit.trim().parse::<usize>().unwrap() - 4000) / 2;
        if pairs > 1 << 20 {
            return eprintln!("skipped: this system allows too many mappings to use up");
        }
        // SAFETY: the mapping is new, and never accessed.
        unsafe {
            let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
            let ballast =
                libc::mmap(std::ptr::null_mut(), pairs * 8192, libc::PROT_NONE, flags, -1, 0);
            for pair in 0..pairs {
                assert_eq!(libc::mprotect(ballast.add(pair * 8192), 4096, libc::PROT_READ), 0);
            }
        }
        refuse_guard_markers();
        support::on(Runtime::builder().procs(1).private_lanes(0).shared_lanes(1), || {
            exhaust(2000, "vm.max_map_count");
        });
        assert!(!greenlane_stack::stats().guard_markers);
    });
}

#[test]
fn an_absurd_size_is_refused_at_once() {
    for bytes in [0, 1 << 40, usize::MAX] {
        let errors = [
            task::Builder::new().stack_size(bytes).spawn(|| ()).unwrap_err(),
            Runtime::builder().stack_size(bytes).build().unwrap_err(),
            Continuation::<(), (), ()>::with_stack_size(bytes, |_, ()| ()).unwrap_err().into(),
        ];
        for error in errors {
            assert!(error.to_string().contains("stack_size"), "{error}");
        }
    }
}
