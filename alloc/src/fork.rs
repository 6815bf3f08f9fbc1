//! Keeps the allocator usable in a forked child, by holding every lock across the fork.
//!
//! The child never uses the heaps of the threads that it lacks, so their state does not matter.

use std::cell::Cell;
use std::sync::MutexGuard;

use crate::{arena, mapping, pool, shard, sweep, thread};

/// No other code holds two of these at once, so any order will do.
type Guards = (
    MutexGuard<'static, thread::Threads>,
    MutexGuard<'static, mapping::Mappings>,
    MutexGuard<'static, arena::Arena>,
    [shard::MutexGuard<'static, shard::Lists>; pool::SHARD_COUNT],
);

struct Held(Cell<Option<Guards>>);

// SAFETY: only the thread that holds the locks touches it.
unsafe impl Sync for Held {}

static HELD: Held = Held(Cell::new(None));

/// Handlers that are registered first lock last and unlock first. So registering before `main`, and
/// before ordinary constructors, leaves the program's own handlers free to allocate.
#[used]
#[unsafe(link_section = ".init_array.00101")]
static REGISTER: extern "C" fn() = register;

extern "C" fn register() {
    // SAFETY: the handlers are plain functions, which glibc calls in pairs on the forking thread.
    unsafe { libc::pthread_atfork(Some(lock_all), Some(unlock_all), Some(resume_in_child)) };
}

extern "C" fn lock_all() {
    let (threads, mappings, arena) = (thread::lock(), mapping::lock(), arena::lock());
    HELD.0.set(Some((threads, mappings, arena, pool::SHARDS.each_ref().map(shard::Shard::lock))));
}

extern "C" fn unlock_all() {
    drop(HELD.0.take());
}

extern "C" fn resume_in_child() {
    sweep::forget_sweeper();
    unlock_all();
}
