//! `setuid` and its family. Without privilege the ids stay the same, but are still broadcast.

use std::sync::Barrier;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use greenlane_lane::{Carrier, Lane};

use crate::{alone, on};

fn is_root() -> bool {
    // SAFETY: no preconditions.
    unsafe { libc::geteuid() == 0 }
}

/// Changes the effective group, and returns the new one.
fn change_group(round: u32) -> u32 {
    // SAFETY: no preconditions.
    unsafe {
        let group = if is_root() { round } else { libc::getegid() };
        assert_eq!(libc::setegid(group), 0);
        group
    }
}

#[test]
fn a_change_reaches_carriers_that_are_on_lanes() {
    alone(|| {
        let turn = Barrier::new(4);
        let take_turns = |me| {
            // SAFETY: no preconditions.
            let group = || unsafe { libc::getegid() };
            let see = |round| {
                turn.wait();
                let expected = (round % 4 == me).then(|| change_group(round));
                turn.wait();
                assert!(expected.is_none_or(|expected| expected == group()));
                group()
            };
            (1..100).map(see).collect::<Vec<_>>()
        };
        thread::scope(|scope| {
            let carriers = [1, 2, 3].map(|me| {
                scope.spawn(move || {
                    let _carrier = Carrier::register().unwrap();
                    on(&mut Lane::acquire().unwrap(), || take_turns(me))
                })
            });
            let seen = take_turns(0);
            carriers.into_iter().for_each(|carrier| assert_eq!(carrier.join().unwrap(), seen));
        });
    });
}

#[test]
fn changes_return_while_lanes_are_being_made() {
    alone(|| {
        let mut lane = Lane::acquire().unwrap();
        let (_carrier, made) = (Carrier::register().unwrap(), AtomicBool::new(false));
        thread::scope(|scope| {
            scope.spawn(|| {
                let _lanes: Vec<_> = (0..300).map(|_| Lane::acquire().unwrap()).collect();
                made.store(true, Ordering::Relaxed);
            });
            // Bounded, since glibc's lock is unfair and the changes could starve the maker.
            for round in (1..2000).take_while(|_| !made.load(Ordering::Relaxed)) {
                change_group(round);
                on(&mut lane, || change_group(round));
            }
        });
    });
}

/// A second `setuid(0)` would run with the privilege that the first regained, and set all three ids.
#[test]
fn a_change_from_a_lane_is_made_once() {
    alone(|| {
        let (mut lane, _carrier) = (Lane::acquire().unwrap(), Carrier::register().unwrap());
        // SAFETY: the pointers are to local variables.
        unsafe {
            let (user, saved) = (if is_root() { 65534 } else { libc::geteuid() }, libc::geteuid());
            assert_eq!(libc::setresuid(user, user, saved), 0);
            assert_eq!(on(&mut lane, || libc::setuid(saved)), 0);
            let [mut real, mut effective, mut kept] = [0; 3];
            libc::getresuid(&mut real, &mut effective, &mut kept);
            assert_eq!([real, effective, kept], [user, saved, saved]);
        }
    });
}
