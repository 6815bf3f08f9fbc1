//! The baseline for the `continuation` workload.

use std::hint::black_box;
use std::time::Instant;

use corosensei::Coroutine;
use greenlane_bench::{checked, drive};

fn main() {
    drive("corosensei", |name, _, n| {
        assert_eq!(name, "continuation", "unknown workload");
        let start = Instant::now();
        let mut counter = Coroutine::<u64, u64, ()>::new(|yielder, mut count| {
            loop {
                count = yielder.suspend(count + 1);
            }
        });
        let resume = |count, _| counter.resume(black_box(count)).as_yield().unwrap();
        checked(start, (0..n).fold(0, resume), n)
    });
}
