//! Every kind of access to a frozen stack sees the right bytes, and no write is lost.
//!
//! Where the kernel grants no `userfaultfd`, these tests check that freezing says so and that the
//! same accesses are right on stacks that stay resident. `GREENLANE_STRESS_SECONDS` lengthens the race.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Mutex, MutexGuard, mpsc};
use std::time::{Duration, Instant};
use std::{env, slice, thread};

use greenlane_stack::hibernation::{self, Frozen};
use greenlane_stack::{Stack, StackSize, Trimmer, trim};

const PAGE: usize = 4096;
const SECTOR: usize = 512;

/// A stack with a sector's worth of pretended frames, aligned for direct I/O.
struct Lent {
    stack: Stack,
    end: usize,
}

impl Lent {
    /// The frames end in the `depth`th page from the top.
    fn new(depth: usize) -> Self {
        let stack = Stack::new(StackSize::DEFAULT).unwrap();
        let end = stack.top().addr().next_multiple_of(PAGE) - depth * PAGE - 4 * SECTOR;
        let lent = Self { stack, end };
        lent.words().iter().zip(1..).for_each(|(word, value)| word.store(value, SeqCst));
        lent
    }

    fn end(&self) -> *mut u8 {
        self.stack.top().with_addr(self.end)
    }

    fn words(&self) -> &[AtomicU64] {
        // SAFETY: the sector is within the stack, on which nothing runs.
        unsafe { slice::from_raw_parts(self.end().cast(), SECTOR / 8) }
    }

    fn is_intact(&self) -> bool {
        self.words().iter().zip(1..).all(|(word, value)| word.load(SeqCst) == value)
    }

    fn is_resident(&self) -> bool {
        let (page, mut state) = (self.end().map_addr(|address| address & !(PAGE - 1)), 0);
        // SAFETY: one page needs one byte of answer.
        assert_eq!(unsafe { libc::mincore(page.cast(), PAGE, &mut state) }, 0);
        state & 1 == 1
    }

    /// Has the kernel read `length` bytes of `file` into the frames.
    fn read_from(&self, file: &impl AsRawFd, offset: Option<usize>, length: usize) {
        let (descriptor, into) = (file.as_raw_fd(), self.end().cast());
        // SAFETY: the frames are writable, and `length` is at most a sector.
        let read = unsafe {
            match offset {
                Some(offset) => libc::pread(descriptor, into, length, offset as i64),
                None => libc::read(descriptor, into, length),
            }
        };
        assert_eq!(read, length as isize, "{}", io::Error::last_os_error());
    }
}

fn freeze(stacks: &[Lent]) -> Vec<Frozen> {
    let ends: Vec<_> = stacks.iter().map(Lent::end).collect();
    // SAFETY: nothing runs on these stacks, and each test drops the result first.
    let frozen = unsafe { hibernation::freeze(&ends) };
    assert_eq!(frozen.as_ref().err(), hibernation::available().as_ref().err());
    frozen.into_iter().flatten().flatten().collect()
}

fn freeze_all(stacks: &[Lent]) -> Vec<Frozen> {
    let frozen = freeze(stacks);
    let expected = if hibernation::available().is_ok() { stacks.len() } else { 0 };
    assert_eq!((frozen.len(), hibernation::frozen()), (expected, expected));
    assert_eq!(stacks.iter().filter(|lent| !lent.is_resident()).count(), expected);
    frozen
}

fn stress_time() -> Duration {
    let seconds = env::var("GREENLANE_STRESS_SECONDS").map(|text| text.trim().parse().unwrap());
    Duration::from_secs(seconds.unwrap_or(1))
}

/// Runs one test at a time, since they share the process's count, and aborts one that hangs.
fn begin() -> (mpsc::Sender<()>, MutexGuard<'static, ()>) {
    static TURN: Mutex<()> = Mutex::new(());
    let turn = TURN.lock().unwrap_or_else(|poison| poison.into_inner());
    let (running, finished) = mpsc::channel();
    thread::spawn(move || {
        let deadline = stress_time() + Duration::from_secs(60);
        if finished.recv_timeout(deadline) == Err(mpsc::RecvTimeoutError::Timeout) {
            std::process::abort();
        }
    });
    (running, turn)
}

