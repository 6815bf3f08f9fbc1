//! Keeps each processor on a core of its own.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use core_affinity::CoreId;

use crate::runtime::Pinning;

/// A thread's set of allowed CPUs.
#[derive(Clone, Copy)]
struct Mask(libc::cpu_set_t);

impl Mask {
    fn of_this_thread() -> Option<Self> {
        // SAFETY: all zeroes is the empty set, and the call writes no more than its size.
        unsafe {
            let mut set = std::mem::zeroed();
            (libc::sched_getaffinity(0, size_of_val(&set), &mut set) == 0).then_some(Self(set))
        }
    }

    fn contains(&self, core: CoreId) -> bool {
        // SAFETY: the id came from a set of this size.
        unsafe { libc::CPU_ISSET(core.id, &self.0) }
    }

    /// Fails only if none of the CPUs is allowed any more, and then the kernel's choice stands.
    fn apply_to(&self, thread: libc::pid_t) {
        // SAFETY: the call reads no more than the set's size.
        unsafe { libc::sched_setaffinity(thread, size_of_val(&self.0), &self.0) };
    }
}

pub(crate) struct Placement {
    chosen: Option<Pinning>,
    cores: Vec<CoreId>,
    process_mask: Option<Mask>,
    /// Whether a waking worker moves to its processor's core.
    homing: AtomicBool,
}

impl Placement {
    pub(crate) fn new(chosen: Option<Pinning>, cores: Vec<CoreId>) -> Self {
        Self { chosen, cores, process_mask: Mask::of_this_thread(), homing: AtomicBool::new(false) }
    }

    fn home(&self, processor: u16) -> CoreId {
        self.cores[usize::from(processor) % self.cores.len()]
    }

    /// Homing pauses while tasks that overran are still running: one may be on the home core.
    pub(crate) fn review(&self, procs: usize, overrunning: usize) {
        let by_default = if procs == self.cores.len() { Pinning::Home } else { Pinning::Off };
        let homing = self.chosen.unwrap_or(by_default) == Pinning::Home && overrunning == 0;
        if homing != self.homing.load(Relaxed) {
            self.homing.store(homing, Relaxed);
        }
    }

    /// Places a worker that has just got `processor`.
    pub(super) fn take_up(&self, processor: u16) {
        if self.chosen == Some(Pinning::Strict) {
            core_affinity::set_for_current(self.home(processor));
        } else {
            self.go_home(processor);
        }
    }

    /// Moves a worker that has just woken to its core, and leaves its mask as it was.
    pub(super) fn go_home(&self, processor: u16) {
        let home = self.home(processor);
        // SAFETY: `sched_getcpu` has no preconditions.
        let is_away = || unsafe { libc::sched_getcpu() } as usize != home.id;
        if self.homing.load(Relaxed)
            && is_away()
            && let Some(mask) = Mask::of_this_thread().filter(|mask| mask.contains(home))
        {
            core_affinity::set_for_current(home);
            mask.apply_to(0);
        }
    }

    /// Frees the core of a worker that is losing its processor.
    pub(crate) fn release(&self, thread: libc::pid_t) {
        if let (Some(Pinning::Strict), Some(mask)) = (self.chosen, &self.process_mask) {
            mask.apply_to(thread);
        }
    }
}
