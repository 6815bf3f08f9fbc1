//! `Mutex`, `RwLock` and `Condvar`.

use std::sync::Arc;
use std::time::Duration;

use greenlane::sync::{
    Condvar, Mutex, MutexGuard, ReentrantMutex, RwLock, RwLockUpgradableReadGuard, RwLockWriteGuard,
};
use greenlane::yield_now;

use crate::harness::{PARTIES, SHORT, among_every_kind, in_order, parked};

/// Adds one, in a way that loses updates unless access is exclusive.
fn increment(count: &mut usize) {
    let before = std::hint::black_box(*count);
    if before.is_multiple_of(7) {
        yield_now();
    }
    *count = before + 1;
}

#[test]
fn a_mutex_excludes_every_kind_of_caller() {
    static COUNT: Mutex<usize> = Mutex::new(0);
    among_every_kind(|_| {
        for round in 0..300 {
            let timed =
                (round % 3 == 0).then(|| COUNT.try_lock_for(Duration::from_micros(20))).flatten();
            let mut guard = timed.unwrap_or_else(|| COUNT.lock());
            increment(&mut guard);
            if round % 5 == 0 {
                MutexGuard::unlock_fair(guard);
            }
        }
    });
    assert_eq!(*COUNT.lock(), PARTIES * 300);
}

#[test]
fn a_task_that_relocks_at_once_starves_nobody() {
    static SERVED: Mutex<Vec<usize>> = Mutex::new(Vec::new());
    in_order(|| {
        let mut guard = SERVED.lock();
        let waiters: Vec<_> =
            (0..5).map(|number| parked(move || SERVED.lock().push(number))).collect();
        let mut relocks = 0;
        while guard.len() < 5 {
            drop(guard);
            guard = SERVED.lock();
            greenlane::sleep(SHORT);
            relocks += 1;
        }
        assert_eq!(*guard, [0, 1, 2, 3, 4]);
        assert!(relocks <= 20, "{relocks}");
        waiters.into_iter().for_each(|waiter| waiter.join().unwrap());
    });
}

#[test]
fn a_reentrant_mutex_admits_its_holder_but_no_lane_mate() {
    static LOCK: ReentrantMutex<()> = ReentrantMutex::new(());
    in_order(|| {
        let _guards = (LOCK.lock(), LOCK.lock());
        assert!(greenlane::spawn(|| LOCK.try_lock_for(SHORT).is_none()).join().unwrap());
    });
}

#[test]
fn an_rwlock_never_shows_a_write_in_progress() {
    static PAIR: RwLock<[usize; 2]> = RwLock::new([0; 2]);
    let writes = among_every_kind(|party| {
        let write = |pair: &mut [usize; 2]| pair.iter_mut().for_each(increment);
        let check = |pair: &[usize; 2]| {
            let before = std::hint::black_box(pair[0]);
            yield_now();
            assert_eq!(*std::hint::black_box(pair), [before; 2]);
        };
        let mut random = fastrand::Rng::with_seed(party as u64);
        let patience = Duration::from_micros(20);
        let step = |_: &usize| match random.u8(..6) {
            0 => PAIR.try_write_for(patience).map(|mut guard| write(&mut guard)).is_some(),
            1 => {
                let guard = PAIR.upgradable_read();
                check(&guard);
                let mut guard = RwLockUpgradableReadGuard::upgrade(guard);
                write(&mut guard);
                check(&RwLockWriteGuard::downgrade(guard));
                true
            }
            2 => {
                write(&mut PAIR.write());
                true
            }
            _ => {
                let _outer = PAIR.try_read_for(patience).unwrap_or_else(|| PAIR.read());
                check(&PAIR.read_recursive());
                false
            }
        };
        (0..150).filter(step).count()
    });
    assert_eq!(*PAIR.try_write().unwrap(), [writes.iter().sum(); 2]);
}

#[test]
fn readers_and_writers_take_turns() {
    static LOCK: RwLock<u32> = RwLock::new(0);
    in_order(|| {
        let reading = LOCK.read();
        let writers = [(); 2].map(|()| parked(|| *LOCK.write() += 1));
        assert!(LOCK.try_read().is_none() && LOCK.try_read_recursive().is_some());
        let reader = parked(|| *LOCK.read());
        drop(reading);
        assert_eq!(reader.join().unwrap(), 1);
        writers.into_iter().for_each(|writer| writer.join().unwrap());
    });
}

#[test]
fn a_writer_that_times_out_lets_the_readers_behind_it_in() {
    static LOCK: RwLock<()> = RwLock::new(());
    in_order(|| {
        let _reading = LOCK.read();
        let writer = parked(|| LOCK.try_write_for(SHORT * 5).is_none());
        drop(LOCK.read());
        assert!(writer.join().unwrap());
    });
}

#[test]
fn a_condvar_passes_a_turn_round_every_kind_of_caller() {
    static TURN: Mutex<usize> = Mutex::new(0);
    static CHANGED: Condvar = Condvar::new();
    among_every_kind(|party| {
        for _ in 0..30 {
            let mut turn = TURN.lock();
            CHANGED.wait_while(&mut turn, |turn| *turn % PARTIES != party);
            *turn += 1;
            CHANGED.notify_all();
        }
    });
    assert_eq!(*TURN.lock(), PARTIES * 30);
}

#[test]
fn a_condvar_wakes_in_order_and_wastes_nothing_on_a_waiter_that_left() {
    in_order(|| {
        let shared = Arc::new((Mutex::new(()), Condvar::new()));
        let (mutex, condvar) = &*shared;
        assert!(condvar.wait_for(&mut mutex.lock(), SHORT).timed_out());
        assert!(condvar.wait_while_for(&mut mutex.lock(), |()| true, SHORT).timed_out());
        let [first, others @ ..] = [(); 3]
            .map(|()| shared.clone())
            .map(|shared| parked(move || shared.1.wait(&mut shared.0.lock())));
        assert!(condvar.notify_one());
        first.join().unwrap();
        assert_eq!((condvar.notify_all(), condvar.notify_one()), (2, false));
        others.into_iter().for_each(|other| other.join().unwrap());
    });
}

#[test]
fn blocking_does_not_enter_a_reentrant_mutex_that_its_task_holds() {
    crate::support::on_each_runtime(|| {
        let mutex = greenlane::sync::ReentrantMutex::new(());
        let _held = mutex.lock();
        assert!(mutex.try_lock().is_some());
        assert!(greenlane::blocking(|| mutex.try_lock().is_none()));
    });
}
