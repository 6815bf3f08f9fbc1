//! Sockets beside tasks that never rest, and beside none at all.

use std::io::{self, Read, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use greenlane::net::{TcpStream, UdpSocket};
use greenlane::sync::WaitGroup;
use greenlane::{Runtime, chan};

use crate::fixture::*;
use crate::support;

/// Checks that sockets and timers are served until `rival` is told to stop.
fn served_beside(procs: usize, rival: fn(&AtomicBool)) {
    on_procs(procs, move || {
        let stop = Arc::new(AtomicBool::new(false));
        let flag = stop.clone();
        let rival = greenlane::spawn(move || rival(&flag));
        let (mut client, server) = tcp_pair();
        let echo = greenlane::spawn(move || io::copy(&mut &server, &mut &server).unwrap());
        for _ in 0..10 {
            greenlane::sleep(Duration::from_micros(100));
            client.write_all(b"ping").unwrap();
            expect(&client, "ping");
        }
        drop(client);
        assert_eq!(echo.join().unwrap(), 40);
        stop.store(true, SeqCst);
        rival.join().unwrap();
    });
}

#[test]
fn sockets_are_served_beside_endless_yielding() {
    served_beside(1, |stop| {
        while !stop.load(SeqCst) {
            greenlane::yield_now();
        }
    });
}

#[test]
fn sockets_are_served_beside_endless_ping_pong() {
    served_beside(1, |stop| {
        let (sender, receiver) = chan::bounded(0);
        let partner = greenlane::spawn(move || receiver.iter().count());
        while !stop.load(SeqCst) {
            sender.send(()).unwrap();
        }
        drop(sender);
        partner.join().unwrap();
    });
}

#[test]
fn sockets_are_served_beside_a_socket_that_is_always_ready() {
    served_beside(1, |stop| {
        let (mut client, server) = tcp_pair();
        client.write_all(b"x").unwrap();
        while !stop.load(SeqCst) {
            server.peek(&mut [0]).unwrap();
        }
    });
}

#[test]
fn sockets_are_served_while_the_one_busy_worker_spins_or_blocks() {
    for procs in [1, 4] {
        served_beside(procs, |stop| {
            while !stop.load(SeqCst) {
                std::hint::spin_loop();
            }
        });
        served_beside(procs, |stop| {
            while !stop.load(SeqCst) {
                std::thread::sleep(Duration::from_millis(50));
            }
        });
    }
}

#[test]
fn accept_at_the_descriptor_limit_names_the_cause_and_recovers() {
    support::alone(|| {
        on_procs(1, || {
            let (listener, address) = listen();
            let (mut client, mut served) = tcp_pair();
            let mut queued = TcpStream::connect(address).unwrap();
            queued.write_all(b"queued").unwrap();
            let _all = exhaust_descriptors();

            // Only this handler's end frees a descriptor, and it needs the poller to get there.
            let handler = greenlane::spawn(move || served.read_exact(&mut [0]).unwrap());
            let mut failures = 0;
            let accepted = loop {
                let error = match listener.accept() {
                    Ok((stream, _)) => break stream,
                    Err(error) => error,
                };
                assert_eq!(error.raw_os_error(), Some(libc::EMFILE));
                assert!(error.to_string().contains("Too many open files"), "{error}");
                failures += 1;
                if failures == 10 {
                    client.write_all(b"x").unwrap();
                }
            };
            assert!(failures >= 10);
            expect(accepted, "queued");
            handler.join().unwrap();
        });
    });
}

/// For every thread but the caller: its id, its state and how often it has left a CPU.
fn activity_of_other_threads() -> Vec<(std::ffi::OsString, String)> {
    let own = std::fs::read_link("/proc/thread-self").unwrap();
    let threads = std::fs::read_dir("/proc/self/task").unwrap().map(Result::unwrap);
    let activity = |thread: std::fs::DirEntry| {
        let status = std::fs::read_to_string(thread.path().join("status")).unwrap_or_default();
        let lines =
            status.lines().filter(|line| line.contains("ctxt_switches") || line.contains("State"));
        (thread.file_name(), lines.collect())
    };
    threads.filter(|thread| !own.ends_with(thread.file_name())).map(activity).collect()
}

#[test]
fn tasks_parked_on_sockets_wake_no_thread() {
    const TASKS: usize = 10_000;
    /// Longer than the period of anything that the runtime does while it has work.
    const QUIET: Duration = Duration::from_millis(1_500);

    support::alone(|| {
        let runtime = Runtime::builder().procs(2).build().unwrap();
        // Shared, so that the test fits the usual limit of 1,024 descriptors.
        let open = |_| Arc::new(UdpSocket::bind("127.0.0.1:0").unwrap());
        let sockets: Vec<_> = (0..500).map(open).collect();
        let waiting = Arc::new(WaitGroup::new());
        waiting.add(TASKS);
        let park = |socket: Arc<UdpSocket>| {
            let waiting = waiting.clone();
            runtime.spawn(move || {
                waiting.done();
                socket.recv(&mut [0])
            })
        };
        let tasks: Vec<_> = sockets.iter().cycle().take(TASKS).cloned().map(park).collect();
        waiting.wait();

        // Idle memory is given back first. A runtime that never settles meets the deadline.
        let mut last = (activity_of_other_threads(), std::time::Instant::now());
        while last.1.elapsed() < QUIET {
            std::thread::sleep(Duration::from_millis(50));
            let now = activity_of_other_threads();
            if now != last.0 || now.iter().any(|(_, state)| state.contains("running")) {
                last = (now, std::time::Instant::now());
            }
        }
        for task in tasks {
            task.cancel();
            assert_cancelled(task.join().unwrap());
        }
    });
}
