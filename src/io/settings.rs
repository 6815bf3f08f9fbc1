//! What the kernel would keep per open file if the descriptor blocked, shared by its clones.
//!
//! Every access is relaxed: each value stands alone and guards no memory.

use std::io;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use greenlane_netpoll::Direction;

#[derive(Debug, Default)]
pub(super) struct Settings {
    /// Nanoseconds by direction; zero, which no timeout may be, stands for none.
    timeouts: [AtomicU64; 2],
    /// The user wants `WouldBlock` rather than a wait.
    pub(super) never_waits: Flag,
    /// The descriptor is in blocking mode, for the sake of code that shares it.
    pub(super) descriptor_blocks: Flag,
}

impl Settings {
    #[inline]
    pub(super) fn timeout(&self, direction: Direction) -> Option<Duration> {
        let nanoseconds = self.timeouts[direction as usize].load(Relaxed);
        (nanoseconds != 0).then(|| Duration::from_nanos(nanoseconds))
    }

    pub(super) fn set_timeout(
        &self,
        direction: Direction,
        timeout: Option<Duration>,
    ) -> io::Result<()> {
        let timeout = timeout.map(super::wait::nonzero).transpose()?.unwrap_or_default();
        let nanoseconds = timeout.as_nanos().try_into().unwrap_or(u64::MAX);
        self.timeouts[direction as usize].store(nanoseconds, Relaxed);
        Ok(())
    }
}

#[derive(Debug, Default)]
pub(super) struct Flag(AtomicBool);

impl Flag {
    #[inline]
    pub(super) fn get(&self) -> bool {
        self.0.load(Relaxed)
    }

    pub(super) fn set(&self, value: bool) {
        self.0.store(value, Relaxed);
    }
}
