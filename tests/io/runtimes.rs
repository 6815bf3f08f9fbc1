//! Descriptors that move between runtimes, or are closed and reused.

use std::io::{Read, Write};
use std::sync::Arc;

use greenlane::Runtime;
use greenlane::net::TcpStream;

use crate::fixture::*;
use crate::support;

fn runtime() -> Runtime {
    Runtime::builder().procs(1).build().unwrap()
}

#[test]
fn a_socket_outlives_runtimes_and_keeps_none_of_their_descriptors() {
    support::alone(|| {
        let (client, server) = tcp_pair();
        let before = open_descriptors();
        for _ in 0..10 {
            runtime().run(|| {
                wait_once(&client);
                let sender = send_later(server.try_clone().unwrap(), "again");
                expect(&client, "again");
                sender.join().unwrap();
            });
        }
        while open_descriptors() > before {
            std::thread::sleep(MOMENT);
        }
    });
}

#[test]
fn two_runtimes_and_a_thread_share_one_listener() {
    const EACH: usize = 20;
    support::within_deadline(|| {
        let (listener, address) = listen();
        let listener = Arc::new(listener);
        let serve = move || {
            for stream in listener.incoming().take(EACH) {
                stream.unwrap().write_all(b"served").unwrap();
            }
        };
        let runtimes = [runtime(), runtime()];
        let tasks = runtimes.each_ref().map(|runtime| runtime.spawn(serve.clone()));
        let thread = std::thread::spawn(serve);
        for _ in 0..3 * EACH {
            expect(TcpStream::connect(address).unwrap(), "served");
        }
        tasks.into_iter().for_each(|task| task.join().unwrap());
        thread.join().unwrap();
    });
}

#[test]
fn reused_descriptors_get_no_stale_event() {
    fn churn(seed: u64) {
        let mut random = fastrand::Rng::with_seed(seed);
        for _ in 0..40 {
            let (mut client, mut server) = tcp_pair();
            wait_once(&server);
            // Half are closed with a hang-up on its way to the poller.
            if random.bool() {
                drop(client);
                continue;
            }
            let number = random.u64(..).to_le_bytes();
            let sender = greenlane::spawn(move || client.write_all(&number).unwrap());
            let mut received = Vec::new();
            server.read_to_end(&mut received).unwrap();
            assert_eq!(received, number);
            sender.join().unwrap();
        }
    }
    support::on_each_runtime(|| {
        let tasks: Vec<_> = (0..8).map(|seed| greenlane::spawn(move || churn(seed))).collect();
        tasks.into_iter().for_each(|task| task.join().unwrap());
    });
}

#[test]
fn shutdown_ends_waits_on_sockets_inside_blocking_too() {
    for in_blocking in [false, true] {
        let runtime = runtime();
        let (listener, _) = listen();
        let (started, has_started) = std::sync::mpsc::channel();
        let accept = move || {
            started.send(()).unwrap();
            listener.accept()
        };
        support::within_deadline(|| {
            let acceptor = runtime
                .spawn(move || if in_blocking { greenlane::blocking(accept) } else { accept() });
            has_started.recv().unwrap();
            std::thread::sleep(MOMENT);
            runtime.shutdown(support::DEADLINE / 3).unwrap();
            assert_cancelled(acceptor.join().unwrap());
        });
    }
}
