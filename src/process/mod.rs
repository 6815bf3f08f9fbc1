//! Child processes, shaped like [`std::process`].
//!
//! Waiting for a child and using its pipes park the task, so a thousand children need no more
//! threads than one. No handler for `SIGCHLD` is installed.
//!
//! ```
//! use greenlane::process::Command;
//!
//! let output = greenlane::run(|| Command::new("echo").arg("hello").output())?;
//! assert!(output.status.success());
//! assert_eq!(output.stdout, b"hello\n");
//! # Ok::<(), std::io::Error>(())
//! ```

mod capture;
mod child;
mod command;

#[doc(no_inline)]
pub use std::process::{
    CommandArgs, CommandEnvs, ExitCode, ExitStatus, Output, Stdio, Termination, abort, exit, id,
};

pub use child::{Child, ChildStderr, ChildStdin, ChildStdout};
pub use command::Command;
