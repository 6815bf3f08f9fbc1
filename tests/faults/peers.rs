//! Peers that reset, half-close or never read.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{Ipv4Addr, Shutdown};
use std::time::Duration;

use greenlane::net::{TcpListener, TcpStream};
use greenlane::{JoinHandle, cancel, sleep, spawn};
use socket2::SockRef;

use crate::support::{alone, on_each_runtime};

const MOMENT: Duration = Duration::from_millis(2);

/// Runs `test` where `SIGPIPE` would end the process, as it does in a program written in C.
fn with_sigpipe(test: impl Fn() + Sync) {
    alone(|| {
        // SAFETY: the default action needs no handler.
        unsafe { libc::signal(libc::SIGPIPE, libc::SIG_DFL) };
        on_each_runtime(test);
    });
}

fn listen() -> TcpListener {
    TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap()
}

fn connection() -> (TcpStream, TcpStream) {
    let listener = listen();
    let near = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    SockRef::from(&near).set_send_buffer_size(64 << 10).unwrap();
    (near, listener.accept().unwrap().0)
}

fn reset(stream: TcpStream) {
    SockRef::from(&stream).set_linger(Some(Duration::ZERO)).unwrap();
}

/// Writes until that fails, and returns how many bytes were accepted and why no more were.
fn flood(mut stream: &TcpStream) -> (u64, io::Error) {
    let mut total = 0;
    loop {
        match stream.write(&[7; 16 << 10]) {
            Ok(count) => total += count as u64,
            Err(error) => return (total, error),
        }
    }
}

fn on_clone<T: Send + 'static>(stream: &TcpStream, f: fn(&TcpStream) -> T) -> JoinHandle<T> {
    let stream = stream.try_clone().unwrap();
    spawn(move || f(&stream))
}

#[test]
fn a_reset_wakes_every_reader_and_writer_and_one_is_told_of_it() {
    with_sigpipe(|| {
        let (near, far) = connection();
        let read = |mut stream: &TcpStream| match stream.read(&mut [0]) {
            Ok(0) => ErrorKind::UnexpectedEof,
            other => other.unwrap_err().kind(),
        };
        let write = |stream: &TcpStream| flood(stream).1.kind();
        let waiters = [read, read, write, write].map(|wait| on_clone(&near, wait));
        sleep(MOMENT);
        reset(far);
        let kinds = waiters.map(|waiter| waiter.join().unwrap());
        assert!(kinds.contains(&ErrorKind::ConnectionReset), "{kinds:?}");
        let ends = [ErrorKind::ConnectionReset, ErrorKind::BrokenPipe, ErrorKind::UnexpectedEof];
        assert!(kinds.iter().all(|kind| ends.contains(kind)), "{kinds:?}");
    });
}

#[test]
fn a_reset_just_behind_a_short_read_is_seen() {
    with_sigpipe(|| {
        for _ in 0..20 {
            let (near, mut far) = connection();
            let reader = on_clone(&near, |mut near| io::copy(&mut near, &mut io::sink()));
            greenlane::yield_now();
            far.write_all(b"last words").unwrap();
            reset(far);
            assert_eq!(reader.join().unwrap().unwrap_err().kind(), ErrorKind::ConnectionReset);
        }
    });
}

#[test]
fn connections_reset_in_the_backlog_do_not_hide_the_next() {
    with_sigpipe(|| {
        let listener = listen();
        let connect = || TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        (0..20).for_each(|_| reset(connect()));
        connect().write_all(b"!").unwrap();
        let first_byte = |stream: io::Result<TcpStream>| {
            let mut byte = [0];
            stream.unwrap().read_exact(&mut byte).ok().map(|()| byte)
        };
        assert_eq!(listener.incoming().find_map(first_byte), Some(*b"!"));
    });
}

#[test]
fn a_peer_that_half_closes_ends_reads_and_still_gets_a_long_reply() {
    with_sigpipe(|| {
        let (mut near, mut far) = connection();
        let writer = on_clone(&near, |mut near| near.write_all(&vec![7; 2 << 20]).unwrap());
        sleep(MOMENT);
        far.shutdown(Shutdown::Write).unwrap();
        assert_eq!(near.read(&mut [0]).unwrap(), 0);
        drop(near);
        assert_eq!(io::copy(&mut far, &mut io::sink()).unwrap(), 2 << 20);
        writer.join().unwrap();
    });
}

#[test]
fn writes_to_a_peer_that_never_reads_can_be_ended_and_count_every_byte() {
    with_sigpipe(|| {
        let (near, mut far) = connection();
        let writer = on_clone(&near, flood);
        let (first, deadline) = cancel::with_timeout(MOMENT, || flood(&near));
        writer.cancel();
        let (second, cancelled) = writer.join().unwrap();
        near.set_write_timeout(Some(MOMENT)).unwrap();
        let (third, timeout) = flood(&near);
        let kinds = [deadline, cancelled, timeout].map(|error| error.kind());
        assert_eq!(kinds, [ErrorKind::TimedOut, ErrorKind::Other, ErrorKind::WouldBlock]);
        drop(near);
        assert_eq!(io::copy(&mut far, &mut io::sink()).unwrap(), first + second + third);
    });
}
