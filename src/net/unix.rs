//! Unix-domain listeners and streams. Whatever looks up a path goes through `blocking`.

use std::ffi::OsStr;
use std::io::{self, ErrorKind};
use std::net::Shutdown;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{self, SocketAddr};
use std::path::Path;

use socket2::{Domain, SockAddr};

use super::socket::{self, socket, stream, transfer_methods};
use crate::blocking;
use crate::io::Polled;
use crate::io::macros::{delegate, forward};
use crate::io::wait::{Operation, with_backoff};

socket! {
    /// Accepts local connections, as [`std::os::unix::net::UnixListener`] does.
    UnixListener(net::UnixListener), SocketAddr
}

impl UnixListener {
    /// Listens on a new socket file, with the system's largest backlog.
    pub fn bind<P: AsRef<Path>>(path: P) -> io::Result<Self> {
        Self::bind_addr(&SocketAddr::from_pathname(path)?)
    }

    /// Listens on a path or an abstract name.
    pub fn bind_addr(address: &SocketAddr) -> io::Result<Self> {
        Polled::new(blocking(|| net::UnixListener::bind_addr(address))?).map(Self)
    }

    /// Waits for a connection, and returns it with the peer's address.
    pub fn accept(&self) -> io::Result<(UnixStream, SocketAddr)> {
        let (stream, peer) = socket::accept(&self.0, net::UnixListener::accept)?;
        Ok((UnixStream(Polled::new(stream)?), peer))
    }

    /// Calls [`accept`](Self::accept) without end.
    pub fn incoming(&self) -> UnixIncoming<'_> {
        UnixIncoming(self)
    }
}

impl<'a> IntoIterator for &'a UnixListener {
    type Item = io::Result<UnixStream>;
    type IntoIter = UnixIncoming<'a>;

    fn into_iter(self) -> UnixIncoming<'a> {
        self.incoming()
    }
}

/// The connections of a [`UnixListener`]. It never ends: once cancelled, every item is an error.
#[derive(Debug)]
#[must_use = "iterators do nothing unless consumed"]
pub struct UnixIncoming<'a>(&'a UnixListener);

impl Iterator for UnixIncoming<'_> {
    type Item = io::Result<UnixStream>;

    fn next(&mut self) -> Option<Self::Item> {
        Some(self.0.accept().map(|(stream, _)| stream))
    }
}

socket! {
    /// A local connection, as [`std::os::unix::net::UnixStream`] is.
    UnixStream(net::UnixStream), SocketAddr
}

impl UnixStream {
    /// Connects to a socket file, waiting while its backlog is full.
    pub fn connect<P: AsRef<Path>>(path: P) -> io::Result<Self> {
        Self::connect_addr(&SocketAddr::from_pathname(path)?)
    }

    /// Connects to a path or an abstract name, waiting while its backlog is full.
    pub fn connect_addr(address: &SocketAddr) -> io::Result<Self> {
        let address = raw_address(address)?;
        let socket = socket::open_stream(Domain::UNIX)?;
        // Room in a listener's backlog raises no event on a socket that is not yet connected.
        with_backoff(Operation::CONNECT, None, || blocking(|| socket.connect(&address)))?;
        Ok(Self(Polled::from_nonblocking(socket.into())))
    }

    /// Opens two streams that are connected to each other.
    pub fn pair() -> io::Result<(Self, Self)> {
        let (one, other) = net::UnixStream::pair()?;
        Ok((Self(Polled::new(one)?), Self(Polled::new(other)?)))
    }

    transfer_methods!(SocketAddr);

    delegate! {
        via [get_ref];
        /// Closes one or both directions, and wakes whoever waits in them.
        fn shutdown(&self, how: Shutdown) -> io::Result<()>;
    }
}

forward!(impl Read for &UnixStream, |this| &this.0);
stream!(UnixStream);

fn raw_address(address: &SocketAddr) -> io::Result<SockAddr> {
    match (address.as_pathname(), address.as_abstract_name()) {
        (Some(path), _) => SockAddr::unix(path),
        (_, Some(name)) => SockAddr::unix(OsStr::from_bytes(&[b"\0", name].concat())),
        _ => Err(io::Error::new(ErrorKind::InvalidInput, "the socket address has no name")),
    }
}
