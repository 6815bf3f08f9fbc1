//! Guarded stacks for greenlane, and the heap segments that frames are copied to.
//!
//! A *region* is one mapping, cut into equal *slots*. A slot is a guard page with a [`Stack`] above
//! it. Frames never run at a new address, but while they are suspended they can be *frozen* into a
//! [`Segment`] and later *thawed* back.

mod advice;
pub mod continuation;
mod ending;
mod error;
mod grow;
mod guard;
pub mod hibernation;
pub mod overflow;
mod pool;
mod region;
mod segment;
mod size;
mod stack;
mod table;

pub use continuation::Continuation;
pub use error::StackError;
pub use grow::{grow, remaining};
pub use pool::{Stats, Trimmer, stats, trim};
pub use segment::Segment;
pub use size::StackSize;
pub use stack::Stack;

/// The size of a page, which is fixed on x86_64.
const PAGE: usize = 4096;

/// A range of addresses.
type Span = std::ops::Range<usize>;

/// The start of the page that holds `address`.
fn page_of(address: usize) -> usize {
    address & !(PAGE - 1)
}

/// A pointer into a region, whose provenance was exposed when it was mapped.
fn pointer<T>(address: usize) -> *mut T {
    std::ptr::with_exposed_provenance_mut(address)
}

/// Locks `mutex`. Nothing here panics halfway through an update, so poison means nothing.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
