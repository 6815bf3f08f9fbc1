//! RESP2 as a server needs it: commands in, replies out.
//!
//! The `redis-protocol` crate suits clients. Its decoder recurses as deep as the peer nests arrays,
//! has no limit on lengths, and does not know inline commands.

use std::io::{self, BufRead, ErrorKind, Read};
use std::str::FromStr;
use std::sync::Arc;

/// Redis's limit on an inline command.
const MAX_LINE_BYTES: u64 = 64 << 10;
/// With the next, bounds what one connection can make the server hold for a command.
const MAX_ARGUMENTS: usize = 64 << 10;
pub(crate) const MAX_COMMAND_BYTES: usize = 16 << 20;

/// A key, value or message. It is shared, so that none is copied while the store is locked.
pub(crate) type Bytes = Arc<[u8]>;

/// Reads a command's name and arguments into `words`, which a blank line leaves empty.
///
/// # Errors
/// `InvalidData` says how the client broke the protocol, and `UnexpectedEof` that it has finished.
pub(crate) fn read_command(
    input: &mut impl BufRead,
    scratch: &mut Vec<u8>,
    words: &mut Vec<Bytes>,
) -> io::Result<()> {
    words.clear();
    let line = read_line(input, scratch)?;
    let Some(count) = line.strip_prefix(b"*") else {
        let inline = line.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
        words.extend(inline.map(Bytes::from));
        return Ok(());
    };
    let count = number(count).filter(|&count| count <= MAX_ARGUMENTS);
    let mut allowance = MAX_COMMAND_BYTES;
    for _ in 0..count.ok_or_else(|| invalid("invalid multibulk length"))? {
        let length = read_line(input, scratch)?.strip_prefix(b"$");
        let length = number(length.ok_or_else(|| invalid("expected '$'"))?);
        let length = length.filter(|&length| length <= allowance);
        let length = length.ok_or_else(|| invalid("invalid bulk length"))?;
        allowance -= length;
        words.push(read_bulk(input, length)?);
    }
    Ok(())
}

fn read_line<'a>(input: &mut impl BufRead, line: &'a mut Vec<u8>) -> io::Result<&'a [u8]> {
    line.clear();
    let length = input.take(MAX_LINE_BYTES).read_until(b'\n', line)?;
    match line.strip_suffix(b"\n") {
        Some(line) => Ok(line.strip_suffix(b"\r").unwrap_or(line)),
        None if length as u64 == MAX_LINE_BYTES => Err(invalid("too long a line")),
        None => Err(ErrorKind::UnexpectedEof.into()),
    }
}

fn read_bulk(input: &mut impl BufRead, length: usize) -> io::Result<Bytes> {
    let bulk = if let Some(buffered) = input.fill_buf()?.get(..length) {
        let bulk = Bytes::from(buffered);
        input.consume(length);
        bulk
    } else {
        // Memory is taken as the bytes arrive, not on the client's word.
        let mut bulk = Vec::new();
        input.take(length as u64).read_to_end(&mut bulk)?;
        bulk.into()
    };
    let mut ending = [0; 2];
    input.read_exact(&mut ending)?;
    if ending == *b"\r\n" { Ok(bulk) } else { Err(invalid("a bulk string overran its length")) }
}

fn invalid(problem: &str) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, problem)
}

pub(crate) fn number<T: FromStr>(text: &[u8]) -> Option<T> {
    str::from_utf8(text).ok()?.parse().ok()
}

pub(crate) enum Reply {
    Status(&'static str),
    /// One line, which starts with the kind of error.
    Error(String),
    Integer(i64),
    Bulk(Option<Bytes>),
    Array(Option<Vec<Reply>>),
}

impl Reply {
    pub(crate) fn bulk(bytes: impl Into<Bytes>) -> Self {
        Self::Bulk(Some(bytes.into()))
    }

    pub(crate) fn count(count: usize) -> Self {
        Self::Integer(count as i64)
    }

    pub(crate) fn array(items: impl Into<Vec<Self>>) -> Self {
        Self::Array(Some(items.into()))
    }

    pub(crate) fn encode(&self, output: &mut Vec<u8>) {
        let mut line = |prefix: &str, text: &[u8]| {
            [prefix.as_bytes(), text, b"\r\n"]
                .iter()
                .for_each(|part| output.extend_from_slice(part));
        };
        let mut digits = itoa::Buffer::new();
        match self {
            Self::Status(text) => line("+", text.as_bytes()),
            Self::Error(text) => line("-", text.as_bytes()),
            Self::Integer(value) => line(":", digits.format(*value).as_bytes()),
            Self::Bulk(None) => line("$", b"-1"),
            Self::Bulk(Some(bytes)) => {
                line("$", digits.format(bytes.len()).as_bytes());
                line("", bytes);
            }
            Self::Array(None) => line("*", b"-1"),
            Self::Array(Some(items)) => {
                line("*", digits.format(items.len()).as_bytes());
                items.iter().for_each(|item| item.encode(output));
            }
        }
    }
}
