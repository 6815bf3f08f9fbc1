//! TCP listeners and streams.

use std::io::{self, ErrorKind, IoSliceMut, Read};
use std::iter::FusedIterator;
use std::net::{self, Shutdown, SocketAddr, ToSocketAddrs};
use std::time::Duration;

use rustix::net::{RecvFlags, recv};
use socket2::{Domain, SockAddr, SockRef};

use super::resolve::try_each;
use super::socket::{self, receive_methods, socket, stream, transfer_methods, ttl_methods};
use crate::io::Polled;
use crate::io::macros::delegate;
use crate::io::wait::{Operation, nonzero, would_block};

socket! {
    /// Accepts TCP connections, as [`std::net::TcpListener`] does. Any number of tasks may share one.
    TcpListener(net::TcpListener), SocketAddr
}

impl TcpListener {
    /// Listens on the first of the addresses that can be bound, with the system's largest backlog.
    pub fn bind<A: ToSocketAddrs>(address: A) -> io::Result<Self> {
        try_each(address, |address| {
            let socket = socket::open_stream(Domain::for_address(address))?;
            socket.set_reuse_address(true)?;
            socket.bind(&address.into())?;
            // The kernel lowers this to `net.core.somaxconn`.
            socket.listen(i32::MAX)?;
            Ok(Self(Polled::from_nonblocking(socket.into())))
        })
    }

    /// Waits for a connection, and returns it with the peer's address.
    ///
    /// At the descriptor limit it fails with `EMFILE`, after letting other tasks run. The
    /// connection stays queued for a later call.
    pub fn accept(&self) -> io::Result<(TcpStream, SocketAddr)> {
        let (socket, peer) = socket::accept(&self.0, |listener| {
            SockRef::from(listener).accept4(libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK)
        })?;
        let not_tcp =
            || io::Error::new(ErrorKind::InvalidInput, "the listener is not a TCP socket");
        let peer = peer.as_socket().ok_or_else(not_tcp)?;
        Ok((TcpStream(Polled::from_nonblocking(socket.into())), peer))
    }

    /// Calls [`accept`](Self::accept) without end.
    pub fn incoming(&self) -> Incoming<'_> {
        Incoming(self)
    }

    ttl_methods!();
}

/// The connections of a [`TcpListener`]. It never ends: once cancelled, every item is an error.
#[derive(Debug)]
#[must_use = "iterators do nothing unless consumed"]
pub struct Incoming<'a>(&'a TcpListener);

impl Iterator for Incoming<'_> {
    type Item = io::Result<TcpStream>;

    fn next(&mut self) -> Option<Self::Item> {
        Some(self.0.accept().map(|(stream, _)| stream))
    }
}

impl FusedIterator for Incoming<'_> {}

socket! {
    /// A TCP connection, as [`std::net::TcpStream`] is. `&TcpStream` reads and writes too, so two
    /// tasks can use both directions at once.
    TcpStream(net::TcpStream), SocketAddr
}

impl TcpStream {
    /// Connects to the first of the addresses that answers.
    pub fn connect<A: ToSocketAddrs>(address: A) -> io::Result<Self> {
        try_each(address, |address| Self::connect_within(address, None))
    }

    /// Connects to `address`, or fails with `TimedOut`. A timeout of zero is an error.
    pub fn connect_timeout(address: &SocketAddr, timeout: Duration) -> io::Result<Self> {
        Self::connect_within(*address, Some(nonzero(timeout)?))
    }

    fn connect_within(address: SocketAddr, timeout: Option<Duration>) -> io::Result<Self> {
        let socket = socket::open_stream(Domain::for_address(address))?;
        let stream = Polled::from_nonblocking(net::TcpStream::from(socket));
        let address = SockAddr::from(address);
        let outcome = stream.perform_within(Operation::CONNECT, timeout, |stream| {
            advance_handshake(&SockRef::from(stream), &address)
        });
        if would_block(&outcome) {
            return Err(io::Error::new(ErrorKind::TimedOut, "connection timed out"));
        }
        outcome.map(|()| Self(stream))
    }

    receive_methods! {
        /// Waits for data and copies it, leaving it to be read again.
        fn peek -> usize;
    }

    transfer_methods!(SocketAddr);
    ttl_methods!();

    delegate! {
        via [get_ref];
        /// Closes one or both directions, and wakes whoever waits in them.
        fn shutdown(&self, how: Shutdown) -> io::Result<()>;
        /// Chooses whether small writes go out at once (`TCP_NODELAY`).
        fn set_nodelay(&self, nodelay: bool) -> io::Result<()>;
        /// Whether small writes go out at once.
        fn nodelay(&self) -> io::Result<bool>;
    }
}

/// On Linux, repeating `connect` reports how the handshake stands.
fn advance_handshake(socket: &SockRef<'_>, address: &SockAddr) -> io::Result<()> {
    loop {
        let Err(error) = socket.connect(address) else { return Ok(()) };
        match error.raw_os_error() {
            // Over loopback it is done by now, and asking is cheaper than registering.
            Some(libc::EINPROGRESS) => {}
            Some(libc::EALREADY) => return Err(ErrorKind::WouldBlock.into()),
            _ => return Err(error),
        }
    }
}

impl Read for &TcpStream {
    // Returns that follow a system call are mispredicted, so this one is made inline, not by libc.
    #[inline]
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let capacity = buffer.len();
        self.0
            .read_draining(capacity, |stream| Ok(recv(stream, &mut *buffer, RecvFlags::empty())?.0))
    }

    fn read_vectored(&mut self, buffers: &mut [IoSliceMut<'_>]) -> io::Result<usize> {
        // One call fills no more buffers than this.
        let usable = buffers.iter().take(libc::UIO_MAXIOV as usize);
        let capacity = usable.map(|buffer| buffer.len()).sum();
        self.0.read_draining(capacity, |mut stream| stream.read_vectored(buffers))
    }
}

stream!(TcpStream);
