//! What the runtime does when the system around it misbehaves. Each test runs in a child process,
//! and imposes its fault on that process alone.

mod exhaustion;
mod interference;
mod old_kernel;
mod peers;
#[cfg(greenlane_checker)]
mod planted;
#[path = "../programs/program/mod.rs"]
mod program;
#[path = "../support/mod.rs"]
mod support;
mod system;

use program::{Instruction, Program};

/// The same generated programs each time.
fn programs(count: usize) -> impl Iterator<Item = Program> {
    let mut random = fastrand::Rng::with_seed(8);
    let program = move || {
        let instructions: Vec<Instruction> =
            (0..24).map(|_| random.u32(..).to_le_bytes()).collect();
        Program::decode(random.u32(..).to_le_bytes(), &instructions)
    };
    std::iter::repeat_with(program).take(count)
}

/// Checks that generated programs lose no task, message, byte or wake-up.
fn nothing_is_lost() {
    programs(12).for_each(|program| program.check());
}
