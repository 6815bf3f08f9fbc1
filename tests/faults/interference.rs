//! Signals, stops and a shrinking CPU mask, while programs run.

use std::process::{Command, Stdio};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;
use std::{mem, process, ptr, thread};

use greenlane::{Pinning, Runtime};

use crate::support::system::numbers_in;
use crate::support::{alone, wait_until};
use crate::{nothing_is_lost, programs};

/// Calls `disturb` again and again on another thread while `work` runs.
fn amid(disturb: impl Fn() + Sync, work: impl FnOnce() + Send) {
    thread::scope(|scope| {
        let work = scope.spawn(work);
        while !work.is_finished() {
            disturb();
            thread::sleep(Duration::from_micros(200));
        }
    });
}

fn handle(signal: libc::c_int, handler: extern "C" fn(libc::c_int)) {
    // SAFETY: the handlers touch only atomics. Without `SA_RESTART`, every wait sees `EINTR`.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        action.sa_sigaction = handler as libc::sighandler_t;
        assert_eq!(libc::sigaction(signal, &action, ptr::null_mut()), 0);
    }
}

#[test]
fn a_storm_of_signals_at_every_thread_loses_nothing() {
    static HANDLED: AtomicUsize = AtomicUsize::new(0);
    extern "C" fn count(_: libc::c_int) {
        HANDLED.fetch_add(1, Relaxed);
    }
    alone(|| {
        handle(libc::SIGUSR1, count);
        let storm = || {
            for thread in numbers_in("task") {
                // SAFETY: the signal has a handler, and `tgkill` reaches no other process.
                unsafe { libc::syscall(libc::SYS_tgkill, process::id(), thread, libc::SIGUSR1) };
            }
        };
        amid(storm, || {
            while HANDLED.load(Relaxed) < 1000 {
                nothing_is_lost();
            }
        });
    });
}

#[test]
fn stopping_and_continuing_the_process_loses_nothing() {
    static CONTINUED: AtomicBool = AtomicBool::new(false);
    extern "C" fn note(_: libc::c_int) {
        CONTINUED.store(true, Relaxed);
    }
    alone(|| {
        handle(libc::SIGCONT, note);
        // Longer than a time slice, so that every running task seems to have overrun.
        let script = "kill -STOP $PPID; sleep 0.03; kill -CONT $PPID";
        let pause = || {
            let status = Command::new("sh").args(["-c", script]).stdin(Stdio::null()).status();
            assert!(status.unwrap().success());
            thread::sleep(Duration::from_millis(30));
        };
        amid(pause, nothing_is_lost);
        wait_until(|| CONTINUED.load(Relaxed));
    });
}

fn mask() -> libc::cpu_set_t {
    // SAFETY: all zeroes is the empty set, and the call writes no more than its size.
    unsafe {
        let mut set = mem::zeroed();
        assert_eq!(libc::sched_getaffinity(0, size_of_val(&set), &mut set), 0);
        set
    }
}

/// Does as `taskset --all-tasks` would. A thread that has ended meanwhile is passed over.
fn confine_every_thread(mask: &libc::cpu_set_t) {
    for thread in numbers_in("task") {
        // SAFETY: the call reads no more than the set's size.
        unsafe { libc::sched_setaffinity(thread, size_of_val(mask), mask) };
    }
}

#[test]
fn a_cpu_mask_that_shrinks_under_a_runtime_loses_nothing() {
    alone(|| {
        let whole = mask();
        // SAFETY: all zeroes is the empty set, and the CPU's number fits in it.
        let one = unsafe {
            let mut set = mem::zeroed();
            libc::CPU_SET(libc::sched_getcpu() as usize, &mut set);
            set
        };
        for pinning in [Pinning::Home, Pinning::Strict, Pinning::Off] {
            confine_every_thread(&whole);
            let runtime = Runtime::builder().procs(4).pinning(pinning).build().unwrap();
            let work = || programs(6).for_each(|program| program.check_on(&runtime, None));
            amid(|| confine_every_thread(&one), work);
        }

        confine_every_thread(&one);
        assert_eq!(Runtime::new().unwrap().procs(), 1);
    });
}
