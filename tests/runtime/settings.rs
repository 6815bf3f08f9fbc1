//! Settings, good and bad.

use std::io::ErrorKind;
use std::thread;

use greenlane::{Handle, Pinning, Runtime, sleep, spawn, task, yield_now};

use crate::support::{expect_success, isolated_with, on, wait_until};
use crate::{MILLISECOND, join_all, one_processor};

#[test]
fn a_bad_setting_is_an_error_that_names_it() {
    let new = Runtime::builder;
    for (builder, setting) in [
        (new().procs(0), "`procs`"),
        (new().procs(usize::MAX), "`procs`"),
        (new().procs(3).max_threads(2), "`max_threads`"),
        (new().max_threads(0), "`max_threads`"),
        (new().max_tasks(0), "`max_tasks`"),
        (new().shared_lanes(0), "`shared_lanes`"),
        (new().stack_size(usize::MAX), "`stack_size`"),
    ] {
        let error = builder.build().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidInput);
        assert!(error.to_string().contains(setting), "{error}");
    }
    on(one_processor(), || {
        let error = task::Builder::new().stack_size(1 << 60).spawn(|| ()).unwrap_err();
        assert!(error.to_string().contains("`stack_size`"), "{error}");
        assert!(Handle::current().set_procs(0).unwrap_err().to_string().contains("`procs`"));
    });
}

#[test]
fn the_environment_sets_the_processors_unless_the_builder_does() {
    for value in ["3", " 3 ", "\t3\r\n", "+3"] {
        let check = || {
            assert_eq!(Runtime::new().unwrap().procs(), 3);
            assert_eq!(one_processor().build().unwrap().procs(), 1);
        };
        isolated_with(|child| _ = child.env("GREENLANE_PROCS", value), check).map(expect_success);
    }
}

#[test]
fn a_malformed_environment_variable_is_an_error_that_names_it() {
    for value in ["two", "0", "-1", "1.5", "2 3", "99999999999999999999999"] {
        let check =
            || assert!(Runtime::new().unwrap_err().to_string().contains("`GREENLANE_PROCS`"));
        isolated_with(|child| _ = child.env("GREENLANE_PROCS", value), check).map(expect_success);
    }
}

#[test]
fn set_procs_under_load_loses_no_task() {
    on(one_processor(), || {
        let runtime = Handle::current();
        let busy: Vec<_> =
            (0..300).map(|_| spawn(|| (0..200).map(|_| yield_now()).count())).collect();
        for procs in [4, 1, 16, 2, 1, 3].repeat(4) {
            runtime.set_procs(procs).unwrap();
            assert_eq!(runtime.procs(), procs);
            sleep(MILLISECOND / 4);
        }
        assert_eq!(join_all(busy), [200; 300]);
        wait_until(|| runtime.metrics().threads >= 3);
    });
}

#[test]
fn only_strict_pinning_narrows_the_mask() {
    let cpus = || {
        let status = std::fs::read_to_string("/proc/thread-self/status").unwrap();
        status.lines().find(|line| line.starts_with("Cpus_allowed_list")).unwrap().to_owned()
    };
    let in_task = |pinning| {
        on(one_processor().max_threads(1).pinning(pinning), || (sleep(MILLISECOND), cpus()).1)
    };
    assert_eq!(in_task(Pinning::Home), cpus());
    assert_eq!(in_task(Pinning::Off), cpus());
    assert!(!in_task(Pinning::Strict).contains(['-', ',']));
}

#[test]
fn a_busy_polling_runtime_serves_timers_and_outsiders_and_stops() {
    on(Runtime::builder().procs(2).busy_poll(true), || {
        sleep(MILLISECOND);
        let runtime = Handle::current();
        let outsider = thread::spawn(move || runtime.spawn(|| 4).join().unwrap());
        wait_until(|| outsider.is_finished());
        assert_eq!(outsider.join().unwrap(), 4);
    });
}

#[test]
fn the_stack_size_applies_to_the_runtime_or_to_one_task() {
    on(one_processor().stack_size(1 << 20), || {
        let remaining = greenlane::stack::remaining;
        let own = task::Builder::new().stack_size(64 << 10).spawn(remaining).unwrap();
        let [usual, own] = [spawn(remaining), own].map(|task| task.join().unwrap() >> 10);
        assert!((1000..1100).contains(&usual) && (50..80).contains(&own), "{usual} {own}");
        assert!(remaining() > 7 << 20);
    });
}
