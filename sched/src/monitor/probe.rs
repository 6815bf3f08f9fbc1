//! What the kernel says about a worker's thread.

use std::fs;
use std::io::Read;

use crate::time::Nanos;

pub(crate) struct Probe {
    pub(crate) thread: libc::pid_t,
    cpu_clock: libc::clockid_t,
}

impl Probe {
    pub(crate) fn of_this_thread() -> Self {
        let mut cpu_clock = 0;
        // SAFETY: the thread is the caller, so it exists, and `cpu_clock` is writable.
        let thread = unsafe {
            libc::pthread_getcpuclockid(libc::pthread_self(), &mut cpu_clock);
            libc::syscall(libc::SYS_gettid) as libc::pid_t
        };
        Self { thread, cpu_clock }
    }

    /// The CPU time that the thread has used; zero once it has ended.
    pub(super) fn cpu_time(&self) -> Nanos {
        let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        // SAFETY: `time` is writable.
        unsafe { libc::clock_gettime(self.cpu_clock, &mut time) };
        time.tv_sec as Nanos * 1_000_000_000 + time.tv_nsec as Nanos
    }

    /// Whether it is asleep in the kernel, as opposed to running or waiting for a CPU. `None` without
    /// `/proc` or a free descriptor.
    pub(super) fn is_asleep(&self) -> Option<bool> {
        // The line starts `id (name) state`, and neither the id nor the name is long.
        let mut start = [0; 64];
        let mut file = fs::File::open(format!("/proc/self/task/{}/stat", self.thread)).ok()?;
        file.read_exact(&mut start).ok()?;
        let name_end = start.iter().rposition(|&byte| byte == b')')?;
        Some(matches!(start.get(name_end + 2)?, b'S' | b'D'))
    }
}
