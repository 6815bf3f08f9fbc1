//! What the allocator does to a whole process: its memory, its limits, its threads and its forks.

use std::alloc::{GlobalAlloc, Layout};
use std::ffi::c_void;
use std::hint::black_box;
use std::process::Command;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Barrier, mpsc};
use std::time::Duration;
use std::{env, fs, thread};

use greenlane_alloc::{Alloc, HeapRef, allocate, free, release_idle, stats};
use greenlane_arch::{ThreadPointer, call_as};
use greenlane_lane::{Carrier, Lane};

#[global_allocator]
static ALLOCATOR: Alloc = Alloc;

const MIB: usize = 1 << 20;
const DEADLINE_SECONDS: u32 = 120;

/// Runs the calling test in a process of its own, which dies if it hangs.
fn alone(test: impl FnOnce()) {
    const MARK: &str = "GREENLANE_ALLOC_TEST_ALONE";
    if env::var_os(MARK).is_some() {
        // SAFETY: it has no preconditions.
        unsafe { libc::alarm(DEADLINE_SECONDS) };
        return test();
    }
    let mut child = Command::new(env::current_exe().unwrap());
    let output = child.args(["--exact", thread::current().name().unwrap()]).env(MARK, "1").output();
    let output = output.unwrap();
    let report = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success() && report.contains("1 passed"), "{}\n{report}", output.status);
}

fn status(field: &str) -> usize {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix(field)).unwrap();
    line.split_whitespace().nth(1).unwrap().parse().unwrap()
}

fn resident() -> usize {
    (status("RssAnon") + status("VmPTE")) << 10
}

fn wait_until(condition: impl Fn() -> bool) {
    while !condition() {
        thread::sleep(Duration::from_millis(50));
    }
}

/// Runs `work` on a thread that then sleeps for ever.
fn then_sleep<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    let (sender, receiver) = mpsc::channel();
    thread::spawn(move || {
        sender.send(work()).unwrap();
        loop {
            thread::park();
        }
    });
    receiver.recv().unwrap()
}

/// The record and the segment of a parked task.
type Parked = (Box<[u8; 160]>, Box<[u8; 350]>);

fn parked(count: usize) -> Vec<Parked> {
    (0..count).map(|_| (Box::new([1; _]), Box::new([2; _]))).collect()
}

#[test]
fn a_small_program_stays_small() {
    alone(|| {
        let before = resident();
        let blocks: Vec<Vec<u8>> = (1..=32).map(|grains| vec![1; grains * 16]).collect();
        assert!(resident() < before + MIB / 2);
        drop(black_box(blocks));
    });
}

#[test]
fn memory_is_dense_and_goes_back_while_every_thread_sleeps() {
    alone(|| {
        const COUNT: usize = 400_000;
        let (before, threads) = (resident(), status("Threads"));
        let mut tasks = then_sleep(|| parked(COUNT));
        let each = (resident() - before) / COUNT - size_of::<Parked>();
        assert!((510..545).contains(&each), "{each} bytes each");
        // Half go in order, and half in the order that leaves a heap keeping the most pages.
        let in_order = tasks.split_off(COUNT / 2);
        fastrand::Rng::with_seed(1).shuffle(&mut tasks);
        then_sleep(|| drop(in_order));
        then_sleep(|| drop(tasks));
        wait_until(|| resident() < before + 3 * MIB);
        wait_until(|| status("Threads") == threads + 3);
    });
}

#[test]
fn memory_around_survivors_goes_back_and_they_are_intact() {
    alone(|| {
        let before = resident();
        let survivors: Vec<Parked> = parked(100_000).into_iter().step_by(5_000).collect();
        let survivors = survivors.into_boxed_slice();
        wait_until(|| resident() < before + 4 * MIB);
        assert!(survivors.iter().all(|task| *task.0 == [1; _] && *task.1 == [2; _]));
        let reused: Vec<Vec<u8>> = (0..100).map(|_| vec![0; 200_000]).collect();
        assert!(reused.iter().all(|zeros| zeros[0] == 0 && zeros[1..] == zeros[..zeros.len() - 1]));
    });
}

#[test]
fn release_idle_returns_even_a_little_and_then_reports_nothing_left() {
    alone(|| {
        drop(black_box(vec![1_u8; 200_000]));
        assert!(stats().cached_bytes >= 200_000);
        wait_until(|| !release_idle());
        assert_eq!(stats().cached_bytes, 0);
    });
}

