//! What a task passes on to another that works on its behalf.

use greenlane_sync::raw;

use crate::cancel::Token;
use crate::local::Bindings;
use crate::pool::Marks;

/// The cancellation, the scoped values and the marks that were in force at some point.
pub(crate) struct Inheritance {
    token: Token,
    bindings: Bindings,
    marks: Marks,
}

impl Inheritance {
    #[inline]
    pub(crate) fn current() -> Self {
        Self { token: raw::heritage(), bindings: Bindings::current(), marks: Marks::current() }
    }

    /// The caller has entered no cancellation scope of its own.
    #[inline]
    pub(crate) fn run<T>(self, f: impl FnOnce() -> T) -> T {
        raw::inherit(self.token, || self.bindings.run(|| self.marks.wear(f)))
    }
}
