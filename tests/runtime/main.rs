//! The scheduler, through the public API.

mod fairness;
mod hand_off;
mod limits;
mod panics;
mod settings;
mod stalls;
#[path = "../support/mod.rs"]
mod support;
mod tasks;
mod timers;

use std::time::Duration;

use greenlane::Runtime;
use greenlane::runtime::Builder;
use support::OnDrop;

const MILLISECOND: Duration = Duration::from_millis(1);

fn one_processor() -> Builder {
    Runtime::builder().procs(1)
}

/// One processor, on which every spawned task shares one lane.
fn one_shared_lane() -> Builder {
    one_processor().private_lanes(0).shared_lanes(1)
}

fn join_all<T>(handles: impl IntoIterator<Item = greenlane::JoinHandle<T>>) -> Vec<T> {
    let handles: Vec<_> = handles.into_iter().collect();
    handles.into_iter().map(|handle| handle.join().unwrap()).collect()
}
