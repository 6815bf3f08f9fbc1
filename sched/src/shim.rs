//! The primitives under the lock-free protocols: the real ones, or loom's when they are modelled.

use std::sync::PoisonError;

#[cfg(loom)]
pub(crate) use model::*;
#[cfg(not(loom))]
pub(crate) use real::*;

/// Locks a mutex of the scheduler's. No user code runs under one, so poison carries no meaning.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(not(loom))]
mod real {
    use std::ptr;
    use std::sync::Once;
    use std::sync::atomic::Ordering::{Relaxed, SeqCst};
    use std::sync::atomic::compiler_fence;
    pub(crate) use std::sync::atomic::{
        AtomicBool, AtomicPtr, AtomicU8, AtomicU32, AtomicU64, fence,
    };
    pub(crate) use std::sync::{Mutex, MutexGuard};
    pub(crate) use std::thread::yield_now as yield_thread;
    pub(crate) use std::thread_local;
    use std::time::Duration;

    /// Marks where a `SeqCst` write must precede a `SeqCst` read. The orderings already promise
    /// that; loom does not model them and needs a fence.
    #[inline(always)]
    pub(crate) fn write_then_read() {}

    static HAS_MEMBARRIER: AtomicBool = AtomicBool::new(false);

    /// Complete once no thread can be relying on `membarrier`.
    static WITHDRAWN: Once = Once::new();

    fn membarrier(command: libc::c_int) -> bool {
        // SAFETY: the call takes no pointers.
        unsafe { libc::syscall(libc::SYS_membarrier, command, 0, 0) == 0 }
    }

    /// Chooses the kind of asymmetric fence. Threads that use one start after this returns.
    pub(crate) fn init_fences() {
        static ONCE: Once = Once::new();
        ONCE.call_once(|| {
            let granted = membarrier(libc::MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED);
            HAS_MEMBARRIER.store(granted, Relaxed);
            if !granted {
                WITHDRAWN.call_once(|| ());
            }
        });
    }

    /// The cheap side of a `SeqCst` fence whose other side is [`heavy_fence`].
    #[inline(always)]
    pub(crate) fn light_fence() {
        if HAS_MEMBARRIER.load(Relaxed) { compiler_fence(SeqCst) } else { fence(SeqCst) }
    }

    /// Runs a fence on every CPU that is running this process.
    pub(crate) fn heavy_fence() {
        fence(SeqCst);
        if !WITHDRAWN.is_completed() && !membarrier(libc::MEMBARRIER_CMD_PRIVATE_EXPEDITED) {
            // A seccomp filter has come since, or memory is short. Light fences become real ones, and
            // the pause is a million times what a store needs to leave its CPU.
            WITHDRAWN.call_once(|| {
                HAS_MEMBARRIER.store(false, SeqCst);
                std::thread::sleep(Duration::from_millis(20));
            });
        }
    }

    /// A word that a thread can sleep on.
    #[derive(Default)]
    pub(crate) struct Futex {
        pub(crate) word: AtomicU32,
    }

    /// Wakes a [`Futex`]. It may outlive the word: the kernel uses only the address, and every
    /// sleeper tolerates a stray wake-up.
    #[derive(Debug)]
    pub(crate) struct FutexWaker(*mut u32);

    impl Futex {
        /// Sleeps if the word still holds `expected`. May return early.
        pub(crate) fn wait(&self, expected: u32, timeout: Option<Duration>) {
            let timeout = timeout.map(|timeout| libc::timespec {
                tv_sec: timeout.as_secs().try_into().unwrap_or(i64::MAX),
                tv_nsec: timeout.subsec_nanos().into(),
            });
            let timeout = timeout.as_ref().map_or(ptr::null(), ptr::from_ref);
            let operation = libc::FUTEX_WAIT | libc::FUTEX_PRIVATE_FLAG;
            // SAFETY: both pointers are valid for the length of the call.
            unsafe {
                libc::syscall(libc::SYS_futex, self.word.as_ptr(), operation, expected, timeout)
            };
        }

        #[inline]
        pub(crate) fn waker(&self) -> FutexWaker {
            FutexWaker(self.word.as_ptr())
        }
    }

    impl FutexWaker {
        #[cold]
        pub(crate) fn wake(self) {
            let operation = libc::FUTEX_WAKE | libc::FUTEX_PRIVATE_FLAG;
            // SAFETY: a private wake never reads the address.
            unsafe { libc::syscall(libc::SYS_futex, self.0, operation, 1) };
        }
    }
}

#[cfg(loom)]
mod model {
    use std::sync::Arc;
    use std::sync::atomic::Ordering::{Relaxed, SeqCst};
    use std::time::Duration;

    use loom::sync::Condvar;
    pub(crate) use loom::sync::atomic::{
        AtomicBool, AtomicPtr, AtomicU8, AtomicU32, AtomicU64, fence,
    };
    pub(crate) use loom::sync::{Mutex, MutexGuard};
    pub(crate) use loom::thread::yield_now as yield_thread;
    pub(crate) use loom::thread_local;

    pub(crate) fn write_then_read() {
        fence(SeqCst);
    }

    pub(crate) fn init_fences() {}

    pub(crate) fn light_fence() {
        fence(SeqCst);
    }

    pub(crate) fn heavy_fence() {
        fence(SeqCst);
    }

    #[derive(Default)]
    pub(crate) struct Futex {
        pub(crate) word: AtomicU32,
        kernel: FutexWaker,
    }

    #[derive(Clone, Debug, Default)]
    pub(crate) struct FutexWaker(Arc<(Mutex<()>, Condvar)>);

    impl Futex {
        /// A timed wait expires at once: a model has no clock.
        pub(crate) fn wait(&self, expected: u32, timeout: Option<Duration>) {
            if timeout.is_some() {
                return yield_thread();
            }
            let (mutex, sleepers) = &*self.kernel.0;
            let guard = super::lock(mutex);
            if self.word.load(Relaxed) == expected {
                drop(sleepers.wait(guard));
            }
        }

        pub(crate) fn waker(&self) -> FutexWaker {
            self.kernel.clone()
        }
    }

    impl FutexWaker {
        pub(crate) fn wake(self) {
            let (mutex, sleepers) = &*self.0;
            drop(super::lock(mutex));
            sleepers.notify_one();
        }
    }
}
