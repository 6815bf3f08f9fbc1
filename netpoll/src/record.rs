//! The process-wide table in which an event finds its descriptor's readiness.
//!
//! One thread may still hold an event after another has closed the descriptor. So records are
//! recycled but never freed, and each use of one has a generation that its events must match.

use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

use crate::{Direction, Readiness};

type Record = [Readiness; 2];

static RECORDS: LazyLock<boxcar::Vec<Record>> = LazyLock::new(boxcar::Vec::new);
static FREE: Mutex<Vec<Key>> = Mutex::new(Vec::new());

fn free_list() -> MutexGuard<'static, Vec<Key>> {
    FREE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Names one use of a record, in the 64 bits that epoll carries.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Key {
    index: u32,
    generation: u32,
}

impl Key {
    pub(crate) fn to_bits(self) -> u64 {
        u64::from(self.generation) << 32 | u64::from(self.index)
    }

    pub(crate) fn from_bits(bits: u64) -> Self {
        Self { index: bits as u32, generation: (bits >> 32) as u32 }
    }

    pub(crate) fn signal(self, direction: Direction, irregular: bool) {
        self.record()[direction as usize].signal(self.generation, irregular);
    }

    fn record(self) -> &'static Record {
        &RECORDS[self.index as usize]
    }
}

/// The use of one record, which ends on drop.
#[derive(Debug)]
pub(crate) struct Lease {
    key: Key,
    record: &'static Record,
}

impl Lease {
    pub(crate) fn new() -> Self {
        let recycled = free_list().pop();
        let key = recycled.unwrap_or_else(|| {
            let index = RECORDS.push([Readiness::new(), Readiness::new()]);
            Key { index: index.try_into().expect("descriptors number under 2^31"), generation: 0 }
        });
        Self { key, record: key.record() }
    }

    pub(crate) fn key(&self) -> Key {
        self.key
    }

    #[inline]
    pub(crate) fn readiness(&self, direction: Direction) -> &'static Readiness {
        &self.record[direction as usize]
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let generation = self.key.generation.wrapping_add(1);
        self.record.iter().for_each(|readiness| readiness.reset(generation));
        free_list().push(Key { generation, ..self.key });
    }
}
