//! Pages: spans cut into blocks of one class, each with a list that any thread can return to.
//!
//! The list is made of *bundles*. A bundle is a free block that holds the positions of several
//! others, so returning or fetching a batch touches few of its blocks, which are likely to be in
//! another core's cache:
//!
//! ```text
//! | next bundle | count | position | position | ...      16 bits each
//! ```

use std::ptr::NonNull;
#[cfg(not(all(test, loom)))]
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

#[cfg(all(test, loom))]
use loom::sync::atomic::AtomicU64;

use crate::class::{Class, GRAIN};
use crate::list::{Link, Linked};
use crate::region::SLICE;
use crate::{Block, os};

/// The offset of a block in its page, in grains.
type Position = u16;
const END: Position = Position::MAX;

/// The words of a bundle.
const NEXT: usize = 0;
const COUNT: usize = 1;
const MEMBERS: usize = 2;

/// A page's free blocks, packed into one atomic word.
#[derive(Clone, Copy)]
struct Stock {
    first: Position,
    /// All of them, the untouched included.
    count: u16,
    /// Blocks at the end of the page that have never been handed out, and are in no bundle.
    untouched: u16,
}

impl Stock {
    const NONE: Stock = Stock { first: END, count: 0, untouched: 0 };

    fn pack(self) -> u64 {
        u64::from(self.first) | u64::from(self.count) << 16 | u64::from(self.untouched) << 32
    }

    fn unpack(word: u64) -> Stock {
        Stock { first: word as u16, count: (word >> 16) as u16, untouched: (word >> 32) as u16 }
    }
}

/// How much of a page is free.
#[derive(Clone, Copy, PartialEq, Debug)]
pub(crate) enum Vacancy {
    None,
    Some,
    All,
}

/// On a cache line of its own, since different threads work on neighbouring pages.
#[repr(align(64))]
pub(crate) struct Page {
    stock: AtomicU64,
    /// Guarded by the shard's lock.
    link: Link<Page>,
    start: Block,
    size: u32,
    capacity: u16,
    class: Class,
    slices: u8,
    shard: u8,
}

impl Linked for Page {
    fn link(&self) -> &Link<Page> {
        &self.link
    }
}

impl Page {
    /// A page of `slices` slices at `start`, whose blocks are all out: see [`Supply::whole`].
    pub(crate) fn new(start: Block, slices: usize, class: Class, shard: usize) -> Page {
        Page {
            stock: AtomicU64::new(Stock::NONE.pack()),
            link: Link::new(),
            start,
            size: class.size() as u32,
            capacity: (slices * SLICE / class.size()) as u16,
            class,
            slices: slices as u8,
            shard: shard as u8,
        }
    }

    pub(crate) fn start(&self) -> Block {
        self.start
    }

    pub(crate) fn slices(&self) -> usize {
        self.slices.into()
    }

    pub(crate) fn class(&self) -> Class {
        self.class
    }

    pub(crate) fn shard(&self) -> usize {
        self.shard.into()
    }

    fn vacancy(&self, count: u16) -> Vacancy {
        debug_assert!(count <= self.capacity, "a block was freed twice");
        match count {
            0 => Vacancy::None,
            _ if count < self.capacity => Vacancy::Some,
            _ => Vacancy::All,
        }
    }

    /// Takes every free block.
    pub(crate) fn take(&'static self) -> Supply {
        // Acquire pairs with the release in `Parcel::deliver`, for the bundles and for all that was
        // done with the blocks before they were freed.
        let stock = Stock::unpack(self.stock.swap(Stock::NONE.pack(), Acquire));
        Supply { page: self, first: stock.first, untouched: stock.untouched }
    }
}

/// Blocks on their way back to their page, which they keep alive.
pub(crate) struct Parcel {
    page: &'static Page,
    contents: Stock,
    /// The `NEXT` word of the last bundle.
    tail: Option<NonNull<Position>>,
}

impl Parcel {
    /// Packs `first`, and as many of `more` as are in `page` too. Also returns the block that was
    /// not, if there is one.
    ///
    /// # Safety
    ///
    /// `first` is a block of `page`. All the blocks are distinct, and the caller gives them up.
    #[inline]
    pub(crate) unsafe fn new(
        page: &'static Page,
        first: Block,
        more: &mut impl Iterator<Item = Block>,
    ) -> (Parcel, Option<Block>) {
        let (start, length) = (page.start.addr().get(), page.slices() * SLICE);
        let offset = |block: Block| block.addr().get().wrapping_sub(start);
        let most_members = page.size as usize / size_of::<Position>() - MEMBERS;
        let mut contents = Stock::NONE;
        let mut next = Some(first);
        while let Some(bundle) = next.filter(|&block| offset(block) < length) {
            let (words, mut members) = (bundle.cast::<Position>(), 0);
            next = more.next();
            // SAFETY: the bundle is ours, and has room for that many members.
            unsafe {
                while let Some(member) = next.map(offset)
                    && member < length
                    && members < most_members
                {
                    words.add(MEMBERS + members).write((member / GRAIN) as Position);
                    members += 1;
                    next = more.next();
                }
                words.add(NEXT).write(contents.first);
                words.add(COUNT).write(members as u16);
            }
            contents.first = (offset(bundle) / GRAIN) as Position;
            contents.count += 1 + members as u16;
        }
        (Parcel { page, contents, tail: Some(first.cast()) }, next)
    }

