//! Standard output and error. They write through std's handles, inside `blocking`, so their mode
//! never changes and their text stays in order with that of `println!`. A lock that parks comes
//! first, so that a full pipe holds up one thread, not one for each writer.

use std::fmt;
use std::io::{self, IoSlice, IsTerminal, Write};
use std::process::Stdio;

use greenlane_sched::blocking;
use greenlane_sync::sync::{ReentrantMutex, ReentrantMutexGuard};
use rustix::stdio;

use super::macros::lends_descriptor;

/// Implements `Write` so that the text of each call comes out in one piece.
macro_rules! write_through {
    ($type:ty, $function:ident) => {
        impl Write for $type {
            fn write(&mut self, buffer: &[u8]) -> io::Result<usize> {
                $function().exclusively(|stream| stream.write(buffer))
            }

            fn write_vectored(&mut self, buffers: &[IoSlice<'_>]) -> io::Result<usize> {
                $function().exclusively(|stream| stream.write_vectored(buffers))
            }

            fn write_all(&mut self, buffer: &[u8]) -> io::Result<()> {
                $function().exclusively(|stream| stream.write_all(buffer))
            }

            fn write_fmt(&mut self, arguments: fmt::Arguments<'_>) -> io::Result<()> {
                // The arguments need not be `Send`, so they are formatted out here.
                let mut text = Vec::new();
                text.write_fmt(arguments)?;
                self.write_all(&text)
            }

            fn flush(&mut self) -> io::Result<()> {
                $function().exclusively(Write::flush)
            }
        }
    };
}

macro_rules! output_stream {
    ($name:literal, $function:ident, $handle:ident, $lock:ident) => {
        #[doc = concat!("A handle to the process's ", $name, ", be it a terminal, a pipe or a file.")]
        ///
        /// It writes as another thread, so it waits for ever if the caller holds std's lock.
        pub fn $function() -> $handle {
            $handle(())
        }

        #[doc = concat!("The handle that [`", stringify!($function), "`] returns. Each call takes the lock.")]
        #[derive(Debug)]
        pub struct $handle(());

        #[doc = concat!("Keeps other users of [`", stringify!($handle), "`] out, though not std's printing macros.")]
        #[derive(Debug)]
        #[must_use = "the lock is released at once if it is not kept"]
        pub struct $lock<'a> {
            _guard: ReentrantMutexGuard<'a, ()>,
        }

        impl $handle {
            /// Waits for sole use of the stream. The holder may lock it again.
            pub fn lock(&self) -> $lock<'static> {
                static LOCK: ReentrantMutex<()> = ReentrantMutex::new(());
                $lock { _guard: LOCK.lock() }
            }

            /// Whether the stream is a terminal.
            pub fn is_terminal(&self) -> bool {
                io::$function().is_terminal()
            }

            fn exclusively<T: Send>(&self, write: impl FnOnce(&mut io::$handle) -> T + Send) -> T {
                let _lock = self.lock();
                blocking(|| write(&mut io::$function()))
            }
        }

        impl From<$handle> for Stdio {
            fn from(_: $handle) -> Self {
                io::$function().into()
            }
        }

        write_through!($handle, $function);
        write_through!(&$handle, $function);
        write_through!($lock<'_>, $function);
        lends_descriptor!($handle, |_| stdio::$function());
        lends_descriptor!($lock<'_>, |_| stdio::$function());
    };
}

output_stream!("standard output", stdout, Stdout, StdoutLock);
output_stream!("standard error", stderr, Stderr, StderrLock);
