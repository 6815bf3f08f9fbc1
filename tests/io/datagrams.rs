use std::io::ErrorKind;

use greenlane::net::{UdpSocket, UnixDatagram};

use crate::fixture::*;

#[test]
fn queued_datagrams_all_arrive_though_each_read_is_short() {
    everywhere(|| {
        let [receiver, sender] = [(); 2].map(|()| UdpSocket::bind("127.0.0.1:0").unwrap());
        let (to, from) = (receiver.local_addr().unwrap(), sender.local_addr().unwrap());
        let sending = later(move || {
            for length in 0..10 {
                assert_eq!(sender.send_to(&[7; 10][..length], to).unwrap(), length);
            }
        });
        assert_eq!(receiver.peek_from(&mut [0; 64]).unwrap(), (0, from));
        sending.join().unwrap();
        let mut received: Vec<_> =
            (0..10).map(|_| receiver.recv_from(&mut [0; 64]).unwrap()).collect();
        received.sort();
        assert_eq!(received, (0..10).map(|length| (length, from)).collect::<Vec<_>>());

        receiver.set_read_timeout(Some(MOMENT)).unwrap();
        assert_times_out(ErrorKind::WouldBlock, || receiver.recv(&mut [0]));
    });
}

#[test]
fn a_refusal_wakes_a_waiting_receiver() {
    everywhere(|| {
        // A socket that is connected to itself keeps its port and refuses everybody else.
        let [socket, deaf] = [(); 2].map(|()| UdpSocket::bind("127.0.0.1:0").unwrap());
        for each in [&socket, &deaf] {
            each.connect(deaf.local_addr().unwrap()).unwrap();
        }
        let clone = socket.try_clone().unwrap();
        let sender = later(move || clone.send(b"anyone?").unwrap());
        assert_kind(socket.recv(&mut [0]), ErrorKind::ConnectionRefused);
        sender.join().unwrap();
    });
}

#[test]
fn local_datagrams_wait_for_room_and_keep_their_order() {
    everywhere(|| {
        for connected in [false, true] {
            let directory = tempfile::tempdir().unwrap();
            let path = directory.path().join("socket");
            let receiver = UnixDatagram::bind(&path).unwrap();
            let sender = UnixDatagram::unbound().unwrap();
            if connected {
                sender.connect(&path).unwrap();
            }
            let send = |number: u16| match connected {
                true => sender.send(&number.to_le_bytes()),
                false => sender.send_to(&number.to_le_bytes(), &path),
            };

            sender.set_write_timeout(Some(MOMENT)).unwrap();
            let queued = (0..).find(|&number| send(number).is_err()).unwrap();
            assert_times_out(ErrorKind::WouldBlock, || send(queued));
            sender.set_write_timeout(None).unwrap();

            let receiving = later(move || {
                for expected in 0..queued + 20 {
                    let mut number = [0; 2];
                    receiver.recv(&mut number).unwrap();
                    assert_eq!(u16::from_le_bytes(number), expected);
                }
            });
            (queued..queued + 20).for_each(|number| assert_eq!(send(number).unwrap(), 2));
            receiving.join().unwrap();
        }
    });
}

#[test]
fn a_shutdown_ends_a_wait_for_a_local_datagram_and_loses_none() {
    everywhere(|| {
        let (receiver, sender) = UnixDatagram::pair().unwrap();
        let clone = receiver.try_clone().unwrap();
        let closer = later(move || {
            sender.send(b"last").unwrap();
            greenlane::sleep(MOMENT);
            clone.shutdown(std::net::Shutdown::Read).unwrap();
        });
        assert_eq!([(); 2].map(|()| receiver.recv(&mut [0; 8]).unwrap()), [4, 0]);
        let (length, from) = receiver.recv_from(&mut [0; 8]).unwrap();
        assert!(length == 0 && from.is_unnamed());
        closer.join().unwrap();
    });
}
