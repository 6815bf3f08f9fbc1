//! Work that the monitor does in place if it is short, and on a passing thread if it is long.

use std::mem;
use std::thread::{self, JoinHandle};

pub(super) enum Chore<T> {
    Idle,
    Running(JoinHandle<T>),
    Done(T),
}

impl<T: Send + 'static> Chore<T> {
    pub(super) fn is_idle(&self) -> bool {
        matches!(self, Self::Idle)
    }

    /// Begins `work`. If no thread can be had, even long work is done in place: it frees memory.
    pub(super) fn start(
        &mut self,
        is_long: bool,
        work: impl FnOnce() -> T + Clone + Send + 'static,
    ) {
        let spawn = || thread::Builder::new().name("greenlane-cold".into()).spawn(work.clone());
        *self = match is_long.then(spawn) {
            Some(Ok(thread)) => Self::Running(thread),
            _ => Self::Done(work()),
        };
    }

    /// Takes the result, if the work has ended.
    pub(super) fn finish(&mut self) -> Option<T> {
        match self {
            Self::Running(thread) if !thread.is_finished() => None,
            _ => self.wait(),
        }
    }

    pub(super) fn wait(&mut self) -> Option<T> {
        match mem::replace(self, Self::Idle) {
            Self::Idle => None,
            Self::Running(thread) => Some(thread.join().expect("a chore does not panic")),
            Self::Done(result) => Some(result),
        }
    }
}
