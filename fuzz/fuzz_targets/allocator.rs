//! Blocks are aligned and disjoint, and keep their contents, whichever thread frees or resizes them.
#![no_main]

use std::alloc::{GlobalAlloc, Layout};
use std::{slice, thread};

use greenlane_alloc::Alloc;

/// Every class of size, from a byte to the blocks that get mappings of their own.
#[derive(Clone, Copy, Debug, arbitrary::Arbitrary)]
struct Size(u8, u8);

impl Size {
    fn bytes(self) -> usize {
        (usize::from(self.0) << (self.1 % 16)) + usize::from(self.1 / 16) + 1
    }
}

#[derive(Debug, arbitrary::Arbitrary)]
enum Operation {
    Allocate { size: Size, alignment: u8, zeroed: bool, count: u8 },
    Resize(u8, Size),
    Free { from: u8, count: u8 },
    ReleaseIdle,
}

struct Block {
    address: *mut u8,
    layout: Layout,
    mark: u8,
}

// SAFETY: a block owns its memory, which any thread may free.
unsafe impl Send for Block {}

impl Block {
    /// Only this much of a block is written, so that large ones stay cheap.
    const MARKED: usize = 8 << 10;

    fn head(&mut self) -> &mut [u8] {
        assert!(!self.address.is_null() && self.address.addr().is_multiple_of(self.layout.align()));
        // SAFETY: the block is this long, and its own.
        unsafe { slice::from_raw_parts_mut(self.address, self.layout.size().min(Self::MARKED)) }
    }

    fn expect(&mut self, byte: u8, length: usize) {
        let head = self.head();
        let length = length.min(head.len());
        assert!(head[..length] == vec![byte; length], "a block changed");
    }

    fn paint(&mut self) {
        let mark = self.mark;
        self.head().fill(mark);
    }

    fn new(layout: Layout, zeroed: bool, mark: u8) -> Self {
        let allocate = if zeroed { Alloc::alloc_zeroed } else { Alloc::alloc };
        // SAFETY: no size is zero.
        let mut block = Self { address: unsafe { allocate(&Alloc, layout) }, layout, mark };
        block.expect(0, if zeroed { layout.size() } else { 0 });
        block.paint();
        block
    }

    fn resize(&mut self, size: usize) {
        let old = self.layout;
        // SAFETY: the block has that layout, and no size is zero.
        self.address = unsafe { Alloc.realloc(self.address, old, size) };
        self.layout = Layout::from_size_align(size, old.align()).unwrap();
        self.expect(self.mark, old.size());
        self.paint();
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        self.expect(self.mark, self.layout.size());
        // SAFETY: the block has that layout, and is freed once.
        unsafe { Alloc.dealloc(self.address, self.layout) };
    }
}

fn apply(operation: Operation, blocks: &mut Vec<Block>) {
    let length = blocks.len();
    let place = |fraction: u8| length * usize::from(fraction) / 256;
    match operation {
        Operation::Allocate { size, alignment, zeroed, count } => {
            let layout = Layout::from_size_align(size.bytes(), 1 << (alignment % 23)).unwrap();
            let most = (1 << 20) / layout.pad_to_align().size();
            for number in 0..=most.min(count.into()) {
                blocks.push(Block::new(layout, zeroed, (length + number) as u8 | 1));
            }
        }
        Operation::Resize(index, size) if length > 0 => blocks[place(index)].resize(size.bytes()),
        Operation::Resize(..) => {}
        Operation::Free { from, count } => {
            blocks.drain(place(from)..length.min(place(from) + usize::from(count)));
        }
        Operation::ReleaseIdle => _ = greenlane_alloc::release_idle(),
    }
}

libfuzzer_sys::fuzz_target!(|operations: Vec<(bool, Operation)>| {
    let mut blocks = Vec::new();
    for (on_another_thread, operation) in operations {
        if on_another_thread {
            thread::scope(|scope| _ = scope.spawn(|| apply(operation, &mut blocks)));
        } else {
            apply(operation, &mut blocks);
        }
        let span = |block: &Block| (block.address.addr(), block.layout.size());
        let mut spans: Vec<_> = blocks.iter().map(span).collect();
        spans.sort_unstable();
        assert!(spans.is_sorted_by(|low, high| low.0 + low.1 <= high.0), "two blocks overlap");
    }
});
