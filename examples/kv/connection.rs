//! A client's socket. Replies gather until it is read again, so a pipeline is answered in one write.

use std::collections::VecDeque;
use std::io::{self, Read, Write};
use std::sync::Arc;
use std::time::Duration;

use greenlane::net::TcpStream;

use crate::common::server::finish_within;
use crate::protocol::{MAX_COMMAND_BYTES, Reply};

/// Replies go out once this much has gathered: the most that TCP sends as one piece.
pub(crate) const BATCH_BYTES: usize = 64 << 10;
/// How long a client may take over one batch. It also bounds a drain.
const WRITE_TIMEOUT: Duration = Duration::from_secs(30);

pub(crate) struct Connection {
    pub(crate) stream: Arc<TcpStream>,
    output: Vec<u8>,
    /// Input that came while the client was blocked.
    early: VecDeque<u8>,
}

impl Connection {
    pub(crate) fn new(stream: TcpStream) -> Self {
        Self { stream: Arc::new(stream), output: Vec::new(), early: VecDeque::new() }
    }

    pub(crate) fn reply(&mut self, reply: &Reply) -> io::Result<()> {
        reply.encode(&mut self.output);
        if self.output.len() < BATCH_BYTES { Ok(()) } else { self.flush() }
    }

    pub(crate) fn flush(&mut self) -> io::Result<()> {
        send(&self.stream, &mut self.output)
    }

    /// Waits until the client hangs up or has sent too much, and keeps its input for later reads.
    pub(crate) fn await_departure(&mut self) -> io::Result<()> {
        let room = MAX_COMMAND_BYTES - self.early.len();
        io::copy(&mut self.stream.as_ref().take(room as u64), &mut self.early).map(drop)
    }
}

impl Read for Connection {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if !self.early.is_empty() {
            return self.early.read(buffer);
        }
        self.flush()?;
        self.stream.as_ref().read(buffer)
    }
}

/// Writes `batch` and empties it, even on failure, when some of it may have gone.
pub(crate) fn send(mut stream: &TcpStream, batch: &mut Vec<u8>) -> io::Result<()> {
    if batch.is_empty() {
        return Ok(());
    }
    let outcome = finish_within(WRITE_TIMEOUT, || stream.write_all(batch));
    batch.clear();
    batch.shrink_to(2 * BATCH_BYTES);
    outcome
}
