//! The bounded pool of connections to the backend.

use std::io::{self, ErrorKind, Write};
use std::net::SocketAddr;

use greenlane::cancel;
use greenlane::net::TcpStream;
use greenlane::sync::{Mutex, Permit, Semaphore};

use crate::request::Request;
use crate::response::Response;
use crate::status::Fault;
use crate::wire::Wire;

pub(crate) struct Backend {
    address: SocketAddr,
    /// A connection is made only by the holder of a permit who finds none idle, which bounds them all.
    permits: Semaphore,
    /// The most recently used is last, and least likely to have been closed.
    idle: Mutex<Vec<Wire<TcpStream>>>,
}

/// A connection that is in use. Dropping it closes it.
pub(crate) struct Lease<'a> {
    pub(crate) wire: Wire<TcpStream>,
    _permit: Permit<'a>,
}

impl Backend {
    pub(crate) fn new(address: SocketAddr, connections: usize) -> Self {
        Self { address, permits: Semaphore::new(connections), idle: Mutex::default() }
    }

    /// Waits for a connection, sends `request` and reads the head of the final response.
    pub(crate) fn ask(&self, request: &Request) -> Result<(Response, Lease<'_>), Fault> {
        let permit = self.permits.acquire().map_err(io::Error::from)?;
        let mut wire = self.deliver(request)?;
        loop {
            let response = wire.parse(|| Ok(()), |input| Response::parse(input, request.manner))?;
            if response.code >= 200 {
                return Ok((response, Lease { wire, _permit: permit }));
            }
        }
    }

    /// Takes back a connection whose response has been read to its end.
    pub(crate) fn reuse(&self, lease: Lease<'_>) {
        // Anything beyond that end would pass for the response to somebody else's request.
        if !lease.wire.has_input() {
            self.idle.lock().push(lease.wire);
        }
    }

    pub(crate) fn idle_connections(&self) -> usize {
        self.idle.lock().len()
    }

    /// Returns a connection on which the answer to `request` has begun.
    fn deliver(&self, request: &Request) -> io::Result<Wire<TcpStream>> {
        if let Some(wire) = self.take_idle()? {
            match send(wire, request) {
                // The backend may have closed it just as the request went out, or may have acted.
                Err(_) if request.is_idempotent && !cancel::is_cancelled() => {}
                outcome => return outcome,
            }
        }
        let stream = TcpStream::connect(self.address)?;
        stream.set_nodelay(true)?;
        send(Wire::new(stream), request)
    }

    /// Finds an idle connection on which the backend has neither hung up nor said anything.
    fn take_idle(&self) -> io::Result<Option<Wire<TcpStream>>> {
        loop {
            let Some(wire) = self.idle.lock().pop() else { return Ok(None) };
            wire.stream.set_nonblocking(true)?;
            if wire.stream.peek(&mut [0]).is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
            {
                wire.stream.set_nonblocking(false)?;
                return Ok(Some(wire));
            }
        }
    }
}

fn send(mut wire: Wire<TcpStream>, request: &Request) -> io::Result<Wire<TcpStream>> {
    // A backend may refuse a request and hang up before it has all of it. The refusal still counts.
    let sent = wire.stream.write_all(&request.message);
    if wire.fill()? { Ok(wire) } else { sent.and(Err(ErrorKind::UnexpectedEof.into())) }
}
