//! Reads any list of instructions as a program, so that proptest and a fuzzer share one grammar, and
//! removing an instruction gives a smaller program.

use std::slice::Iter;

use super::{Baton, Exchange, Fate, Frame, Lock, Medium, Program, Stacks, Step};

/// An operation and its three operands.
pub(crate) type Instruction = [u8; 4];

/// A debug build's frames, nested this deep, fit the default stack.
const DEEPEST: usize = 5;
/// How many tasks may run one step: enough to overflow a processor's run queue.
const MOST_COPIES: usize = 300;
/// How many may run a step that opens descriptors, takes a thread or starts further tasks.
const MOST_COSTLY_COPIES: usize = 12;
const PROCS: [usize; 4] = [1, 2, 4, 16];

fn pick<T: Copy>(byte: u8, choices: &[T]) -> T {
    choices[usize::from(byte) % choices.len()]
}

impl Program {
    #[allow(dead_code, reason = "the fuzz target brings its own bytes")]
    pub(crate) fn random(random: &mut fastrand::Rng) -> Self {
        let [settings, steps @ ..] = [(); 25].map(|()| random.u32(..).to_le_bytes());
        Self::decode(settings, &steps)
    }

    pub(crate) fn decode(settings: Instruction, instructions: &[Instruction]) -> Self {
        Self {
            procs: pick(settings[0], &PROCS),
            private_lanes: pick(settings[1], &[256, 0, 0, 3]),
            shared_lanes: pick(settings[2], &[1, 2, 8]),
            stacks: pick(settings[3], &[Stacks::Fixed, Stacks::Copying, Stacks::Alternating]),
            steps: block(&mut instructions.iter(), usize::MAX, 0, 1),
        }
    }
}

/// Reads up to `length` steps, which `copies` tasks will each run.
fn block(input: &mut Iter<Instruction>, length: usize, depth: usize, copies: usize) -> Vec<Step> {
    let next = || input.next().copied().map(|first| step(first, input, depth, copies));
    std::iter::from_fn(next).take(length).collect()
}

fn step(first: Instruction, rest: &mut Iter<Instruction>, depth: usize, copies: usize) -> Step {
    let [operation, kind, size, extra] = first;
    let (nests, few) = (depth < DEEPEST, copies <= MOST_COSTLY_COPIES);
    let mut body = |copies| block(rest, 1 + usize::from(extra % 4), depth + 1, copies);
    match operation % 32 {
        2..4 => Step::Sleep(size),
        4 if few => Step::Stall(u16::from(size) * 8),
        5 if few => Step::Spin(u16::from(size) * 2),
        6 => Step::SetProcs(pick(kind, &PROCS)),
        7 if depth > 0 => Step::Panic,
        8..12 if few => Step::Exchange(Exchange {
            channels: pick(kind, &[1, 2]),
            capacity: pick(kind >> 1, &[Some(0), Some(0), Some(1), Some(3), None]),
            senders: pick(size, &[1, 2, 3]),
            receivers: pick(size >> 2, &[1, 2, 3]),
            messages: pick(size >> 4, &[1, 4, 20]),
            seed: extra,
        }),
        12..14 if few => Step::Echo(
            pick(kind, &[Medium::Tcp, Medium::Unix, Medium::Pipes]),
            pick(size, &[0, 1, 700, 9_000, 300_000]),
        ),
        14..16 if few => {
            Step::Turns(pick(kind, &[Baton::Condvar, Baton::Barrier, Baton::Park]), size % 16)
        }
        16..22 if nests => {
            let count = pick(size, &[1, 1, 2, 2, 3, 4, 6, 12, 40, 300]).min(MOST_COPIES / copies);
            let fate = pick(kind, &[Fate::Joined, Fate::Awaited, Fate::Cancelled, Fate::Detached]);
            Step::Spawn(count, fate, body(copies * count))
        }
        22..24 if nests && few => Step::Within(Frame::Blocking, body(copies)),
        24..27 if nests => {
            let lock = pick(kind, &[Lock::Permit, Lock::Read, Lock::Write, Lock::Mutex]);
            Step::Within(Frame::Lock(lock), body(copies))
        }
        27.. if nests => {
            let frames = [
                Frame::Recursion(size % 64),
                Frame::Grown,
                Frame::Continuation { abandoned: size % 2 == 1 },
                Frame::Scope,
                Frame::Timeout(size),
                Frame::Catch,
                Frame::Result,
                if few { Frame::Unwinding } else { Frame::Catch },
            ];
            Step::Within(pick(kind, &frames), body(copies))
        }
        _ => Step::Yield,
    }
}
