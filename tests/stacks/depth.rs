//! What fits on a stack, and frames that stay right while their task parks and moves.

use std::cell::Cell;
use std::hint::black_box;
use std::net::ToSocketAddrs;
use std::rc::Rc;
use std::time::Duration;

use greenlane::continuation::{Continuation, Step};
use greenlane::{Runtime, stack};

use crate::kinds::Kind;
use crate::support::{self, OnDrop};

/// A frame that points at its caller's.
struct Frame<'a> {
    caller: Option<&'a Frame<'a>>,
    depth: usize,
    filling: [u8; 4000],
}

/// Recurses until `bytes` of frames are live, calling `step` to go each level deeper. At the bottom,
/// and again on the way up, checks the frames. Returns how many there were.
fn descend(
    caller: Option<&Frame>,
    bytes: usize,
    salt: u8,
    step: fn(usize, &mut dyn FnMut()),
) -> usize {
    let depth = caller.map_or(1, |caller| caller.depth + 1);
    let frame = Frame { caller, depth, filling: [depth as u8 ^ salt; 4000] };
    let is_right = |frame: &Frame| frame.filling == [frame.depth as u8 ^ salt; 4000];
    let mut count = 0;
    if depth * size_of::<Frame>() < bytes {
        step(depth, &mut || count = descend(Some(black_box(&frame)), bytes, salt, step));
    } else {
        greenlane::sleep(Duration::from_millis(1));
        let chain = std::iter::successors(Some(&frame), |frame| frame.caller);
        count = chain.filter(|frame| is_right(frame)).count();
    }
    assert!(is_right(black_box(&frame)));
    count
}

#[test]
fn five_mebibytes_of_linked_frames_survive_parks_on_a_copying_stack() {
    fn descend(caller: Option<&Frame>, top: usize, salt: u8) -> usize {
        let depth = caller.map_or(1, |caller| caller.depth + 1);
        let frame = Frame { caller, depth, filling: [depth as u8 ^ salt; 4000] };
        let pause =
            || depth.is_multiple_of(100).then(|| greenlane::sleep(Duration::from_micros(50)));
        pause();
        let deepest = if top - stack::remaining() < 5 << 20 {
            descend(Some(black_box(&frame)), top, salt)
        } else {
            greenlane::yield_now();
            let chain = std::iter::successors(Some(&frame), |frame| frame.caller);
            assert!(chain.map(|frame| frame.depth).eq((1..=depth).rev()));
            depth
        };
        pause();
        assert!(
            black_box(&frame).filling.iter().step_by(64).all(|&byte| byte == depth as u8 ^ salt)
        );
        deepest
    }
    for procs in [1, 2] {
        support::on(Runtime::builder().procs(procs).shared_lanes(1), || {
            let tasks = [1, 2, 3]
                .map(|salt| Kind::Copying.spawn(move || descend(None, stack::remaining(), salt)));
            let depths = tasks.map(|task| task.join().unwrap());
            assert!(depths[0] > 300 && depths == [depths[0]; 3], "{depths:?}");
        });
    }
}

#[test]
fn a_gibibyte_of_frames_fits_through_grow() {
    support::alone(|| {
        let step = |_, deeper: &mut dyn FnMut()| match stack::remaining() {
            0..65_536 => stack::grow(32 << 20, deeper),
            _ => deeper(),
        };
        let frames = greenlane::spawn(move || descend(None, 1 << 30, 0, step)).join().unwrap();
        assert_eq!(frames, (1usize << 30).div_ceil(size_of::<Frame>()));
    });
}

#[test]
fn frames_on_chains_of_stacks_survive_parks_beside_lane_mates() {
    support::on_each_runtime(|| {
        let step = |depth: usize, deeper: &mut dyn FnMut()| {
            greenlane::yield_now();
            if depth.is_multiple_of(3) {
                stack::grow(128 << 10, deeper)
            } else {
                deeper()
            }
            greenlane::yield_now();
        };
        let kinds = Kind::ALL.into_iter().cycle().zip(0..24);
        let spawn = |(kind, salt): (Kind, u8)| {
            kind.spawn(move || descend(None, 10 * size_of::<Frame>(), salt, step))
        };
        let tasks: Vec<_> = kinds.map(spawn).collect();
        tasks.into_iter().for_each(|task| assert_eq!(task.join().unwrap(), 10));
    });
}

#[test]
fn a_continuation_parks_and_unwinds_on_every_kind_of_stack() {
    fn exercise() -> (u32, usize) {
        let drops = Rc::new(Cell::new(0));
        let counter = drops.clone();
        let mut doubler = Continuation::<u32, u32, ()>::new(move |suspender, mut number| {
            let _guard = OnDrop(|| {
                greenlane::yield_now();
                assert_eq!(suspender.suspend(0), None);
                counter.set(counter.get() + 1);
            });
            loop {
                greenlane::sleep(Duration::from_micros(20));
                number = suspender.suspend(2 * number).unwrap();
            }
        });
        for number in 1..4 {
            assert_eq!(doubler.resume(number), Step::Suspended(2 * number));
            greenlane::yield_now();
        }
        drop(doubler);
        (drops.get(), Rc::strong_count(&drops))
    }
    support::on_each_runtime(|| {
        for task in Kind::ALL.map(|kind| kind.spawn(exercise)) {
            assert_eq!(task.join().unwrap(), (1, 1));
        }
    });
}

#[test]
fn a_full_backtrace_and_a_name_lookup_fit_on_every_kind_of_stack() {
    let test = || {
        support::on(Runtime::builder().procs(1), || {
            for kind in Kind::ALL {
                let task = kind.spawn(|| {
                    assert!(("localhost", 80).to_socket_addrs().unwrap().next().is_some());
                    panic!("on purpose")
                });
                assert!(task.join().unwrap_err().to_string().contains("on purpose"));
            }
        });
    };
    let full = |child: &mut std::process::Command| _ = child.env("RUST_BACKTRACE", "full");
    let Some(stderr) = support::isolated_with(full, test).map(support::expect_success) else {
        return;
    };
    let backtraces: Vec<_> = stderr.split("stack backtrace:").skip(1).collect();
    assert_eq!(backtraces.len(), Kind::ALL.len());
    for backtrace in backtraces {
        let last = backtrace
            .lines()
            .rfind(|line| line.contains(" - ") && !line.contains(" 0x0 - "))
            .unwrap();
        assert!(last.contains("greenlane_arch") && last.contains("begin"), "{backtrace}");
    }
}

#[test]
fn a_task_may_stay_parked_on_a_stack_that_other_code_made() {
    let runtime = Runtime::builder().procs(1).build().unwrap();
    let nap = || (greenlane::sleep(Duration::from_millis(1500)), 7).1;
    let sleeper = runtime.spawn(move || stacker::grow(1 << 20, nap));
    support::within_deadline(|| {
        support::wait_until(|| runtime.metrics().switches > 0);
        assert!(runtime.dump().task_count() == 1 || sleeper.is_finished());
        assert_eq!(sleeper.join().unwrap(), 7);
    });
}
