//! Finding out whether the kernel itself holds a page, as it does for direct I/O.
//!
//! Such a holder writes to the page and not to its address, so protecting the address does not stop
//! it. Some holders *pin* the page; others, such as NFS, only count a reference. No call reports that
//! count, but *migration* depends on it: the kernel swaps a page for a copy only at a moment when
//! nobody else holds it.

use std::ffi::c_int;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use super::userfault::{Unavailable, is_shortage};
use crate::advice::check;
use crate::{PAGE, Span};

// From linux/mempolicy.h.
const MOVE_OR_FAIL: c_int = 0b11;

// From the kernel's Documentation/admin-guide/mm/pagemap.rst.
const PRESENT: u64 = 1 << 63;
const WRITE_PROTECTED: u64 = 1 << 57;
const EXCLUSIVE: u64 = 1 << 56;
const ENTRY: usize = size_of::<u64>();

fn bind(span: Span, policy: c_int, flags: c_int) -> io::Result<()> {
    // SAFETY: this changes no contents, and the set of nodes is empty.
    let result = unsafe {
        libc::syscall(libc::SYS_mbind, span.start, span.len(), policy, 0usize, 0usize, flags)
    };
    check(result as c_int).map(drop)
}

/// Gives `span` the memory policy that [`Holders::none_of`] would, so that it splits no mapping.
pub(super) fn prepare(span: Span) -> io::Result<()> {
    bind(span, libc::MPOL_LOCAL, 0)
}

/// Undoes [`prepare`].
pub(super) fn restore(span: Span) -> io::Result<()> {
    bind(span, libc::MPOL_DEFAULT, 0)
}

/// The means to ask.
pub(super) struct Holders {
    pagemap: File,
}

impl Holders {
    pub(super) fn open() -> Result<Self, Unavailable> {
        match prepare(0..0).and_then(|()| File::open("/proc/self/pagemap")) {
            Ok(pagemap) => Ok(Self { pagemap }),
            Err(error) if is_shortage(&error) => Err(error.into()),
            Err(error) => Err(Unavailable::Blind(error.kind())),
        }
    }

    /// For each of `pages`, whether nobody can write to it any more. They are write-protected, in
    /// rising order, and close together, for the pages between them are migrated too.
    pub(super) fn none_of(&self, pages: &[usize]) -> Vec<bool> {
        // Migration passes in silence over a page that is shared with a forked child, or on its way
        // to swap. The first can end meanwhile and the second begin, so look before and after.
        let mut unheld = vec![true; pages.len()];
        self.keep_migratable(pages, &mut unheld);
        keep_migrated(pages, &mut unheld);
        self.keep_migratable(pages, &mut unheld);
        unheld
    }

    fn keep_migratable(&self, pages: &[usize], kept: &mut [bool]) {
        const WANTED: u64 = PRESENT | WRITE_PROTECTED | EXCLUSIVE;
        let span = span_of(pages);
        let mut bytes = vec![0; span.len() / PAGE * ENTRY];
        if self.pagemap.read_exact_at(&mut bytes, (span.start / PAGE * ENTRY) as u64).is_err() {
            return kept.fill(false);
        }
        let (entries, _) = bytes.as_chunks();
        for (page, kept) in pages.iter().zip(kept) {
            *kept &= u64::from_ne_bytes(entries[(page - span.start) / PAGE]) & WANTED == WANTED;
        }
    }
}

fn keep_migrated(pages: &[usize], kept: &mut [bool]) {
    // The local policy names no node, so every page counts as misplaced.
    if !kept.contains(&true) || bind(span_of(pages), libc::MPOL_LOCAL, MOVE_OR_FAIL).is_ok() {
        return;
    }
    // The error does not say which page stayed.
    match pages.len() / 2 {
        0 => kept.fill(false),
        half => {
            keep_migrated(&pages[..half], &mut kept[..half]);
            keep_migrated(&pages[half..], &mut kept[half..]);
        }
    }
}

fn span_of(pages: &[usize]) -> Span {
    pages[0]..pages[pages.len() - 1] + PAGE
}
