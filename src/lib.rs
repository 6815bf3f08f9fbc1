//! Goroutines for Rust: write plain blocking code, and give every request a task of its own.
//!
//! ```
//! use greenlane::net::{TcpListener, TcpStream};
//! use std::io::{self, Read, Write};
//!
//! let listener = TcpListener::bind("127.0.0.1:0")?;
//! let address = listener.local_addr()?;
//! greenlane::spawn(move || {
//!     for stream in listener.incoming().flatten() {
//!         greenlane::spawn(move || io::copy(&mut &stream, &mut &stream));
//!     }
//! });
//!
//! let (mut client, mut echo) = (TcpStream::connect(address)?, [0; 5]);
//! client.write_all(b"hello")?;
//! client.read_exact(&mut echo)?;
//! assert_eq!(&echo, b"hello");
//! # Ok::<(), io::Error>(())
//! ```
//!
//! A task that waits parks, and its worker thread runs another. Everything here also works from a plain
//! thread, where it blocks. A type with a twin in `std`, `crossbeam-channel` or `parking_lot` has that
//! twin's methods, so code moves over by changing an import.
//!
//! | For | See |
//! |---|---|
//! | Starting tasks | [`spawn`], [`run`], [`scope`], [`task`], [`Runtime`] |
//! | Talking between them | [`chan`], [`select!`], [`sync`], [`ScopedValue`], [`task_local!`] |
//! | Stopping and limiting them | [`cancel`], [`pool`], [`time`] |
//! | I/O | [`net`], [`io`], [`fs`], [`process`], [`signal`] |
//! | Code that blocks, or is async | [`blocking`], [`block_on`] |
//! | Stacks and memory | [`stack`], [`Continuation`], [`Alloc`] |
//! | Seeing what goes on | [`diagnostics`], [`testing`] |
//!
//! # Limits
//!
//! A task keeps one thread identity, its *lane*, wherever it runs. The first 256 live tasks have one
//! each. Later ones share, and then interleave at parks as coroutines on one thread do: a `std` lock or
//! a `scoped-tls` scope that is held across a park can deadlock or dangle. Kernel state such as the
//! signal mask belongs to the worker, not the task. `docs/safety.md` has the full list.

pub mod diagnostics;
mod driver;
pub mod fs;
mod future;
pub mod io;
mod local;
pub mod net;
pub mod pool;
pub mod process;
pub mod runtime;
mod scope;
pub mod signal;
pub mod task;
pub mod testing;

pub use greenlane_alloc::Alloc;
/// ```
/// let directory = greenlane::run(|| greenlane::blocking(std::env::current_dir));
/// assert!(directory.is_ok());
/// ```
///
/// The closure runs under another thread's identity, so nothing tied to a thread may cross over:
///
/// ```compile_fail,E0277
/// greenlane::blocking(|| std::rc::Rc::new(1));
/// ```
///
#[doc(inline)]
pub use greenlane_sched::blocking;
pub use greenlane_sched::{Pinning, yield_now};
pub use greenlane_stack::Continuation;
pub use greenlane_sync::{cancel, chan, select, select_biased, sync, time};

pub use crate::future::block_on;
pub use crate::local::{AccessError, LocalKey, ScopedValue};
pub use crate::runtime::{Handle, Runtime, run};
pub use crate::scope::{Scope, ScopedJoinHandle, TryScope, scope, try_scope, try_scope_with_limit};
pub use crate::task::{JoinHandle, sleep, spawn};

/// One-shot coroutines, for tasks and plain threads alike.
///
/// A [`Continuation`] runs a closure on a stack of its own. The closure can suspend itself at any depth,
/// and values pass both ways. No scheduler is involved: it runs only inside `resume`.
///
/// ```
/// use greenlane::continuation::{Continuation, Step};
///
/// let mut doubler = Continuation::new(|suspender, first: u32| suspender.suspend(first * 2));
/// assert_eq!(doubler.resume(3), Step::Suspended(6));
/// assert_eq!(doubler.resume(4), Step::Finished(Some(4)));
/// ```
pub mod continuation {
    pub use greenlane_stack::StackError;
    pub use greenlane_stack::continuation::{Continuation, Step, Suspender};
}

/// Recursion deeper than any one stack.
///
/// ```
/// fn depth(n: u32) -> u32 {
///     match greenlane::stack::remaining() {
///         _ if n == 0 => 0,
///         left if left < 32 << 10 => greenlane::stack::grow(1 << 20, || depth(n - 1)) + 1,
///         _ => depth(n - 1) + 1,
///     }
/// }
/// assert_eq!(greenlane::spawn(|| depth(100_000)).join().unwrap(), 100_000);
/// ```
pub mod stack {
    pub use greenlane_stack::{grow, remaining};
}

#[cfg(feature = "global-allocator")]
#[global_allocator]
static ALLOCATOR: Alloc = Alloc;

/// The examples in the manual are tests too.
#[cfg(doctest)]
mod manual {
    macro_rules! pages {
        ($($page:ident: $path:literal,)*) => { $(#[doc = include_str!($path)] mod $page {})* };
    }
    pages! {
        readme: "../README.md",
        diagnostics: "../docs/diagnostics.md",
        embedding: "../docs/embedding.md",
        idioms: "../docs/idioms.md",
        io: "../docs/io.md",
        stacks: "../docs/stacks.md",
    }
}
