//! What the process holds while no runtime is alive.

use std::fs;

use crate::{heap, support};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Footprint {
    descriptors: usize,
    resident: usize,
    /// Task records and segments.
    allocated: usize,
    /// Everything else on the heap.
    blocks: usize,
}

impl Footprint {
    /// Waits for what must be given back in full: threads and stacks.
    pub(crate) fn at_rest() -> Self {
        // The thread that serves faults on hibernating stacks is the process's, and stays.
        let is_a_runtimes =
            |name: &String| name.starts_with("greenlane") && name != "greenlane-thaw";
        support::wait_until(|| !support::threads().iter().any(is_a_runtimes));
        assert_eq!(greenlane_stack::stats().in_use, 0, "stacks leaked");
        while greenlane_stack::trim() | greenlane_alloc::release_idle() {}
        let pages = fs::read_to_string("/proc/self/statm").unwrap();
        Self {
            descriptors: fs::read_dir("/proc/self/fd").unwrap().count(),
            resident: pages.split(' ').nth(1).unwrap().parse::<usize>().unwrap() << 12,
            allocated: greenlane_alloc::stats().used_bytes,
            blocks: heap::blocks().unsigned_abs(),
        }
    }
}

/// Lanes and `malloc`'s arenas are kept for reuse, so memory climbs at first with the largest program
/// so far. It is flat if the last quarter of the run comes back to near the most that the first held.
/// The half between them is what a slow leak adds up over.
pub(crate) fn assert_flat(footprints: &[Footprint]) {
    let quarter = footprints.len().div_ceil(4);
    let (early, late) = (&footprints[..quarter], &footprints[footprints.len() - quarter..]);
    let check = |name: &str, slack: usize, measure: fn(&Footprint) -> usize| {
        let before = early.iter().map(measure).max().unwrap();
        let after = late.iter().map(measure).min().unwrap();
        println!("{name}: at most {before} in the first quarter, at least {after} in the last");
        assert!(after <= before + slack, "{name} grew from {before} to {after}");
    };
    check("descriptors", 0, |it| it.descriptors);
    // A checker's own records of memory are resident too, and it never gives them back.
    if !cfg!(greenlane_checker) {
        check("resident bytes", 16 << 20, |it| it.resident);
    }
    check("allocated bytes", 1 << 20, |it| it.allocated);
    // Each lane keeps a few thread-local values, and a program may use some 300 lanes.
    check("heap blocks", 1000, |it| it.blocks);
}

#[test]
fn a_slow_and_steady_leak_is_not_flat() {
    // Alone, since a panic's report would count in the soak's accounts.
    support::alone(|| {
        let after = |round: usize| Footprint {
            descriptors: 0,
            resident: 0,
            allocated: 0,
            blocks: 3 * round,
        };
        let footprints: Vec<_> = (0..1000).map(after).collect();
        std::panic::catch_unwind(|| assert_flat(&footprints)).unwrap_err();
    });
}
