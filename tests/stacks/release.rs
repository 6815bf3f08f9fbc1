//! Memory goes back to the system without anyone asking.

use std::hint::black_box;

use greenlane::task::Builder;
use greenlane::{Runtime, stack};

use crate::kinds::{copying, memory};
use crate::support::crowd::Crowd;
use crate::support::system::refuse_guard_markers;
use crate::support::{self, wait_until};

/// Runs a burst of tasks, a few of which stay, and waits for nearly all that it took to come back.
fn after_a_burst(builder: fn() -> Builder, count: usize, least_each: usize) {
    support::on(
        Runtime::builder().procs(1).private_lanes(0).shared_lanes(2).hibernation(false),
        || {
            let before = memory();
            let gather =
                |_| (Crowd::gather(count / 10, builder, || ()), Crowd::gather(1, builder, || ()));
            let (burst, survivors): (Vec<_>, Vec<_>) = (0..10).map(gather).unzip();
            let peak = memory() - before;
            assert!(peak > count * least_each, "{peak}");
            burst.into_iter().for_each(Crowd::dismiss);
            // Page tables alone are 520 B a fixed stack. The rest is for the processor's spare stacks
            // and the allocator's pages that hold the survivors.
            wait_until(|| memory() < before + count * 100 + (3 << 20));
            survivors.into_iter().for_each(Crowd::dismiss);
        },
    );
}

#[test]
fn fixed_stacks_and_their_page_tables_go_back_after_a_burst() {
    support::alone(|| after_a_burst(Builder::new, 20_000, 4096));
}

#[test]
fn segments_go_back_after_a_burst() {
    support::alone(|| after_a_burst(copying, 20_000, 200));
}

#[test]
fn mprotect_guards_give_their_mappings_back_after_a_burst() {
    support::alone(|| {
        refuse_guard_markers();
        let mappings = || std::fs::read_to_string("/proc/self/maps").unwrap().lines().count();
        support::on(Runtime::builder().procs(1).private_lanes(0).shared_lanes(1), || {
            let crowd = Crowd::gather(2000, Builder::new, || ());
            assert!(mappings() > 4000);
            crowd.dismiss();
            wait_until(|| mappings() < 600);
        });
    });
}

#[test]
fn a_long_park_gives_back_the_pages_below_the_frames() {
    fn dive() {
        let frame = [1u8; 8 << 10];
        if stack::remaining() > 48 << 10 {
            dive();
        }
        black_box(&frame);
    }
    support::alone(|| {
        support::on(Runtime::builder().procs(1).private_lanes(0).shared_lanes(1), || {
            let before = memory();
            let crowds = [Crowd::gather(40, Builder::new, dive), Crowd::gather(1, copying, dive)];
            // Each kind took 8 MiB.
            wait_until(|| memory() < before + (4 << 20));
            crowds.into_iter().for_each(Crowd::dismiss);
        });
    });
}
