//! Two processors' run queues, stealing from each other, against two deques.
#![no_main]

#[expect(dead_code, reason = "the scheduler's own file, of which this uses most")]
#[path = "../../sched/src/queue/local.rs"]
mod local;

/// What that file takes from its crate.
mod shim {
    pub(crate) use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64};
    pub(crate) use std::thread::yield_now as yield_thread;
}

use std::collections::VecDeque;
use std::num::NonZero;
use std::ptr::NonNull;

use local::{CAPACITY, LocalQueue, Pointer};

/// A number that travels as an address.
type Item = NonZero<usize>;

impl Pointer for Item {
    fn into_raw(self) -> NonNull<()> {
        NonNull::without_provenance(self)
    }

    unsafe fn from_raw(raw: NonNull<()>) -> Self {
        raw.addr()
    }
}

#[derive(Debug, arbitrary::Arbitrary)]
enum Operation {
    Push,
    Fill(u8),
    PopFront,
    PopBack,
    /// Enough of these wrap the 16-bit positions.
    Rotate(u16),
    Truncate(u8),
    ReplaceNext,
    TakeNext,
    StealNext,
    StealHalf,
}

libfuzzer_sys::fuzz_target!(|operations: Vec<(bool, Operation)>| {
    let mut items = (1..).filter_map(Item::new);
    let mut processors = [(); 2].map(|()| (LocalQueue::new(), VecDeque::new(), None));
    for (first, operation) in operations {
        let [own, other] = processors.get_disjoint_mut([first, !first].map(usize::from)).unwrap();
        let ((queue, stealer), model, next) = own;
        let (room, item) = (CAPACITY - model.len(), items.next().unwrap());
        match operation {
            Operation::Push if room == 0 => assert_eq!(queue.push_back(item), Err(item)),
            Operation::Push => {
                queue.push_back(item).unwrap();
                model.push_back(item);
            }
            Operation::Fill(count) => {
                let batch: Vec<_> = items.by_ref().take(count.into()).collect();
                queue.fill(batch.iter().copied());
                model.extend(batch.into_iter().take(room));
            }
            Operation::PopFront => assert_eq!(queue.pop_front(), model.pop_front()),
            Operation::PopBack => assert_eq!(queue.pop_back(), model.pop_back()),
            Operation::Rotate(times) => {
                for item in items.by_ref().take(times.into()) {
                    // SAFETY: an item owns nothing, and `settle` follows at once.
                    let front = unsafe { queue.rotate(item.into_raw()) };
                    queue.settle();
                    assert_eq!(front, model.pop_front_if(|_| room > 0 && next.is_none()));
                    model.extend(front.and(Some(item)));
                }
            }
            Operation::Truncate(keep) => {
                let mut removed = VecDeque::new();
                queue.truncate(keep.into(), &mut removed);
                assert_eq!(removed, model.split_off(model.len().min(keep.into())));
            }
            Operation::ReplaceNext => assert_eq!(queue.replace_next(item), next.replace(item)),
            Operation::TakeNext => assert_eq!(queue.take_next(), next.take()),
            Operation::StealNext => assert_eq!(stealer.steal_next(), next.take()),
            Operation::StealHalf => {
                let ((thief, _), loot, _) = other;
                let count = model.len().div_ceil(2).min(CAPACITY - loot.len());
                assert_eq!(stealer.steal_half(thief), count);
                loot.extend(model.drain(..count));
            }
        }
        for ((queue, stealer), model, next) in &processors {
            assert_eq!(queue.room(), CAPACITY - model.len());
            assert!(stealer.peek().map(NonNull::addr).eq(model.iter().chain(next).copied()));
        }
    }
});
