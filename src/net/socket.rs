//! What all sockets have in common.

use std::io::{self, IoSlice};
use std::os::fd::AsFd;
use std::time::Duration;

use rustix::net::SendFlags;
use socket2::{Domain, SockRef, Socket, Type};

use crate::io::Polled;
use crate::io::wait::{Operation, would_block};

/// Opens a stream socket that is non-blocking from the start.
pub(super) fn open_stream(domain: Domain) -> io::Result<Socket> {
    Socket::new(domain, Type::STREAM.nonblocking(), None)
}

/// Wraps a socket from elsewhere. The kernel ignores the timeouts of a non-blocking socket, so
/// they move into the wrapper.
pub(super) fn import<F: AsFd>(socket: F) -> Polled<F> {
    let polled = Polled::adopt(socket);
    let socket = SockRef::from(&polled);
    // These fail only on what is no socket, and its first operation reports that.
    if let Ok(timeout @ Some(_)) = socket.read_timeout() {
        let _ = polled.set_read_timeout(timeout);
    }
    if let Ok(timeout @ Some(_)) = socket.write_timeout() {
        let _ = polled.set_write_timeout(timeout);
    }
    polled
}

/// The reverse of [`import`].
pub(super) fn export<F: AsFd>(polled: Polled<F>) -> F {
    let socket = SockRef::from(&polled);
    // The kernel counts in microseconds, and would take less than one for no timeout.
    let representable = |timeout: Duration| timeout.max(Duration::from_micros(1));
    let _ = socket.set_read_timeout(polled.read_timeout().map(representable));
    let _ = socket.set_write_timeout(polled.write_timeout().map(representable));
    polled.into_inner()
}

/// Waits for a connection and takes it with `attempt`.
pub(super) fn accept<F: AsFd, T>(
    listener: &Polled<F>,
    attempt: impl FnMut(&F) -> io::Result<T>,
) -> io::Result<T> {
    let result = listener.perform(Operation::ACCEPT, attempt);
    if result.is_err() && !would_block(&result) {
        // At the descriptor limit every call fails at once, and only other tasks can end that.
        greenlane_sched::yield_now();
    }
    result
}

#[inline]
pub(super) fn send<F: AsFd>(stream: &Polled<F>, buffer: &[u8]) -> io::Result<usize> {
    stream.perform(Operation::WRITE, |socket| {
        Ok(rustix::net::send(socket, buffer, SendFlags::NOSIGNAL)?)
    })
}

pub(super) fn send_vectored<F: AsFd>(
    stream: &Polled<F>,
    buffers: &[IoSlice<'_>],
) -> io::Result<usize> {
    let buffers = &buffers[..buffers.len().min(libc::UIO_MAXIOV as usize)];
    stream.perform(Operation::WRITE, |socket| {
        SockRef::from(socket).send_vectored_with_flags(buffers, libc::MSG_NOSIGNAL)
    })
}

/// Declares a socket type with the conversions and methods that every kind has.
macro_rules! socket {
    ($(#[$attribute:meta])* $type:ident($twin:ty), $address:ty) => {
        $(#[$attribute])*
        pub struct $type($crate::io::Polled<$twin>);

        static_assertions::assert_impl_all!($type: Send, Sync, std::panic::RefUnwindSafe);
        $crate::io::macros::owns_descriptor!($type, $twin, |this| this.0.get_ref());

        impl $type {
            /// Opens another handle to the same socket. Timeouts and options are shared.
            pub fn try_clone(&self) -> std::io::Result<Self> {
                self.0.clone_with(<$twin>::try_clone).map(Self)
            }

            $crate::io::macros::delegate! {
                via [];
                /// Chooses whether operations fail with `WouldBlock` at once rather than wait.
                fn set_nonblocking(&self, nonblocking: bool) -> std::io::Result<()>;
            }

            $crate::io::macros::delegate! {
                via [get_ref];
                /// The address to which this socket is bound.
                fn local_addr(&self) -> std::io::Result<$address>;
                /// Takes the socket's pending error (`SO_ERROR`).
                fn take_error(&self) -> std::io::Result<Option<std::io::Error>>;
            }
        }

        /// Keeps the socket's timeouts. Its operations wait, whatever its mode was.
        impl From<$twin> for $type {
            fn from(socket: $twin) -> Self {
                Self($crate::net::socket::import(socket))
            }
        }

        /// For options that must be set before `bind` or `connect`.
        impl From<socket2::Socket> for $type {
            fn from(socket: socket2::Socket) -> Self {
                <$twin>::from(socket).into()
            }
        }

        /// Keeps the socket's timeouts, and its mode as `set_nonblocking` left it.
        impl From<$type> for $twin {
            fn from(socket: $type) -> Self {
                $crate::net::socket::export(socket.0)
            }
        }
    };
}

/// Declares the methods of a socket that carries data.
macro_rules! transfer_methods {
    ($address:ty) => {
        /// The limit on one read's wait.
        pub fn read_timeout(&self) -> std::io::Result<Option<std::time::Duration>> {
            Ok(self.0.read_timeout())
        }

        /// The limit on one write's wait.
        pub fn write_timeout(&self) -> std::io::Result<Option<std::time::Duration>> {
            Ok(self.0.write_timeout())
        }

        $crate::io::macros::delegate! {
            via [];
            /// Limits how long one read waits before it fails with `WouldBlock`. Zero is an error.
            fn set_read_timeout(&self, timeout: Option<std::time::Duration>) -> std::io::Result<()>;
            /// Limits how long one write waits before it fails with `WouldBlock`. Zero is an error.
            fn set_write_timeout(&self, timeout: Option<std::time::Duration>) -> std::io::Result<()>;
        }

        $crate::io::macros::delegate! {
            via [get_ref];
            /// The address to which this socket is connected.
            fn peer_addr(&self) -> std::io::Result<$address>;
        }
    };
}

/// Declares the methods of a socket that speaks IP.
macro_rules! ttl_methods {
    () => {
        $crate::io::macros::delegate! {
            via [get_ref];
            /// Sets the time to live of outgoing packets (`IP_TTL`).
            fn set_ttl(&self, ttl: u32) -> std::io::Result<()>;
            /// The time to live of outgoing packets.
            fn ttl(&self) -> std::io::Result<u32>;
        }
    };
}

/// Declares methods that fill a buffer through their namesakes in std, once there is input.
macro_rules! receive_methods {
    ($($(#[$attribute:meta])* fn $name:ident -> $result:ty;)*) => {$(
        $(#[$attribute])*
        pub fn $name(&self, buffer: &mut [u8]) -> std::io::Result<$result> {
            self.0.perform($crate::io::wait::Operation::READ, |socket| socket.$name(buffer))
        }
    )*};
}

/// Implements `Write`, never raising `SIGPIPE`, and `Read` by way of that of `&$type`.
macro_rules! stream {
    ($type:ident) => {
        impl std::io::Write for &$type {
            #[inline]
            fn write(&mut self, buffer: &[u8]) -> std::io::Result<usize> {
                $crate::net::socket::send(&self.0, buffer)
            }

            fn write_vectored(&mut self, buffers: &[std::io::IoSlice<'_>]) -> std::io::Result<usize> {
                $crate::net::socket::send_vectored(&self.0, buffers)
            }

            fn flush(&mut self) -> std::io::Result<()> {
                Ok(())
            }
        }

        $crate::io::macros::forward!(impl Read for $type, |this| &*this);
        $crate::io::macros::forward!(impl Write for $type, |this| &*this);
    };
}

pub(super) use {receive_methods, socket, stream, transfer_methods, ttl_methods};
