//! A connection with its buffers.

use std::io::{self, ErrorKind, Read, Write};
use std::ops::Range;

use crate::status::{Fault, Status};

/// The input buffer's size, and so the limit on a message's head. It is Node's default for that.
const CAPACITY: usize = 16 << 10;

/// A parsed value and the number of bytes that it took, or `None` if more must be read.
pub(crate) type Parsed<T> = Result<Option<(T, usize)>, Fault>;

pub(crate) struct Wire<S> {
    pub(crate) stream: S,
    /// What the next [`send`](Self::send) writes.
    pub(crate) output: Vec<u8>,
    input: Box<[u8]>,
    unread: Range<usize>,
}

impl<S: Read + Write> Wire<S> {
    pub(crate) fn new(stream: S) -> Self {
        Self { stream, output: Vec::new(), input: vec![0; CAPACITY].into(), unread: 0..0 }
    }

    pub(crate) fn has_input(&self) -> bool {
        !self.unread.is_empty()
    }

    /// Takes up to `limit` of the bytes that have been read.
    pub(crate) fn take(&mut self, limit: u64) -> &[u8] {
        let start = self.unread.start;
        self.unread.start += limit.min(self.unread.len() as u64) as usize;
        &self.input[start..self.unread.start]
    }

    /// Waits for more input. False at the end of the stream.
    pub(crate) fn fill(&mut self) -> io::Result<bool> {
        self.input.copy_within(self.unread.clone(), 0);
        self.unread = 0..self.unread.len();
        let count = self.stream.read(&mut self.input[self.unread.end..])?;
        self.unread.end += count;
        Ok(count > 0)
    }

    /// Reads until `parse` has enough, calling `before_waiting` ahead of each read.
    pub(crate) fn parse<T>(
        &mut self,
        mut before_waiting: impl FnMut() -> io::Result<()>,
        parse: impl Fn(&[u8]) -> Parsed<T>,
    ) -> Result<T, Fault> {
        loop {
            if self.has_input()
                && let Some((value, length)) = parse(&self.input[self.unread.clone()])?
            {
                self.unread.start += length;
                return Ok(value);
            }
            if self.unread.len() == CAPACITY {
                return Err(Status::HEAD_TOO_LARGE.into());
            }
            before_waiting()?;
            if !self.fill()? {
                return Err(Fault::Io(ErrorKind::UnexpectedEof.into()));
            }
        }
    }

    pub(crate) fn send(&mut self) -> io::Result<()> {
        self.stream.write_all(&self.output)?;
        self.output.clear();
        self.stream.flush()
    }
}