#[test]
fn realloc_stays_in_place_where_there_is_room() {
    alone(|| {
        for (size, new_size) in
            [(100, 112), (100_000, 300_000), (300_000, 100_000), (9 * MIB, 2 * MIB)]
        {
            let mut bytes = Vec::<u8>::with_capacity(size);
            let address = bytes.as_ptr();
            bytes.reserve_exact(new_size);
            bytes.shrink_to(new_size);
            assert_eq!((bytes.as_ptr(), bytes.capacity()), (address, new_size));
        }
    });
}

#[test]
fn impossible_requests_get_null_and_lose_nothing() {
    let largest = isize::MAX as usize;
    for (size, align) in [(largest, 1), (largest - 4095, 4096), (1 << 50, 8), (1, 1 << 62)] {
        assert_eq!(allocate(Layout::from_size_align(size, align).unwrap()), None);
    }
    for size in [100, 100_000, 3 * MIB] {
        let mut bytes = vec![7_u8; size];
        assert!(bytes.try_reserve_exact(largest - size).is_err());
        assert_eq!(bytes, vec![7; size]);
    }
}

#[test]
fn blocks_of_no_size_are_distinct_and_aligned() {
    for align in [1, 64, 1 << 15, 1 << 16, 1 << 23] {
        let blocks =
            [(); 2].map(|()| allocate(Layout::from_size_align(0, align).unwrap()).unwrap());
        assert!(
            blocks[0] != blocks[1] && blocks.iter().all(|block| block.addr().get() % align == 0)
        );
        // SAFETY: each was just allocated.
        blocks.into_iter().for_each(|block| unsafe { free(block) });
    }
}

#[test]
fn exhaustion_gives_null_and_what_is_freed_serves_any_size() {
    alone(|| {
        const ROOM: usize = 64 * MIB;
        let mut blocks = Vec::with_capacity(ROOM / 1024 + 10_000);
        let bytes = ((status("VmSize") << 10) + ROOM) as u64;
        // SAFETY: the limit is a valid value.
        let set = unsafe {
            libc::setrlimit(libc::RLIMIT_AS, &libc::rlimit { rlim_cur: bytes, rlim_max: bytes })
        };
        assert_eq!(set, 0);
        for size in [1024, 3 * MIB, 200_000, 40 * MIB, 1024] {
            let layout = Layout::from_size_align(size, 8).unwrap();
            blocks.extend(std::iter::from_fn(|| allocate(layout)));
            let obtained = blocks.len() * size;
            // SAFETY: each was just allocated.
            blocks.drain(..).for_each(|block| unsafe { free(block) });
            assert!(obtained >= ROOM * 5 / 8, "{obtained} bytes in blocks of {size}");
        }
    });
}

#[test]
fn what_exited_threads_leave_is_adopted() {
    alone(|| {
        let before = stats();
        let one_of_each = || (1..=8).map(|step| vec![1_u8; step * 48]).collect::<Vec<_>>();
        let kept: Vec<_> = (0..300).map(|_| thread::spawn(one_of_each).join().unwrap()).collect();
        assert_eq!(stats().heaps, before.heaps);
        assert!(stats().used_bytes < before.used_bytes + 2 * MIB, "{:?}", stats());
        drop(black_box(kept));
    });
}

#[test]
fn destructors_allocate_after_the_heap_has_gone() {
    static CALLS: AtomicUsize = AtomicUsize::new(0);

    /// Sets its key again, so that glibc calls it in every round.
    extern "C" fn destructor(key: *mut c_void) {
        let blocks = parked(500);
        assert!(blocks.iter().all(|task| *task.0 == [1; _] && *task.1 == [2; _]));
        CALLS.fetch_add(1, SeqCst);
        arm(key.addr() as libc::pthread_key_t - 1);
    }

    fn arm(key: libc::pthread_key_t) {
        // SAFETY: the key is valid, and the value is only a number.
        unsafe { libc::pthread_setspecific(key, std::ptr::without_provenance(key as usize + 1)) };
    }

    alone(|| {
        let mut key = 0;
        // SAFETY: the destructor suits the values that `arm` stores.
        assert_eq!(unsafe { libc::pthread_key_create(&mut key, Some(destructor)) }, 0);
        let before = stats();
        for _ in 0..10 {
            thread::spawn(move || arm(*black_box(Box::new(key)))).join().unwrap();
        }
        assert!(CALLS.load(SeqCst) >= 40);
        assert_eq!(stats().heaps, before.heaps);
        assert!(stats().used_bytes < before.used_bytes + MIB / 4);
    });
}

