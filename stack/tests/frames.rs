//! Stacks, and freezing and thawing the frames on them, against models.

use std::collections::BTreeMap;
use std::slice;

use greenlane_arch::{STACK_ALIGN, stack_pointer};
use greenlane_stack::{Segment, Stack, StackSize, grow, trim};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

fn config() -> ProptestConfig {
    ProptestConfig {
        cases: 64,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    }
}

/// The `length` bytes below the top of `stack`.
fn frames(stack: &mut Stack, length: usize) -> &mut [u8] {
    assert!(length <= stack.size().bytes() - 1024);
    // SAFETY: they are within the stack, on which nothing runs.
    unsafe { slice::from_raw_parts_mut(stack.top().sub(length), length) }
}

proptest! {
    #![proptest_config(config())]

    /// Four owners take turns on one stack, each leaving frames of a new depth.
    #[test]
    fn thaw_restores_what_freeze_took_and_nothing_else(
        turns in vec((0..4usize, prop_oneof![0..64usize, 0..9000usize, 0..200_000usize], any::<u8>()), 1..24),
    ) {
        let mut stack = Stack::new(StackSize::DEFAULT).unwrap();
        let mut parked: BTreeMap<usize, (Segment, Vec<u8>)> = BTreeMap::new();
        for (owner, depth, salt) in turns {
            if let Some((segment, model)) = parked.remove(&owner) {
                frames(&mut stack, model.len() + 8).fill(0xAA);
                // SAFETY: the frames came from this stack, which is not in use.
                unsafe { segment.thaw(stack.top()) };
                let (below, restored) = frames(&mut stack, model.len() + 8).split_at(8);
                prop_assert!(below == [0xAA; 8] && restored == model);
            }
            let model: Vec<u8> = (0..depth).map(|index| (index % 251) as u8 ^ salt).collect();
            frames(&mut stack, depth).copy_from_slice(&model);
            // SAFETY: the range was just written.
            let segment = unsafe { Segment::freeze(stack.top().sub(depth), stack.top()) }.unwrap();
            prop_assert_eq!(segment.bytes(), depth);
            parked.insert(owner, (segment, model));
        }
    }

    #[test]
    fn held_stacks_never_overlap_and_survive_trims(
        steps in vec((0..3usize, 1..40usize, any::<prop::sample::Index>(), any::<bool>()), 1..16),
    ) {
        let mut held = Vec::new();
        let mark = |stack: &Stack| stack.top().addr().to_ne_bytes();
        for (class, count, freed, trims) in steps {
            let size = StackSize::new([16 << 10, 80 << 10, 3 << 20][class]).unwrap();
            let before = held.len();
            Stack::refill(size, count, &mut held).unwrap();
            prop_assert!((1..=count).contains(&(held.len() - before)));
            for stack in &mut held[before..] {
                prop_assert!(stack.top().addr().is_multiple_of(STACK_ALIGN));
                let mark = mark(stack);
                frames(stack, size.bytes() - 1024)[..8].copy_from_slice(&mark);
            }
            let first = freed.index(held.len());
            Stack::release(held.drain(first..(first + count / 2).min(held.len())));
            if trims {
                trim();
            }
            held.sort_by_key(Stack::top);
            for pair in held.windows(2) {
                prop_assert!(pair[1].top().addr() - pair[0].top().addr() > pair[1].size().bytes());
            }
            for stack in &mut held {
                let (mark, length) = (mark(stack), stack.size().bytes() - 1024);
                prop_assert_eq!(&frames(stack, length)[..8], mark);
            }
        }
    }
}

#[test]
fn frames_end_follows_chained_stacks_back() {
    unsafe extern "C" fn entry(_: *mut (), data: *mut ()) -> ! {
        // SAFETY: the test passes this pair, and waits in its second half.
        let (stack, home) = unsafe { &*data.cast::<(Stack, *mut u8)>() };
        let here = stack_pointer();
        // SAFETY: this context began on `stack`, and its outer frames stand still.
        let ends = unsafe {
            [stack.frames_end(here), grow(1, || grow(1, || stack.frames_end(stack_pointer())))]
        };
        let mut depths = ends.map(|end| here.addr().wrapping_sub(end.addr()));
        // SAFETY: the test is suspended at `home`.
        unsafe {
            greenlane_arch::switch(&mut std::ptr::null_mut(), *home, (&raw mut depths).cast())
        };
        unreachable!()
    }
    let mut shared = (Stack::new(StackSize::DEFAULT).unwrap(), std::ptr::null_mut());
    let shared = &raw mut shared;
    // SAFETY: the stack is unused, and `entry` switches back with two depths.
    let [direct, chained] = unsafe {
        let context = greenlane_arch::prepare((*shared).0.top(), entry, shared.cast());
        greenlane_arch::switch(&raw mut (*shared).1, context, std::ptr::null_mut())
            .cast::<[usize; 2]>()
            .read()
    };
    assert_eq!(direct, 0);
    assert!((1..2048).contains(&chained), "{chained}");
}
