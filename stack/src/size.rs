//! The sizes that stacks come in.

use std::fmt;

use static_assertions::assert_eq_size;

use crate::PAGE;
use crate::error::{Cause, StackError};

/// The address space that a stack reserves. Memory is used only as the stack is touched.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Debug)]
pub struct StackSize {
    pub(crate) pages: u32,
}

assert_eq_size!(StackSize, u32);

impl StackSize {
    /// 16 KiB, the least that glibc gives a thread.
    pub const MIN: Self = Self::exactly(16 << 10);
    /// 256 KiB: room for a backtrace or a name lookup in a debug build.
    pub const DEFAULT: Self = Self::exactly(256 << 10);
    /// 8 MiB, what Linux usually gives a main thread.
    pub const MAIN: Self = Self::exactly(8 << 20);
    /// 16 GiB. A larger request is taken for a mistake.
    pub const MAX: Self = Self::exactly(16 << 30);

    const fn exactly(bytes: usize) -> Self {
        Self { pages: (bytes / PAGE) as u32 }
    }

    /// The smallest size that holds `bytes`. There are four sizes to each doubling, so that
    /// similar requests share a pool.
    ///
    /// # Errors
    /// If `bytes` is zero or above [`MAX`](Self::MAX).
    pub fn new(bytes: usize) -> Result<Self, StackError> {
        if bytes == 0 || bytes > Self::MAX.bytes() {
            return Err(Cause::Size { bytes }.into());
        }
        let bytes = bytes.max(Self::MIN.bytes());
        let step = 1 << (bytes.ilog2() - 2);
        Ok(Self::exactly(bytes.next_multiple_of(step)))
    }

    /// The size in bytes.
    #[inline]
    pub fn bytes(self) -> usize {
        self.pages as usize * PAGE
    }

    /// The length of a slot: the stack and its guard page.
    #[inline]
    pub(crate) fn stride(self) -> usize {
        self.bytes() + PAGE
    }
}

impl fmt::Display for StackSize {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.bytes() {
            bytes if bytes.is_multiple_of(1 << 20) => write!(formatter, "{} MiB", bytes >> 20),
            bytes => write!(formatter, "{} KiB", bytes >> 10),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    proptest::proptest! {
        #[test]
        fn a_size_holds_the_request_with_at_most_a_quarter_over(bits in 0..=20u32, base in 8192..=16384usize) {
            let bytes = (base << bits).max(StackSize::MIN.bytes());
            let size = StackSize::new(bytes).unwrap();
            assert!((bytes..=bytes + bytes / 4).contains(&size.bytes()));
            assert_eq!(StackSize::new(size.bytes()).unwrap(), size);
        }
    }

    #[test]
    fn an_absurd_size_is_an_error_that_names_the_setting() {
        for bytes in [0, StackSize::MAX.bytes() + 1, usize::MAX] {
            let error = std::io::Error::from(StackSize::new(bytes).unwrap_err());
            assert_eq!(error.kind(), std::io::ErrorKind::InvalidInput);
            assert!(error.to_string().contains("stack_size"), "{error}");
        }
        assert_eq!(StackSize::new(1).unwrap(), StackSize::MIN);
    }
}
