//! Models of frees that race with each other and with a refill, on one page of four blocks; and
//! of one that races with the sweeper's end.

use std::ptr::NonNull;
use std::sync::Arc;

use loom::cell::UnsafeCell;
use loom::thread::{self, JoinHandle};

use crate::class::Class;
use crate::page::{Page, Parcel, Supply};
use crate::region::SLICE;
use crate::shard::{Mutex, Shard};
use crate::sweep::Duty;

const BLOCKS: usize = 4;
const SIZE: usize = SLICE / BLOCKS;

struct World {
    shard: Shard,
    page: Page,
    /// Stands for the contents of each block, so that loom reports an access that is not ordered.
    contents: [UnsafeCell<()>; BLOCKS],
    _memory: Vec<u128>,
}

impl World {
    #[expect(clippy::arc_with_non_send_sync, reason = "loom's threads share one real thread")]
    fn new() -> Arc<World> {
        let mut memory = vec![0; SLICE / size_of::<u128>()];
        let start = NonNull::new(memory.as_mut_ptr()).unwrap().cast();
        let page = Page::new(start, 1, Class::of_size(SIZE).unwrap(), 0);
        let contents = std::array::from_fn(|_| UnsafeCell::new(()));
        Arc::new(World { shard: Shard::new(), page, contents, _memory: memory })
    }

    fn page(&self) -> &'static Page {
        // SAFETY: the page is used only through the world.
        unsafe { &*std::ptr::from_ref(&self.page) }
    }

    fn write_to(&self, indices: impl IntoIterator<Item = usize>) {
        indices.into_iter().for_each(|index| self.contents[index].with_mut(|_| ()));
    }

    /// Returns how many times the page was released: zero or one.
    fn give(&self, parcel: Parcel) -> usize {
        self.shard.give(parcel).inspect(|_| self.write_to(0..BLOCKS)).into_iter().count()
    }

    fn free(&self, indices: &[usize]) -> usize {
        self.write_to(indices.iter().copied());
        // SAFETY: each model frees only blocks that are out, and they are inside the page.
        self.give(unsafe {
            let mut blocks = indices.iter().map(|index| self.page.start().add(index * SIZE));
            Parcel::new(self.page(), blocks.next().unwrap(), &mut blocks).0
        })
    }

    fn free_elsewhere(self: &Arc<World>, indices: &'static [usize]) -> JoinHandle<usize> {
        let world = Arc::clone(self);
        thread::spawn(move || world.free(indices))
    }

    fn refill(&self) -> Vec<usize> {
        let mut indices = Vec::new();
        let mut supply = self.shard.take(self.page.class());
        while let Some(rest) = supply {
            let start = self.page.start().addr().get();
            supply = rest.unload(1, |block| indices.push((block.addr().get() - start) / SIZE));
        }
        self.write_to(indices.iter().copied());
        indices
    }
}

#[test]
fn loom_racing_frees_release_the_page_once() {
    loom::model(|| {
        let world = World::new();
        let others = [world.free_elsewhere(&[0, 2]), world.free_elsewhere(&[1])];
        let released =
            world.free(&[3]) + others.map(|other| other.join().unwrap()).iter().sum::<usize>();
        assert_eq!(released, 1);
        assert_eq!(world.refill(), [], "a released page is still listed");
    });
}

#[test]
fn loom_frees_that_race_with_a_refill_are_each_found_once() {
    loom::model(|| {
        let world = World::new();
        world.free(&[0]);
        let others = [world.free_elsewhere(&[1]), world.free_elsewhere(&[2])];
        let mut found = world.refill();
        assert_eq!(others.map(|other| other.join().unwrap()), [0, 0]);
        found.extend(world.refill());
        found.sort_unstable();
        assert_eq!(found, [0, 1, 2]);
    });
}

#[test]
fn loom_a_page_is_either_refilled_from_or_released() {
    loom::model(|| {
        let world = World::new();
        world.free(&[0, 1]);
        let last = world.free_elsewhere(&[2, 3]);
        let found = world.refill();
        assert_eq!(last.join().unwrap(), usize::from(found.is_empty()));
        if !found.is_empty() {
            assert_eq!(world.free(&found), 1);
        }
    });
}

#[test]
fn loom_the_untouched_blocks_of_a_retiring_heap_are_adopted() {
    loom::model(|| {
        let world = World::new();
        // SAFETY: the page is new.
        let rest = unsafe { Supply::whole(world.page()) }.unload(1, drop).unwrap();
        let rest = rest.unload(1, drop).unwrap();
        let other = world.free_elsewhere(&[0]);
        let retiring = Arc::clone(&world);
        let retiring = thread::spawn(move || retiring.give(rest.into_parcel()));
        let mut found = world.refill();
        assert_eq!(other.join().unwrap() + retiring.join().unwrap(), 0);
        found.extend(world.refill());
        found.sort_unstable();
        assert_eq!(found, [0, 2, 3]);
    });
}

#[test]
fn loom_memory_freed_as_the_sweeper_ends_has_exactly_one_sweeper() {
    loom::model(|| {
        let (duty, is_cached) = (Arc::new(Duty::default()), Arc::new(Mutex::new(false)));
        assert!(duty.claim());
        let free = thread::spawn({
            let (duty, is_cached) = (duty.clone(), is_cached.clone());
            move || {
                *is_cached.lock().unwrap() = true;
                duty.claim()
            }
        });
        let old_one_stays = !duty.resign(|| *is_cached.lock().unwrap());
        assert_ne!(old_one_stays, free.join().unwrap());
    });
}
