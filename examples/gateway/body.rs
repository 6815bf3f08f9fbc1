//! Message bodies: taking their framing off, and putting it on.

use std::io::{self, ErrorKind, Read, Write};

use crate::headers::append;
use crate::status::{Fault, Status};
use crate::wire::{Parsed, Wire};

/// How the end of a body is marked.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Framing {
    Length(u64),
    Chunked,
    UntilClose,
}

/// Where a body's content goes.
pub(crate) trait Sink {
    fn accept(&mut self, content: &[u8]) -> Result<(), Status>;

    /// The source is about to wait, so nothing should be held back.
    fn pause(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Reads one body from `source` into `sink`.
pub(crate) fn copy(
    framing: Framing,
    source: &mut Wire<impl Read + Write>,
    sink: &mut impl Sink,
) -> Result<(), Fault> {
    let missing = match framing {
        Framing::Length(length) => copy_up_to(length, source, sink)?,
        Framing::UntilClose => copy_up_to(u64::MAX, source, sink).map(|_| 0)?,
        Framing::Chunked => {
            while let size @ 1.. = source.parse(|| sink.pause(), chunk_size)? {
                // If the chunk is cut short, so is the line ending that must follow.
                copy_up_to(size, source, sink)?;
                if !source.parse(|| sink.pause(), is_blank_line)? {
                    return Err(Status::BAD_REQUEST.into());
                }
            }
            while !source.parse(|| sink.pause(), is_blank_line)? {}
            0
        }
    };
    if missing == 0 { Ok(()) } else { Err(Fault::Io(ErrorKind::UnexpectedEof.into())) }
}

/// Returns how many bytes were still to come when the stream ended.
fn copy_up_to(
    mut length: u64,
    source: &mut Wire<impl Read + Write>,
    sink: &mut impl Sink,
) -> Result<u64, Fault> {
    while length > 0 {
        if !source.has_input() {
            sink.pause()?;
            if !source.fill()? {
                break;
            }
        }
        let content = source.take(length);
        length -= content.len() as u64;
        sink.accept(content)?;
    }
    Ok(length)
}

/// The first line with its ending. A bare line feed is refused, as parsers disagree about it.
fn line(input: &[u8]) -> Result<Option<&[u8]>, Status> {
    match input.iter().position(|&byte| byte == b'\n').map(|end| &input[..=end]) {
        Some(line) if !line.ends_with(b"\r\n") => Err(Status::BAD_REQUEST),
        line => Ok(line),
    }
}

fn is_blank_line(input: &[u8]) -> Parsed<bool> {
    Ok(line(input)?.map(|line| (line == b"\r\n", line.len())))
}

fn chunk_size(input: &[u8]) -> Parsed<u64> {
    let Some(line) = line(input)? else { return Ok(None) };
    match httparse::parse_chunk_size(line) {
        Ok(httparse::Status::Complete((length, size))) if line[0].is_ascii_hexdigit() => {
            Ok(Some((size, length)))
        }
        _ => Err(Status::BAD_REQUEST.into()),
    }
}

/// Keeps a body in memory.
pub(crate) struct Collector {
    pub(crate) content: Vec<u8>,
    pub(crate) limit: usize,
}

impl Sink for Collector {
    fn accept(&mut self, content: &[u8]) -> Result<(), Status> {
        if content.len() > self.limit - self.content.len() {
            return Err(Status::BODY_TOO_LARGE);
        }
        self.content.extend_from_slice(content);
        Ok(())
    }
}

/// Passes a body on as it arrives.
pub(crate) struct Relay<'a, S> {
    pub(crate) wire: &'a mut Wire<S>,
    pub(crate) framing: Framing,
}

impl<S> Relay<'_, S> {
    pub(crate) fn finish(self) {
        if self.framing == Framing::Chunked {
            self.wire.output.extend_from_slice(b"0\r\n\r\n");
        }
    }
}

impl<S: Read + Write> Sink for Relay<'_, S> {
    fn accept(&mut self, content: &[u8]) -> Result<(), Status> {
        if self.framing == Framing::Chunked {
            let size = format!("{:x}\r\n", content.len());
            append(&mut self.wire.output, [size.as_bytes(), content, b"\r\n"]);
        } else {
            self.wire.output.extend_from_slice(content);
        }
        Ok(())
    }

    fn pause(&mut self) -> io::Result<()> {
        self.wire.send()
    }
}
