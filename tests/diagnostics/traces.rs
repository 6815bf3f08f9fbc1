use std::io::ErrorKind;
use std::sync::mpsc;

use greenlane::diagnostics::Trace;
use greenlane::{Handle, Runtime, task};
use serde_json::Value;

use crate::named;
use crate::support::{self, within_deadline};

/// The events of one kind: `M` names a row, and `X` is a slice.
fn events(trace: &Trace, kind: &str) -> Vec<Value> {
    let mut json = Vec::new();
    trace.write_json(&mut json).unwrap();
    let json: Value = serde_json::from_slice(&json).unwrap();
    json["traceEvents"].as_array().unwrap().iter().filter(|it| it["ph"] == kind).cloned().collect()
}

fn endings(slices: &[Value], name: &str) -> Vec<String> {
    let mut own: Vec<_> = slices.iter().filter(|slice| slice["name"] == name).collect();
    own.sort_by_key(|slice| nanos(&slice["ts"]));
    own.iter().map(|slice| slice["args"]["end"].as_str().unwrap().to_owned()).collect()
}

fn nanos(micros: &Value) -> u64 {
    (micros.as_f64().unwrap() * 1000.0).round() as u64
}

fn assert_no_overlap(slices: &[Value]) {
    for pair in slices.windows(2).filter(|pair| pair[0]["tid"] == pair[1]["tid"]) {
        assert!(
            nanos(&pair[0]["ts"]) + nanos(&pair[0]["dur"]) <= nanos(&pair[1]["ts"]),
            "{pair:?}"
        );
    }
}

#[test]
fn every_switch_is_a_slice_on_a_processors_row() {
    for (builder, procs) in support::each_builder().zip([1, 1, 2, 2, 4, 4]) {
        // With no spare thread, a busy machine cannot cause a hand-off.
        support::on(builder.max_threads(procs), || {
            let runtime = Handle::current();
            let recording = runtime.start_trace(10_000).unwrap();
            let work = || (0..300).for_each(|_| greenlane::yield_now());
            let tasks = ["one", "two", "three"].map(|name| named(&runtime, name, work));
            tasks.into_iter().for_each(|task| task.join().unwrap());
            let trace = recording.finish();

            let slices = events(&trace, "X");
            assert_eq!((slices.len(), trace.dropped()), (trace.slices(), 0));
            for name in ["one", "two", "three"] {
                assert_eq!(endings(&slices, name), [&["yielded"; 300][..], &["finished"]].concat());
            }
            assert_eq!(endings(&slices, "main").last().unwrap(), "still running");
            assert!(procs > 1 || endings(&slices, "main").contains(&"parked: join".to_owned()));
            assert_no_overlap(&slices);
            let rows = events(&trace, "M").into_iter().filter(|it| it["name"] == "thread_name");
            let names: Vec<_> = rows.map(|row| row["args"]["name"].clone()).collect();
            assert_eq!(names, Vec::from_iter((0..procs).map(|index| format!("P{index}"))));
        });
    }
}

#[test]
fn any_name_stays_text() {
    let every_ascii: String = (0..128).map(char::from).collect();
    let long = "€".repeat(1000);
    let names = [&every_ascii, "\"}]}\\", "\u{2028}🦀", "", &long];
    support::on(Runtime::builder().procs(1), || {
        let recording = Handle::current().start_trace(100).unwrap();
        for name in names {
            task::Builder::new().name(name).spawn(|| ()).unwrap().join().unwrap();
        }
        let slices = events(&recording.finish(), "X");
        for name in names[..4].iter().chain([&&long[..126]]) {
            assert_eq!(endings(&slices, name).len(), 1, "{name:?}");
        }
    });
}

#[test]
fn a_full_trace_keeps_the_latest_slices() {
    support::on(Runtime::builder().procs(1).max_threads(1), || {
        let recording = Handle::current().start_trace(10).unwrap();
        (0..1000).for_each(|_| greenlane::yield_now());
        named(&Handle::current(), "last", || ()).join().unwrap();
        let trace = recording.finish();
        assert!(trace.slices() == 10 && trace.dropped() > 990, "{trace:?}");
        assert_eq!(endings(&events(&trace, "X"), "last"), ["finished"]);
    });
}

#[test]
fn a_slice_ends_when_its_task_loses_the_processor() {
    within_deadline(|| {
        let runtime = Runtime::builder().procs(1).build().unwrap();
        let recording = runtime.start_trace(100).unwrap();
        let blocked = named(&runtime, "blocked", || {
            let (release, held) = mpsc::channel();
            greenlane::spawn(move || release.send(()));
            held.recv().unwrap();
        });
        blocked.join().unwrap();
        let slices = events(&recording.finish(), "X");
        assert_eq!(endings(&slices, "blocked"), ["lost its processor"]);
        assert_no_overlap(&slices);
    });
}

#[test]
fn there_is_one_recording_at_a_time_and_each_starts_empty() {
    let runtime = Runtime::builder().procs(1).build().unwrap();
    assert_eq!(runtime.start_trace(0).unwrap_err().kind(), ErrorKind::InvalidInput);
    let first = runtime.start_trace(usize::MAX).unwrap();
    assert_eq!(runtime.start_trace(1).unwrap_err().kind(), ErrorKind::ResourceBusy);
    runtime.run(|| ());
    drop(first);
    runtime.run(|| ());
    assert_eq!(runtime.start_trace(1).unwrap().finish().slices(), 0);
}
