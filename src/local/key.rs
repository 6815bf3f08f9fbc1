//! [`task_local!`](crate::task_local) and its keys.

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::fmt;
use std::rc::Rc;

use super::store::{self, Key};

/// Declares statics of which every task has its own value, with the syntax of [`thread_local!`].
///
/// A `thread_local!` belongs to a lane, so tasks may share it or find what an earlier task left. A
/// task-local value starts afresh in each task, is the same inside [`blocking`](crate::blocking), and
/// is dropped by its task before [`join`](crate::JoinHandle::join) returns. A plain thread has values
/// of its own, which are dropped as it ends. Children inherit nothing: see
/// [`ScopedValue`](crate::ScopedValue) for that.
///
/// ```
/// use std::cell::Cell;
///
/// greenlane::task_local! {
///     static QUERIES: Cell<u32> = const { Cell::new(0) };
/// }
///
/// QUERIES.set(3);
/// assert_eq!(greenlane::spawn(|| QUERIES.get()).join().unwrap(), 0);
/// assert_eq!(QUERIES.get(), 3);
/// ```
///
/// Values must be `Send`, because `blocking` takes them to another thread:
///
/// ```compile_fail,E0277
/// greenlane::task_local!(static SHARED: std::rc::Rc<u32> = Default::default());
/// ```
#[macro_export]
macro_rules! task_local {
    ($($(#[$attribute:meta])* $visibility:vis static $name:ident: $type:ty = $init:expr);* $(;)?) => {$(
        $(#[$attribute])*
        $visibility static $name: $crate::LocalKey<$type> = $crate::LocalKey::new(|| $init);
    )*};
}

/// A static declared by [`task_local!`](crate::task_local), as [`std::thread::LocalKey`].
///
/// Initialisers and destructors may park and may use other keys. Values are dropped newest first.
pub struct LocalKey<T> {
    init: fn() -> T,
}

/// The error of using a [`LocalKey`] whose value is being dropped, or has been.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a task-local value was used during or after its destruction")]
#[non_exhaustive]
pub struct AccessError;

impl<T: Send + 'static> LocalKey<T> {
    #[doc(hidden)]
    pub const fn new(init: fn() -> T) -> Self {
        Self { init }
    }

    /// Calls `f` with this task's value, which is made on first use.
    ///
    /// # Panics
    /// If the value is being dropped, or has been.
    #[inline]
    #[track_caller]
    pub fn with<F: FnOnce(&T) -> R, R>(&'static self, f: F) -> R {
        f(&alive(self.value_or(self.init)))
    }

    /// As [`with`](Self::with), with an error in place of the panic.
    #[inline]
    pub fn try_with<F: FnOnce(&T) -> R, R>(&'static self, f: F) -> Result<R, AccessError> {
        self.value_or(self.init).map(|value| f(&value))
    }

    #[inline]
    fn value_or(&'static self, init: impl FnOnce() -> T) -> Result<Rc<T>, AccessError> {
        self.existing().unwrap_or_else(|| self.initialize(init))
    }

    #[inline]
    fn existing(&'static self) -> Option<Result<Rc<T>, AccessError>> {
        let value = store::find(|store| {
            let locals = store.locals.borrow();
            locals.iter().find(|local| local.key == Key::of(self)).map(|local| local.value.clone())
        })?;
        // SAFETY: `initialize` made it under this key, which tells its type.
        let typed = |value| unsafe { Rc::from_raw(Rc::<dyn Any>::into_raw(value).cast()) };
        Some(value.map(typed).ok_or(AccessError))
    }

    #[cold]
    fn initialize(&'static self, init: impl FnOnce() -> T) -> Result<Rc<T>, AccessError> {
        if !store::accepts_locals() {
            return Err(AccessError);
        }
        let value = Rc::new(init());
        // An initialiser that used its own key has stored a value already, which may be in use.
        self.existing().unwrap_or_else(|| {
            store::add_local(Key::of(self), value.clone());
            Ok(value)
        })
    }

    /// Makes `new` the value without running the initialiser, or else calls `assign`.
    #[track_caller]
    fn initialize_or(&'static self, new: T, assign: impl FnOnce(&T, T)) {
        match self.existing() {
            Some(value) => assign(&alive(value), new),
            None => drop(alive(self.initialize(|| new))),
        }
    }
}

#[inline]
#[track_caller]
fn alive<T>(value: Result<Rc<T>, AccessError>) -> Rc<T> {
    match value {
        Ok(value) => value,
        Err(error) => panic!("{error}"),
    }
}

impl<T: Send + 'static> LocalKey<Cell<T>> {
    /// Sets the value, without running the initialiser.
    #[track_caller]
    pub fn set(&'static self, value: T) {
        self.initialize_or(Cell::new(value), |cell, new| cell.set(new.into_inner()));
    }

    /// A copy of the value.
    #[track_caller]
    pub fn get(&'static self) -> T
    where
        T: Copy,
    {
        self.with(Cell::get)
    }

    /// Takes the value, and leaves the default.
    #[track_caller]
    pub fn take(&'static self) -> T
    where
        T: Default,
    {
        self.with(Cell::take)
    }

    /// Sets the value, and returns the old one.
    #[track_caller]
    pub fn replace(&'static self, value: T) -> T {
        self.with(|cell| cell.replace(value))
    }
}

/// These also panic if the cell is borrowed in a way that conflicts.
impl<T: Send + 'static> LocalKey<RefCell<T>> {
    /// Calls `f` with the value borrowed.
    #[track_caller]
    pub fn with_borrow<F: FnOnce(&T) -> R, R>(&'static self, f: F) -> R {
        self.with(|cell| f(&cell.borrow()))
    }

    /// Calls `f` with the value borrowed mutably.
    #[track_caller]
    pub fn with_borrow_mut<F: FnOnce(&mut T) -> R, R>(&'static self, f: F) -> R {
        self.with(|cell| f(&mut cell.borrow_mut()))
    }

    /// Sets the value, without running the initialiser.
    #[track_caller]
    pub fn set(&'static self, value: T) {
        self.initialize_or(RefCell::new(value), |cell, new| drop(cell.replace(new.into_inner())));
    }

    /// Takes the value, and leaves the default.
    #[track_caller]
    pub fn take(&'static self) -> T
    where
        T: Default,
    {
        self.with(RefCell::take)
    }

    /// Sets the value, and returns the old one.
    #[track_caller]
    pub fn replace(&'static self, value: T) -> T {
        self.with(|cell| cell.replace(value))
    }
}

impl<T> fmt::Debug for LocalKey<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LocalKey").finish_non_exhaustive()
    }
}
