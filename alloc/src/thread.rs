//! The thread-local slot that leads to a heap, and the life of heaps.
//!
//! A real thread gets a heap when it first needs one, and loses it as it exits. A lane borrows the
//! heap of whichever worker runs it, so the slot is read anew for every operation.

use std::cell::Cell;
use std::ffi::c_void;
use std::ptr::{self, NonNull};
use std::sync::{Mutex, MutexGuard, PoisonError};

use static_assertions::assert_eq_size;

use crate::class::Class;
use crate::heap::Heap;
use crate::{Block, pool};

/// A thread's heap, for lending to the lanes that the thread runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HeapRef(*mut Heap);

assert_eq_size!(HeapRef, usize);

// SAFETY: it is only an address until `install`, whose caller answers for the thread.
unsafe impl Send for HeapRef {}
// SAFETY: as for `Send`.
unsafe impl Sync for HeapRef {}

thread_local! {
    // Constant and without a destructor, so that it is one load, and works during thread exit.
    static SLOT: Cell<HeapRef> = const { Cell::new(HeapRef::NOT_YET) };
}

impl HeapRef {
    const NOT_YET: HeapRef = HeapRef(ptr::null_mut());
    /// Do without: the thread is exiting, or this is a lane whose worker could get no heap.
    const NEVER: HeapRef = HeapRef(ptr::without_provenance_mut(1));

    /// The calling thread's heap, which lasts until the thread exits. Call it under the thread's
    /// own identity.
    ///
    /// If there is no memory for a heap, the result stands for allocating without one.
    pub fn of_this_thread() -> HeapRef {
        current_or_new().map_or(HeapRef::NEVER, |heap| HeapRef(heap.as_ptr()))
    }

    /// Makes the current thread identity allocate from this heap, by one thread-local store.
    ///
    /// # Safety
    ///
    /// Until the next `install`, this identity uses the allocator only while nobody else is using
    /// the heap, and only before the heap's thread begins to exit. A lane meets this by installing
    /// its worker's heap each time it is resumed.
    #[inline]
    pub unsafe fn install(self) {
        // It cannot fail, as the slot has no destructor. See `current` for why it is not `set`.
        _ = SLOT.try_with(|slot| slot.set(self));
    }
}

/// The heap in the slot. Nobody else is using it, and no method of a heap reads the slot,
/// so it may be borrowed mutably for the length of one such call.
#[inline]
fn current() -> Option<NonNull<Heap>> {
    // Unlike `get`, `try_with` is inlined early enough for the access to become one instruction.
    let HeapRef(heap) = SLOT.try_with(Cell::get).ok()?;
    NonNull::new(heap).filter(|_| heap.addr() > HeapRef::NEVER.0.addr())
}

#[inline]
fn current_or_new() -> Option<NonNull<Heap>> {
    current().or_else(|| if SLOT.get() == HeapRef::NOT_YET { create() } else { None })
}

#[inline]
pub(crate) fn allocate(class: Class) -> Option<Block> {
    // SAFETY: see `current`.
    current().and_then(|mut heap| unsafe { heap.as_mut() }.pop(class)).or_else(|| refill(class))
}

#[cold]
#[inline(never)]
fn refill(class: Class) -> Option<Block> {
    crate::retry_after_release(|| match current_or_new() {
        // SAFETY: see `current`.
        Some(mut heap) => unsafe { heap.as_mut() }.refill(class),
        None => pool::take_block(class),
    })
}

/// # Safety
///
/// `block` is of `class`, and the caller gives it up.
#[inline]
pub(crate) unsafe fn free(block: Block, class: Class) {
    // SAFETY: the caller's, and see `current`.
    unsafe {
        if !current().is_some_and(|mut heap| heap.as_mut().push(block, class)) {
            overflow(block, class);
        }
    }
}

/// # Safety
///
/// As for [`free`].
#[cold]
#[inline(never)]
unsafe fn overflow(block: Block, class: Class) {
    // SAFETY: the caller's, and see `current`.
    unsafe {
        match current_or_new() {
            Some(mut heap) => heap.as_mut().overflow(block, class),
            None => _ = pool::give_blocks(std::iter::once(block)),
        }
    }
}

pub(crate) fn empty_heap() {
    if let Some(mut heap) = current() {
        // SAFETY: see `current`.
        unsafe { heap.as_mut() }.empty();
    }
}

pub(crate) struct Threads {
    /// Its destructor runs after those of `thread_local!`, which may well free.
    key: Option<libc::pthread_key_t>,
    next_shard: usize,
    pub(crate) heaps: usize,
}

static THREADS: Mutex<Threads> = Mutex::new(Threads { key: None, next_shard: 0, heaps: 0 });

pub(crate) fn lock() -> MutexGuard<'static, Threads> {
    THREADS.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Threads {
    /// The key and the shard for a new heap.
    fn enrol(&mut self) -> Option<(libc::pthread_key_t, usize)> {
        if self.key.is_none() {
            let mut key = 0;
            // SAFETY: `retire` suits the values that `create` stores.
            let error = unsafe { libc::pthread_key_create(&mut key, Some(retire)) };
            self.key = (error == 0).then_some(key);
        }
        self.next_shard = (self.next_shard + 1) % pool::SHARD_COUNT;
        Some((self.key?, self.next_shard))
    }
}

#[cold]
fn create() -> Option<NonNull<Heap>> {
    let (key, shard) = lock().enrol()?;
    let heap = Heap::create(shard)?;
    // SAFETY: the key is valid, and nobody else has the heap.
    unsafe {
        if libc::pthread_setspecific(key, heap.as_ptr().cast()) != 0 {
            Heap::destroy(heap);
            return None;
        }
    }
    lock().heaps += 1;
    SLOT.set(HeapRef(heap.as_ptr()));
    Some(heap)
}

/// Leaves an exiting thread's blocks, and the memory of its heap, for other threads to adopt.
unsafe extern "C" fn retire(heap: *mut c_void) {
    SLOT.set(HeapRef::NEVER);
    // SAFETY: glibc passes the non-null value that `create` stored, and the slot is cleared.
    unsafe { Heap::destroy(NonNull::new_unchecked(heap.cast())) };
    lock().heaps -= 1;
}
