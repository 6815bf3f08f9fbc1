//! What a thread can do to its process, a task can.

use std::ffi::{CString, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{self, Command, Output};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::{env, fs, mem, thread};

use greenlane::sync::Barrier;
use greenlane::{Runtime, spawn, yield_now};

use crate::support;

fn allowed_cpus(status: &str) -> &str {
    status.lines().find(|line| line.starts_with("Cpus_allowed_list")).unwrap()
}

fn this_threads_status() -> String {
    fs::read_to_string("/proc/thread-self/status").unwrap()
}

/// Also on the default runtime, which has a processor for every CPU and so pins its workers.
fn on_each_runtime_and_the_default(test: impl Fn() + Sync) {
    support::on_each_runtime(&test);
    support::on(Runtime::builder(), &test);
}

/// Builds a library whose `count` steps a thread-local counter from 41.
fn build_library(directory: &Path, model: &str) -> CString {
    let (source, library) = (directory.join("counter.c"), directory.join(model));
    fs::write(&source, "static __thread int counter = 41; int count(void) { return ++counter; }")
        .unwrap();
    let mut compiler = Command::new("cc");
    compiler.args(["-shared", "-fPIC", "-nostdlib", &format!("-ftls-model={model}")]);
    assert!(compiler.arg(source).arg("-o").arg(&library).status().unwrap().success());
    CString::new(library.as_os_str().as_bytes()).unwrap()
}

#[test]
fn a_loaded_library_has_thread_locals_on_lanes_old_and_new() {
    let directory = tempfile::tempdir().unwrap();
    for model in ["initial-exec", "global-dynamic"] {
        let path = build_library(directory.path(), model);
        support::on_each_runtime(|| {
            // SAFETY: the library has no constructor, `count` has this type, and it is not called
            // once the library is closed.
            unsafe {
                let library = libc::dlopen(path.as_ptr(), libc::RTLD_NOW);
                assert!(!library.is_null());
                let symbol = libc::dlsym(library, c"count".as_ptr());
                count_on_many_lanes(mem::transmute::<*mut c_void, extern "C" fn() -> c_int>(
                    symbol,
                ));
                assert_eq!(libc::dlclose(library), 0);
            }
        });
    }
}

fn count_on_many_lanes(count: extern "C" fn() -> c_int) {
    assert_eq!(count(), 42);
    let all_started = std::sync::Arc::new(Barrier::new(20));
    let start = |_| {
        let all_started = all_started.clone();
        let counter = move || (count(), all_started.wait(), count());
        greenlane::task::Builder::new().private_lane().spawn(counter).unwrap()
    };
    for task in (0..20).map(start).collect::<Vec<_>>() {
        assert!(matches!(task.join().unwrap(), (42, _, 43)));
    }
    assert_eq!(count(), 43);
}

#[test]
fn a_new_thread_is_its_own_and_may_use_every_cpu() {
    let outside = this_threads_status();
    on_each_runtime_and_the_default(|| {
        let report = || (thread::current().id(), this_threads_status());
        let (id, status) = thread::spawn(report).join().unwrap();
        assert_ne!(id, thread::current().id());
        assert_eq!(allowed_cpus(&status), allowed_cpus(&outside));
    });
}

#[test]
fn a_child_process_may_use_every_cpu() {
    let outside = this_threads_status();
    on_each_runtime_and_the_default(|| {
        let mut command = Command::new("cat");
        let spawned = command.arg("/proc/self/status").output();
        // SAFETY: the hook does nothing. Having one makes `std` fork, rather than `posix_spawn`.
        let forked = unsafe { command.pre_exec(|| Ok(())) }.output();
        for output in [spawned, forked] {
            let status = String::from_utf8(output.unwrap().stdout).unwrap();
            assert_eq!(allowed_cpus(&status), allowed_cpus(&outside));
        }
    });
}

#[test]
fn a_raised_signal_is_handled_on_the_tasks_thread() {
    static HANDLED_ON: AtomicUsize = AtomicUsize::new(0);
    extern "C" fn note(_: c_int) {
        // SAFETY: no preconditions.
        HANDLED_ON.store(unsafe { libc::pthread_self() } as usize, Relaxed);
    }
    // SAFETY: the handler is async-signal-safe, and no other test here uses this signal.
    support::on_each_runtime(|| unsafe {
        HANDLED_ON.store(0, Relaxed);
        libc::signal(libc::SIGUSR2, note as *const () as usize);
        assert_eq!(libc::raise(libc::SIGUSR2), 0);
        assert_eq!(HANDLED_ON.load(Relaxed), libc::pthread_self() as usize);
    });
}

/// Calls `end` from a task beside a busy one, in one process for each kind of lane.
fn ending_by(end: fn()) -> impl Iterator<Item = Output> {
    const PRIVATE_LANES: &str = "GREENLANE_TEST_PRIVATE_LANES";
    ["0", "256"].into_iter().filter_map(move |lanes| {
        support::isolated_with(
            |child| _ = child.env(PRIVATE_LANES, lanes),
            || {
                let lanes = env::var(PRIVATE_LANES).unwrap().parse().unwrap();
                support::on(Runtime::builder().procs(2).private_lanes(lanes), || {
                    let ender = spawn(end);
                    while !ender.is_finished() {
                        yield_now();
                    }
                });
            },
        )
    })
}

#[test]
fn exit_runs_its_handlers_and_sets_the_status() {
    extern "C" fn farewell() {
        eprintln!("farewell");
    }
    let exit = || {
        // SAFETY: the handler does not unwind.
        unsafe { libc::atexit(farewell) };
        process::exit(7)
    };
    for output in ending_by(exit) {
        assert_eq!(output.status.code(), Some(7));
        assert!(String::from_utf8_lossy(&output.stderr).contains("farewell"));
    }
}

#[test]
fn abort_raises_its_signal() {
    let abort = || {
        // SAFETY: only turns the core dump off.
        unsafe { libc::prctl(libc::PR_SET_DUMPABLE, 0) };
        process::abort()
    };
    ending_by(abort).for_each(|output| assert_eq!(output.status.signal(), Some(libc::SIGABRT)));
}

#[test]
fn exec_replaces_the_process() {
    let exec = || panic!("{}", Command::new("sh").args(["-c", "exit 9"]).exec());
    ending_by(exec).for_each(|output| assert_eq!(output.status.code(), Some(9)));
}
