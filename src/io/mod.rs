//! Pipes, the standard streams, and [`Polled`], which makes any descriptor wait by parking.
//!
//! Everything here implements the traits of [`std::io`], so `BufReader`, `copy` and their kin work
//! unchanged.
//!
//! ```
//! use std::io::{Read, Write};
//!
//! let (mut reader, mut writer) = greenlane::io::pipe()?;
//! let sender = greenlane::spawn(move || writer.write_all(b"hello"));
//!
//! let mut text = String::new();
//! reader.read_to_string(&mut text)?;
//! assert_eq!(text, "hello");
//! sender.join().unwrap()?;
//! # Ok::<(), std::io::Error>(())
//! ```

pub(crate) mod macros;
mod pipe;
mod polled;
mod settings;
mod stdin;
mod stdout;
pub(crate) mod wait;

pub use pipe::{PipeReader, PipeWriter, pipe};
pub use polled::Polled;
pub use stdin::{Stdin, StdinLock, stdin};
pub use stdout::{Stderr, StderrLock, Stdout, StdoutLock, stderr, stdout};
