//! No kind of busy task starves another, and idle processors take work from busy ones.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex};
use std::{hint, thread};

use greenlane::{Handle, JoinHandle, Runtime, chan, sleep, spawn, task, yield_now};

use crate::support::on;
use crate::{MILLISECOND, join_all, one_processor};

/// With one thread the monitor cannot step in, so only the scheduler's own fairness is tested.
fn one_thread() -> greenlane::runtime::Builder {
    one_processor().max_threads(1)
}

/// Checks that a timer, a new task and a wake from outside are all served beside `hogs`.
fn others_run_beside(hogs: fn(Arc<AtomicBool>) -> Vec<JoinHandle<()>>) {
    for builder in [one_thread(), one_thread().private_lanes(0)] {
        on(builder, || {
            let stop = Arc::new(AtomicBool::new(false));
            let hogs = hogs(stop.clone());
            for _ in 0..3 {
                sleep(MILLISECOND);
                spawn(yield_now).join().unwrap();
                let (sender, receiver) = chan::bounded(0);
                let outsider = thread::spawn(move || sender.send(()));
                receiver.recv().unwrap();
                outsider.join().unwrap().unwrap();
            }
            stop.store(true, SeqCst);
            join_all(hogs);
        });
    }
}

fn until(stop: &Arc<AtomicBool>, mut step: impl FnMut() + Send + 'static) -> JoinHandle<()> {
    let stop = stop.clone();
    spawn(move || {
        while !stop.load(SeqCst) {
            step();
        }
    })
}

#[test]
fn endless_yielders_starve_nobody() {
    others_run_beside(|stop| vec![until(&stop, yield_now)]);
    others_run_beside(|stop| (0..700).map(|_| until(&stop, yield_now)).collect());
}

#[test]
fn an_endless_ping_pong_starves_nobody() {
    others_run_beside(|stop| {
        let (sender, receiver) = chan::bounded(0);
        vec![
            until(&stop, move || sender.send(()).unwrap()),
            spawn(move || receiver.iter().for_each(drop)),
        ]
    });
}

#[test]
fn endless_spawn_and_join_starves_nobody() {
    others_run_beside(|stop| vec![until(&stop, || spawn(|| ()).join().unwrap())]);
}

#[test]
fn operations_that_are_always_ready_starve_nobody() {
    others_run_beside(|stop| {
        let (sender, receiver) = chan::bounded(1);
        vec![until(&stop, move || (sender.send(()).unwrap(), receiver.recv().unwrap()).1)]
    });
}

#[test]
fn every_one_of_many_yielders_gets_its_turns() {
    on(one_thread(), || {
        let behind = Arc::new(AtomicUsize::new(1000));
        join_all((0..1000).map(|_| behind.clone()).map(|behind| {
            spawn(move || {
                (0..5).for_each(|_| yield_now());
                behind.fetch_sub(1, SeqCst);
                while behind.load(SeqCst) > 0 {
                    yield_now();
                }
            })
        }));
    });
}

#[test]
fn yielders_take_turns_in_order() {
    on(one_thread(), || {
        let log = Arc::new(Mutex::new(Vec::new()));
        let logger = |id| {
            let log = log.clone();
            spawn(move || {
                for _ in 0..50 {
                    log.lock().unwrap().push(id);
                    yield_now();
                }
            })
        };
        let tasks: Vec<_> = (0..3).map(logger).collect();
        yield_now();
        join_all(tasks);
        assert!(log.lock().unwrap().chunks(3).all(|round| round == [0, 1, 2]));
    });
}

/// Neither task can end until both are running, and there is no thread for a hand-off.
#[test]
fn started_tasks_are_stolen_by_a_processor_that_comes_later() {
    on(one_processor().max_threads(2), || {
        let (parked, running) = (Arc::new(AtomicUsize::new(0)), Arc::new(AtomicUsize::new(0)));
        let spinners =
            [(); 2].map(|()| (parked.clone(), running.clone())).map(|(parked, running)| {
                spawn(move || {
                    let identity = thread::current().id();
                    parked.fetch_add(1, SeqCst);
                    task::park();
                    running.fetch_add(1, SeqCst);
                    while running.load(SeqCst) < 2 {
                        hint::spin_loop();
                    }
                    assert_eq!(thread::current().id(), identity);
                })
            });
        crate::support::wait_until(|| parked.load(SeqCst) == 2);
        Handle::current().set_procs(2).unwrap();
        crate::support::wait_until(|| Handle::current().metrics().threads == 2);
        spinners.iter().for_each(|spinner| spinner.task().unpark());
        join_all(spinners);
    });
}

#[test]
fn a_woken_task_runs_elsewhere_while_its_waker_stays_busy() {
    on(Runtime::builder().procs(2).max_threads(2), || {
        for _ in 0..100 {
            let sleeper = spawn(task::park);
            yield_now();
            sleeper.task().unpark();
            while !sleeper.is_finished() {
                thread::yield_now();
            }
        }
        assert!(Handle::current().metrics().steals > 0);
    });
}
