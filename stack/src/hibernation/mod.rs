//! Hibernation: a suspended stack gives back its last page, and nobody can tell.
//!
//! [`freeze`] takes away the page in which a stack's frames end, and keeps those frames in a
//! [`Segment`](crate::Segment). Pages above it are full of frames, so copying them would save
//! nothing. The address stays reserved and is watched by a `userfaultfd`: whoever touches it, be it
//! a thread or a system call, waits while the frames are put back. [`Frozen::thaw`] does the same
//! without the detour.
//!
//! No write is lost, because:
//! - The page is write-protected before it is read. A write lands before that, or waits.
//! - If the kernel still holds the page after that, for direct I/O or anything else, the stack stays
//!   as it is.
//! - Frames come back by a call that fills a missing page and fails on a present one, so two thaws
//!   may race, and a late one does nothing.
//! - The child of a `fork` has no `userfaultfd`, so it puts every frame back before `fork` returns.
//!
//! ```
//! match greenlane_stack::hibernation::available() {
//!     Ok(()) => println!("cold stacks can hibernate"),
//!     Err(reason) => println!("hibernation is off: {reason}"),
//! }
//! ```

mod berth;
mod freezer;
mod holders;
mod server;
mod userfault;

pub(crate) use berth::Berth;
pub use berth::Frozen;
pub(crate) use freezer::sweep;
pub use freezer::{BATCH, freeze, frozen};
pub use userfault::{Unavailable, available};
