//! Shards: the lists of pages that are partly free.
//!
//! Whenever its shard's lock is free, a page is listed exactly if its vacancy is `Some`. A return
//! that leaves the vacancy as it is takes no lock. The first return to a full page takes it to list
//! the page, and the last takes it to delist the page for release.

use std::sync::PoisonError;
use std::sync::atomic::Ordering::Relaxed;
#[cfg(not(all(test, loom)))]
pub(crate) use std::sync::{Mutex, MutexGuard, atomic::AtomicU64};

#[cfg(all(test, loom))]
pub(crate) use loom::sync::{Mutex, MutexGuard, atomic::AtomicU64};
use static_assertions::const_assert;

use crate::class::Class;
use crate::list::List;
use crate::page::{Page, Parcel, Supply, Vacancy};

/// For each class, oldest first: that page has had the longest to collect blocks.
pub(crate) type Lists = [List<Page>; Class::COUNT];

#[repr(align(128))]
pub(crate) struct Shard {
    lists: Mutex<Lists>,
    /// A bit for each list that is not empty. Written under the lock, and read without it only as
    /// a hint, so it orders nothing.
    stocked: AtomicU64,
}

const_assert!(Class::COUNT <= u64::BITS as usize);

impl Shard {
    #[cfg(not(all(test, loom)))]
    pub(crate) const fn new() -> Shard {
        Shard { lists: Mutex::new([const { List::new() }; _]), stocked: AtomicU64::new(0) }
    }

    #[cfg(all(test, loom))]
    pub(crate) fn new() -> Shard {
        Shard { lists: Mutex::new([const { List::new() }; _]), stocked: AtomicU64::new(0) }
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, Lists> {
        self.lists.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn update_hint(&self, lists: &Lists, class: Class) {
        let stocked = self.stocked.load(Relaxed);
        if (stocked >> class.index() & 1 == 1) != lists[class.index()].first().is_some() {
            self.stocked.store(stocked ^ 1 << class.index(), Relaxed);
        }
    }

    /// Takes the free blocks of one page.
    pub(crate) fn take(&self, class: Class) -> Option<Supply> {
        if self.stocked.load(Relaxed) >> class.index() & 1 == 0 {
            return None;
        }
        let mut lists = self.lock();
        let page = lists[class.index()].first()?;
        lists[class.index()].remove(page);
        self.update_hint(&lists, class);
        Some(page.take())
    }

    /// Returns blocks to a page of this shard. If they were its last, the page is the caller's.
    #[inline]
    pub(crate) fn give(&self, parcel: Parcel) -> Option<&'static Page> {
        let parcel = parcel.deliver(|before, after| before == after).err()?;
        let page = parcel.page();
        let mut lists = self.lock();
        let (before, after) = parcel.deliver(|_, _| true).ok()?;
        let list = &mut lists[page.class().index()];
        match (before, after) {
            (Vacancy::None, Vacancy::Some) => list.push(page),
            (Vacancy::Some, Vacancy::All) => list.remove(page),
            _ => {}
        }
        self.update_hint(&lists, page.class());
        (after == Vacancy::All).then(|| page.take()).map(|_| page)
    }
}
