//! The inner lock under loom, which cannot explore a spin lock in bounded time.

pub(crate) use loom::sync::MutexGuard as Guard;

#[derive(Default)]
pub(crate) struct Locked<T>(loom::sync::Mutex<T>);

impl<T> Locked<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(loom::sync::Mutex::new(value))
    }

    pub(crate) fn lock(&self) -> Guard<'_, T> {
        self.0.lock().unwrap()
    }
}
