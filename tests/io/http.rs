//! The protocol handling of the HTTP example.

use std::io::{self, Write};
use std::time::{Duration, Instant};

use greenlane::net::{Shutdown, SocketAddr, TcpStream};

use crate::fixture::*;

#[path = "../../examples/http.rs"]
#[expect(dead_code, reason = "the tests start the server without its `main`")]
mod example;

const GET: &str = "GET / HTTP/1.1\r\nHost: test\r\n\r\n";
const HELLO: &str =
    "HTTP/1.1 200 OK\r\nContent-Type: text/plain\r\nContent-Length: 14\r\n\r\nHello, world!\n";

fn with_server(idle_timeout: Duration, test: fn(SocketAddr)) {
    on_procs(2, move || {
        let (listener, address) = listen();
        let server = greenlane::spawn(move || example::serve(&listener, idle_timeout));
        test(address);
        server.cancel();
        server.join().unwrap();
        while greenlane::task::count() > 1 {
            greenlane::sleep(MOMENT);
        }
    });
}

fn with_patient_server(test: fn(SocketAddr)) {
    with_server(Duration::from_secs(3600), test);
}

fn send(address: SocketAddr, requests: &str) -> TcpStream {
    let mut stream = TcpStream::connect(address).unwrap();
    stream.set_nodelay(true).unwrap();
    stream.write_all(requests.as_bytes()).unwrap();
    stream
}

/// Everything that the server says to `requests`, after which the client has no more.
fn replies(address: SocketAddr, requests: &str) -> String {
    let stream = send(address, requests);
    stream.shutdown(Shutdown::Write).unwrap();
    io::read_to_string(stream).unwrap()
}

fn statuses(replies: &str) -> Vec<&str> {
    replies.split("HTTP/1.1 ").skip(1).map(|reply| &reply[..3]).collect()
}

#[test]
fn a_request_may_be_split_anywhere() {
    with_patient_server(|address| {
        let mut stream = send(address, "");
        for split in 0..GET.len() {
            stream.write_all(&GET.as_bytes()[..split]).unwrap();
            greenlane::sleep(Duration::from_micros(200));
            stream.write_all(&GET.as_bytes()[split..]).unwrap();
            expect(&stream, HELLO);
        }
    });
}

#[test]
fn pipelined_requests_are_answered_in_order() {
    with_patient_server(|address| {
        assert_eq!(replies(address, &GET.repeat(1_000)), HELLO.repeat(1_000));

        let targets =
            ["/sleep/20", "/absent", "/?query", "/sleep/x", "/sleep/+1", "/sleep/99999999999"];
        let requests = targets.map(|target| format!("GET {target} HTTP/1.1\r\n\r\n")).concat();
        let start = Instant::now();
        assert_eq!(
            statuses(&replies(address, &requests)),
            ["200", "404", "200", "400", "400", "400"]
        );
        assert!(start.elapsed() >= Duration::from_millis(20));
    });
}

#[test]
fn a_reply_to_head_has_no_body() {
    with_patient_server(|address| {
        let expected = HELLO.replace("Hello, world!\n", "") + HELLO;
        assert_eq!(replies(address, &format!("HEAD / HTTP/1.1\r\n\r\n{GET}")), expected);
    });
}

#[test]
fn a_body_is_never_taken_for_a_request() {
    with_patient_server(|address| {
        for (name, copies) in
            [("Content-Length", 1), ("content-length", 1_000), ("CONTENT-LENGTH", 0)]
        {
            let body = GET.repeat(copies);
            let requests = format!("POST / HTTP/1.1\r\n{name}: {}\r\n\r\n{body}{GET}", body.len());
            assert_eq!(statuses(&replies(address, &requests)), ["405", "200"]);
        }
    });
}

#[test]
fn the_server_closes_when_asked_or_when_framing_is_lost() {
    with_patient_server(|address| {
        let with = |headers: &str| format!("GET / HTTP/1.1\r\n{headers}\r\n\r\n");
        let cases = [
            (with("cOnNeCtIoN: Upgrade, CLOSE"), "200"),
            ("GET / HTTP/1.0\r\n\r\n".into(), "200"),
            ("not a request\r\n\r\n".into(), "400"),
            (with("No colon"), "400"),
            (with("Content-Length: -1"), "400"),
            (with("Content-Length: 1\r\ncontent-length: 2"), "400"),
            (with("Content-Length: 99999999999999999999999"), "400"),
            (with("transfer-ENCODING: chunked"), "411"),
            (with("Content-Length: 99999999999"), "413"),
            (with(&format!("Long: {}", "x".repeat(100_000))), "431"),
            (with(&"Many: x\r\n".repeat(100)), "431"),
        ];
        for (request, status) in cases {
            let reply = io::read_to_string(send(address, &(request + GET))).unwrap();
            assert_eq!(statuses(&reply), [status]);
            assert!(reply.contains("Connection: close\r\n"), "{reply}");
        }
    });
}

#[test]
fn an_old_client_can_ask_for_keep_alive() {
    with_patient_server(|address| {
        let reply = replies(address, &"GET / HTTP/1.0\r\nconnection: Keep-Alive\r\n\r\n".repeat(2));
        assert_eq!(reply.matches("Connection: keep-alive\r\n").count(), 2);
    });
}

#[test]
fn an_idle_connection_is_closed() {
    with_server(Duration::from_millis(20), |address| {
        let start = Instant::now();
        assert_eq!(io::read_to_string(send(address, "")).unwrap(), "");
        assert!(start.elapsed() >= Duration::from_millis(20));
    });
}
