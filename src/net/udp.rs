//! UDP sockets.

use std::io;
use std::net::{self, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs};

use super::resolve::{no_address, resolve, try_each};
use super::socket::{receive_methods, socket, transfer_methods, ttl_methods};
use crate::io::Polled;
use crate::io::macros::delegate;
use crate::io::wait::Operation;

socket! {
    /// A UDP socket, as [`std::net::UdpSocket`] is. Each datagram reaches one of the tasks that share it.
    UdpSocket(net::UdpSocket), SocketAddr
}

impl UdpSocket {
    /// Opens a socket on the first of the addresses that can be bound.
    pub fn bind<A: ToSocketAddrs>(address: A) -> io::Result<Self> {
        Polled::new(try_each(address, net::UdpSocket::bind)?).map(Self)
    }

    /// Sets the peer to which `send` goes, and from which alone datagrams are received.
    pub fn connect<A: ToSocketAddrs>(&self, address: A) -> io::Result<()> {
        try_each(address, |address| self.0.get_ref().connect(address))
    }

    /// Sends one datagram to the connected peer.
    pub fn send(&self, buffer: &[u8]) -> io::Result<usize> {
        self.0.perform(Operation::WRITE, |socket| socket.send(buffer))
    }

    /// Sends one datagram to the first of the addresses.
    pub fn send_to<A: ToSocketAddrs>(&self, buffer: &[u8], address: A) -> io::Result<usize> {
        let address = resolve(address)?.next().ok_or_else(no_address)?;
        self.0.perform(Operation::WRITE, |socket| socket.send_to(buffer, address))
    }

    receive_methods! {
        /// Waits for a datagram. What does not fit in `buffer` is dropped.
        fn recv -> usize;
        /// As [`recv`](Self::recv), with the sender's address.
        fn recv_from -> (usize, SocketAddr);
        /// Waits for a datagram and copies it, leaving it to be received again.
        fn peek -> usize;
        /// As [`peek`](Self::peek), with the sender's address.
        fn peek_from -> (usize, SocketAddr);
    }

    transfer_methods!(SocketAddr);
    ttl_methods!();

    delegate! {
        via [get_ref];
        /// Allows or forbids sending to broadcast addresses (`SO_BROADCAST`).
        fn set_broadcast(&self, broadcast: bool) -> io::Result<()>;
        /// Whether sending to broadcast addresses is allowed.
        fn broadcast(&self) -> io::Result<bool>;
        /// Chooses whether this host receives its own IPv4 multicast (`IP_MULTICAST_LOOP`).
        fn set_multicast_loop_v4(&self, enabled: bool) -> io::Result<()>;
        /// Whether this host receives its own IPv4 multicast.
        fn multicast_loop_v4(&self) -> io::Result<bool>;
        /// Chooses whether this host receives its own IPv6 multicast (`IPV6_MULTICAST_LOOP`).
        fn set_multicast_loop_v6(&self, enabled: bool) -> io::Result<()>;
        /// Whether this host receives its own IPv6 multicast.
        fn multicast_loop_v6(&self) -> io::Result<bool>;
        /// Sets the time to live of outgoing IPv4 multicast (`IP_MULTICAST_TTL`).
        fn set_multicast_ttl_v4(&self, ttl: u32) -> io::Result<()>;
        /// The time to live of outgoing IPv4 multicast.
        fn multicast_ttl_v4(&self) -> io::Result<u32>;
        /// Joins an IPv4 group on the interface that has the given address.
        fn join_multicast_v4(&self, group: &Ipv4Addr, interface: &Ipv4Addr) -> io::Result<()>;
        /// Leaves an IPv4 group.
        fn leave_multicast_v4(&self, group: &Ipv4Addr, interface: &Ipv4Addr) -> io::Result<()>;
        /// Joins an IPv6 group on the interface that has the given index.
        fn join_multicast_v6(&self, group: &Ipv6Addr, interface: u32) -> io::Result<()>;
        /// Leaves an IPv6 group.
        fn leave_multicast_v6(&self, group: &Ipv6Addr, interface: u32) -> io::Result<()>;
    }
}
