//! What the integration tests share: deadlines, a spread of runtimes, and child processes.
#![allow(dead_code, reason = "each test binary uses its own part")]

pub(crate) mod crowd;
pub(crate) mod system;

use std::process::{Command, Output};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};
use std::{env, thread};

use greenlane::Runtime;
use greenlane::runtime::Builder;

/// Far more than any test needs, even on a loaded machine.
pub(crate) const DEADLINE: Duration =
    Duration::from_secs(if cfg!(greenlane_checker) { 600 } else { 90 });

/// Names the test that a child process is to run in earnest.
const CHILD: &str = "GREENLANE_TEST_CHILD";

/// Calls its closure when dropped.
pub(crate) struct OnDrop<F: FnMut()>(pub(crate) F);

impl<F: FnMut()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        self.0();
    }
}

fn test_name() -> String {
    thread::current().name().unwrap_or("a test").to_owned()
}

/// Runs `test`, and ends the process if it hangs.
pub(crate) fn within_deadline<T>(test: impl FnOnce() -> T) -> T {
    let (name, (running, ended)) = (test_name(), mpsc::channel::<()>());
    let watchdog = thread::Builder::new().name("watchdog".into()).spawn(move || {
        if ended.recv_timeout(DEADLINE) == Err(RecvTimeoutError::Timeout) {
            let message = format!("{name} did not finish within {DEADLINE:?}\n");
            let _ = std::io::Write::write_all(&mut std::io::stderr(), message.as_bytes());
            std::process::abort();
        }
    });
    let watchdog = watchdog.unwrap();
    let result = test();
    drop(running);
    watchdog.join().unwrap();
    result
}

/// Runs `test` as a task on a new runtime, and checks that no task outlives the shutdown.
pub(crate) fn on<T: Send>(builder: Builder, test: impl FnOnce() -> T + Send) -> T {
    within_deadline(|| {
        let runtime = builder.build().unwrap();
        let result = runtime.run(test);
        runtime.shutdown(DEADLINE / 3).unwrap();
        result
    })
}

/// One, two and four processors, each with private lanes and with a few shared ones.
pub(crate) fn each_builder() -> impl Iterator<Item = Builder> {
    [1, 2, 4].into_iter().flat_map(|procs| {
        let builder = Runtime::builder().procs(procs);
        [builder.clone(), builder.private_lanes(0).shared_lanes(procs)]
    })
}

/// Runs `test` [`on`] each of [`each_builder`].
pub(crate) fn on_each_runtime(test: impl Fn() + Sync) {
    each_builder().for_each(|builder| on(builder, &test));
}

/// Sleeps until `condition` holds. The caller's deadline bounds it.
pub(crate) fn wait_until(mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < DEADLINE / 2, "the condition never came true");
        greenlane::sleep(Duration::from_micros(500));
    }
}

/// Runs the calling test again in a process of its own, where `test` is called. Returns that process's
/// output, and `None` inside it.
pub(crate) fn isolated(test: impl FnOnce()) -> Option<Output> {
    isolated_with(|_| (), test)
}

/// As [`isolated`], with a chance to set the child's environment.
pub(crate) fn isolated_with(
    prepare: impl FnOnce(&mut Command),
    test: impl FnOnce(),
) -> Option<Output> {
    if env::var_os(CHILD).is_some() {
        within_deadline(test);
        return None;
    }
    let mut child = Command::new(env::current_exe().unwrap());
    child.args(["--exact", &test_name(), "--nocapture"]).env(CHILD, test_name());
    // With one thread the harness would run the test on `main`, and its name would be lost.
    prepare(child.arg("--test-threads=2"));
    let output = child.output().unwrap();
    let started = String::from_utf8_lossy(&output.stdout).contains("running 1 test");
    assert!(started, "the child did not find the test: {output:?}");
    Some(output)
}

/// As [`isolated`], for a test that must pass. Returns its stderr.
pub(crate) fn alone(test: impl FnOnce()) -> Option<String> {
    isolated(test).map(expect_success)
}

pub(crate) fn expect_success(output: Output) -> String {
    let stderr = String::from_utf8_lossy(&output.stderr).into_owned();
    assert!(output.status.success(), "the child failed with {}:\n{stderr}", output.status);
    stderr
}

/// The names of this process's threads, less the allocator's sweeper, which comes and goes by itself.
pub(crate) fn threads() -> Vec<String> {
    let names = std::fs::read_dir("/proc/self/task").unwrap();
    let names =
        names.filter_map(|task| std::fs::read_to_string(task.ok()?.path().join("comm")).ok());
    names.map(|name| name.trim().to_owned()).filter(|name| name != "greenlane-sweep").collect()
}
