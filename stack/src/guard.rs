//! Guard pages, of two kinds.
//!
//! A *marker* (Linux 6.13) lives in the page table and costs no mapping. Where the kernel refuses
//! markers, a guard is a page without access, which splits its mapping in three.

use std::ffi::c_int;
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use crate::advice::{advise, advise_all, protect};
use crate::error::Cause;
use crate::{PAGE, Span, lock};

const MADV_GUARD_INSTALL: c_int = 102;
const MADV_GUARD_REMOVE: c_int = 103;

/// Mappings left for the rest of the process: enough for a few hundred threads and their heaps.
const SPARE_MAPPINGS: usize = 2048;

/// How long a refusal stands. Counting 65,000 mappings takes tens of milliseconds.
const RECOUNT_AFTER: Duration = Duration::from_millis(500);

/// Set once the kernel has refused a marker. Relaxed: whoever removes a guard got its slot through
/// the pool's lock, after the guard was made.
static MARKERS_REFUSED: AtomicBool = AtomicBool::new(false);

static ALLOWANCE: Mutex<Allowance> = Mutex::new(Allowance { guards: 0, refused: None });

/// How many more guards may split a mapping before the process's mappings are counted again.
struct Allowance {
    guards: usize,
    refused: Option<Instant>,
}

impl Allowance {
    fn take(&mut self) -> bool {
        if self.guards == 0 && self.refused.is_none_or(|at| at.elapsed() > RECOUNT_AFTER) {
            // Take half of what is free, at two mappings a guard, since others are mapping too.
            // Without /proc, go on until the kernel refuses.
            let free = free_mappings().unwrap_or(usize::MAX / 2);
            self.guards = free.saturating_sub(SPARE_MAPPINGS) / 4;
            self.refused = (self.guards == 0).then(Instant::now);
        }
        self.guards.checked_sub(1).map(|left| self.guards = left).is_some()
    }
}

fn free_mappings() -> Option<usize> {
    let limit: usize =
        fs::read_to_string("/proc/sys/vm/max_map_count").ok()?.trim().parse().ok()?;
    let mut maps = BufReader::new(File::open("/proc/self/maps").ok()?);
    let used = std::iter::from_fn(|| maps.skip_until(b'\n').ok().filter(|&read| read > 0)).count();
    Some(limit.saturating_sub(used))
}

/// Whether guards are markers, as they are until the kernel refuses one.
pub(crate) fn uses_markers() -> bool {
    !MARKERS_REFUSED.load(Relaxed)
}

/// Guards the slots of `run`, from the lowest up, and returns how many: at least one.
///
/// # Safety
/// `run` is one or more whole slots of length `stride`, none of them in use.
pub(crate) unsafe fn install(run: Span, stride: usize) -> Result<usize, Cause> {
    let pages = run.step_by(stride).map(|slot| slot..slot + PAGE);
    if uses_markers() {
        // SAFETY: the slots are not in use.
        match unsafe { advise_all(pages.clone(), MADV_GUARD_INSTALL) } {
            Ok(()) => return Ok(pages.len()),
            Err(error) if error.raw_os_error() == Some(libc::ENOMEM) => {
                return Err(Cause::Guard(error));
            }
            // An old kernel, a sandbox, or locked memory.
            Err(_) => MARKERS_REFUSED.store(true, Relaxed),
        }
    }
    let mut allowance = lock(&ALLOWANCE);
    // SAFETY: the slots are not in use.
    let guard =
        |page: &Span| allowance.take() && unsafe { protect(page.clone(), libc::PROT_NONE) }.is_ok();
    match pages.take_while(guard).count() {
        0 => Err(Cause::Mappings),
        guarded => Ok(guarded),
    }
}

/// Removes the guards in `run`, so that its page tables and mappings can be freed. A guard that
/// stays behind does no harm: it is where the next one would go.
///
/// # Safety
/// `run` is whole slots, none of them in use.
pub(crate) unsafe fn remove(run: Span) {
    if !uses_markers() {
        // SAFETY: this only grants access.
        let _ = unsafe { protect(run.clone(), libc::PROT_READ | libc::PROT_WRITE) };
    }
    // SAFETY: no stack above these guards is in use.
    let _ = unsafe { advise(run, MADV_GUARD_REMOVE) };
}

/// Notes that mappings have been given back, so that a refusal no longer stands.
pub(crate) fn forget_refusal() {
    lock(&ALLOWANCE).refused = None;
}
