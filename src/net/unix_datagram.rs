//! Unix-domain datagram sockets.

use std::io;
use std::net::Shutdown;
use std::os::unix::net::{self, SocketAddr};
use std::path::Path;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::retry_on_intr;

use super::socket::{self, socket, transfer_methods};
use crate::blocking;
use crate::io::Polled;
use crate::io::macros::delegate;
use crate::io::wait::{Operation, would_block};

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

    /// Waits for a datagram. What does not fit in `buffer` is dropped.
    pub fn recv(&self, buffer: &mut [u8]) -> io::Result<usize> {
        self.receive(|socket| socket.recv(buffer), || Ok(0))
    }

    /// As [`recv`](Self::recv), with the sender's address.
    pub fn recv_from(&self, buffer: &mut [u8]) -> io::Result<(usize, SocketAddr)> {
        self.receive(|socket| socket.recv_from(buffer), || Ok((0, SocketAddr::from_pathname("")?)))
    }

    /// After a shutdown the kernel gives the `end` only to a call that would have blocked in it.
    fn receive<T>(
        &self,
        mut attempt: impl FnMut(&net::UnixDatagram) -> io::Result<T>,
        end: fn() -> io::Result<T>,
    ) -> io::Result<T> {
        self.0.perform(Operation::READ, |socket| {
            let first = attempt(socket);
            if !would_block(&first) || self.0.never_waits() || !is_shut_down(socket)? {
                return first;
            }
            // A datagram may have come just before the shutdown.
            let last = attempt(socket);
            if would_block(&last) { end() } else { last }
        })
    }

    transfer_methods!(SocketAddr);

    delegate! {
        via [get_ref];
        /// Closes one or both directions, and wakes whoever waits in them.
        fn shutdown(&self, how: Shutdown) -> io::Result<()>;
    }
}

fn is_shut_down(socket: &net::UnixDatagram) -> io::Result<bool> {
    let mut watched = [PollFd::new(socket, PollFlags::RDHUP)];
    retry_on_intr(|| poll(&mut watched, Some(&Timespec::default())))?;
    Ok(watched[0].revents().contains(PollFlags::RDHUP))
}
