//! Frames are written, frozen and thawed on stacks that come and go, against copies in vectors.
#![no_main]

use std::slice;

use greenlane_stack::{Segment, Stack, StackSize};

/// The most that staggering takes from a stack's top.
const STAGGER: usize = 1024;

#[derive(Debug, arbitrary::Arbitrary)]
enum Operation {
    Acquire { size: u8, count: u8 },
    Release(u8),
    Write { stack: u8, length: u16, seed: u8 },
    Freeze(u8),
    Thaw { stack: u8, segment: u8 },
    Trim,
}

struct Held {
    stack: Stack,
    /// What should be just below the top.
    frames: Vec<u8>,
    frozen: Vec<(Segment, Vec<u8>)>,
}

impl Held {
    fn memory(&mut self) -> &mut [u8] {
        let length = self.frames.len();
        // SAFETY: `write` keeps the length within the stack, on which nothing runs.
        unsafe { slice::from_raw_parts_mut(self.stack.top().sub(length), length) }
    }

    fn write(&mut self, length: usize, seed: u8) {
        let mut frames = vec![0; length.min(self.stack.size().bytes() - STAGGER)];
        fastrand::Rng::with_seed(seed.into()).fill(&mut frames);
        self.frames.clone_from(&frames);
        self.memory().copy_from_slice(&frames);
    }

    fn freeze(&mut self) {
        // SAFETY: that range is the frames, which nobody else touches.
        let segment = unsafe { Segment::freeze(self.memory().as_mut_ptr(), self.stack.top()) };
        self.frozen.push((segment.unwrap(), self.frames.clone()));
    }

    /// Whatever lies deeper than the thawed frames must stay as it is.
    fn thaw(&mut self, index: usize) {
        let (segment, frames) = self.frozen.swap_remove(index);
        assert_eq!(segment.bytes(), frames.len());
        // SAFETY: the frames came from this stack, which is not in use.
        unsafe { segment.thaw(self.stack.top()) };
        self.frames.truncate(self.frames.len().saturating_sub(frames.len()));
        self.frames.extend(frames);
    }
}

libfuzzer_sys::fuzz_target!(|operations: Vec<Operation>| {
    let mut held: Vec<Held> = Vec::new();
    for operation in operations {
        let length = held.len();
        let at = |index: u8| usize::from(index) % length;
        match operation {
            Operation::Acquire { size, count } => {
                let size = StackSize::new(16 << 10 << (size % 10)).unwrap();
                let (count, mut stacks) = (usize::from(count % 8) + 1, Vec::new());
                Stack::refill(size, count, &mut stacks).unwrap();
                assert!((1..=count).contains(&stacks.len()));
                let hold = |stack| Held { stack, frames: Vec::new(), frozen: Vec::new() };
                held.extend(stacks.into_iter().map(hold));
            }
            Operation::Trim => _ = greenlane_stack::trim(),
            _ if held.is_empty() => {}
            Operation::Release(stack) => drop(held.swap_remove(at(stack))),
            Operation::Write { stack, length, seed } => held[at(stack)].write(length.into(), seed),
            Operation::Freeze(stack) => held[at(stack)].freeze(),
            Operation::Thaw { stack, segment } => {
                let held = &mut held[at(stack)];
                if let Some(index) = usize::from(segment).checked_rem(held.frozen.len()) {
                    held.thaw(index);
                }
            }
        }
        assert_eq!(greenlane_stack::stats().in_use, held.len());
        for held in &mut held {
            let expected = held.frames.clone();
            assert!(held.memory() == expected, "frames changed");
        }
    }
});
