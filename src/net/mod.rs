//! TCP, UDP and Unix sockets, shaped like those of [`std::net`] and [`std::os::unix::net`].
//!
//! A call that has to wait parks the task, or blocks the plain thread. It ends early if the caller
//! is [cancelled](crate::cancel), or with `WouldBlock` once the socket's timeout has passed.
//!
//! ```
//! use greenlane::net::{TcpListener, TcpStream};
//! use std::io::{self, Read, Write};
//!
//! let listener = TcpListener::bind("127.0.0.1:0")?;
//! let address = listener.local_addr()?;
//! greenlane::spawn(move || {
//!     for stream in listener.incoming().flatten() {
//!         greenlane::spawn(move || io::copy(&mut &stream, &mut &stream));
//!     }
//! });
//!
//! let mut stream = TcpStream::connect(address)?;
//! stream.write_all(b"echo")?;
//! let mut reply = [0; 4];
//! stream.read_exact(&mut reply)?;
//! assert_eq!(&reply, b"echo");
//! # Ok::<(), io::Error>(())
//! ```

mod resolve;
mod socket;
mod tcp;
mod udp;
mod unix;
mod unix_datagram;

#[doc(no_inline)]
pub use std::net::{
    AddrParseError, IpAddr, Ipv4Addr, Ipv6Addr, Shutdown, SocketAddr, SocketAddrV4, SocketAddrV6,
    ToSocketAddrs,
};

pub use resolve::resolve;
pub use tcp::{Incoming, TcpListener, TcpStream};
pub use udp::UdpSocket;
pub use unix::{UnixIncoming, UnixListener, UnixStream};
pub use unix_datagram::UnixDatagram;
