use std::io::{Read, Write};
use std::sync::Arc;

use greenlane::cancel::{self, Token};

use crate::fixture::*;
use crate::support;

#[test]
fn a_deadline_ends_every_kind_of_wait() {
    everywhere(|| {
        let (listener, _) = listen();
        let (mut client, _server) = tcp_pair();
        assert_cancelled(cancel::with_timeout(MOMENT, || listener.accept()));
        assert_cancelled(cancel::with_timeout(MOMENT, || client.read_exact(&mut [0])));
        assert_cancelled(cancel::with_timeout(MOMENT, || client.write_all(&vec![0; LARGE])));
    });
}

fn a_token_ends_a_read(mut reader: impl Read) {
    let token = Token::new();
    let remote = token.clone();
    let canceller = later(move || remote.cancel());
    assert_cancelled(token.run(|| reader.read(&mut [0])));
    canceller.join().unwrap();
}

#[test]
fn a_token_ends_a_wait_and_the_socket_still_works() {
    everywhere(|| {
        let (client, server) = tcp_pair();
        a_token_ends_a_read(&client);
        let sender = send_later(server, "intact");
        expect(&client, "intact");
        sender.join().unwrap();
    });
}

#[test]
fn a_thread_can_be_cancelled_at_the_descriptor_limit() {
    support::alone(|| {
        let (client, _server) = tcp_pair();
        greenlane::run(|| ());
        let _all = exhaust_descriptors();
        a_token_ends_a_read(&client);
    });
}

#[test]
fn a_handle_cancels_its_task_inside_blocking_too() {
    support::on_each_runtime(|| {
        let (mut client, mut server) = tcp_pair();
        let (_client, _server) = (client.try_clone().unwrap(), server.try_clone().unwrap());
        let parked = greenlane::spawn(move || client.read(&mut [0]));
        let blocked = greenlane::spawn(move || greenlane::blocking(|| server.read(&mut [0])));
        greenlane::sleep(MOMENT);
        for task in [parked, blocked] {
            task.cancel();
            assert_cancelled(task.join().unwrap());
        }
    });
}

#[test]
fn a_cancelled_caller_leaves_input_alone_and_can_still_write() {
    everywhere(|| {
        let (mut client, mut server) = tcp_pair();
        server.write_all(b"kept").unwrap();
        let token = Token::new();
        token.cancel();
        token.run(|| {
            assert_cancelled(client.read(&mut [0; 4]));
            client.write_all(b"farewell").unwrap();
            cancel::shield(|| expect(&client, "kept"));
        });
        expect(&server, "farewell");
    });
}

#[test]
fn a_cancelled_waiter_does_not_swallow_anothers_wake_up() {
    support::on_each_runtime(|| {
        for _ in 0..50 {
            let (mut client, server) = tcp_pair();
            let [first, second] = [(); 2].map({
                let server = Arc::new(server);
                move |()| {
                    let server = server.clone();
                    let task = greenlane::spawn(move || server.peek(&mut [0]));
                    greenlane::yield_now();
                    task
                }
            });
            client.write_all(b"x").unwrap();
            first.cancel();
            assert_eq!(second.join().unwrap().unwrap(), 1);
            drop(first.join().unwrap());
        }
    });
}
