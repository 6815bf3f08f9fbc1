//! `Semaphore`, `Barrier`, `Once`, `OnceLock` and `WaitGroup`.

use std::panic::catch_unwind;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use greenlane::sync::{AcquireTimeoutError, Barrier, Once, OnceLock, Semaphore, WaitGroup};
use greenlane::{cancel, yield_now};

use crate::harness::{Drops, PARTIES, SHORT, among_every_kind, in_order, parked};

#[test]
fn a_semaphore_keeps_its_limit_and_its_permits_through_timeouts_and_cancels() {
    static PERMITS: Semaphore = Semaphore::new(3);
    static HELD: AtomicUsize = AtomicUsize::new(0);
    among_every_kind(|_| {
        for round in 0..150 {
            let (count, patience) = (round % 3 + 1, Duration::from_micros(round as u64));
            let hasty = match count {
                1 => PERMITS.acquire_timeout(patience).ok(),
                _ => cancel::with_timeout(patience, || PERMITS.acquire_many(count)).ok(),
            };
            let _permit = hasty.unwrap_or_else(|| PERMITS.acquire_many(count).unwrap());
            assert!(HELD.fetch_add(count, SeqCst) + count <= 3);
            yield_now();
            HELD.fetch_sub(count, SeqCst);
        }
    });
    assert_eq!(PERMITS.available_permits(), 3);
}

#[test]
fn a_large_request_is_not_overtaken_and_unblocks_the_rest_when_it_leaves() {
    in_order(|| {
        let semaphore = Arc::new(Semaphore::new(1));
        let (for_large, for_small) = (semaphore.clone(), semaphore.clone());
        let large = parked(move || for_large.acquire_many(2).is_err());
        assert_eq!(semaphore.acquire_timeout(SHORT).err(), Some(AcquireTimeoutError::Timeout));
        let small = parked(move || for_small.acquire_owned().unwrap());
        assert!(semaphore.try_acquire().is_none());
        large.cancel();
        assert!(large.join().unwrap());
        drop(small.join().unwrap());
        semaphore.try_acquire_owned().unwrap().forget();
        assert_eq!((semaphore.available_permits(), Arc::strong_count(&semaphore)), (0, 1));
    });
}

#[test]
fn a_barrier_holds_each_round_together_and_names_one_leader() {
    static BARRIER: Barrier = Barrier::new(PARTIES);
    static ARRIVED: AtomicUsize = AtomicUsize::new(0);
    let led = among_every_kind(|_| {
        let lead = |round: &usize| {
            ARRIVED.fetch_add(1, SeqCst);
            let is_leader = BARRIER.wait().is_leader();
            assert!((round * PARTIES..(round + 1) * PARTIES).contains(&ARRIVED.load(SeqCst)));
            is_leader
        };
        (1..=50).filter(lead).count()
    });
    assert_eq!(led.iter().sum::<usize>(), 50);
    assert!(Barrier::new(0).wait().is_leader());
}

#[test]
fn one_initialiser_runs_although_it_parks() {
    static CELL: OnceLock<usize> = OnceLock::new();
    static RUNS: AtomicUsize = AtomicUsize::new(0);
    let seen = among_every_kind(|party| {
        let initialise = || {
            RUNS.fetch_add(1, SeqCst);
            greenlane::sleep(SHORT);
            party
        };
        *if party < 2 { CELL.wait() } else { CELL.get_or_init(initialise) }
    });
    assert_eq!((seen, RUNS.load(SeqCst)), (vec![*CELL.wait(); PARTIES], 1));
}

#[test]
fn a_panic_poisons_a_once_but_leaves_a_once_lock_empty() {
    let once = Once::new();
    assert!(catch_unwind(|| once.call_once(|| panic!("first"))).is_err());
    assert!(
        catch_unwind(|| once.call_once(|| ())).is_err() && catch_unwind(|| once.wait()).is_err()
    );
    once.call_once_force(|state| assert!(state.is_poisoned()));
    once.call_once(|| unreachable!());
    assert!(once.is_completed());

    let (mut cell, drops) = (OnceLock::new(), Drops::default());
    assert!(catch_unwind(|| cell.get_or_init(|| panic!("first"))).is_err());
    assert!(cell.set(drops.issue()).is_ok() && cell.set(drops.issue()).is_err());
    assert!(cell.take().is_some() && cell.set(drops.issue()).is_ok());
    drop(cell);
    assert_eq!(drops.count(), 3);
}

#[test]
fn a_wait_group_releases_every_kind_of_waiter_only_at_zero() {
    static GROUP: WaitGroup = WaitGroup::new();
    static FINISHED: AtomicUsize = AtomicUsize::new(0);
    GROUP.add(PARTIES);
    let seen = among_every_kind(|_| {
        assert!(!GROUP.wait_timeout(SHORT));
        FINISHED.fetch_add(1, SeqCst);
        GROUP.done();
        GROUP.wait();
        FINISHED.load(SeqCst)
    });
    assert_eq!(seen, [PARTIES; PARTIES]);
}

#[test]
fn a_wait_group_refuses_a_wrong_count_and_stays_usable() {
    let group = WaitGroup::new();
    assert!(catch_unwind(|| group.done()).is_err());
    group.add(1);
    assert!(catch_unwind(|| group.add(usize::MAX)).is_err());
    group.done();
    assert!(group.wait_timeout(Duration::ZERO));
}
