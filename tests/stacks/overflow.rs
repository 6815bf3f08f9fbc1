//! An overflow aborts with a report, and other faults are left alone.

use std::hint::black_box;
use std::os::unix::process::ExitStatusExt;
use std::{env, thread};

use greenlane::{Runtime, stack};
use greenlane_stack::hibernation::{available, frozen};

use crate::kinds::Kind;
use crate::support::crowd::{CROWD, Crowd, at_a_page_start};
use crate::support::system::{Limit, refuse_guard_markers};
use crate::support::{self, isolated_with};

fn recurse_for_ever() {
    if black_box(true) {
        recurse_for_ever();
    }
    black_box(());
}

/// Uses one frame that is much larger than what is left, and so reaches far past the guard.
fn leap() {
    #[inline(never)]
    fn large_frame() {
        black_box(&mut std::mem::MaybeUninit::<[u8; 1 << 20]>::uninit());
    }
    if stack::remaining() > 512 << 10 {
        let padding = [0u8; 64 << 10];
        leap();
        black_box(&padding);
    } else {
        large_frame();
    }
}

/// Runs `crash` on each case in a process of its own. Gives `check` the signal and standard error.
fn crashes<C>(cases: &[C], crash: impl Fn(&C), check: impl Fn(&C, Option<i32>, &str)) {
    for (index, case) in cases.iter().enumerate() {
        let chosen = || {
            let _no_core = Limit::lower(libc::RLIMIT_CORE, 0);
            crash(&cases[env::var("CASE").unwrap().parse::<usize>().unwrap()]);
        };
        let Some(output) = isolated_with(|child| _ = child.env("CASE", index.to_string()), chosen)
        else {
            return;
        };
        check(case, output.status.signal(), &String::from_utf8_lossy(&output.stderr));
    }
}

fn is_reported_on_every_kind(prepare: fn()) {
    let cases = Kind::ALL.map(|kind| [(kind, recurse_for_ever as fn()), (kind, leap)]).concat();
    let crash = |&(kind, overflow): &(Kind, fn())| {
        prepare();
        support::on(Runtime::builder().procs(1), || {
            let _neighbours = Crowd::gather(4, greenlane::task::Builder::new, || ());
            kind.spawn(overflow).join().unwrap();
        });
    };
    crashes(&cases, crash, |(kind, _), signal, report| {
        assert_eq!(signal, Some(libc::SIGABRT), "{kind:?}: {report}");
        let size = format!("overflowed its stack of {}", kind.size());
        for part in ["\"subject\"", &size, "stack_size", "stack::grow"] {
            assert!(report.contains(part), "{kind:?}: no {part} in {report}");
        }
    });
}

#[test]
fn an_overflow_names_the_task_the_size_and_the_remedy() {
    is_reported_on_every_kind(|| ());
}

#[test]
fn an_overflow_is_reported_with_mprotect_guards_too() {
    is_reported_on_every_kind(refuse_guard_markers);
}

#[test]
fn an_overflow_is_reported_on_a_stack_that_has_hibernated() {
    let crash = |prepare: &fn()| {
        prepare();
        support::on(Runtime::builder().procs(1), || {
            let subject = Kind::Fixed.spawn(|| {
                at_a_page_start(&mut greenlane::task::park);
                recurse_for_ever();
            });
            let _crowd = Crowd::gather(CROWD, greenlane::task::Builder::new, || ());
            support::wait_until(|| available().is_err() || frozen() >= CROWD);
            subject.task().unpark();
            subject.join().unwrap();
        });
    };
    crashes(&[|| (), refuse_guard_markers], crash, |_, signal, report| {
        assert_eq!(signal, Some(libc::SIGABRT), "{report}");
        assert!(report.contains("\"subject\" has overflowed its stack of 256 KiB"), "{report}");
    });
}

#[test]
fn an_overflow_is_reported_inside_blocking_and_without_a_runtime() {
    let cases: [fn(); 2] = [
        || greenlane::run(|| greenlane::blocking(recurse_for_ever)),
        || stack::grow(8 << 20, recurse_for_ever),
    ];
    crashes(
        &cases,
        |case| case(),
        |_, signal, report| {
            assert_eq!(signal, Some(libc::SIGABRT), "{report}");
            assert!(report.contains("overflowed its stack of 8 MiB"), "{report}");
        },
    );
}

#[test]
fn a_plain_thread_keeps_the_report_of_std() {
    let crash = |(): &()| {
        greenlane::run(|| ());
        thread::Builder::new()
            .name("plain".into())
            .spawn(recurse_for_ever)
            .unwrap()
            .join()
            .unwrap();
    };
    crashes(&[()], crash, |(), signal, report| {
        assert_eq!(signal, Some(libc::SIGABRT), "{report}");
        assert!(report.contains("thread 'plain'") && !report.contains("greenlane:"), "{report}");
    });
}

#[test]
fn other_faults_go_to_the_earlier_handler() {
    extern "C" fn earlier(_: i32) {
        // SAFETY: `raise` is safe in a handler.
        unsafe { libc::raise(libc::SIGUSR2) };
    }
    let earlier = earlier as extern "C" fn(i32) as usize;
    let cases = [
        (None, libc::SIGSEGV),
        (Some(libc::SIG_DFL), libc::SIGSEGV),
        (Some(earlier), libc::SIGUSR2),
    ];
    let crash = |&(handler, _): &(Option<usize>, i32)| {
        // SAFETY: the handler is valid, and the write is to a new page that forbids it.
        unsafe {
            handler.map(|handler| libc::signal(libc::SIGSEGV, handler));
            greenlane::run(|| {
                let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
                let page = libc::mmap(std::ptr::null_mut(), 1, libc::PROT_NONE, flags, -1, 0);
                page.cast::<u8>().write_volatile(1);
            });
        }
    };
    crashes(&cases, crash, |&(_, expected), signal, report| {
        assert_eq!(signal, Some(expected), "{report}");
        assert!(!report.contains("overflowed"), "{report}");
    });
}
