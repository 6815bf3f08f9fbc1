//! The kinds of stack that code can run on, and what the other modules share.

use std::hint::black_box;
use std::sync::Arc;

use greenlane::continuation::{Continuation, Step, Suspender};
use greenlane::sync::WaitGroup;
use greenlane::task::Builder;
use greenlane::{JoinHandle, stack};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Kind {
    Fixed,
    Copying,
    Grown,
    GrownFromCopying,
    Continued,
    ContinuedFromCopying,
}

use Kind::*;

impl Kind {
    pub(crate) const ALL: [Self; 6] =
        [Fixed, Copying, Grown, GrownFromCopying, Continued, ContinuedFromCopying];

    /// Starts a task named "subject" that calls `f` on this kind of stack. `f` lends no local.
    pub(crate) fn spawn<T: Send + 'static>(
        self,
        f: impl FnOnce() -> T + Send + 'static,
    ) -> JoinHandle<T> {
        let builder = Builder::new().name("subject");
        let builder = match self {
            // SAFETY: nothing points into the task's stack but its own frames.
            Copying | GrownFromCopying | ContinuedFromCopying => unsafe { builder.copying_stack() },
            Fixed | Grown | Continued => builder,
        };
        let enter = move || match self {
            Fixed | Copying => f(),
            Grown | GrownFromCopying => stack::grow(512 << 10, f),
            Continued | ContinuedFromCopying => {
                match Continuation::new(|_: &Suspender, ()| f()).resume(()) {
                    Step::Finished(value) => value,
                    Step::Suspended(()) => unreachable!(),
                }
            }
        };
        builder.spawn(enter).unwrap()
    }

    pub(crate) fn size(self) -> &'static str {
        match self {
            Fixed | Continued | ContinuedFromCopying => "256 KiB",
            Grown | GrownFromCopying => "512 KiB",
            Copying => "8 MiB",
        }
    }
}

/// Calls `f` just after the frames have entered a new page. However large a build's frames are,
/// that page then holds little, which makes it worth freezing, and it holds the locals of `f`.
#[inline(never)]
pub(crate) fn at_a_page_start<T>(f: &mut dyn FnMut() -> T) -> T {
    let result = if stack::remaining() % 4096 > 3800 { f() } else { at_a_page_start(f) };
    black_box(result)
}

/// Enough tasks for hibernation to begin.
pub(crate) const CROWD: usize = 17_000;

/// Tasks that stay parked until they are dismissed.
pub(crate) struct Crowd {
    gate: Arc<WaitGroup>,
    tasks: Vec<JoinHandle<()>>,
}

impl Crowd {
    /// Returns once `count` tasks, spawned by `builder`, have each run `first` and reached the gate.
    pub(crate) fn gather(count: usize, builder: fn() -> Builder, first: fn()) -> Self {
        let [gate, arrivals] = [1, count].map(|count| {
            let group = WaitGroup::new();
            group.add(count);
            Arc::new(group)
        });
        let spawn = |number: usize| {
            let (gate, arrivals) = (gate.clone(), arrivals.clone());
            let wait = move || {
                let local = [number; 8];
                first();
                black_box(&local);
                arrivals.done();
                at_a_page_start(&mut || gate.wait());
                assert_eq!(*black_box(&local), [number; 8]);
            };
            builder().spawn(wait).unwrap()
        };
        let tasks = (0..count).map(spawn).collect();
        arrivals.wait();
        Self { gate, tasks }
    }

    /// Lets the tasks end, and checks that each found its frames as it left them.
    pub(crate) fn dismiss(self) {
        self.gate.done();
        self.tasks.into_iter().for_each(|task| task.join().unwrap());
    }
}

pub(crate) fn copying() -> Builder {
    // SAFETY: a crowd's tasks lend no local.
    unsafe { Builder::new().copying_stack() }
}

/// A figure from `/proc/self/status`, in bytes.
pub(crate) fn status(field: &str) -> usize {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix(field)).unwrap();
    line.trim_matches([':', ' ', '\t', 'k', 'B']).parse::<usize>().unwrap() << 10
}

/// The process's anonymous memory and page tables, in bytes.
pub(crate) fn memory() -> usize {
    status("RssAnon") + status("VmPTE")
}

/// Makes this thread, and those that it starts, see a kernel that has no guard markers.
pub(crate) fn refuse_guard_markers() {
    const MADV_GUARD_INSTALL: u32 = 102;
    const THIRD_ARGUMENT: u32 = 32;
    let step = |code: u32, k: u32, jt, jf| libc::sock_filter { code: code as u16, jt, jf, k };
    let load = |offset| step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, offset, 0, 0);
    let equals = |value, yes, no| step(libc::BPF_JMP | libc::BPF_JEQ | libc::BPF_K, value, yes, no);
    let mut steps = [
        load(0),
        equals(libc::SYS_process_madvise as u32, 3, 0),
        equals(libc::SYS_madvise as u32, 0, 3),
        load(THIRD_ARGUMENT),
        equals(MADV_GUARD_INSTALL, 0, 1),
        step(libc::BPF_RET, libc::SECCOMP_RET_ERRNO | libc::EINVAL as u32, 0, 0),
        step(libc::BPF_RET, libc::SECCOMP_RET_ALLOW, 0, 0),
    ];
    let program = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    // SAFETY: the program is valid, and only makes two calls fail.
    unsafe {
        assert_eq!(libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
        assert_eq!(libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &program), 0);
    }
}

pub(crate) fn set_limit(resource: libc::__rlimit_resource_t, value: usize) {
    let limit = libc::rlimit { rlim_cur: value as u64, rlim_max: value as u64 };
    // SAFETY: `limit` is readable.
    assert_eq!(unsafe { libc::setrlimit(resource, &limit) }, 0);
}