#[test]
fn an_installed_heap_is_the_one_in_use() {
    let layout = Layout::new::<[u8; 3000]>();
    let turn = Barrier::new(2);
    let (sender, receiver) = mpsc::channel();
    thread::scope(|scope| {
        scope.spawn(|| {
            // SAFETY: the block is freed with its layout.
            let cached = unsafe {
                let block = Alloc.alloc(layout);
                Alloc.dealloc(block, layout);
                block.addr()
            };
            sender.send((HeapRef::of_this_thread(), cached)).unwrap();
            turn.wait();
            turn.wait();
        });
        let (own, (lent, cached)) = (HeapRef::of_this_thread(), receiver.recv().unwrap());
        turn.wait();
        // SAFETY: the heap's thread waits at the barrier, without allocating, while it is lent.
        let block = unsafe {
            lent.install();
            let block = allocate(layout).unwrap();
            free(block);
            own.install();
            block
        };
        turn.wait();
        assert_eq!(block.addr().get(), cached);
    });
}

/// Runs `work` in a forked child, and waits for it to succeed.
fn in_child(work: fn()) {
    // SAFETY: the child takes no lock but the allocator's, and leaves by `_exit`.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            libc::alarm(DEADLINE_SECONDS / 2);
            libc::_exit(std::panic::catch_unwind(work).is_err().into());
        }
        let mut status = -1;
        assert_eq!((libc::waitpid(child, &mut status, 0), status), (child, 0));
    }
}

fn use_every_lock() {
    black_box((parked(300), Vec::<u8>::with_capacity(100_000), Vec::<u8>::with_capacity(2 * MIB)));
    black_box(stats());
}

#[test]
fn a_child_forked_amid_allocation_can_allocate() {
    alone(|| {
        static STOP: AtomicBool = AtomicBool::new(false);
        let churn = || {
            while !STOP.load(SeqCst) {
                black_box((Vec::<u8>::with_capacity(100_000), Vec::<u8>::with_capacity(2 * MIB)));
                black_box([(); 8].map(|()| Vec::<u8>::with_capacity(8_000)));
                black_box([(); 32].map(|()| stats()));
            }
        };
        let threads = [thread::spawn(churn), thread::spawn(churn)];
        (0..100).for_each(|_| in_child(use_every_lock));
        STOP.store(true, SeqCst);
        threads.into_iter().for_each(|thread| thread.join().unwrap());
    });
}

fn fork_during_a_sweep() {
    drop(black_box(parked(20_000)));
    in_child(|| {
        drop(black_box(parked(20_000)));
        wait_until(|| stats().cached_bytes <= 2 * MIB);
    });
}

#[test]
fn a_child_forked_during_a_sweep_still_gives_memory_back() {
    alone(fork_during_a_sweep);
}

#[test]
fn a_lane_allocates_and_forks_with_its_workers_heap() {
    unsafe extern "C" fn on_lane(heap: *mut ()) {
        // SAFETY: it points to the heap of the thread that runs the lane.
        unsafe { heap.cast::<HeapRef>().read().install() };
        fork_during_a_sweep();
    }

    alone(|| {
        greenlane_lane::init().unwrap();
        let lane = Lane::acquire().unwrap();
        let before = stats().heaps;
        let work = || {
            let _carrier = Carrier::register().unwrap();
            let (mut heap, own) = (HeapRef::of_this_thread(), ThreadPointer::current());
            // SAFETY: one worker runs at a time, and a panic in `on_lane` aborts.
            unsafe { call_as((&raw mut heap).cast(), on_lane, lane.thread_pointer(), own) };
        };
        // The second worker finds the slot of the lane pointing at a heap that has gone.
        (0..2).for_each(|_| thread::scope(|scope| scope.spawn(work).join().unwrap()));
        assert_eq!(stats().heaps, before);
    });
}

#[test]
fn the_programs_own_fork_handlers_may_allocate() {
    extern "C" fn handler() {
        use_every_lock();
    }
    alone(|| {
        // SAFETY: the handlers are plain functions.
        unsafe { libc::pthread_atfork(Some(handler), Some(handler), Some(handler)) };
        in_child(use_every_lock);
    });
}
