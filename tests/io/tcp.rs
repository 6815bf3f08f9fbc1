use std::io::{self, ErrorKind, IoSlice, IoSliceMut, Read, Write};
use std::os::fd::{FromRawFd, IntoRawFd};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use greenlane::net::{Shutdown, SocketAddr, TcpListener, TcpStream, ToSocketAddrs};
use rustix::event::{PollFd, PollFlags};
use socket2::{Domain, SockRef, Socket, Type};

use crate::fixture::*;
use crate::support;

/// A socket that holds its port and does not listen.
fn bound_socket() -> (Socket, SocketAddr) {
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    socket.bind(&SocketAddr::from(([127, 0, 0, 1], 0)).into()).unwrap();
    let address = socket.local_addr().unwrap().as_socket().unwrap();
    (socket, address)
}

#[test]
fn more_than_the_buffers_hold_arrives_intact() {
    everywhere(|| {
        let (client, server) = tcp_pair();
        transfer(client, server, LARGE);
    });
}

#[test]
fn accept_waits_and_names_the_peer() {
    everywhere(|| {
        let (listener, address) = listen();
        let client = later(move || TcpStream::connect(address).unwrap());
        let (server, peer) = listener.accept().unwrap();
        assert_eq!(peer, client.join().unwrap().local_addr().unwrap());
        assert_eq!(server.local_addr().unwrap(), address);
    });
}

#[test]
fn addresses_are_tried_in_order_and_need_not_be_send() {
    struct Local(Rc<Vec<SocketAddr>>);
    impl ToSocketAddrs for Local {
        type Iter = std::vec::IntoIter<SocketAddr>;
        fn to_socket_addrs(&self) -> io::Result<Self::Iter> {
            Ok(Vec::clone(&self.0).into_iter())
        }
    }
    everywhere(|| {
        let (_listener, open) = listen();
        let (_socket, closed) = bound_socket();
        let stream = TcpStream::connect(Local(Rc::new(vec![closed, open]))).unwrap();
        assert_eq!(stream.peer_addr().unwrap(), open);
        assert_kind(TcpStream::connect(closed), ErrorKind::ConnectionRefused);
        assert_kind(TcpStream::connect(Local(Rc::default())), ErrorKind::InvalidInput);
        assert_kind(TcpStream::connect("no port"), ErrorKind::InvalidInput);
        assert_kind(TcpListener::bind(open), ErrorKind::AddrInUse);
    });
}

#[test]
fn host_names_are_resolved() {
    everywhere(|| {
        let listener = TcpListener::bind("localhost:0").unwrap();
        let address = listener.local_addr().unwrap();
        let stream = TcpStream::connect(("localhost", address.port())).unwrap();
        assert_eq!(stream.peer_addr().unwrap(), address);
    });
}

#[test]
fn connecting_to_a_full_backlog_times_out() {
    everywhere(|| {
        let (socket, address) = bound_socket();
        socket.listen(0).unwrap();
        let _queued = TcpStream::connect(address).unwrap();
        // The handshake ends a little later on the listener's side.
        rustix::event::poll(&mut [PollFd::new(&socket, PollFlags::IN)], None).unwrap();
        assert_times_out(ErrorKind::TimedOut, || TcpStream::connect_timeout(&address, MOMENT));
        assert_kind(TcpStream::connect_timeout(&address, Duration::ZERO), ErrorKind::InvalidInput);
    });
}

#[test]
fn a_burst_of_connections_fits_the_backlog() {
    support::alone(|| {
        let (_listener, address) = listen();
        let limit = std::fs::read_to_string("/proc/sys/net/core/somaxconn").unwrap();
        for _ in 0..limit.trim().parse::<usize>().unwrap().min(1_000) {
            TcpStream::connect(address).unwrap();
        }
    });
}

#[test]
fn timeouts_give_would_block_and_are_shared_by_clones() {
    everywhere(|| {
        let (mut client, server) = tcp_pair();
        let clone = client.try_clone().unwrap();
        assert_kind(clone.set_read_timeout(Some(Duration::ZERO)), ErrorKind::InvalidInput);
        clone.set_read_timeout(Some(MOMENT)).unwrap();
        clone.set_write_timeout(Some(MOMENT)).unwrap();
        assert_eq!(client.read_timeout().unwrap(), Some(MOMENT));
        assert_times_out(ErrorKind::WouldBlock, || client.read(&mut [0]));
        assert_times_out(ErrorKind::WouldBlock, || client.write_all(&vec![0; LARGE]));

        clone.set_read_timeout(Some(Duration::MAX)).unwrap();
        let sender = send_later(server.try_clone().unwrap(), "late");
        expect(&client, "late");
        sender.join().unwrap();
    });
}

#[test]
fn a_nonblocking_socket_never_waits() {
    everywhere(|| {
        let (mut client, server) = tcp_pair();
        client.set_nonblocking(true).unwrap();
        assert_kind(client.read(&mut [0]), ErrorKind::WouldBlock);
        client.set_nonblocking(false).unwrap();
        let sender = send_later(server, "x");
        expect(&client, "x");
        sender.join().unwrap();
    });
}

