//! Unwinds a thread's suspended continuations when it ends, before its thread-locals go.
//!
//! Their frames may borrow those, and may have lent them on to a scope. glibc runs the newest
//! thread-local destructor first, so each suspension checks that the one here is still the newest,
//! and registers it again if not.

use std::cell::{Cell, RefCell};
use std::ffi::{c_int, c_void};
use std::mem::ManuallyDrop;
use std::sync::OnceLock;
use std::{hint, ptr};

use slab::Slab;

use crate::continuation::{Header, tenant};
use crate::{Span, pointer};

/// A continuation, and the function that unwinds one of its type.
type Entry = (*const Header, unsafe fn(*const Header));

thread_local! {
    /// It must have no destructor, since it is used from one.
    static LISTED: ManuallyDrop<RefCell<Slab<Entry>>> =
        const { ManuallyDrop::new(RefCell::new(Slab::new())) };
    /// glibc's record of the latest registration of [`at_exit`], or zero if none is pending.
    static REGISTERED: Cell<usize> = const { Cell::new(0) };
}

/// A continuation's place in its thread's list.
pub(crate) struct Listing {
    key: Cell<Option<usize>>,
    /// Where glibc keeps this thread's newest destructor, and what was there at the last look.
    newest: Cell<(*const usize, usize)>,
}

impl Listing {
    pub(crate) fn new() -> Self {
        // These differ, so the first suspension takes the slow path.
        Self { key: Cell::new(None), newest: Cell::new((&0, 1)) }
    }

    /// Called whenever the continuation has suspended.
    #[inline(always)]
    pub(crate) fn renew(&self, entry: Entry) {
        let (newest, seen) = self.newest.get();
        // SAFETY: it is a constant, or a thread-local of the only thread that the continuation has.
        if unsafe { newest.read() } != seen {
            self.register(entry);
        }
    }

    #[cold]
    fn register(&self, entry: Entry) {
        if self.key.get().is_none() {
            self.key.set(Some(LISTED.with(|listed| listed.borrow_mut().insert(entry))));
        }
        let newest = newest_destructor();
        // SAFETY: it is one of this thread's thread-locals.
        let read = || unsafe { newest.read_volatile() };
        if REGISTERED.get() == 0 || REGISTERED.get() != read() {
            register_at_exit();
            REGISTERED.set(read());
        }
        self.newest.set((newest, REGISTERED.get()));
    }

    /// Called when the continuation has finished.
    pub(crate) fn cancel(&self) {
        if let Some(key) = self.key.take() {
            LISTED.with(|listed| listed.borrow_mut().remove(key));
        }
    }
}

/// Unwinds every continuation that is suspended under this thread's identity, as if the thread
/// were ending. A task calls it before it gives back an identity that it has borrowed.
#[inline]
pub fn end_suspended() {
    if LISTED.with(|listed| !listed.borrow().is_empty()) {
        unwind_listed();
    }
}

#[cold]
fn unwind_listed() {
    // A destructor may finish some continuations and start others.
    loop {
        // SAFETY: a listed continuation has its stack.
        let is_suspended = |&(header, _): &Entry| unsafe { (*header).is_suspended() };
        let suspended = |key| LISTED.with(|it| it.borrow().get(key).copied()).filter(is_suspended);
        let keys = 0..LISTED.with(|listed| listed.borrow().capacity());
        // SAFETY: the function came with the header, whose continuation is this thread's.
        if keys.filter_map(suspended).map(|(header, end)| unsafe { end(header) }).count() == 0 {
            return;
        }
    }
}

unsafe extern "C" fn at_exit(_: *mut c_void) {
    // A task gets here only by calling `exit`, and then must not run its lane-mates' frames.
    if tenant() == 0 {
        end_suspended();
    }
    REGISTERED.set(0);
    LISTED.with(|listed| listed.borrow_mut().shrink_to_fit());
}

fn register_at_exit() {
    unsafe extern "C" {
        static __dso_handle: u8;
        fn __cxa_thread_atexit_impl(
            destructor: unsafe extern "C" fn(*mut c_void),
            argument: *mut c_void,
            module: *const u8,
        ) -> c_int;
    }
    // SAFETY: `at_exit` may run any number of times, and the handle keeps its module loaded.
    unsafe { __cxa_thread_atexit_impl(at_exit, ptr::null_mut(), &raw const __dso_handle) };
}

/// The head of glibc's list of this thread's destructors. It has no public name, so it is found as
/// the thread-local word that every registration changes, and that a mere allocation does not.
fn newest_destructor() -> *const usize {
    static FROM_ERRNO: OnceLock<isize> = OnceLock::new();
    // SAFETY: this only computes an address.
    let errno = unsafe { libc::__errno_location() }.expose_provenance();
    let find = || {
        let words = thread_locals_around(errno).step_by(size_of::<usize>());
        // SAFETY: the words are in this thread's block.
        let read = |&word: &usize| unsafe { pointer::<usize>(word).read_volatile() };
        let narrow = |words: Vec<usize>, action: fn(), changes: bool| {
            let before: Vec<_> = words.iter().map(read).collect();
            action();
            let kept =
                words.into_iter().zip(before).filter(|(at, was)| (read(at) != *was) == changes);
            kept.map(|(word, _)| word).collect()
        };
        // SAFETY: the block is freed once.
        let allocate =
            || unsafe { libc::free(hint::black_box(libc::calloc(4, size_of::<usize>()))) };
        let words = narrow(words.collect(), register_at_exit, true);
        let words = narrow(narrow(words, register_at_exit, true), allocate, false);
        let &[word] = &words[..] else { panic!("cannot find glibc's thread-local destructors") };
        word.wrapping_sub(errno).cast_signed()
    };
    // Outside the `OnceLock`: registering takes the loader's lock, whose holder may come here too.
    let offset = FROM_ERRNO.get().copied().unwrap_or_else(find);
    pointer(errno.wrapping_add_signed(*FROM_ERRNO.get_or_init(|| offset)))
}

/// The whole words of the module's block of thread-locals that holds `address`.
fn thread_locals_around(address: usize) -> Span {
    unsafe extern "C" fn visit(
        module: *mut libc::dl_phdr_info,
        _: usize,
        span: *mut c_void,
    ) -> c_int {
        // SAFETY: the loader describes a module, and passes on the span from below.
        let (module, span) = unsafe { (&*module, &mut *span.cast::<Span>()) };
        // SAFETY: the module has that many headers.
        let headers =
            unsafe { std::slice::from_raw_parts(module.dlpi_phdr, module.dlpi_phnum.into()) };
        let length = headers.iter().find(|it| it.p_type == libc::PT_TLS).map_or(0, |it| it.p_memsz);
        let start = module.dlpi_tls_data.expose_provenance();
        let is_it = (start..start + length as usize).contains(&span.start);
        if is_it {
            let word = size_of::<usize>();
            *span = start.next_multiple_of(word)..(start + length as usize) / word * word;
        }
        is_it.into()
    }
    let mut span = address..address;
    // SAFETY: `visit` expects a span.
    unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut span).cast()) };
    span
}
