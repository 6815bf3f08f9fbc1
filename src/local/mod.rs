//! State that goes with a task, whichever lane it shares and inside `blocking` too.

mod key;
mod scoped;
mod store;

pub use self::key::{AccessError, LocalKey};
pub(crate) use self::scoped::Bindings;
pub use self::scoped::ScopedValue;
