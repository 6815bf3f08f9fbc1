//! `max_tasks`.

use std::io::ErrorKind;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use greenlane::{spawn, task, yield_now};

use crate::support::{each_builder, on, wait_until};
use crate::{join_all, one_processor};

#[test]
fn at_the_limit_a_builder_fails_and_names_it() {
    on(one_processor().max_tasks(2), || {
        let occupant = spawn(task::park);
        let error = task::Builder::new().spawn(|| ()).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::QuotaExceeded);
        assert!(error.to_string().contains("`max_tasks` of 2"));
        occupant.task().unpark();
        occupant.join().unwrap();
        task::Builder::new().spawn(|| ()).unwrap().join().unwrap();
    });
}

#[test]
fn at_the_limit_spawn_waits_for_room() {
    for builder in each_builder() {
        on(builder.max_tasks(11), || {
            static ALIVE: AtomicUsize = AtomicUsize::new(0);
            let job = || {
                let alive = ALIVE.fetch_add(1, SeqCst) + 1;
                yield_now();
                ALIVE.fetch_sub(1, SeqCst);
                alive
            };
            assert!(join_all((0..1000).map(|_| spawn(job))).into_iter().all(|alive| alive <= 10));
        });
    }
}

#[test]
fn a_task_that_panics_gives_its_place_back() {
    on(one_processor().max_tasks(2), || {
        for _ in 0..5 {
            spawn(|| std::panic::resume_unwind(Box::new(()))).join().unwrap_err();
        }
        wait_until(|| task::count() == 1);
    });
}