#[test]
fn peeking_and_vectored_calls_move_the_right_bytes() {
    everywhere(|| {
        let (mut client, mut server) = tcp_pair();
        let sender = later(move || {
            assert_eq!(client.write_vectored(&[IoSlice::new(b"x"); 2_000]).unwrap(), 1_024);
            client.write_all(b"yz").unwrap();
            client
        });
        assert_eq!(server.peek(&mut [0]).unwrap(), 1);
        let _client = sender.join().unwrap();
        while server.peek(&mut [0; 2_000]).unwrap() < 1_026 {}

        // This read is short of the buffers' total, yet leaves data behind.
        let mut bytes = [0; 2_000];
        let mut buffers: Vec<_> = bytes.chunks_mut(1).map(IoSliceMut::new).collect();
        assert_eq!(server.read_vectored(&mut buffers).unwrap(), 1_024);
        assert_eq!(bytes[..1_024], [b'x'; 1_024]);
        expect(&server, "yz");
    });
}

#[test]
fn the_end_is_seen_when_it_arrives_with_the_last_data() {
    everywhere(|| {
        let (mut client, mut server) = tcp_pair();
        wait_once(&server);
        client.write_all(b"last").unwrap();
        drop(client);
        greenlane::sleep(MOMENT);
        assert_eq!(server.read(&mut [0; 64]).unwrap(), 4);
        assert_eq!(server.read(&mut [0; 64]).unwrap(), 0);
    });
}

#[test]
fn data_behind_an_urgent_mark_is_not_missed() {
    everywhere(|| {
        let (mut client, mut server) = tcp_pair();
        client.set_nodelay(true).unwrap();
        wait_once(&server);
        SockRef::from(&client).send_out_of_band(b"before!").unwrap();
        client.write_all(b"after").unwrap();
        greenlane::sleep(MOMENT);
        assert_eq!(server.read(&mut [0; 64]).unwrap(), "before".len());
        expect(&server, "after");
    });
}

#[test]
fn shutting_down_wakes_both_directions() {
    support::on_each_runtime(|| {
        let (client, _server) = tcp_pair();
        let client = Arc::new(client);
        let (reading, writing) = (client.clone(), client.clone());
        let reader = greenlane::spawn(move || (&*reading).read(&mut [0]));
        let writer = greenlane::spawn(move || (&*writing).write_all(&vec![0; LARGE]));
        greenlane::sleep(MOMENT);
        client.shutdown(Shutdown::Both).unwrap();
        assert_eq!(reader.join().unwrap().unwrap(), 0);
        assert_kind(writer.join().unwrap(), ErrorKind::BrokenPipe);
    });
}

#[test]
fn writing_to_a_closed_stream_raises_no_signal() {
    support::alone(|| {
        // SAFETY: the default action is no handler, and this process runs one test.
        unsafe { libc::signal(libc::SIGPIPE, libc::SIG_DFL) };
        let (tcp, _peer) = tcp_pair();
        tcp.shutdown(Shutdown::Write).unwrap();
        let (unix, _) = greenlane::net::UnixStream::pair().unwrap();
        for stream in [&mut &tcp as &mut dyn Write, &mut &unix] {
            assert_kind(stream.write(b"x"), ErrorKind::BrokenPipe);
            assert_kind(stream.write_vectored(&[IoSlice::new(b"x")]), ErrorKind::BrokenPipe);
        }
    });
}

#[test]
fn every_task_that_shares_a_listener_gets_a_connection() {
    support::on_each_runtime(|| {
        let (listener, address) = listen();
        let listener = Arc::new(listener);
        let accept =
            |listener: Arc<TcpListener>| greenlane::spawn(move || listener.accept().unwrap().1);
        let acceptors: Vec<_> = std::iter::repeat_n(listener, 50).map(accept).collect();
        greenlane::sleep(MOMENT);
        let connect = |_| std::net::TcpStream::connect(address).unwrap().local_addr().unwrap();
        let mut clients: Vec<_> = (0..50).map(connect).collect();
        let mut peers: Vec<_> = acceptors.into_iter().map(|task| task.join().unwrap()).collect();
        clients.sort();
        peers.sort();
        assert_eq!(peers, clients);
    });
}

#[test]
fn conversions_carry_timeouts_and_restore_the_mode() {
    everywhere(|| {
        let (socket, address) = bound_socket();
        socket.listen(1).unwrap();
        let listener = TcpListener::from(socket);
        let plain = std::net::TcpStream::connect(address).unwrap();
        let server = listener.incoming().next().unwrap().unwrap();

        plain.set_read_timeout(Some(Duration::from_secs(100))).unwrap();
        let stream = TcpStream::from(plain);
        assert_eq!(stream.read_timeout().unwrap(), Some(Duration::from_secs(100)));
        stream.set_write_timeout(Some(Duration::from_secs(200))).unwrap();
        // SAFETY: the descriptor has just been given up.
        let stream = unsafe { TcpStream::from_raw_fd(stream.into_raw_fd()) };
        let mut clone = stream.try_clone().unwrap();
        let plain = std::net::TcpStream::from(stream);
        assert!(!SockRef::from(&plain).nonblocking().unwrap());
        assert_eq!(plain.write_timeout().unwrap(), Some(Duration::from_secs(200)));

        // The clone's descriptor blocks now, and its waits must not.
        assert_cancelled(greenlane::cancel::with_timeout(MOMENT, || clone.read(&mut [0])));
        let sender = send_later(server, "still here");
        expect(clone, "still here");
        sender.join().unwrap();
    });
}
