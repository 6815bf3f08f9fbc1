//! Programs that once failed, cut down. Each runs in a child process, out of the soak's accounts.

use crate::program::Step::*;
use crate::program::{Fate, Frame, Lock, Program, Stacks, Step};
use crate::support::alone;

fn on_one_lane(steps: Vec<Step>) -> Program {
    Program { procs: 1, private_lanes: 0, shared_lanes: 1, stacks: Stacks::Fixed, steps }
}

#[test]
fn the_monitor_survives_processors_that_are_added_during_its_tick() {
    let program = on_one_lane(vec![Sleep(100), SetProcs(128)]);
    alone(|| (0..10).for_each(|_| program.check()));
}

/// A destructor that runs for a panic takes `wait`, a step that needs a lane-mate's lock.
fn unwinding_beside_a_lock_holder(wait: Step) -> Program {
    on_one_lane(vec![
        Spawn(1, Fate::Joined, vec![locked(vec![Yield; 10])]),
        Yield,
        Within(Frame::Unwinding, vec![wait]),
    ])
}

fn locked(steps: Vec<Step>) -> Step {
    Within(Frame::Lock(Lock::Mutex), steps)
}

#[test]
fn an_unwinding_task_may_wait_for_a_lane_mate_inside_blocking() {
    let program = unwinding_beside_a_lock_holder(Within(Frame::Blocking, vec![locked(vec![])]));
    alone(|| program.check());
}

#[test]
fn a_task_that_ends_while_a_lane_mate_unwinds_leaks_no_run_stack() {
    let program = unwinding_beside_a_lock_holder(locked(vec![]));
    alone(|| {
        Program { stacks: Stacks::Copying, ..program }.check();
        assert_eq!(greenlane_stack::stats().in_use, 0);
    });
}
