//! Values that are bound for the length of a call.

use std::marker::PhantomData;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::AtomicU8;
use std::{any, fmt};

use super::store::{self, Binding, Bound, Key};

/// A value that a caller hands to everything it calls without naming it in their parameters, as
/// Java's `ScopedValue`.
///
/// A binding lasts for one call, and cannot be changed, only hidden by an inner one. It is seen inside
/// [`blocking`](crate::blocking), by [scoped](crate::scope) children that are spawned under it, and by
/// the jobs of a [`Pool`](crate::pool::Pool). A task from [`spawn`](crate::spawn) starts with none.
///
/// ```
/// use greenlane::ScopedValue;
///
/// static USER: ScopedValue<&str> = ScopedValue::new();
///
/// USER.bind("guest", || {
///     USER.bind("admin", || assert_eq!(USER.get(), Some("admin")));
///     greenlane::scope(|s| {
///         s.spawn(|| assert_eq!(USER.get(), Some("guest")));
///     });
/// });
/// assert_eq!(USER.get(), None);
/// ```
///
/// Bindings belong to the task. So while a [`Continuation`](crate::Continuation) is suspended inside
/// [`bind`](Self::bind), the code that resumed it sees that binding too.
///
/// It is known by its address, so it must be a `static`:
///
/// ```compile_fail,E0716
/// const USER: greenlane::ScopedValue<u32> = greenlane::ScopedValue::new();
/// USER.bind(1, || ());
/// ```
pub struct ScopedValue<T> {
    /// Takes up an address, and as a cell keeps a `const` from being promoted to a nameless static.
    _identity: AtomicU8,
    value: PhantomData<fn(T) -> T>,
}

static_assertions::assert_impl_all!(ScopedValue<String>: Send, Sync);

impl<T: Send + Sync + 'static> ScopedValue<T> {
    /// A value that is not bound.
    pub const fn new() -> Self {
        Self { _identity: AtomicU8::new(0), value: PhantomData }
    }

    /// Calls `f` with this bound to `value`. The value is dropped when `f` and all who inherited it
    /// have ended.
    pub fn bind<R>(&'static self, value: T, f: impl FnOnce() -> R) -> R {
        let _bound = Bound::new(Binding { key: Key::of(self), value: Arc::new(value) });
        f()
    }

    /// Calls `f` with the value.
    ///
    /// # Panics
    /// If it is not bound.
    #[inline]
    #[track_caller]
    pub fn with<R>(&'static self, f: impl FnOnce(&T) -> R) -> R {
        match self.try_with(f) {
            Some(result) => result,
            None => panic!("a `ScopedValue<{}>` is not bound here", any::type_name::<T>()),
        }
    }

    /// Calls `f` with the value, if it is bound.
    #[inline]
    pub fn try_with<R>(&'static self, f: impl FnOnce(&T) -> R) -> Option<R> {
        let binding = self.innermost()?;
        // SAFETY: `bind` made it under this key, which tells its type.
        Some(f(unsafe { &*Arc::as_ptr(&binding.value).cast() }))
    }

    /// A clone of the value, if it is bound.
    #[inline]
    pub fn get(&'static self) -> Option<T>
    where
        T: Clone,
    {
        self.try_with(T::clone)
    }

    /// Whether it is bound.
    pub fn is_bound(&'static self) -> bool {
        self.innermost().is_some()
    }

    #[inline]
    fn innermost(&'static self) -> Option<Rc<Binding>> {
        store::find(|store| {
            let bindings = store.bindings.borrow();
            let mut matching = bindings.iter().rev().filter(|(key, _)| *key == Key::of(self));
            matching.find_map(|(_, binding)| binding.upgrade())
        })
    }
}

impl<T: Send + Sync + 'static> Default for ScopedValue<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T> fmt::Debug for ScopedValue<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ScopedValue").finish_non_exhaustive()
    }
}

/// The bindings that were in force at some point, outermost first, for another task to run under.
pub(crate) struct Bindings(Box<[Binding]>);

impl Bindings {
    #[inline]
    pub(crate) fn current() -> Self {
        let bindings = store::find(|store| {
            let bindings = store.bindings.borrow();
            let mut copies = Vec::with_capacity(bindings.len());
            copies.extend(
                bindings.iter().filter_map(|(_, it)| it.upgrade().map(Rc::unwrap_or_clone)),
            );
            Some(copies.into())
        });
        Self(bindings.unwrap_or_default())
    }

    #[inline]
    pub(crate) fn run<R>(self, f: impl FnOnce() -> R) -> R {
        let _bound = (!self.0.is_empty()).then(|| self.bind());
        f()
    }

    fn bind(self) -> Vec<Bound> {
        Vec::from(self.0).into_iter().map(Bound::new).collect()
    }
}
