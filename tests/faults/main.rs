//! What the runtime does when the system around it misbehaves. Each test runs in a child process,
//! and imposes its fault on that process alone.

mod exhaustion;
mod interference;
mod neighbours;
// A checker calls `getauxval` before it is ready to run ours.
#[cfg(not(greenlane_checker))]
mod no_fsgsbase;
mod old_kernel;
mod peers;
#[cfg(greenlane_checker)]
mod planted;
#[path = "../programs/program/mod.rs"]
mod program;
#[path = "../support/mod.rs"]
mod support;

use program::Program;

/// The same generated programs each time.
fn programs(count: usize) -> impl Iterator<Item = Program> {
    let mut random = fastrand::Rng::with_seed(8);
    std::iter::repeat_with(move || Program::random(&mut random)).take(count)
}

/// Checks that generated programs lose no task, message, byte or wake-up.
fn nothing_is_lost() {
    programs(12).for_each(|program| program.check());
}
