//! Why a stack could not be had.

use std::io;

use static_assertions::assert_impl_all;

use crate::StackSize;

/// A stack could not be made. The message names the cause and the remedy.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct StackError(#[from] Cause);

assert_impl_all!(StackError: Send, Sync);

#[derive(Debug, thiserror::Error)]
pub(crate) enum Cause {
    #[error("a stack_size of {bytes} bytes is out of range: ask for 1 byte to 16 GiB")]
    Size { bytes: usize },
    #[error(
        "no address space for a stack of {size}: {error}; raise RLIMIT_AS (ulimit -v) or \
         vm.max_map_count, lower stack_size, or run fewer tasks at once"
    )]
    AddressSpace { size: StackSize, error: io::Error },
    #[error(
        "out of memory mappings for stack guards, which take two each before Linux 6.13; raise \
         vm.max_map_count, or run fewer tasks at once"
    )]
    Mappings,
    #[error("cannot guard a stack: {0}; free some memory, or run fewer tasks at once")]
    Guard(io::Error),
}

impl From<StackError> for io::Error {
    fn from(error: StackError) -> Self {
        let kind = match error.0 {
            Cause::Size { .. } => io::ErrorKind::InvalidInput,
            _ => io::ErrorKind::OutOfMemory,
        };
        Self::new(kind, error)
    }
}
