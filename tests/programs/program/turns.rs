//! Two tasks take turns, so that each waits for a wake-up that only the other can give.

use std::sync::Arc;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use greenlane::sync::{Barrier, Condvar, Mutex};
use greenlane::task::{self, Task};

use super::Baton;
use super::world::World;

struct Table {
    /// Each `Release` pairs with the other player's `Acquire`.
    turn: AtomicU8,
    mutex: Mutex<()>,
    changed: Condvar,
    barrier: Barrier,
}

pub(super) fn take(world: &Arc<World>, baton: Baton, turns: u8) {
    let table = Arc::new(Table {
        turn: AtomicU8::new(0),
        mutex: Mutex::new(()),
        changed: Condvar::new(),
        barrier: Barrier::new(2),
    });
    let (shared, host) = (table.clone(), task::current());
    let guest = world.spawn(move |_| shared.play(baton, turns, 1, &host));
    table.play(baton, turns, 0, guest.task());
    guest.join().unwrap();
    assert_eq!(table.turn.load(Relaxed), 2 * turns);
}

impl Table {
    fn play(&self, baton: Baton, turns: u8, seat: u8, other: &Task) {
        for turn in 0..2 * turns {
            let is_due = || self.turn.load(Acquire) == turn;
            let pass = || assert_eq!(self.turn.fetch_add(1, Release), turn, "out of turn");
            match baton {
                Baton::Barrier => {
                    if turn % 2 == seat {
                        pass();
                    }
                    self.barrier.wait();
                }
                _ if turn % 2 != seat => {}
                Baton::Condvar => {
                    let mut guard = self.mutex.lock();
                    self.changed.wait_while(&mut guard, |()| !is_due());
                    pass();
                    self.changed.notify_one();
                }
                Baton::Park => {
                    while !is_due() {
                        task::park();
                    }
                    pass();
                    other.unpark();
                }
            }
        }
    }
}
