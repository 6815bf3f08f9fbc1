//! A shutdown cancels, drains, and names what is left.

use std::io::{self, Read, Write};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use greenlane::cancel::{self, Cancelled};
use greenlane::net::{TcpListener, UnixStream};
use greenlane::sync::{Semaphore, WaitGroup};
use greenlane::{Runtime, chan, task};

use crate::support::{DEADLINE, each_builder, wait_until, within_deadline};

#[test]
fn every_cancellable_wait_ends_and_clean_up_may_still_wait() {
    let waits: [fn() -> bool; 5] = [
        || cancel::sleep(Duration::MAX) == Err(Cancelled::Requested),
        || chan::never::<()>().recv().is_err(),
        || Semaphore::new(0).acquire().is_err(),
        || TcpListener::bind("127.0.0.1:0").unwrap().accept().is_err(),
        || UnixStream::pair().unwrap().0.read(&mut [0]).is_err(),
    ];
    within_deadline(|| {
        for builder in each_builder() {
            let runtime = builder.build().unwrap();
            let started = Arc::new(AtomicUsize::new(0));
            let tasks = waits.map(|wait| {
                let started = started.clone();
                runtime.spawn(move || {
                    started.fetch_add(1, Relaxed);
                    let was_cancelled = wait();
                    cancel::shield(|| cancel::sleep(Duration::from_millis(5))).unwrap();
                    greenlane::spawn(move || was_cancelled).join().unwrap()
                })
            });
            wait_until(|| started.load(Relaxed) == waits.len());
            runtime.shutdown(DEADLINE).unwrap();
            assert!(tasks.iter().all(|task| task.is_finished()));
            assert_eq!(tasks.map(|task| task.join().unwrap()), [true; 5]);
        }
    });
}

#[test]
fn every_spawn_that_races_with_a_shutdown_is_run_or_refused() {
    within_deadline(|| {
        for builder in each_builder() {
            let runtime = builder.build().unwrap();
            let (handle, ran) = (runtime.handle(), Arc::new(AtomicUsize::new(0)));
            let spawn = |_: &usize| {
                let ran = ran.clone();
                task::Builder::new().spawn_on(&handle, move || ran.fetch_add(1, Relaxed)).is_ok()
            };
            thread::scope(|scope| {
                let accepted = scope.spawn(|| (0..100_000).take_while(spawn).count());
                wait_until(|| ran.load(Relaxed) > 0);
                runtime.shutdown(DEADLINE).unwrap();
                let ran_by_then = ran.load(Relaxed);
                assert_eq!(accepted.join().unwrap(), ran_by_then);
            });
        }
    });
}

#[test]
fn stuck_tasks_are_named_and_keep_what_they_use() {
    within_deadline(|| {
        let runtime = Runtime::builder().procs(1).build().unwrap();
        let named = |name| task::Builder::new().name(name);
        let (ready, all_ready) = mpsc::channel();

        let ((mut input, mut to_reader), reader_ready) = (io::pipe().unwrap(), ready.clone());
        let reader = named("in a system call").spawn_on(&runtime, move || {
            let mut word = [0; 4];
            reader_ready.send(()).unwrap();
            input.read_exact(&mut word).map(|()| word)
        });
        let (mut input, mut to_borrower) = io::pipe().unwrap();
        let lender = named("lending its stack").spawn_on(&runtime, move || {
            let (mut word, returned) = ([0; 4], WaitGroup::new());
            returned.add(1);
            thread::scope(|scope| {
                scope.spawn(|| {
                    ready.send(()).unwrap();
                    input.read_exact(&mut word).unwrap();
                    returned.done();
                });
                returned.wait();
            });
            word
        });
        assert_eq!(all_ready.iter().take(2).count(), 2);

        let error = runtime.shutdown(Duration::from_millis(50)).unwrap_err();
        let names: Vec<_> = error.tasks().iter().map(|task| task.name().unwrap()).collect();
        assert_eq!(names, ["in a system call", "lending its stack"]);
        let message = error.to_string();
        assert!(names.iter().chain(&[file!()]).all(|part| message.contains(part)), "{message}");

        // Had either stack been freed, these tasks would take it over.
        let successor = Runtime::new().unwrap();
        let scribble = || {
            let frame = std::hint::black_box([0xAA_u8; 8192]);
            greenlane::sleep(Duration::from_millis(5));
            std::hint::black_box(&frame).iter().all(|&byte| byte == 0xAA)
        };
        let scribblers: Vec<_> = (0..200).map(|_| successor.spawn(scribble)).collect();
        to_reader.write_all(b"late").unwrap();
        to_borrower.write_all(b"lent").unwrap();
        assert_eq!(&reader.unwrap().join().unwrap().unwrap(), b"late");
        assert_eq!(&lender.unwrap().join().unwrap(), b"lent");
        assert!(scribblers.into_iter().all(|task| task.join().unwrap()));
    });
}
