//! Address space from the kernel.

use std::mem::ManuallyDrop;
use std::ptr::NonNull;

use memmap2::MmapMut;

/// The size of the kernel's pages on x86_64.
pub(crate) const PAGE: usize = 4096;

/// Maps `length` zeroed bytes, of which the one at `offset` is aligned to `alignment`. All three
/// are multiples of [`PAGE`].
pub(crate) fn map(length: usize, alignment: usize, offset: usize) -> Option<NonNull<u8>> {
    let slack = alignment - PAGE;
    // Past `isize::MAX`, `memmap2` would allocate its error.
    let padded = length.checked_add(slack).filter(|&padded| isize::try_from(padded).is_ok())?;
    let start = NonNull::new(ManuallyDrop::new(MmapMut::map_anon(padded).ok()?).as_mut_ptr())?;
    // Keeping the highest fit lets the kernel, which maps downwards, merge neighbours.
    let after = (start.expose_provenance().get() + slack + offset) % alignment;
    let before = slack - after;
    // SAFETY: both ends are inside the new mapping, which nobody else knows.
    unsafe {
        unmap(start, before);
        unmap(start.add(before + length), after);
        Some(start.add(before))
    }
}

/// # Safety
///
/// The range is the caller's, and is not used again.
pub(crate) unsafe fn unmap(start: NonNull<u8>, length: usize) {
    // SAFETY: the caller's.
    unsafe {
        // At `vm.max_map_count` a mapping cannot be split, but its memory can still go.
        if length > 0 && libc::munmap(start.as_ptr().cast(), length) != 0 {
            discard(start, length);
        }
    }
}

/// Gives the memory of a range back, leaving zeros.
///
/// # Safety
///
/// The range is the caller's, and holds nothing of value.
pub(crate) unsafe fn discard(start: NonNull<u8>, length: usize) {
    // SAFETY: the caller's.
    unsafe {
        // Memory under `mlock` cannot be discarded.
        if libc::madvise(start.as_ptr().cast(), length, libc::MADV_DONTNEED) != 0 {
            start.write_bytes(0, length);
        }
    }
}

/// Asks for huge pages in a range, or against them. The kernel is free to decline.
pub(crate) fn advise_huge_pages(start: NonNull<u8>, length: usize, wanted: bool) {
    let advice = if wanted { libc::MADV_HUGEPAGE } else { libc::MADV_NOHUGEPAGE };
    // SAFETY: neither advice changes the contents of memory.
    unsafe { libc::madvise(start.as_ptr().cast(), length, advice) };
}

/// Resizes a mapping without copying, in place if possible, and otherwise to an address chosen as
/// by [`map`]. On failure the mapping is as it was.
///
/// # Safety
///
/// The range is a whole mapping of the caller's. After a success only the result is used.
pub(crate) unsafe fn remap(
    start: NonNull<u8>,
    length: usize,
    new_length: usize,
    alignment: usize,
    offset: usize,
) -> Option<NonNull<u8>> {
    let old = start.as_ptr().cast();
    // SAFETY: the mapping is the caller's, and the target is ours to replace.
    unsafe {
        if libc::mremap(old, length, new_length, 0) != libc::MAP_FAILED {
            return Some(start);
        }
        // Any other error means that the application has split the mapping, as by `madvise`.
        if std::io::Error::last_os_error().raw_os_error() != Some(libc::ENOMEM) {
            return None;
        }
        // Some kernels count the growth against limits while the target is still mapped, so make
        // sure of room for both.
        let growth = new_length.saturating_sub(length);
        let target = map(new_length.checked_add(growth)?, alignment, offset)?;
        unmap(target.add(new_length), growth);
        let flags = libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED;
        // A failure may come after the kernel has unmapped the target, which another thread could
        // then have mapped: it cannot be unmapped again. It holds no memory.
        let moved = libc::mremap(old, length, new_length, flags, target.as_ptr());
        (moved != libc::MAP_FAILED).then_some(target)
    }
}
