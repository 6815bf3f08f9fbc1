//! Unix-domain datagram sockets.

use std::io;
use std::net::Shutdown;
use std::os::unix::net::{self, SocketAddr};
use std::path::Path;

use super::socket::{self, receive_methods, socket, transfer_methods};
use crate::blocking;
use crate::io::Polled;
use crate::io::macros::delegate;

socket! {
    /// A local datagram socket, as [`std::os::unix::net::UnixDatagram`] is.
    UnixDatagram(net::UnixDatagram), SocketAddr
}

impl UnixDatagram {
    /// Opens a socket on a new socket file.
    pub fn bind<P: AsRef<Path>>(path: P) -> io::Result<Self> {
        Self::bind_addr(&SocketAddr::from_pathname(path)?)
    }

    /// Opens a socket on a path or an abstract name.
    pub fn bind_addr(address: &SocketAddr) -> io::Result<Self> {
        Polled::new(blocking(|| net::UnixDatagram::bind_addr(address))?).map(Self)
    }

    /// Opens a socket that has no address.
    pub fn unbound() -> io::Result<Self> {
        Polled::new(net::UnixDatagram::unbound()?).map(Self)
    }

    /// Opens two sockets that are connected to each other.
    pub fn pair() -> io::Result<(Self, Self)> {
        let (one, other) = net::UnixDatagram::pair()?;
        Ok((Self(Polled::new(one)?), Self(Polled::new(other)?)))
    }

    /// Sets the peer to which `send` goes, and from which alone datagrams are received.
    pub fn connect<P: AsRef<Path>>(&self, path: P) -> io::Result<()> {
        self.connect_addr(&SocketAddr::from_pathname(path)?)
    }

    /// As [`connect`](Self::connect), to a path or an abstract name.
    pub fn connect_addr(&self, address: &SocketAddr) -> io::Result<()> {
        blocking(|| self.0.get_ref().connect_addr(address))
    }

    /// Sends one datagram to the connected peer, waiting while its queue is full.
    pub fn send(&self, buffer: &[u8]) -> io::Result<usize> {
        socket::send(&self.0, buffer)
    }

    /// Sends one datagram to a socket file, waiting while its queue is full.
    pub fn send_to<P: AsRef<Path>>(&self, buffer: &[u8], path: P) -> io::Result<usize> {
        self.send_to_addr(buffer, &SocketAddr::from_pathname(path)?)
    }

    /// As [`send_to`](Self::send_to), to a path or an abstract name.
    pub fn send_to_addr(&self, buffer: &[u8], address: &SocketAddr) -> io::Result<usize> {
        self.0.write_with_backoff(|socket| blocking(|| socket.send_to_addr(buffer, address)))
    }

    receive_methods! {
        /// Waits for a datagram. What does not fit in `buffer` is dropped.
        fn recv -> usize;
        /// As [`recv`](Self::recv), with the sender's address.
        fn recv_from -> (usize, SocketAddr);
    }

    transfer_methods!(SocketAddr);

    delegate! {
        via [get_ref];
        /// Closes one or both directions, and wakes whoever waits in them.
        fn shutdown(&self, how: Shutdown) -> io::Result<()>;
    }
}
