//! Whole programs, as in `tests/programs`: four bytes of settings, then four for each step.
#![no_main]

#[path = "../../tests/programs/program/mod.rs"]
mod program;

use program::Program;
use program::decode::Instruction;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let instructions: &[Instruction] = bytes.as_chunks().0;
    if let [settings, steps @ ..] = instructions {
        Program::decode(*settings, steps).check();
    }
});