#[test]
fn frames_come_back_by_thaw_and_by_touch() {
    let _test = begin();
    let stacks: Vec<_> = (0..300).map(|index| Lent::new(index % 3)).collect();
    drop(freeze_all(&stacks));
    assert!(stacks.iter().all(|lent| lent.is_resident() && lent.is_intact()));
    let frozen = freeze_all(&stacks);
    for lent in &stacks {
        // SAFETY: this is within the stack: a page that was never touched.
        assert_eq!(unsafe { lent.end().sub(20 * PAGE).read_volatile() }, 0);
        assert!(lent.is_intact());
        lent.words()[0].store(77, SeqCst);
    }
    drop(frozen);
    assert!(stacks.iter().all(|lent| lent.words()[0].load(SeqCst) == 77));
    drop(stacks);
    while trim() {}
    assert_eq!((hibernation::frozen(), greenlane_stack::stats().regions), (0, 0));
}

#[test]
fn a_page_that_the_kernel_holds_without_a_pin_is_not_frozen() {
    let _test = begin();
    let stacks: Vec<_> = (0..9).map(|_| Lent::new(0)).collect();
    let (mut reader, writer) = io::pipe().unwrap();
    // A pipe counts a reference to a spliced page, as NFS does for a direct read.
    let vector = libc::iovec { iov_base: stacks[4].end().cast(), iov_len: 8 };
    // SAFETY: the vector is one word of the frames.
    assert_eq!(unsafe { libc::vmsplice(writer.as_raw_fd(), &vector, 1, 0) }, 8);
    let frozen = freeze(&stacks);
    assert_eq!(frozen.len(), if hibernation::available().is_ok() { 8 } else { 0 });
    // The pipe sees this only if it and the stack still share one page.
    stacks[4].words()[0].store(77, SeqCst);
    let mut word = [0; 8];
    reader.read_exact(&mut word).unwrap();
    assert_eq!(u64::from_ne_bytes(word), 77);
    drop(frozen);
    drop(freeze_all(&stacks));
}

#[test]
fn a_page_that_is_locked_or_shared_with_a_child_is_not_frozen() {
    let _test = begin();
    let stacks = [Lent::new(0), Lent::new(0)];
    let (mut reader, writer) = io::pipe().unwrap();
    // SAFETY: the child takes no lock that another thread could have held, and leaves by `_exit`.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            drop(writer);
            libc::_exit(i32::from(reader.read(&mut [0]).is_err()));
        }
        assert_eq!(freeze(&stacks).len(), 0);
        drop(writer);
        assert_eq!(libc::waitpid(child, &mut 0, 0), child);
        assert_eq!(libc::mlock(stacks[1].end().cast(), SECTOR), 0);
        assert_eq!(freeze(&stacks[1..]).len(), 0);
        assert_eq!(libc::munlock(stacks[1].end().cast(), SECTOR), 0);
    }
    stacks.iter().for_each(|lent| lent.words()[0].store(1, SeqCst));
    drop(freeze_all(&stacks));
    assert!(stacks.iter().all(Lent::is_intact));
}

#[test]
fn the_pool_keeps_few_stacks_unless_somebody_trims_it() {
    let _test = begin();
    let pooled_after_a_burst = || {
        drop((0..1000).map(|_| Lent::new(0)).collect::<Vec<_>>());
        greenlane_stack::stats().pooled
    };
    assert!((1..256).contains(&pooled_after_a_burst()));
    let trimmer = Trimmer::enlist();
    assert!(pooled_after_a_burst() >= 1000);
    drop(trimmer);
    assert!(greenlane_stack::stats().pooled < 256);
}

#[test]
fn a_futex_wait_outlasts_a_freeze() {
    let _test = begin();
    let stacks = [Lent::new(0)];
    let futex = |operation: i32, value: u32| {
        // SAFETY: the word is in the frames; there is no timeout.
        unsafe { libc::syscall(libc::SYS_futex, stacks[0].end(), operation, value, 0usize) }
    };
    for private in [libc::FUTEX_PRIVATE_FLAG, 0] {
        thread::scope(|scope| {
            let mut frozen = freeze_all(&stacks);
            let waiter = scope.spawn(|| futex(libc::FUTEX_WAIT | private, 1));
            loop {
                drop(frozen);
                frozen = freeze(&stacks);
                if futex(libc::FUTEX_WAKE | private, 1) == 1 {
                    break;
                }
            }
            assert_eq!(waiter.join().unwrap(), 0);
        });
    }
}

