//! A kernel, or a sandbox, that lacks one of the calls that the runtime would like.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use greenlane::process::Command;
use greenlane::{Runtime, cancel, spawn};
use libc::{ENOSYS, EPERM};

use crate::nothing_is_lost;
use crate::support::system::{refuse, refuse_guard_markers};
use crate::support::{alone, on, wait_until};

const USERFAULTFD_IOC_NEW: u32 = 0xAA00;

/// Returns only if the one processor is taken from a task that never enters the runtime.
fn outlast_a_spinner() {
    let stop = Arc::new(AtomicBool::new(false));
    let stopper = stop.clone();
    spawn(move || stopper.store(true, Relaxed));
    while !stop.load(Relaxed) {}
}

#[test]
fn without_guard_markers_stacks_are_guarded_by_mprotect() {
    alone(|| {
        refuse_guard_markers();
        nothing_is_lost();
        assert!(!greenlane_stack::stats().guard_markers);
    });
}

#[test]
fn without_process_madvise_stacks_are_still_made_and_given_back() {
    alone(|| {
        refuse(libc::SYS_process_madvise, None, ENOSYS);
        nothing_is_lost();
        while greenlane_stack::trim() {}
        assert_eq!(greenlane_stack::stats().pooled, 0);
    });
}

#[test]
fn without_membarrier_processors_are_still_handed_off() {
    alone(|| {
        refuse(libc::SYS_membarrier, None, ENOSYS);
        on(Runtime::builder().procs(1), outlast_a_spinner);
        nothing_is_lost();
    });
}

#[test]
fn without_epoll_pwait2_a_short_sleep_is_neither_early_nor_rounded_to_a_millisecond() {
    const NAP: Duration = Duration::from_micros(100);
    alone(|| {
        refuse(libc::SYS_epoll_pwait2, None, ENOSYS);
        // A loaded machine makes many naps late, but rounding makes every one so.
        on(Runtime::builder().procs(1), || {
            wait_until(|| {
                let start = Instant::now();
                greenlane::sleep(NAP);
                assert!(start.elapsed() >= NAP);
                start.elapsed() < 9 * NAP
            });
        });
        nothing_is_lost();
    });
}

#[test]
fn without_userfaultfd_hibernation_is_off_and_says_why() {
    alone(|| {
        refuse(libc::SYS_userfaultfd, None, ENOSYS);
        refuse(libc::SYS_ioctl, Some((1, USERFAULTFD_IOC_NEW)), EPERM);
        let hibernation = Runtime::new().unwrap().metrics().hibernation.to_string();
        assert!(hibernation.contains("userfaultfd"), "{hibernation}");
        nothing_is_lost();
    });
}

#[test]
fn without_pidfd_a_child_is_awaited_and_the_wait_can_be_cancelled() {
    alone(|| {
        refuse(libc::SYS_pidfd_open, None, ENOSYS);
        on(Runtime::builder().procs(1), || {
            let status = Command::new("sh").args(["-c", "sleep 0.02; exit 7"]).status().unwrap();
            assert_eq!(status.code(), Some(7));

            let mut child = Command::new("sleep").arg("80").spawn().unwrap();
            let error = cancel::with_timeout(Duration::from_millis(5), || child.wait());
            child.kill().unwrap();
            assert_eq!(error.unwrap_err().kind(), std::io::ErrorKind::TimedOut);
            assert!(!child.wait().unwrap().success());
        });
    });
}
