//! A `std` lock that is held across a park, on a shared lane.

use std::sync::{Arc, Mutex, mpsc};

use greenlane::sync::WaitGroup;
use greenlane::{Runtime, task};

use crate::support;

#[test]
fn a_hundred_contenders_that_stop_their_lane_are_reported_with_a_name_and_the_remedy() {
    // The lane stays stuck, so the process ends with the runtime still running.
    support::alone(|| {
        let (report, reports) = mpsc::channel();
        let builder = Runtime::builder().procs(1).private_lanes(0).shared_lanes(1);
        let runtime =
            builder.on_stall(move |stall| _ = report.send(stall.clone())).build().unwrap();
        let (mutex, all_started) = (Arc::new(Mutex::new(())), Arc::new(WaitGroup::new()));
        all_started.add(100);
        for _ in 0..100 {
            let (mutex, all_started) = (mutex.clone(), all_started.clone());
            let contend = move || {
                all_started.done();
                all_started.wait();
                let _guard = mutex.lock();
                task::park();
            };
            task::Builder::new().name("contender").spawn_on(&runtime, contend).unwrap();
        }
        let report = reports.iter().find(|stall| stall.waiting_lane_mates > 0).unwrap().to_string();
        assert!(report.contains("\"contender\"") && report.contains("private_lane"), "{report}");
        std::mem::forget(runtime);
    });
}
