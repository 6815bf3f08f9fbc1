//! In place of the unwinder when the `backtrace` feature is off: every backtrace is empty.

use super::Frame;

pub(super) struct Unwinder;

impl Unwinder {
    pub(super) fn new() -> Self {
        Self
    }

    pub(super) fn unwind_context(
        &mut self,
        _: usize,
        _: impl Fn(usize) -> Option<usize>,
        _: &mut Vec<usize>,
    ) {
    }

    pub(super) fn unwind_thread(
        &mut self,
        _: usize,
        _: usize,
        _: impl Fn(usize) -> Option<usize>,
        _: &mut Vec<usize>,
    ) {
    }
}

pub(super) fn own_addresses() -> Vec<usize> {
    Vec::new()
}

pub(super) fn resolve(_: usize) -> Vec<Frame> {
    Vec::new()
}
