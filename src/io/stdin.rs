//! Standard input. Other processes share its mode, so it stays blocking: a read waits until there
//! is input, and only then makes the call.

use std::io::{self, BufRead, BufReader, IsTerminal, Lines, Read};
use std::sync::LazyLock;

use greenlane_sched::blocking;
use greenlane_sync::sync::{Mutex, MutexGuard};
use rustix::stdio;

use super::Polled;
use super::macros::{forward, lends_descriptor};
use super::wait::Operation;

static INPUT: LazyLock<Mutex<BufReader<Unbuffered>>> =
    LazyLock::new(|| Mutex::new(BufReader::new(Unbuffered)));

#[derive(Debug)]
struct Unbuffered;

impl Read for Unbuffered {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        // Wrapped anew each time, since the program may have redirected it. The call itself can
        // still sleep: on a file, or if another process took the input first.
        Polled::from_blocking(stdio::stdin()).perform(Operation::READ, |input| {
            Ok(blocking(|| rustix::io::read(input, &mut *buffer))?)
        })
    }
}

/// A handle to the process's standard input, be it a terminal, a pipe or a file.
///
/// Its buffer is not that of [`std::io::stdin`], so a program should read through one of the two.
pub fn stdin() -> Stdin {
    Stdin(())
}

/// The handle that [`stdin`] returns. Each call takes the lock.
#[derive(Debug)]
pub struct Stdin(());

/// Sole use of standard input and its buffer.
#[derive(Debug)]
#[must_use = "the lock is released at once if it is not kept"]
pub struct StdinLock<'a>(MutexGuard<'a, BufReader<Unbuffered>>);

impl Stdin {
    /// Waits for sole use of standard input.
    pub fn lock(&self) -> StdinLock<'static> {
        StdinLock(INPUT.lock())
    }

    /// Appends one line, with its line feed, to `line`.
    pub fn read_line(&self, line: &mut String) -> io::Result<usize> {
        self.lock().read_line(line)
    }

    /// Takes the lock and iterates over lines.
    pub fn lines(self) -> Lines<StdinLock<'static>> {
        self.lock().lines()
    }

    /// Whether standard input is a terminal.
    pub fn is_terminal(&self) -> bool {
        io::stdin().is_terminal()
    }
}

impl Read for &Stdin {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.lock().read(buffer)
    }

    fn read_exact(&mut self, buffer: &mut [u8]) -> io::Result<()> {
        self.lock().read_exact(buffer)
    }
}

impl Read for Stdin {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        (&*self).read(buffer)
    }

    fn read_exact(&mut self, buffer: &mut [u8]) -> io::Result<()> {
        (&*self).read_exact(buffer)
    }
}

impl BufRead for StdinLock<'_> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        self.0.fill_buf()
    }

    fn consume(&mut self, amount: usize) {
        self.0.consume(amount);
    }
}

forward!(impl Read for StdinLock<'_>, |this| *this.0);
lends_descriptor!(Stdin, |_| stdio::stdin());
lends_descriptor!(StdinLock<'_>, |_| stdio::stdin());
