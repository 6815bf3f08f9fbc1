//! The local queue against a model, and under loom.

use std::ptr::NonNull;

use super::{CAPACITY, LocalQueue, Pointer};

/// A number that travels as an address, so that a lost or doubled item shows without a crash.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Clone, Copy)]
struct Item(usize);

impl Pointer for Item {
    fn into_raw(self) -> NonNull<()> {
        NonNull::without_provenance((self.0 + 1).try_into().unwrap())
    }

    unsafe fn from_raw(raw: NonNull<()>) -> Self {
        Self(raw.addr().get() - 1)
    }
}

fn drain(queue: &mut LocalQueue<Item>) -> Vec<Item> {
    let mut items = Vec::from_iter(queue.take_next());
    queue.truncate(0, &mut items);
    items
}

#[cfg(not(loom))]
#[test]
fn the_ring_acts_as_a_deque_while_its_positions_wrap() {
    let mut random = fastrand::Rng::with_seed(1);
    let ((mut queue, stealer), (mut thief, _)) = (LocalQueue::new(), LocalQueue::new());
    let mut model = std::collections::VecDeque::new();
    for item in (0..400_000).map(Item) {
        // SAFETY: there is only one thread.
        unsafe { stealer.set_alone(item.0 / 1000 % 2 == 0) };
        match random.u32(0..2000) {
            0..1300 if model.len() == CAPACITY => assert_eq!(queue.push_back(item), Err(item)),
            0..100 => {
                queue.push_front(item).unwrap();
                model.push_front(item);
            }
            100..1300 => {
                queue.push_back(item).unwrap();
                model.push_back(item);
            }
            1300..1800 => assert_eq!(queue.pop_front(), model.pop_front()),
            1800..1997 => assert_eq!(queue.pop_back(), model.pop_back()),
            1997 => {
                let (keep, mut removed) = (random.usize(..=model.len()), Vec::new());
                queue.truncate(keep, &mut removed);
                assert_eq!(model.split_off(keep), removed);
            }
            _ => {
                let half = Vec::from_iter(model.drain(..model.len().div_ceil(2)));
                assert_eq!(stealer.steal_half(&mut thief), half.len());
                assert_eq!(drain(&mut thief), half);
            }
        }
        assert_eq!(stealer.len(), model.len());
    }
}

/// Races `owner`, which starts with a full ring and adds two more items, against `thieves`.
#[cfg(loom)]
fn every_item_is_taken_once(thieves: usize, owner: fn(&mut LocalQueue<Item>) -> Vec<Item>) {
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(3);
    model.check(move || {
        let (mut queue, stealer) = LocalQueue::new();
        let stealer = std::sync::Arc::new(stealer);
        queue.fill((0..CAPACITY).map(Item));
        let steal = |_| {
            let stealer = stealer.clone();
            loom::thread::spawn(move || {
                let (mut own, _) = LocalQueue::new();
                stealer.steal_half(&mut own);
                Vec::from_iter(drain(&mut own).into_iter().chain(stealer.steal_next()))
            })
        };
        let thieves: Vec<_> = (0..thieves).map(steal).collect();
        let mut taken = owner(&mut queue);
        taken.extend(thieves.into_iter().flat_map(|thief| thief.join().unwrap()));
        taken.extend(drain(&mut queue));
        taken.sort();
        assert_eq!(taken, Vec::from_iter((0..CAPACITY + 2).map(Item)));
    });
}

#[cfg(loom)]
#[test]
fn loom_slots_are_not_reused_while_a_thief_reads_them() {
    every_item_is_taken_once(1, |queue| {
        let mut taken = Vec::new();
        for item in (CAPACITY..CAPACITY + 2).map(Item) {
            taken.extend(queue.pop_front());
            taken.extend(queue.push_back(item).err());
        }
        taken
    });
}

#[cfg(loom)]
#[test]
fn loom_both_ends_and_run_next_lose_nothing_to_two_thieves() {
    every_item_is_taken_once(2, |queue| {
        let mut taken = Vec::from_iter(queue.pop_back());
        taken.extend(queue.push_front(Item(CAPACITY)).err());
        taken.extend(queue.replace_next(Item(CAPACITY + 1)));
        queue.truncate(1, &mut taken);
        taken
    });
}

#[cfg(loom)]
#[test]
fn loom_a_rotated_item_is_not_stolen_before_it_settles() {
    loom::model(|| {
        let (mut queue, stealer) = LocalQueue::new();
        let saved = std::rc::Rc::new(loom::cell::Cell::new(false));
        queue.push_back(Item(0)).unwrap();
        let registers = saved.clone();
        let thief = loom::thread::spawn(move || {
            let (mut own, _) = LocalQueue::new();
            stealer.steal_half(&mut own);
            let stolen = drain(&mut own);
            assert!(stolen != [Item(1)] || registers.get());
            stolen
        });
        // SAFETY: the item is used again only if the rotation fails.
        let mut taken = vec![unsafe { queue.rotate(Item(1).into_raw()) }.unwrap_or(Item(1))];
        saved.set(true);
        queue.settle();
        taken.extend(thief.join().unwrap().into_iter().chain(drain(&mut queue)));
        taken.sort();
        assert_eq!(taken, [Item(0), Item(1)]);
    });
}
