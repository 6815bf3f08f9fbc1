//! What a task passes on to another that works on its behalf.

use crate::cancel::{self, Token};
use crate::local::Bindings;

/// The cancellation and the scoped values that were in force at some point.
pub(crate) struct Inheritance {
    token: Token,
    bindings: Bindings,
}

impl Inheritance {
    pub(crate) fn current() -> Self {
        Self { token: cancel::current(), bindings: Bindings::current() }
    }

    pub(crate) fn run<T>(self, f: impl FnOnce() -> T) -> T {
        self.token.run(|| self.bindings.run(f))
    }
}
