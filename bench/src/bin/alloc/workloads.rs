//! Three allocator workloads, run from tasks through whichever global allocator the program has.
//!
//! A run is one workload, named by the first argument, so that peak memory is that workload's.

use std::hint::black_box;
use std::mem::MaybeUninit;
use std::process::ExitCode;
use std::time::Instant;

use fastrand::Rng;
use greenlane::{Runtime, chan, spawn};

/// Each workload has two tasks, and gives each a processor.
const TASKS: usize = 2;
const OS_PAGE: usize = 4096;

type Bytes = Box<[MaybeUninit<u8>]>;

/// An object whose first byte is written, as any real one's would be.
fn object(size: usize) -> Bytes {
    let mut bytes = Box::new_uninit_slice(size);
    bytes[0].write(1);
    bytes
}

/// Runs `work` in every task with a seed of its own, and adds up the operations.
fn in_each_task(work: fn(Rng) -> usize) -> usize {
    let start = |seed| spawn(move || work(Rng::with_seed(seed)));
    let tasks: Vec<_> = (0..TASKS as u64).map(start).collect();
    tasks.into_iter().map(|task| task.join().unwrap()).sum()
}

/// Groups of 64 objects of 8 to 256 bytes, which live and die together like those of a request.
fn short_lived(mut random: Rng) -> usize {
    const ROUNDS: usize = 5_000;
    let sizes: Vec<usize> = (0..4096).map(|_| random.usize(8..=256)).collect();
    let mut live = Vec::new();
    for _ in 0..ROUNDS {
        for group in sizes.chunks(64) {
            live.extend(group.iter().map(|&size| object(size)));
            black_box(&mut live).clear();
        }
    }
    ROUNDS * sizes.len()
}

/// One task allocates objects of 16 to 256 bytes, and another reads and frees them. They travel in
/// batches, so that the channel is not what is measured.
fn handed_off() -> usize {
    const BATCHES: usize = 4_000;
    const BATCH: usize = 1024;
    let (sender, receiver) = chan::bounded::<Vec<Bytes>>(16);
    let producer = spawn(move || {
        let mut random = Rng::with_seed(0);
        for _ in 0..BATCHES {
            sender.send((0..BATCH).map(|_| object(random.usize(16..=256))).collect()).unwrap();
        }
    });
    let consumer =
        spawn(move || receiver.iter().flatten().inspect(|bytes| _ = black_box(bytes[0])).count());
    producer.join().unwrap();
    consumer.join().unwrap()
}

/// Four in five are under 512 bytes, and one in 200 is from 8 to 256 KiB.
fn mixed_size(random: &mut Rng) -> usize {
    let power = match random.u32(..1000) {
        ..800 => random.u32(4..9),
        800..995 => random.u32(9..13),
        _ => random.u32(13..18),
    };
    random.usize(1 << power..2 << power)
}

/// Replaces, or one time in four resizes, a random one of 8,192 buffers, and touches its pages.
fn mixed(mut random: Rng) -> usize {
    const STEPS: usize = 3_000_000;
    let mut buffers: Vec<Bytes> = vec![Box::default(); 8192];
    for _ in 0..STEPS {
        let (index, size) = (random.usize(..buffers.len()), mixed_size(&mut random));
        let buffer = &mut buffers[index];
        if random.u8(..4) == 0 {
            let mut resized = std::mem::take(buffer).into_vec();
            resized.reserve_exact(size.saturating_sub(resized.len()));
            resized.resize_with(size, MaybeUninit::uninit);
            *buffer = resized.into_boxed_slice();
        } else {
            *buffer = Box::new_uninit_slice(size);
        }
        for byte in black_box(buffer).iter_mut().step_by(OS_PAGE) {
            byte.write(1);
        }
    }
    STEPS
}

/// Runs the workload that the command line names, and prints a line of JSON for `peer`.
pub fn run(peer: &str) -> ExitCode {
    let name = std::env::args().nth(1).unwrap_or_default();
    let workload: fn() -> usize = match name.as_str() {
        "alloc_small" => || in_each_task(short_lived),
        "alloc_handoff" => handed_off,
        "alloc_mixed" => || in_each_task(mixed),
        _ => {
            eprintln!("name a workload: alloc_small, alloc_handoff or alloc_mixed");
            return ExitCode::FAILURE;
        }
    };
    let runtime = Runtime::builder().procs(TASKS).build().unwrap();
    let start = Instant::now();
    let operations = runtime.run(workload);
    let nanoseconds = start.elapsed().as_nanos() as f64 / operations as f64;
    let peak = greenlane_bench::status("VmHWM:") * 1024;
    println!(
        r#"{{"peer":"{peer}","workload":"{name}","ns_per_op":{nanoseconds:.2},"peak_bytes":{peak}}}"#
    );
    ExitCode::SUCCESS
}
