//! A lane is one thread, whoever carries it.

use std::cell::{Cell, UnsafeCell};
use std::collections::HashSet;
use std::time::Duration;
use std::{fs, mem, thread};

use greenlane_lane::{Carrier, Lane};

use crate::{alone, on};

fn lanes(count: usize) -> Vec<Lane> {
    (0..count).map(|_| Lane::acquire().unwrap()).collect()
}

#[test]
fn thread_locals_follow_the_lane_to_another_carrier() {
    thread_local!(static MARK: Cell<usize> = const { Cell::new(usize::MAX) });
    let mut lanes = lanes(100);
    let mark = |(index, lane)| on(lane, || (MARK.set(index), thread::current().id()).1);
    let ids: Vec<_> = lanes.iter_mut().enumerate().map(mark).collect();
    assert_eq!(MARK.get(), usize::MAX);
    assert_eq!(ids.iter().collect::<HashSet<_>>().len(), 100);
    let elsewhere = thread::spawn(move || {
        for (index, lane) in lanes.iter_mut().enumerate() {
            assert_eq!(on(lane, || (MARK.get(), thread::current().id())), (index, ids[index]));
        }
    });
    elsewhere.join().unwrap();
}

/// This also makes every other test here run with more static TLS than a lane's first guess.
#[test]
fn large_and_aligned_thread_locals_fit() {
    #[repr(align(8192))]
    struct Large([Cell<u8>; 250_000]);
    thread_local!(static LARGE: Large = const { Large([const { Cell::new(7) }; 250_000]) });
    for lane in &mut lanes(3) {
        let fresh = |large: &Large| large.0.iter().all(|byte| byte.replace(0) == 7);
        assert!(
            on(lane, || LARGE.with(|large| fresh(large) && large.0.as_ptr().addr() % 8192 == 0))
        );
    }
}

#[test]
fn a_recursive_mutex_belongs_to_the_lane() {
    struct Recursive(UnsafeCell<libc::pthread_mutex_t>);
    // SAFETY: it is a mutex.
    unsafe impl Sync for Recursive {}
    static MUTEX: Recursive =
        Recursive(UnsafeCell::new(libc::PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP));
    // SAFETY: the mutex is initialised and never moves.
    let try_lock = || unsafe { libc::pthread_mutex_trylock(MUTEX.0.get()) };

    let (mut owner, mut other) = (Lane::acquire().unwrap(), Lane::acquire().unwrap());
    assert_eq!(on(&mut owner, try_lock), 0);
    assert_eq!((try_lock(), on(&mut other, try_lock)), (libc::EBUSY, libc::EBUSY));
    assert_eq!(thread::spawn(move || on(&mut owner, try_lock)).join().unwrap(), 0);
}

#[test]
fn a_lane_is_on_its_carriers_cpu() {
    let mut lane = Lane::acquire().unwrap();
    let tour = thread::spawn(move || {
        let mut visited = 0;
        for cpu in 0..libc::CPU_SETSIZE {
            // SAFETY: an all-zero set is empty, and `cpu` is in range.
            unsafe {
                let mut set = mem::zeroed();
                libc::CPU_SET(cpu as usize, &mut set);
                if libc::sched_setaffinity(0, size_of_val(&set), &set) == 0 {
                    assert_eq!(on(&mut lane, || libc::sched_getcpu()), cpu);
                    visited += 1;
                }
            }
        }
        visited
    });
    assert!(tour.join().unwrap() > 0);
}

#[test]
fn lanes_leave_no_thread_and_are_reused() {
    alone(|| {
        let threads = || fs::read_dir("/proc/self/task").unwrap().count();
        let pointers = || lanes(50).iter().map(Lane::thread_pointer).collect::<HashSet<_>>();
        let before = threads();
        assert_eq!(pointers(), pointers());
        while threads() != before {
            thread::sleep(Duration::from_millis(1));
        }
    });
}

#[test]
fn a_lane_may_initialise_but_is_no_carrier() {
    let mut lane = Lane::acquire().unwrap();
    on(&mut lane, greenlane_lane::init).unwrap();
    let refusal = on(&mut lane, || Carrier::register().unwrap_err());
    assert!(refusal.to_string().contains("own identity"));
}

#[test]
fn running_out_of_memory_is_named_and_passes() {
    alone(|| {
        let set_limit = |bytes| {
            let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
            // SAFETY: `limit` is valid for both calls.
            unsafe {
                libc::getrlimit(libc::RLIMIT_AS, &mut limit);
                let before = mem::replace(&mut limit.rlim_cur, bytes);
                assert_eq!(libc::setrlimit(libc::RLIMIT_AS, &limit), 0);
                before
            }
        };
        let _first = Lane::acquire().unwrap();
        let before = set_limit(0);
        let result = Lane::acquire();
        set_limit(before);
        assert!(result.unwrap_err().to_string().contains("no memory"));
        Lane::acquire().unwrap();
    });
}

#[test]
fn a_child_forked_on_a_lane_makes_its_own() {
    alone(|| {
        let mut lane = Lane::acquire().unwrap();
        let pooled = Lane::acquire().unwrap().thread_pointer();
        let status = on(&mut lane, || {
            // SAFETY: the only other thread is the harness's, which holds no lock while it waits.
            unsafe {
                let (child, mut status) = (libc::fork(), -1);
                if child == 0 {
                    libc::alarm(60);
                    let fresh = Lane::acquire().is_ok_and(|lane| lane.thread_pointer() != pooled);
                    libc::_exit(i32::from(!fresh));
                }
                libc::waitpid(child, &mut status, 0);
                status
            }
        });
        assert_eq!(status, 0);
    });
}
