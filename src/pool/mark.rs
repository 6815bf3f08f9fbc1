//! Knowing when a wait would be for the waiter's own work.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use greenlane_sched::with_current;

use crate::sync::Mutex;

/// Names a pool, a limit or a flight. A task wears it while it holds one of that thing's slots, and so
/// does whoever works on that task's behalf.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Mark(u64);

impl Mark {
    pub(crate) fn new() -> Self {
        static ISSUED: AtomicU64 = AtomicU64::new(0);
        // Relaxed: the numbers only have to differ.
        Self(ISSUED.fetch_add(1, Relaxed))
    }

    #[inline]
    pub(crate) fn wear<T>(self, f: impl FnOnce() -> T) -> T {
        let _worn = Worn::new(self);
        f()
    }

    pub(crate) fn is_on_caller(self) -> bool {
        Marks::look(|marks| marks.iter().any(|mark| mark == self))
    }
}

/// The marks on a task, in no order.
#[derive(Clone, Default)]
pub(crate) struct Marks {
    /// Apart from the rest, so that the usual job allocates no list.
    first: Option<Mark>,
    rest: Vec<Mark>,
}

impl Marks {
    #[inline]
    pub(crate) fn current() -> Self {
        Self::look(Self::clone)
    }

    #[inline]
    pub(crate) fn wear<T>(self, f: impl FnOnce() -> T) -> T {
        let _first = self.first.map(Worn::new);
        let _rest: Vec<_> = self.rest.into_iter().map(Worn::new).collect();
        f()
    }

    fn iter(&self) -> impl Iterator<Item = Mark> {
        self.first.iter().chain(&self.rest).copied()
    }

    #[inline]
    fn look<R: Default>(f: impl FnOnce(&Self) -> R) -> R {
        with_current(|task| task.try_extension::<Mutex<Self>>().map(|marks| f(&marks.lock())))
            .unwrap_or_default()
    }

    fn change(f: impl FnOnce(&mut Self)) {
        with_current(|task| f(&mut task.extension::<Mutex<Self>>().lock()));
    }
}

/// Takes its mark off when dropped. A continuation may do that out of order.
struct Worn(Mark);

impl Worn {
    fn new(mark: Mark) -> Self {
        Marks::change(|marks| marks.rest.extend(marks.first.replace(mark)));
        Self(mark)
    }
}

impl Drop for Worn {
    fn drop(&mut self) {
        Marks::change(|marks| {
            if marks.first.take_if(|first| *first == self.0).is_none()
                && let Some(place) = marks.rest.iter().rposition(|mark| *mark == self.0)
            {
                marks.rest.swap_remove(place);
            }
        });
    }
}
