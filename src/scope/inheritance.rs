//! What a task passes on to another that works on its behalf.

use greenlane_sync::raw;

use crate::cancel::Token;
use crate::local::Bindings;

/// The cancellation and the scoped values that were in force at some point.
pub(crate) struct Inheritance {
    token: Token,
    bindings: Bindings,
}

impl Inheritance {
    pub(crate) fn current() -> Self {
        Self { token: raw::heritage(), bindings: Bindings::current() }
    }

    /// The caller has entered no cancellation scope of its own.
    pub(crate) fn run<T>(self, f: impl FnOnce() -> T) -> T {
        raw::inherit(self.token, || self.bindings.run(f))
    }
}
