//! Safe code cannot tell that a stack has hibernated.
//!
//! Where the kernel grants no `userfaultfd`, the same tests run on stacks that stay resident.
//! `GREENLANE_STRESS_SECONDS` lengthens the stress test.

use std::io::{self, Read, Write};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex, mpsc};
use std::time::{Duration, Instant};
use std::{env, thread};

use greenlane::task::{self, Builder};
use greenlane::{Runtime, chan};
use greenlane_stack::hibernation::{available, frozen};

use crate::kinds::memory;
use crate::support::crowd::{CROWD, Crowd, at_a_page_start};
use crate::support::{self, wait_until};

/// Whether the page that holds `address` is in memory.
fn is_resident(address: usize) -> bool {
    let (page, mut state) = (std::ptr::without_provenance_mut(address & !4095), 0);
    // SAFETY: one page needs one byte of answer.
    assert_eq!(unsafe { libc::mincore(page, 1, &mut state) }, 0);
    state & 1 == 1
}

/// Has a thread `read(2)` into a local of a parked task, once `is_ready` has seen its address.
fn lend_to_a_reading_thread(is_ready: fn(usize) -> bool) {
    let (done, me) = (AtomicBool::new(false), task::current());
    let (mut reader, mut writer) = io::pipe().unwrap();
    writer.write_all(b"through the kernel").unwrap();
    // The thread starts first, so that the frames between the local and the park are few.
    let (lend, borrow) = mpsc::channel::<usize>();
    thread::scope(|scope| {
        scope.spawn(|| {
            let address = { borrow }.recv().unwrap();
            wait_until(|| is_ready(address));
            // SAFETY: the task leaves its local alone until `done`.
            let local = unsafe { &mut *std::ptr::with_exposed_provenance_mut::<[u8; 24]>(address) };
            reader.read_exact(&mut local[..18]).unwrap();
            done.store(true, SeqCst);
            me.unpark();
        });
        at_a_page_start(&mut || {
            let mut local = [b'.'; 24];
            lend.send((&raw mut local).expose_provenance()).unwrap();
            while !done.load(SeqCst) {
                task::park();
            }
            assert_eq!(&local, b"through the kernel......");
        });
    });
}

#[test]
fn a_thread_reads_into_a_resident_stack() {
    support::on_each_runtime(|| lend_to_a_reading_thread(is_resident));
}

#[test]
fn a_crowd_hibernates_and_a_thread_reads_into_a_frozen_stack() {
    support::alone(|| {
        support::on(Runtime::builder().procs(2), || {
            let crowd = Crowd::gather(CROWD, Builder::new, || ());
            let lender = greenlane::spawn(|| {
                lend_to_a_reading_thread(|address| available().is_err() || !is_resident(address));
            });
            lender.join().unwrap();
            crowd.dismiss();
            assert_eq!(frozen(), 0);
        });
    });
}

#[test]
fn hibernation_saves_memory_unless_it_is_off_or_the_tasks_are_few() {
    support::alone(|| {
        let gather = |hibernation, count| {
            let runtime = Runtime::builder().procs(1).hibernation(hibernation).build().unwrap();
            let crowd = runtime.run(|| Crowd::gather(count, Builder::new, || ()));
            (runtime, crowd)
        };
        let bystanders = [gather(false, CROWD), gather(true, 2000)];
        let before = memory();
        let (_runtime, crowd) = gather(true, CROWD);
        if available().is_ok() {
            wait_until(|| frozen() >= CROWD);
            // Each has gone from two pages to one and a segment.
            wait_until(|| memory() < before + CROWD * 8192);
        }
        crowd.dismiss();
        assert_eq!(frozen(), 0);
        bystanders.into_iter().for_each(|(_runtime, crowd)| crowd.dismiss());
    });
}

/// Counters on a parked task's stack, and what has been added to them.
struct Loan {
    address: usize,
    added: u64,
}

type Counters = [AtomicU64; 16];

/// Adds to one of the counters, by an atomic write or by `read(2)`, and checks their sum.
fn disturb(
    loan: &mut Loan,
    random: &mut fastrand::Rng,
    pipe: &mut (io::PipeReader, io::PipeWriter),
) {
    // SAFETY: the lender takes its loan back, under the lock, before its counters go.
    let counters = unsafe { &*std::ptr::with_exposed_provenance::<Counters>(loan.address) };
    let (counter, amount) = (&counters[random.usize(..16)], random.u64(..1000));
    if random.bool() {
        counter.fetch_add(amount, SeqCst);
    } else {
        pipe.1.write_all(&(counter.load(SeqCst) + amount).to_ne_bytes()).unwrap();
        // SAFETY: the lock keeps everyone else from the counter.
        pipe.0.read_exact(unsafe { &mut *counter.as_ptr().cast::<[u8; 8]>() }).unwrap();
    }
    loan.added += amount;
    assert_eq!(counters.iter().map(|counter| counter.load(SeqCst)).sum::<u64>(), loan.added);
}

fn lend(place: &Mutex<Option<Loan>>, gate: &chan::Receiver<()>) {
    let counters = Counters::default();
    *place.lock().unwrap() =
        Some(Loan { address: (&raw const counters).expose_provenance(), added: 0 });
    gate.recv().unwrap_err();
    let added = place.lock().unwrap().take().unwrap().added;
    assert_eq!(counters.iter().map(|counter| counter.load(SeqCst)).sum::<u64>(), added);
}

#[test]
fn lent_stacks_keep_their_checksums_while_they_freeze_and_thaw() {
    let seconds =
        env::var("GREENLANE_STRESS_SECONDS").map_or(0, |text| text.trim().parse().unwrap());
    let deadline = Instant::now() + Duration::from_secs(seconds);
    // A process for each round, so that each has its own deadline.
    while support::alone(race_a_crowd_of_lenders).is_some() && Instant::now() < deadline {}
}

fn race_a_crowd_of_lenders() {
    let runtime = Runtime::builder().procs(2).build().unwrap();
    let places: Arc<Vec<_>> = Arc::new((0..CROWD).map(|_| Mutex::new(None)).collect());
    let (open, gate) = chan::bounded(0);
    let spawn = |index: usize| {
        let (places, gate) = (places.clone(), gate.clone());
        runtime.spawn(move || at_a_page_start(&mut || lend(&places[index], &gate)))
    };
    let lenders: Vec<_> = (0..CROWD).map(spawn).collect();
    let stop = AtomicBool::new(false);
    thread::scope(|scope| {
        for seed in [1, 2] {
            let (places, stop) = (&places, &stop);
            scope.spawn(move || {
                let (mut random, mut pipe) = (fastrand::Rng::with_seed(seed), io::pipe().unwrap());
                while !stop.load(SeqCst) {
                    if let Some(loan) = &mut *places[random.usize(..CROWD)].lock().unwrap() {
                        disturb(loan, &mut random, &mut pipe);
                    }
                }
            });
        }
        wait_until(|| available().is_err() || frozen() > CROWD * 9 / 10);
        drop(open);
        let results: Vec<_> = lenders.into_iter().map(|lender| lender.join()).collect();
        stop.store(true, SeqCst);
        results.into_iter().for_each(Result::unwrap);
    });
}
