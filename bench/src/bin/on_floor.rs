//! The same work with no runtime at all: one epoll loop, `std`'s files, or a plain pool of threads.

use std::io::{ErrorKind, Read, Write};
use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::Instant;

use greenlane_bench::*;
use mio::net::{TcpListener, TcpStream};
use mio::{Events, Interest, Poll, Token};

fn main() {
    drive("floor", |name, procs, n| match name.as_str() {
        "file" => read_pages(&temp_file(), n),
        "cpu" => cpu(procs, n),
        "echo" => echo(n),
        "http" => http(),
        _ => panic!("unknown workload {name}"),
    });
}

fn cpu(procs: usize, n: u64) -> Outcome {
    let (jobs, taken) = (Jobs::start(), AtomicU64::new(0));
    thread::scope(|scope| {
        for _ in 0..procs {
            scope.spawn(|| {
                while taken.fetch_add(1, Relaxed) < n {
                    jobs.run_one();
                }
            });
        }
    });
    jobs.outcome(n)
}

/// Both ends echo, so each of the connections keeps one message going round.
fn echo(n: u64) -> Outcome {
    let (start, mut reactor) = (Instant::now(), Reactor::new());
    for _ in 0..TASKS {
        let mut client =
            std::net::TcpStream::connect(reactor.listener.local_addr().unwrap()).unwrap();
        client.write_all(&[7; 64]).unwrap();
        client.set_nonblocking(true).unwrap();
        reactor.add(TcpStream::from_std(client));
    }
    let mut messages = 0;
    while messages < 2 * n {
        reactor.turn(|stream, message| {
            assert_eq!(message, [7; 64]);
            stream.write_all(message).unwrap();
            messages += 1;
        });
    }
    Outcome::since(start)
}

fn http() -> ! {
    let mut reactor = Reactor::new();
    announce(reactor.listener.local_addr());
    loop {
        reactor.turn(|stream, request| {
            if request.ends_with(b"\r\n\r\n") {
                // A client that went away is dropped at its next event.
                _ = stream.write_all(RESPONSE);
            }
        });
    }
}

/// Edge-triggered epoll with one read an event. A descriptor is its own token.
struct Reactor {
    poll: Poll,
    events: Option<Events>,
    listener: TcpListener,
    streams: Vec<Option<TcpStream>>,
}

impl Reactor {
    const LISTENER: Token = Token(usize::MAX - 1);

    fn new() -> Self {
        let (poll, mut listener) = (Poll::new().unwrap(), TcpListener::bind(LOOPBACK).unwrap());
        // SAFETY: listening again only raises the backlog, to the system's largest.
        assert_eq!(unsafe { libc::listen(listener.as_raw_fd(), i32::MAX) }, 0);
        poll.registry().register(&mut listener, Self::LISTENER, Interest::READABLE).unwrap();
        Self { poll, events: Some(Events::with_capacity(1024)), listener, streams: Vec::new() }
    }

    fn add(&mut self, mut stream: TcpStream) {
        let index = stream.as_raw_fd() as usize;
        stream.set_nodelay(true).unwrap();
        self.poll.registry().register(&mut stream, Token(index), Interest::READABLE).unwrap();
        self.streams.resize_with(self.streams.len().max(index + 1), || None);
        self.streams[index] = Some(stream);
    }

    fn turn(&mut self, mut handle: impl FnMut(&mut TcpStream, &[u8])) {
        let (mut events, mut buffer) = (self.events.take().unwrap(), [0; PAGE]);
        self.poll.poll(&mut events, None).unwrap();
        for event in &events {
            if event.token() == Self::LISTENER {
                while let Ok((stream, _)) = self.listener.accept() {
                    self.add(stream);
                }
            } else if let Some(stream) = &mut self.streams[event.token().0] {
                match stream.read(&mut buffer) {
                    Ok(got @ 1..) => handle(stream, &buffer[..got]),
                    Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                    _ => self.streams[event.token().0] = None,
                }
            }
        }
        self.events = Some(events);
    }
}
