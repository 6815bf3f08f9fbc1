//! Tasks: the record of each, and the three kinds of reference to it.
//!
//! - [`Task`] is anyone's counted reference.
//! - [`Joinable`] is the one reference that may take the result.
//! - [`Runnable`] is the scheduler's. It is the right to run the task, and to touch its context.

mod body;
mod extension;
mod handle;
mod header;
mod join;
#[cfg(all(test, loom))]
mod models;
mod state;

#[cfg(not(greenlane_checker))]
use greenlane_alloc as heap;
#[cfg(greenlane_checker)]
use greenlane_arch::checker::heap;

pub use body::{Options, at_exit};
pub use handle::{Task, TaskId};
pub(crate) use handle::{TaskIds, write_label};
pub(crate) use header::{Header, Runnable};
pub use join::{JoinError, Joinable};
pub(crate) use state::{Parity, Rouse};

pub(crate) use self::body::allocate;
