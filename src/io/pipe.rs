//! Anonymous pipes.

use std::io;

use super::macros::pipe_end;

/// Opens a pipe, as [`std::io::pipe`] does. An end that is given to a child process blocks there.
pub fn pipe() -> io::Result<(PipeReader, PipeWriter)> {
    let (reader, writer) = io::pipe()?;
    Ok((reader.into(), writer.into()))
}

pipe_end! {
    /// The end of a [`pipe`] that is read. It reaches its end once every writer is closed.
    PipeReader(io::PipeReader): Read
}

pipe_end! {
    /// The end of a [`pipe`] that is written. It fails with `BrokenPipe` once every reader is closed.
    PipeWriter(io::PipeWriter): Write
}

impl PipeReader {
    /// Opens another handle to the same end.
    pub fn try_clone(&self) -> io::Result<Self> {
        self.0.clone_with(io::PipeReader::try_clone).map(Self)
    }
}

impl PipeWriter {
    /// Opens another handle to the same end.
    pub fn try_clone(&self) -> io::Result<Self> {
        self.0.clone_with(io::PipeWriter::try_clone).map(Self)
    }
}