#[test]
fn a_forked_child_sees_frozen_frames_and_the_parent_can_freeze_again() {
    let _test = begin();
    let stacks = [Lent::new(0), Lent::new(1), Lent::new(0)];
    let frozen = freeze_all(&stacks[..2]);
    stacks[1].words()[0].store(77, SeqCst);
    // SAFETY: the child takes no lock that another thread could have held, and leaves by `_exit`.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            let right = stacks[0].is_intact() && stacks[1].words()[0].load(SeqCst) == 77;
            stacks[0].words()[0].store(99, SeqCst);
            drop(frozen);
            libc::_exit(i32::from(!right));
        }
        let mut status = -1;
        assert_eq!((libc::waitpid(child, &mut status, 0), status), (child, 0));
    }
    drop(frozen);
    assert!(stacks[0].is_intact());
    drop(freeze_all(&stacks));
    assert!(stacks[2].is_intact());
}

/// A file whose `n`th sector is full of the word `n`, opened for direct I/O where that is possible.
fn numbered_sectors(count: u64) -> File {
    let mut file = tempfile::NamedTempFile::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    for number in 0..count {
        file.write_all(&number.to_ne_bytes().repeat(SECTOR / 8)).unwrap();
    }
    file.as_file().sync_all().unwrap();
    let direct = File::options().read(true).custom_flags(libc::O_DIRECT).open(&file);
    let probe = Lent::new(0);
    // SAFETY: the frames are one writable sector.
    let works =
        |file: &File| unsafe { libc::pread(file.as_raw_fd(), probe.end().cast(), SECTOR, 0) } > 0;
    direct.ok().filter(works).unwrap_or_else(|| file.into_file())
}

#[test]
fn no_write_is_lost_in_a_race_with_freeze_and_thaw() {
    let _test = begin();
    let stacks: Vec<_> = (0..6).map(|index| Lent::new(index % 2)).collect();
    let (counted, piped, direct) = (&stacks[..4], &stacks[4], &stacks[5]);
    let (sectors, stop) = (numbered_sectors(64), AtomicBool::new(false));
    let rounds = || (0u64..).take_while(|_| !stop.load(SeqCst));
    let sum = || counted.iter().flat_map(Lent::words).map(|word| word.load(SeqCst)).sum::<u64>();
    let (before, mut freezes) = (sum(), 0);
    let added: usize = thread::scope(|scope| {
        let adders = [1, 2].map(|seed| {
            let mut random = fastrand::Rng::with_seed(seed);
            let add = move |_| {
                counted[random.usize(..4)].words()[random.usize(..64)].fetch_add(1, SeqCst)
            };
            scope.spawn(move || rounds().map(add).filter(|&old| old > 0).count())
        });
        scope.spawn(|| {
            let (reader, mut writer) = io::pipe().unwrap();
            for round in rounds() {
                writer.write_all(&round.to_ne_bytes()).unwrap();
                piped.read_from(&reader, None, 8);
                assert_eq!(piped.words()[0].load(SeqCst), round);
            }
        });
        scope.spawn(|| {
            for number in rounds().map(|round| round % 64) {
                direct.read_from(&sectors, Some(number as usize * SECTOR), SECTOR);
                assert!(direct.words().iter().all(|word| word.load(SeqCst) == number));
            }
        });
        let deadline = Instant::now() + stress_time();
        for round in (0u64..).take_while(|&round| round == 0 || Instant::now() < deadline) {
            freezes += freeze(&stacks).len();
            if round.is_multiple_of(16) {
                trim();
            }
        }
        stop.store(true, SeqCst);
        adders.map(|adder| adder.join().unwrap()).iter().sum()
    });
    println!("{freezes} freezes raced {added} additions");
    assert_eq!(sum() - before, added as u64);
    assert_eq!(freezes > 0, hibernation::available().is_ok());
}
