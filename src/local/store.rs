//! Where a task or a plain thread keeps its locals and bindings.
//!
//! Everything is on the heap, and whoever uses a value counts a reference to it. So a continuation
//! that is suspended in the middle of a use keeps that value alive, however and whenever it ends.
//! No code of the user's runs while a list is borrowed.

use std::any::{Any, TypeId};
use std::cell::{Cell, RefCell};
use std::mem::{self, ManuallyDrop};
use std::rc::{Rc, Weak};
use std::sync::Arc;

use greenlane_sched as sched;

/// The address of the static that names a value, and that static's type, which tells the value's.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Key(usize, TypeId);

impl Key {
    #[inline]
    pub(super) fn of<T>(name: &'static T) -> Self {
        const { assert!(size_of::<T>() > 0, "statics without a size may share an address") };
        Self(std::ptr::from_ref(name).addr(), TypeId::of::<T>())
    }
}

/// A `task_local!` that has been initialised.
pub(super) struct Local {
    pub(super) key: Key,
    /// `None` from the moment that its destructor starts.
    pub(super) value: Option<Rc<dyn Any>>,
}

/// A `ScopedValue` and what it is bound to. Each task counts its own references to this, so that
/// children who read one value do not contend.
#[derive(Clone)]
pub(super) struct Binding {
    pub(super) key: Key,
    pub(super) value: Arc<dyn Any + Send + Sync>,
}

#[derive(Default)]
pub(super) struct Store {
    /// In order of initialisation.
    pub(super) locals: RefCell<Vec<Local>>,
    /// Innermost last. The calls that made them own them.
    pub(super) bindings: RefCell<Vec<(Key, Weak<Binding>)>>,
}

#[derive(Default)]
struct TaskStore(Store);

// SAFETY: only its own task uses the store, and the values are `Send`. Any thread may drop it once
// the task has ended, by when no local is in use; the bindings are left untouched.
unsafe impl Send for TaskStore {}
// SAFETY: as for `Send`.
unsafe impl Sync for TaskStore {}

impl Drop for TaskStore {
    fn drop(&mut self) {
        // Any that are left belong to continuations, which may be in use on the task's old lane.
        self.0.bindings.get_mut().drain(..).for_each(mem::forget);
    }
}

/// Empties a plain thread's store as the thread ends.
struct ThreadExit;

impl Drop for ThreadExit {
    fn drop(&mut self) {
        EMPTYING.set(true);
        while destroy_newest() {}
        EMPTYING.set(false);
        THREAD_STORE.with(|store| {
            store.locals.take();
            store.bindings.borrow_mut().shrink_to_fit();
        });
    }
}

thread_local! {
    /// Has no destructor, so that it stays usable from those of the values.
    static THREAD_STORE: ManuallyDrop<Store> = const {
        ManuallyDrop::new(Store { locals: RefCell::new(Vec::new()), bindings: RefCell::new(Vec::new()) })
    };
    static THREAD_EXIT: ThreadExit = const { ThreadExit };
    /// While `THREAD_EXIT` is being dropped, which also sees to the values that destructors add.
    static EMPTYING: Cell<bool> = const { Cell::new(false) };
}

/// Unlike `sched::in_task`, this holds inside `blocking`.
#[inline]
fn is_task() -> bool {
    sched::with_runtime(|runtime| runtime.is_some())
}

/// Whether the calling plain thread has yet to empty its store. Asking makes sure that it will.
fn thread_will_clean_up() -> bool {
    THREAD_EXIT.try_with(|_| ()).is_ok()
}

/// Looks in the caller's store, without making one.
#[inline]
pub(super) fn find<R>(f: impl FnOnce(&Store) -> Option<R>) -> Option<R> {
    if is_task() {
        sched::with_current(|task| f(&task.try_extension::<TaskStore>()?.0))
    } else {
        THREAD_STORE.try_with(|store| f(store)).ok()?
    }
}

fn with<R>(f: impl FnOnce(&Store) -> R) -> R {
    if is_task() {
        sched::with_current(|task| f(&task.extension::<TaskStore>().0))
    } else {
        THREAD_STORE.with(|store| f(store))
    }
}

/// Whether a local that is added now will be destroyed.
pub(super) fn accepts_locals() -> bool {
    is_task() || thread_will_clean_up() || EMPTYING.get()
}

pub(super) fn add_local(key: Key, value: Rc<dyn Any>) {
    with(|store| store.locals.borrow_mut().push(Local { key, value: Some(value) }));
    if is_task() {
        // A hook for each value, so that one destructor's panic does not skip the others.
        sched::at_exit(|| _ = destroy_newest());
    }
}

/// False if no local is left.
fn destroy_newest() -> bool {
    find(|store| store.locals.borrow_mut().iter_mut().rev().find_map(|it| it.value.take()))
        .is_some()
}

/// Keeps a binding in force. Dropping it ends that binding alone, wherever in the list it is.
pub(super) struct Bound(Rc<Binding>);

impl Bound {
    pub(super) fn new(binding: Binding) -> Self {
        let binding = Rc::new(binding);
        with(|store| store.bindings.borrow_mut().push((binding.key, Rc::downgrade(&binding))));
        Self(binding)
    }
}

impl Drop for Bound {
    fn drop(&mut self) {
        with(|store| {
            let mut bindings = store.bindings.borrow_mut();
            if let Some(place) =
                bindings.iter().rposition(|(_, it)| it.as_ptr() == Rc::as_ptr(&self.0))
            {
                bindings.remove(place);
            }
            if !is_task() && !thread_will_clean_up() {
                bindings.shrink_to_fit();
            }
        });
    }
}
