//! Random histories of allocation, checked against a model of the live blocks.

use std::alloc::{GlobalAlloc, Layout};
use std::collections::BTreeMap;
use std::ptr::NonNull;

use greenlane_alloc::{Alloc, free, release_idle};
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;

#[derive(Clone, Debug)]
enum Step {
    Allocate { size: usize, align: usize, zeroed: bool, copies: usize },
    Resize(Index, usize),
    Free { from: Index, count: usize, stride: usize, way: Way },
    ReleaseIdle,
}

#[derive(Clone, Copy, Debug)]
enum Way {
    WithLayout,
    ByAddress,
    OnAnotherThread,
}

fn size() -> impl Strategy<Value = usize> {
    prop_oneof![
        6 => 1..=64usize,
        6 => 1..=1024usize,
        4 => 1..=70_000usize,
        3 => 60_000..=400_000usize,
        2 => (4..=21u32, 0..3usize).prop_map(|(power, step)| (1 << power) + step - 1),
        1 => 1_000_000..=3_000_000usize,
    ]
}

fn step() -> impl Strategy<Value = Step> {
    let power = prop_oneof![8 => 0..=4u32, 3 => 5..=16u32, 1 => 17..=23u32];
    let way = prop_oneof![Just(Way::WithLayout), Just(Way::ByAddress), Just(Way::OnAnotherThread)];
    prop_oneof![
        6 => (size(), power, any::<bool>(), 1..400usize).prop_map(|(size, power, zeroed, copies)| {
            let align = 1 << power;
            Step::Allocate { size, align, zeroed, copies: copies.min(1 + 200_000 / size.max(align)) }
        }),
        6 => (any::<Index>(), size()).prop_map(|(index, size)| Step::Resize(index, size)),
        6 => (any::<Index>(), 1..600usize, 1..4usize, way)
            .prop_map(|(from, count, stride, way)| Step::Free { from, count, stride, way }),
        1 => Just(Step::ReleaseIdle),
    ]
}

/// A live block, all of whose bytes are `fill`.
struct Live {
    block: NonNull<u8>,
    layout: Layout,
    fill: u8,
}

// SAFETY: any thread may use and free a block.
unsafe impl Send for Live {}

impl Live {
    fn assert_starts_with(&self, byte: u8, length: usize) {
        // SAFETY: callers stay within what has been written.
        let bytes = unsafe { std::slice::from_raw_parts(self.block.as_ptr(), length) };
        assert!(bytes[0] == byte && bytes[1..] == bytes[..length - 1], "{:?}", self.layout);
    }

    fn free(self, way: Way) {
        self.assert_starts_with(self.fill, self.layout.size());
        // SAFETY: the block is live, with this layout.
        unsafe {
            match way {
                Way::ByAddress => free(self.block),
                _ => Alloc.dealloc(self.block.as_ptr(), self.layout),
            }
        }
    }
}

#[derive(Default)]
struct Model {
    live: Vec<Live>,
    /// The end of each block, by its start.
    extents: BTreeMap<usize, usize>,
    last_fill: u8,
}

impl Model {
    fn admit(&mut self, mut live: Live) {
        let start = live.block.addr().get();
        let end = start + live.layout.size();
        assert_eq!(start % live.layout.align().max(16), 0, "{:?}", live.layout);
        let before = self.extents.range(..end).next_back();
        assert!(before.is_none_or(|(_, &other_end)| other_end <= start), "blocks overlap");
        self.extents.insert(start, end);
        self.last_fill = self.last_fill % 255 + 1;
        live.fill = self.last_fill;
        // SAFETY: the block is ours.
        unsafe { live.block.write_bytes(live.fill, live.layout.size()) };
        self.live.push(live);
    }

    fn remove(&mut self, index: usize) -> Live {
        let live = self.live.swap_remove(index);
        self.extents.remove(&live.block.addr().get());
        live
    }

    fn allocate(&mut self, layout: Layout, zeroed: bool) {
        // SAFETY: no size is zero.
        let block =
            unsafe { if zeroed { Alloc.alloc_zeroed(layout) } else { Alloc.alloc(layout) } };
        let live = Live { block: NonNull::new(block).unwrap(), layout, fill: 0 };
        if zeroed {
            live.assert_starts_with(0, layout.size());
        }
        self.admit(live);
    }

    fn resize(&mut self, index: usize, size: usize) {
        let old = self.remove(index);
        // SAFETY: the block is live, with this layout.
        let block = unsafe { Alloc.realloc(old.block.as_ptr(), old.layout, size) };
        let layout = Layout::from_size_align(size, old.layout.align()).unwrap();
        let new = Live { block: NonNull::new(block).unwrap(), layout, fill: old.fill };
        new.assert_starts_with(old.fill, size.min(old.layout.size()));
        self.admit(new);
    }

    fn apply(&mut self, step: Step) {
        match step {
            Step::Allocate { size, align, zeroed, copies } => {
                let layout = Layout::from_size_align(size, align).unwrap();
                (0..copies).for_each(|_| self.allocate(layout, zeroed));
            }
            Step::ReleaseIdle => _ = release_idle(),
            _ if self.live.is_empty() => {}
            Step::Resize(index, size) => self.resize(index.index(self.live.len()), size),
            Step::Free { from, count, stride, way } => {
                let chosen = (0..=from.index(self.live.len())).rev().step_by(stride).take(count);
                let blocks: Vec<Live> = chosen.map(|index| self.remove(index)).collect();
                let free_all = move || blocks.into_iter().for_each(|live| live.free(way));
                match way {
                    Way::OnAnotherThread => std::thread::spawn(free_all).join().unwrap(),
                    _ => free_all(),
                }
            }
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 64,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn blocks_are_aligned_and_disjoint_and_keep_their_contents(
        steps in prop::collection::vec(step(), 1..120),
    ) {
        let mut model = Model::default();
        steps.into_iter().for_each(|step| model.apply(step));
        model.live.into_iter().for_each(|live| live.free(Way::ByAddress));
    }
}