    pub(crate) fn blocks(&self) -> usize {
        self.contents.count.into()
    }

    pub(crate) fn page(&self) -> &'static Page {
        self.page
    }

    /// Adds the blocks to the page, and returns its vacancy before and after, if `allowed` accepts
    /// those. Otherwise the parcel comes back.
    #[inline]
    pub(crate) fn deliver(
        self,
        allowed: impl Fn(Vacancy, Vacancy) -> bool,
    ) -> Result<(Vacancy, Vacancy), Parcel> {
        // Relaxed: the exchange checks it, and the bundles already there are not read.
        let mut word = self.page.stock.load(Relaxed);
        loop {
            let stock = Stock::unpack(word);
            let count = stock.count + self.contents.count;
            let (before, after) = (self.page.vacancy(stock.count), self.page.vacancy(count));
            if !allowed(before, after) {
                return Err(self);
            }
            let first = self.tail.map_or(stock.first, |tail| {
                // SAFETY: the bundle is ours until the exchange succeeds.
                unsafe { tail.write(stock.first) };
                self.contents.first
            });
            let untouched = stock.untouched + self.contents.untouched;
            let new = Stock { first, count, untouched }.pack();
            // Release pairs with the acquire in `Page::take`, which also precedes a page's release.
            match self.page.stock.compare_exchange(word, new, Release, Relaxed) {
                Ok(_) => return Ok((before, after)),
                Err(current) => word = current,
            }
        }
    }
}

/// Free blocks that one heap has taken from a page, at least one. They keep the page alive.
pub(crate) struct Supply {
    page: &'static Page,
    first: Position,
    untouched: u16,
}

impl Supply {
    /// All the blocks of a new page.
    ///
    /// # Safety
    ///
    /// The page's memory is the caller's to hand out, and this is called once for it.
    pub(crate) unsafe fn whole(page: &'static Page) -> Supply {
        Supply { page, first: END, untouched: page.capacity }
    }

    /// Passes from one to `most` blocks to `receive`, the one to use first last, and returns what is
    /// left of the supply.
    #[inline]
    pub(crate) fn unload(mut self, most: usize, receive: impl FnMut(Block)) -> Option<Supply> {
        if self.first == END {
            self.unload_untouched(most, receive);
        } else {
            self.unbundle(most, receive);
        }
        (self.first != END || self.untouched > 0).then_some(self)
    }

    fn unload_untouched(&mut self, most: usize, mut receive: impl FnMut(Block)) {
        let (start, size) = (self.page.start, self.page.size as usize);
        let first = usize::from(self.page.capacity - self.untouched);
        // The receiver writes to each block, so a class that is hardly used should get few.
        let count = most.min(self.untouched.into()).min(first + os::PAGE.div_ceil(size));
        self.untouched -= count as u16;
        for index in (first..first + count).rev() {
            // SAFETY: the index is below the capacity.
            receive(unsafe { start.add(index * size) });
        }
    }

    fn unbundle(&mut self, mut most: usize, mut receive: impl FnMut(Block)) {
        let start = self.page.start;
        while self.first != END && most > 0 {
            // SAFETY: the bundles are ours, as `Parcel::new` wrote them, with positions in the page.
            unsafe {
                let block_at = |position: Position| start.add(usize::from(position) * GRAIN);
                let words = block_at(self.first).cast::<Position>();
                let count = usize::from(words.add(COUNT).read());
                let left = count.saturating_sub(most);
                for index in (left..count).rev() {
                    receive(block_at(words.add(MEMBERS + index).read()));
                }
                if count >= most {
                    return words.add(COUNT).write(left as u16);
                }
                most -= count + 1;
                self.first = words.add(NEXT).read();
                receive(words.cast());
            }
        }
    }

    /// Packs what is left for its return, without touching what is still untouched.
    pub(crate) fn into_parcel(self) -> Parcel {
        let mut contents =
            Stock { first: self.first, count: self.untouched, untouched: self.untouched };
        let (mut next, mut tail) = (self.first, None);
        while next != END {
            // SAFETY: as in `unbundle`.
            unsafe {
                let words = self.page.start.add(usize::from(next) * GRAIN).cast::<Position>();
                contents.count += 1 + words.add(COUNT).read();
                (next, tail) = (words.add(NEXT).read(), Some(words.add(NEXT)));
            }
        }
        Parcel { page: self.page, contents, tail }
    }
}
