use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use greenlane::diagnostics::Hibernation;
use greenlane::{Handle, Runtime, task};

use crate::support::{self, wait_until, within_deadline};

#[test]
fn scheduling_delay_shows_tasks_that_keep_each_other_waiting_and_no_others() {
    const TURN: Duration = Duration::from_micros(300);
    static DONE: AtomicBool = AtomicBool::new(false);
    within_deadline(|| {
        let runtime = Runtime::builder().procs(1).max_threads(1).build().unwrap();
        let delay = || runtime.metrics().scheduling_delay;
        runtime.run(|| wait_until(|| delay().samples() >= 5));
        let alone = delay();
        assert_eq!(alone.quantile(1.0), Duration::ZERO);

        let take_turns = || {
            while !DONE.load(Relaxed) {
                let start = Instant::now();
                while start.elapsed() < TURN {}
                greenlane::yield_now();
            }
        };
        runtime.run(|| (0..5).for_each(|_| drop(greenlane::spawn(take_turns))));
        let crowded = delay();
        wait_until(|| delay().since(&crowded).samples() >= 20);
        let recent = delay().since(&crowded);
        DONE.store(true, Relaxed);
        assert!(recent.quantile(0.5) >= 3 * TURN && recent.mean() >= 2 * TURN, "{recent:?}");
    });
}

#[test]
fn memory_figures_cover_the_parked_tasks() {
    support::on(Runtime::builder().procs(1), || {
        let tasks: Vec<_> = (0..1000).map(|_| greenlane::spawn(task::park)).collect();
        crate::dump_when(&Handle::current(), |dump| {
            dump.tasks().filter(|it| it.0.waiting.is_some()).count() == 1000
        });
        let metrics = Handle::current().metrics();
        assert!(metrics.stacks > 1000 && metrics.stack_reserved_bytes > 1000 * (256 << 10));
        assert!(metrics.allocator_used_bytes > 1000 * 100, "{metrics:?}");
        tasks.iter().for_each(|task| task.task().unpark());
    });
}

#[test]
fn hibernation_is_off_only_if_the_builder_says_so() {
    let state = |wanted| {
        Runtime::builder().procs(1).hibernation(wanted).build().unwrap().metrics().hibernation
    };
    assert_eq!(state(false), Hibernation::Off);
    assert_ne!(state(true), Hibernation::Off);
}

#[cfg(feature = "metrics")]
#[test]
fn an_export_reaches_the_recorder_with_the_runtime_as_a_label() {
    use metrics_util::debugging::{DebugValue, DebuggingRecorder};

    let runtime = Runtime::builder().procs(3).build().unwrap();
    (0..7).for_each(|_| runtime.run(|| ()));
    let recorder = DebuggingRecorder::new();
    let export = || greenlane::diagnostics::export(&runtime.metrics(), "a\"pi");
    metrics::with_local_recorder(&recorder, || (0..2).for_each(|_| export()));
    let series = recorder.snapshotter().snapshot().into_vec();
    let value = |name| &series.iter().find(|it| it.0.key().name() == name).unwrap().3;
    assert_eq!(*value("greenlane_spawned_total"), DebugValue::Counter(7));
    assert_eq!(*value("greenlane_procs"), DebugValue::Gauge(3.0.into()));
    let label = metrics::Label::new("runtime", "a\"pi");
    assert!(series.iter().all(|it| it.0.key().labels().eq([&label])));
}
