//! Ways for a process to make its own system worse.

use std::io;

use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W, c_int, c_long};

/// A lowered soft limit, which is restored on drop.
pub(crate) struct Limit(libc::__rlimit_resource_t, libc::rlimit);

impl Limit {
    pub(crate) fn lower(resource: libc::__rlimit_resource_t, value: usize) -> Self {
        let mut old = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
        // SAFETY: both calls get a valid record.
        unsafe {
            assert_eq!(libc::getrlimit(resource, &mut old), 0);
            assert_eq!(
                libc::setrlimit(resource, &libc::rlimit { rlim_cur: value as u64, ..old }),
                0
            );
        }
        Self(resource, old)
    }

    /// Leaves the process `spare` bytes of address space to map.
    pub(crate) fn address_space(spare: usize) -> Self {
        let pages = std::fs::read_to_string("/proc/self/statm").unwrap();
        let mapped = pages.split(' ').next().unwrap().parse::<usize>().unwrap() << 12;
        Self::lower(libc::RLIMIT_AS, mapped + spare)
    }

    /// Lets no thread start. That limit does not bind root, so root becomes `nobody` for good.
    pub(crate) fn no_threads() -> Self {
        // SAFETY: neither call takes a pointer.
        assert!(unsafe { libc::getuid() != 0 || libc::setuid(65534) == 0 });
        Self::lower(libc::RLIMIT_NPROC, 0)
    }
}

impl Drop for Limit {
    fn drop(&mut self) {
        // SAFETY: the record is valid.
        assert_eq!(unsafe { libc::setrlimit(self.0, &self.1) }, 0);
    }
}

/// Makes `call` fail with `error` in every thread from now on. With `(index, value)`, only when that
/// argument has that value.
pub(crate) fn refuse(call: c_long, argument: Option<(u32, u32)>, error: c_int) {
    let step = |code: u32, k, jf| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    // `seccomp_data` has the call's number at 0, and its 8-byte arguments from 16.
    let (offset, value) = argument.map_or((0, call as u32), |(index, it)| (16 + 8 * index, it));
    let mut steps = [
        step(BPF_LD | BPF_W | BPF_ABS, 0, 0),
        step(BPF_JMP | BPF_JEQ | BPF_K, call as u32, 3),
        step(BPF_LD | BPF_W | BPF_ABS, offset, 0),
        step(BPF_JMP | BPF_JEQ | BPF_K, value, 1),
        step(BPF_RET, libc::SECCOMP_RET_ERRNO | error as u32, 0),
        step(BPF_RET, libc::SECCOMP_RET_ALLOW, 0),
    ];
    let filter = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    let (mode, every_thread) = (libc::SECCOMP_SET_MODE_FILTER, libc::SECCOMP_FILTER_FLAG_TSYNC);
    // SAFETY: the filter is valid, and only makes a call fail.
    let installed = unsafe {
        libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0
            && libc::syscall(libc::SYS_seccomp, mode, every_thread, &filter) == 0
    };
    assert!(installed, "no seccomp filter: {}", io::Error::last_os_error());
}

/// Makes every thread see a kernel that has no guard markers.
pub(crate) fn refuse_guard_markers() {
    const MADV_GUARD_INSTALL: u32 = 102;
    refuse(libc::SYS_madvise, Some((2, MADV_GUARD_INSTALL)), libc::EINVAL);
    refuse(libc::SYS_process_madvise, Some((3, MADV_GUARD_INSTALL)), libc::EINVAL);
}

/// The names in a folder of `/proc/self` whose entries are numbers.
pub(crate) fn numbers_in(folder: &str) -> Vec<c_int> {
    let entries = std::fs::read_dir(format!("/proc/self/{folder}")).unwrap();
    entries.map(|entry| entry.unwrap().file_name().to_str().unwrap().parse().unwrap()).collect()
}
