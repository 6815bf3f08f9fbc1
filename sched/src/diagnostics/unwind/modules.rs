//! The unwind tables of the program and its shared libraries.

use std::ffi::{c_int, c_void};
use std::ops::Range;
use std::{ptr, slice};

use framehop::ExplicitModuleSectionInfo;
use gimli::{BaseAddresses, EhFrameHdr, NativeEndian};

type Module = framehop::Module<Vec<u8>>;

/// The tables are copied under the loader's lock, because a library may be closed at any other time.
pub(super) fn loaded() -> Vec<Module> {
    unsafe extern "C" fn add(info: *mut libc::dl_phdr_info, _: usize, list: *mut c_void) -> c_int {
        // SAFETY: the loader describes a module that it keeps mapped, and passes `modules` along.
        unsafe { (*list.cast::<Vec<Module>>()).extend(copy_tables(&*info)) };
        0
    }
    let mut modules = Vec::<Module>::new();
    // SAFETY: `add` takes its last argument for what it is.
    unsafe { libc::dl_iterate_phdr(Some(add), (&raw mut modules).cast()) };
    modules
}

/// # Safety
/// `info` describes a module that stays mapped.
unsafe fn copy_tables(info: &libc::dl_phdr_info) -> Option<Module> {
    // SAFETY: the caller's promise.
    let headers = unsafe { slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into()) };
    let segments = |kind, permission| {
        let chosen =
            headers.iter().filter(move |it| it.p_type == kind && it.p_flags & permission != 0);
        chosen.map(|segment| segment.p_vaddr..segment.p_vaddr + segment.p_memsz)
    };
    let loaded = |address: u64| info.dlpi_addr.wrapping_add(address);
    let copy = |range: &Range<u64>| {
        let start = ptr::with_exposed_provenance::<u8>(loaded(range.start) as usize);
        // SAFETY: each range below is within a readable segment.
        unsafe { slice::from_raw_parts(start, (range.end - range.start) as usize) }.to_vec()
    };

    let index_range = segments(libc::PT_GNU_EH_FRAME, libc::PF_R).next()?;
    let index = copy(&index_range);
    let bases = BaseAddresses::default().set_eh_frame_hdr(index_range.start);
    let parsed =
        EhFrameHdr::new(&index, NativeEndian).parse(&bases, size_of::<usize>() as u8).ok()?;
    let start = parsed.eh_frame_ptr().direct().ok()?;
    // Nothing in memory gives the table's length, but it cannot outrun its segment.
    let table_range =
        start..segments(libc::PT_LOAD, libc::PF_R).find(|it| it.contains(&start))?.end;
    let code = segments(libc::PT_LOAD, libc::PF_X).reduce(|first, last| first.start..last.end)?;
    let sections = ExplicitModuleSectionInfo {
        eh_frame: Some(copy(&table_range)),
        eh_frame_svma: Some(table_range),
        eh_frame_hdr: Some(index),
        eh_frame_hdr_svma: Some(index_range),
        ..Default::default()
    };
    Some(Module::new(String::new(), loaded(code.start)..loaded(code.end), info.dlpi_addr, sections))
}
