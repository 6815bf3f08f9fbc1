use std::hint::black_box;
use std::sync::mpsc;

use greenlane::diagnostics::{Dump, Hibernation, Reason, TaskState};
use greenlane::{Handle, Runtime, stack, task};

use crate::support::{self, wait_until, within_deadline};
use crate::{count_in, dump_when, dump_with, find, named};

const PARKED: TaskState = TaskState::Parked(Reason::Park);

/// Defines functions that stay on the stack, and stay distinct, however the test is optimised.
macro_rules! landmarks {
    ($($name:ident)*) => {$(
        #[inline(never)]
        fn $name(then: &dyn Fn()) {
            black_box(then)();
            black_box(stringify!($name));
        }
    )*};
}

landmarks!(landmark_a landmark_b landmark_c);

/// The letters of the landmarks in the named task's backtrace, outermost first.
fn route(dump: &Dump, name: &str) -> String {
    let frames = find(dump, name).unwrap().1.backtrace.iter().rev();
    frames.filter_map(|frame| Some(frame.function.as_ref()?.split_once("landmark_")?.1)).collect()
}

#[test]
fn tasks_from_one_site_are_grouped_by_where_they_wait_on_every_kind_of_stack() {
    let bodies: [(&str, fn()); 3] = [
        ("ab", || landmark_a(&|| landmark_b(&task::park))),
        ("ba", || landmark_b(&|| landmark_a(&task::park))),
        ("abc", || {
            let chained = |then: &dyn Fn()| stack::grow(64 << 10, then);
            landmark_a(&|| chained(&|| landmark_b(&|| chained(&|| landmark_c(&task::park)))));
        }),
    ];
    for copying in [false, true] {
        support::on(Runtime::builder().procs(2).private_lanes(2).shared_lanes(1), || {
            let spawn = |(name, body): (&str, fn())| {
                let builder = task::Builder::new().name(name);
                // SAFETY: the tasks lend nothing.
                let builder = if copying { unsafe { builder.copying_stack() } } else { builder };
                builder.spawn(body).unwrap()
            };
            let tasks: Vec<_> = bodies.repeat(2).into_iter().map(spawn).collect();
            let dump = dump_when(&Handle::current(), |dump| count_in(dump, PARKED) == 6);
            for (name, _) in bodies {
                assert_eq!(route(&dump, name), name, "{dump}");
                assert_eq!(find(&dump, name).unwrap().1.tasks.len(), 2, "{dump}");
            }
            tasks.iter().for_each(|task| task.task().unpark());
        });
    }
}

#[test]
fn the_task_that_dumps_shows_its_own_frames_even_on_the_smallest_stack() {
    support::on(Runtime::builder().procs(1), || {
        let check = || assert_eq!(route(&Handle::current().dump(), "small"), "c");
        let small = task::Builder::new().name("small").stack_size(16 << 10);
        small.spawn(move || landmark_c(&check)).unwrap().join().unwrap();
    });
}

#[test]
fn blocked_and_queued_tasks_show_where_they_are() {
    within_deadline(|| {
        let runtime = Runtime::builder().procs(1).max_threads(1).build().unwrap();
        let queued = named(&runtime, "queued", || landmark_c(&task::park));
        dump_with(&runtime, "queued", PARKED);
        let (release, held) = mpsc::channel::<()>();
        named(&runtime, "blocked", move || landmark_a(&|| landmark_b(&|| _ = held.recv())));
        dump_with(&runtime, "blocked", TaskState::InSystemCall);
        queued.task().unpark();
        let dump = dump_with(&runtime, "blocked", TaskState::InSystemCall);
        assert_eq!([route(&dump, "blocked"), route(&dump, "queued")], ["ab", "c"], "{dump}");
        drop(release);
    });
}

#[test]
fn a_dump_reads_hibernating_stacks_and_leaves_them_asleep() {
    const CROWD: usize = 17_000;
    support::alone(|| {
        let runtime = Runtime::builder().procs(1).build().unwrap();
        let sleeper = || landmark_b(&|| landmark_c(&task::park));
        let tasks: Vec<_> = (0..CROWD).map(|_| named(&runtime, "sleeper", sleeper)).collect();
        if runtime.metrics().hibernation == Hibernation::On {
            wait_until(|| runtime.metrics().hibernated_stacks == CROWD);
        }
        let resident_pages = || {
            let sizes = std::fs::read_to_string("/proc/self/statm").unwrap();
            sizes.split(' ').nth(1).unwrap().parse::<usize>().unwrap()
        };
        // Another runtime's dump loads the debug information, which takes memory of its own.
        greenlane::run(|| Handle::current().dump());
        let before = resident_pages();
        let dump = dump_when(&runtime, |dump| count_in(dump, PARKED) == CROWD);
        assert_eq!((dump.groups.len(), &*route(&dump, "sleeper")), (1, "bc"), "{dump}");
        if runtime.metrics().hibernation == Hibernation::On {
            assert!(resident_pages() < before + CROWD / 2, "the stacks were thawed");
        }
        tasks.iter().for_each(|task| task.task().unpark());
        runtime.shutdown(support::DEADLINE).unwrap();
    });
}
