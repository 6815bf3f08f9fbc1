//! `setuid` and its family. Without privilege the ids stay the same, but are still broadcast.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::{fs, thread};

use greenlane::sync::WaitGroup;
use greenlane::{Runtime, blocking, spawn, task, yield_now};

use crate::support;

/// `wanted` if we may become it, or else what we are.
fn reachable(wanted: u32, current: unsafe extern "C" fn() -> u32) -> u32 {
    // SAFETY: these calls have no preconditions.
    unsafe { if libc::geteuid() == 0 { wanted } else { current() } }
}

/// Waits, because a thread that was on its way out keeps the old id until it has gone.
fn assert_every_thread_has(field: &str, effective: u32) {
    support::wait_until(|| {
        let threads = fs::read_dir("/proc/self/task").unwrap();
        let mut reports = threads
            .filter_map(|thread| fs::read_to_string(thread.ok()?.path().join("status")).ok());
        reports.all(|report| {
            let (_, ids) = report.split_once(field).unwrap();
            ids.split_whitespace().nth(1).unwrap().parse() == Ok(effective)
        })
    });
}

fn change_group(wanted: u32) {
    let group = reachable(wanted, libc::getegid);
    // SAFETY: no preconditions.
    assert_eq!(unsafe { libc::setegid(group) }, 0);
    assert_every_thread_has("Gid:", group);
}

/// Runs `change` while workers switch between lanes and make new ones.
fn amid_lanes(change: impl FnOnce()) {
    let (over, gate) = (Arc::new(AtomicBool::new(false)), Arc::new(WaitGroup::new()));
    gate.add(1);
    let keep_busy = |_| {
        let (over, gate) = (Arc::clone(&over), Arc::clone(&gate));
        spawn(move || {
            let mut holders = Vec::new();
            while !over.load(Relaxed) {
                if holders.len() < 100 {
                    let gate = Arc::clone(&gate);
                    holders.push(
                        task::Builder::new().private_lane().spawn(move || gate.wait()).unwrap(),
                    );
                }
                yield_now();
            }
            holders
        })
    };
    let busy: Vec<_> = (0..3).map(keep_busy).collect();
    change();
    over.store(true, Relaxed);
    gate.done();
    busy.into_iter().flat_map(|task| task.join().unwrap()).for_each(|task| task.join().unwrap());
}

/// Each test has a new process, whose pool of lanes is empty.
fn changes_reach_every_thread(change: fn(u32)) {
    support::alone(|| support::on_each_runtime(|| amid_lanes(|| (1..5).for_each(change))));
}

#[test]
fn a_change_from_a_task_reaches_every_thread() {
    changes_reach_every_thread(change_group);
}

#[test]
fn a_change_from_blocking_reaches_every_thread() {
    changes_reach_every_thread(|group| blocking(|| change_group(group)));
}

fn on_a_plain_thread(change: impl FnOnce() + Send + 'static) {
    let changer = thread::spawn(change);
    support::wait_until(|| changer.is_finished());
    changer.join().unwrap();
}

#[test]
fn a_change_from_a_plain_thread_reaches_every_thread() {
    changes_reach_every_thread(|group| on_a_plain_thread(move || change_group(group)));
}

fn drop_privilege() {
    let user = reachable(65534, libc::geteuid);
    // SAFETY: no preconditions.
    assert_eq!(unsafe { libc::setuid(user) }, 0);
    assert_every_thread_has("Uid:", user);
}

#[test]
fn a_task_drops_privilege_for_the_whole_process() {
    support::alone(|| support::on(Runtime::builder().procs(4), || amid_lanes(drop_privilege)));
}

#[test]
fn a_plain_thread_drops_privilege_for_the_whole_process() {
    let change = || amid_lanes(|| on_a_plain_thread(drop_privilege));
    support::alone(|| support::on(Runtime::builder().procs(4), change));
}
