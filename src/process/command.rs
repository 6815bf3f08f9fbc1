//! Describing and starting a child.

use std::ffi::OsStr;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{self, CommandArgs, CommandEnvs, ExitStatus, Output, Stdio};
use std::{fmt, io};

use super::Child;
use crate::blocking;
use crate::io::macros::setters;

/// How to start a program, as [`std::process::Command`] says.
///
/// std seals [`CommandExt`], so its methods are inherent here.
pub struct Command {
    inner: process::Command,
    // The default of each stream depends on how the child is started, and std cannot be asked
    // which of them were set.
    has_stdin: bool,
    has_stdout: bool,
    has_stderr: bool,
}

impl Command {
    /// A command with no arguments, and this process's environment and directory.
    pub fn new<S: AsRef<OsStr>>(program: S) -> Self {
        let inner = process::Command::new(program);
        Self { inner, has_stdin: false, has_stdout: false, has_stderr: false }
    }

    setters! {
        /// Adds an argument.
        fn arg(argument: impl AsRef<OsStr>);
        /// Adds arguments.
        fn args(arguments: impl IntoIterator<Item = impl AsRef<OsStr>>);
        /// Sets an environment variable.
        fn env(key: impl AsRef<OsStr>, value: impl AsRef<OsStr>);
        /// Sets environment variables.
        fn envs(variables: impl IntoIterator<Item = (impl AsRef<OsStr>, impl AsRef<OsStr>)>);
        /// Keeps an environment variable from the child.
        fn env_remove(key: impl AsRef<OsStr>);
        /// Starts from an empty environment.
        fn env_clear();
        /// Sets the child's working directory.
        fn current_dir(directory: impl AsRef<Path>);
        /// Sets the name that the child sees as its own.
        fn arg0(name: impl AsRef<OsStr>);
        /// Sets the child's user.
        fn uid(id: u32);
        /// Sets the child's group.
        fn gid(id: u32);
        /// Puts the child in a process group; zero makes a new one.
        fn process_group(group: i32);
    }

    /// Sets the child's standard input.
    pub fn stdin<T: Into<Stdio>>(&mut self, stream: T) -> &mut Self {
        self.has_stdin = true;
        self.inner.stdin(stream);
        self
    }

    /// Sets the child's standard output.
    pub fn stdout<T: Into<Stdio>>(&mut self, stream: T) -> &mut Self {
        self.has_stdout = true;
        self.inner.stdout(stream);
        self
    }

    /// Sets the child's standard error.
    pub fn stderr<T: Into<Stdio>>(&mut self, stream: T) -> &mut Self {
        self.has_stderr = true;
        self.inner.stderr(stream);
        self
    }

    /// Runs `prepare` in the child, between `fork` and `exec`.
    ///
    /// # Safety
    ///
    /// As for [`CommandExt::pre_exec`]: it may make async-signal-safe calls only.
    pub unsafe fn pre_exec<F>(&mut self, prepare: F) -> &mut Self
    where
        F: FnMut() -> io::Result<()> + Send + Sync + 'static,
    {
        // SAFETY: the caller has made the same promise.
        unsafe { self.inner.pre_exec(prepare) };
        self
    }

    /// Starts the child. Streams that were not set are inherited.
    pub fn spawn(&mut self) -> io::Result<Child> {
        self.start(Stdio::inherit, Stdio::inherit)
    }

    /// Runs the child to its end. If that is cancelled, the child is killed.
    pub fn status(&mut self) -> io::Result<ExitStatus> {
        self.spawn()?.finish(Child::wait)
    }

    /// Runs the child to its end and collects what it wrote. If that is cancelled, it is killed.
    ///
    /// Unless they were set, its input is empty and both outputs are captured.
    pub fn output(&mut self) -> io::Result<Output> {
        self.start(Stdio::null, Stdio::piped)?.wait_with_output()
    }

    /// Replaces this process with the program, and so returns only an error.
    #[must_use]
    pub fn exec(&mut self) -> io::Error {
        self.set_defaults(Stdio::inherit, Stdio::inherit);
        blocking(|| self.inner.exec())
    }

    /// The program.
    #[must_use]
    pub fn get_program(&self) -> &OsStr {
        self.inner.get_program()
    }

    /// The arguments so far.
    pub fn get_args(&self) -> CommandArgs<'_> {
        self.inner.get_args()
    }

    /// The changes to the environment so far.
    pub fn get_envs(&self) -> CommandEnvs<'_> {
        self.inner.get_envs()
    }

    /// The child's working directory, if it was set.
    #[must_use]
    pub fn get_current_dir(&self) -> Option<&Path> {
        self.inner.get_current_dir()
    }

    fn start(&mut self, input: fn() -> Stdio, output: fn() -> Stdio) -> io::Result<Child> {
        self.set_defaults(input, output);
        blocking(|| self.inner.spawn()).map(Child::from)
    }

    fn set_defaults(&mut self, input: fn() -> Stdio, output: fn() -> Stdio) {
        if !self.has_stdin {
            self.inner.stdin(input());
        }
        if !self.has_stdout {
            self.inner.stdout(output());
        }
        if !self.has_stderr {
            self.inner.stderr(output());
        }
    }
}

impl fmt::Debug for Command {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.inner.fmt(formatter)
    }
}
