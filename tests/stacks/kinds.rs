//! The kinds of stack that code can run on, and the memory that they take.

use greenlane::continuation::{Continuation, Step, Suspender};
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

pub(crate) fn copying() -> Builder {
    // SAFETY: a crowd's tasks lend no local.
    unsafe { Builder::new().copying_stack() }
}

/// A figure from `/proc/self/status`, in bytes.
fn status(field: &str) -> usize {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix(field)).unwrap();
    line.trim_matches([':', ' ', '\t', 'k', 'B']).parse::<usize>().unwrap() << 10
}

/// The process's anonymous memory and page tables, in bytes.
pub(crate) fn memory() -> usize {
    status("RssAnon") + status("VmPTE")
}
