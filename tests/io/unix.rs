use std::io::{ErrorKind, Read, Write};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::SocketAddr;

use greenlane::cancel;
use greenlane::net::{UnixListener, UnixStream};
use socket2::SockRef;

use crate::fixture::*;

#[test]
fn streams_connect_by_path_and_by_abstract_name() {
    everywhere(|| {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("socket");
        assert_kind(UnixStream::connect(&path), ErrorKind::NotFound);
        assert_kind(UnixStream::connect("x".repeat(200)), ErrorKind::InvalidInput);

        let name = path.as_os_str().as_encoded_bytes();
        for address in [SocketAddr::from_pathname(&path), SocketAddr::from_abstract_name(name)] {
            let address = address.unwrap();
            let listener = UnixListener::bind_addr(&address).unwrap();
            let client = later(move || UnixStream::connect_addr(&address).unwrap());
            let server = listener.incoming().next().unwrap().unwrap();
            transfer(client.join().unwrap(), server, 1 << 20);
        }
    });
}

#[test]
fn connecting_waits_for_room_in_the_backlog() {
    everywhere(|| {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("socket");
        let listener = UnixListener::bind(&path).unwrap();
        SockRef::from(&listener).listen(0).unwrap();
        let _queued = UnixStream::connect(&path).unwrap();
        assert_cancelled(cancel::with_timeout(MOMENT, || UnixStream::connect(&path)));

        let server = later(move || [(); 2].map(|()| listener.accept().unwrap().0));
        UnixStream::connect(&path).unwrap().write_all(b"second").unwrap();
        expect(&server.join().unwrap()[1], "second");
    });
}

#[test]
fn a_read_that_stops_at_a_message_boundary_misses_nothing() {
    everywhere(|| {
        let (mut near, mut far) = UnixStream::pair().unwrap();
        near.set_read_timeout(Some(MOMENT)).unwrap();
        assert_times_out(ErrorKind::WouldBlock, || near.read(&mut [0]));
        near.set_read_timeout(None).unwrap();

        // Only the second write carries credentials, and a read never joins the two.
        far.write_all(b"one").unwrap();
        SockRef::from(&near).set_passcred(true).unwrap();
        far.write_all(b"two").unwrap();
        greenlane::sleep(MOMENT);
        assert_eq!(near.read(&mut [0; 64]).unwrap(), 3);
        expect(&near, "two");
    });
}
