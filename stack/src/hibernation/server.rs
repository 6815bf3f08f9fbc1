//! The thread that serves faults in watched regions.
//!
//! Any code can fault on its own stack while it holds any lock, the allocator's included. So the
//! server takes no lock, never allocates or frees, and waits for nobody. Others wait for it.

use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::mpsc;
use std::{io, mem, thread};

use super::berth::Contents;
use super::userfault::Userfault;
use crate::table::Layout;
use crate::{PAGE, Span};

/// The page that the server is working on, or zero. It announces the page and then reads the
/// berths; others write the berths and then read this. With SeqCst on all four, one side sees the other.
static SERVING: AtomicUsize = AtomicUsize::new(0);

static ZEROES: [u8; PAGE] = [0; PAGE];

/// Starts the server, and waits until it is past everything that could need a lock.
pub(super) fn start(userfault: &'static Userfault) -> io::Result<()> {
    let (started, has_started) = mpsc::channel::<()>();
    thread::Builder::new().name("greenlane-thaw".into()).spawn(move || {
        // A signal handler that touched a frozen stack from here would wait for itself.
        // SAFETY: the set is filled before it is read.
        unsafe {
            let mut all = mem::zeroed();
            libc::sigfillset(&mut all);
            libc::pthread_sigmask(libc::SIG_BLOCK, &all, ptr::null_mut());
        }
        // The sender is never dropped, since that could free memory.
        let _ = started.send(());
        let mut buffer = [0; PAGE];
        loop {
            let page = userfault.next_fault();
            SERVING.store(page, SeqCst);
            serve(userfault, page, &mut buffer);
            SERVING.store(0, SeqCst);
        }
    })?;
    has_started.recv().map_err(io::Error::other)
}

fn serve(userfault: &Userfault, page: usize, buffer: &mut [u8; PAGE]) {
    // A fault can be stale: the faulter was woken, and the region may even be another by now. If
    // the layout is the same after the berths were read, they are its own and cover `page`.
    let Some(layout) = Layout::containing(page) else { return };
    let berths = layout.berths().load(SeqCst);
    let index = layout.index_of(page);
    if Layout::containing(page) != Some(layout) || page < layout.slot(index).bottom() {
        return userfault.wake(page..page + PAGE);
    }
    // SAFETY: the page is announced, so the berths stay, and nothing is frozen from it meanwhile.
    let filled = unsafe {
        let berth = NonNull::new(berths).map(|berths| berths.add(index).as_ref());
        match berth.map_or(Contents::Zeroes, |berth| berth.contents(page, buffer)) {
            Contents::Frames => userfault.fill(page, buffer.as_ptr()),
            Contents::Zeroes => userfault.fill(page, ZEROES.as_ptr()),
            Contents::Undecided => return,
        }
    };
    if !filled {
        userfault.wake(page..page + PAGE);
    }
}

/// Waits until the server is not acting on what it read about `span` before this call.
pub(super) fn wait_to_leave(span: Span) {
    while span.contains(&SERVING.load(SeqCst)) {
        thread::yield_now();
    }
}
