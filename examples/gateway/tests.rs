//! HTTP's corner cases, between a raw client and a scripted backend.

use std::io::{BufRead, BufReader, Read, Write};
use std::time::Duration;

use greenlane::cancel::{self, Token};
use greenlane::net::{Shutdown, TcpListener, TcpStream};

use crate::common::server;
use crate::options::Policy;
use crate::proxy::Gateway;

const OK: &str = "HTTP/1.1 200 OK\nContent-Length: 2\n\nok";

/// One end of a connection. In the text that it sends and expects, `\n` stands for `\r\n`.
struct Peer(BufReader<TcpStream>);

impl Peer {
    fn send(&mut self, text: &str) {
        self.0.get_mut().write_all(text.replace('\n', "\r\n").as_bytes()).unwrap();
    }

    /// Sends a request with the headers that every one needs, and then `rest`.
    fn request(&mut self, line: &str, rest: &str) {
        self.send(&format!("{line}\nhOST: site\nAUTHORIZATION: bearer sesame\n{rest}"));
    }

    /// Reads a head, less its date.
    fn head(&mut self) -> String {
        let lines = (&mut self.0).lines().map(Result::unwrap).take_while(|line| !line.is_empty());
        lines.filter(|line| !line.starts_with("Date: ")).map(|line| line + "\n").collect()
    }

    fn expect(&mut self, text: &str) {
        let expected = text.replace('\n', "\r\n");
        let mut actual = vec![0; expected.len()];
        self.0.read_exact(&mut actual).unwrap();
        assert_eq!(String::from_utf8_lossy(&actual), expected);
    }

    fn expect_status(&mut self, code: u16) -> String {
        let head = self.head();
        assert!(head.starts_with(&format!("HTTP/1.1 {code} ")), "{head}");
        head
    }

    fn rest(&mut self) -> String {
        let mut rest = String::new();
        self.0.read_to_string(&mut rest).unwrap();
        rest
    }

    fn answer(&mut self, response: &str) {
        assert_ne!(self.head(), "");
        self.send(response);
    }
}

struct Fixture {
    front: std::net::SocketAddr,
    backend: TcpListener,
    stop: Token,
}

impl Fixture {
    fn client(&self) -> Peer {
        Peer(BufReader::new(TcpStream::connect(self.front).unwrap()))
    }

    fn backend(&self) -> Peer {
        Peer(BufReader::new(self.backend.accept().unwrap().0))
    }

    /// A client that has made one request, and the backend connection that it left in the pool.
    fn warmed(&self) -> (Peer, Peer) {
        let mut client = self.client();
        client.request("GET / HTTP/1.1", "\n");
        let backend = self.serve_anew(&mut client);
        (client, backend)
    }

    /// Answers the client's request on a new backend connection.
    fn serve_anew(&self, client: &mut Peer) -> Peer {
        let mut backend = self.backend();
        backend.answer(OK);
        client.expect_status(200);
        client.expect("ok");
        backend
    }
}

fn with_gateway(test: impl FnOnce(&Fixture)) {
    let [listener, backend] = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    let deadline = Duration::from_secs(60);
    let gateway = Gateway::new(Policy {
        backend: backend.local_addr().unwrap(),
        token: "sesame".into(),
        pool: 1,
        max_requests: 8,
        max_body: 16,
        deadline,
    });
    let fixture = Fixture { front: listener.local_addr().unwrap(), backend, stop: Token::new() };
    let stop = fixture.stop.clone();
    let server = greenlane::spawn(move || {
        server::serve(listener, &stop, move |stream, draining| gateway.converse(stream, draining))
    });
    cancel::with_timeout(deadline, || {
        test(&fixture);
        fixture.stop.cancel();
        while !server.is_finished() {
            cancel::sleep(Duration::from_millis(1)).expect("the drain ends");
        }
    });
    server.join().unwrap().unwrap();
}

#[test]
fn only_end_to_end_headers_pass() {
    with_gateway(|fixture| {
        let mut client = fixture.client();
        let headers =
            "CONNECTION: X-Hop, host\nx-hop: 1\nTE: trailers\nX-Forwarded-For: forged\nKept: 1\n\n";
        client.request("GET http://other?q HTTP/1.1", headers);
        let mut backend = fixture.backend();
        backend.expect("GET /?q HTTP/1.1\nHost: other\nKept: 1\nVia: 1.1 gateway\n");
        backend.expect("X-Forwarded-For: 127.0.0.1\nX-Forwarded-Proto: http\n\n");
        backend.send("HTTP/1.1 103 Early Hints\n\n");
        backend.send(
            "HTTP/1.1 200 OK\nConnection: a\nA: 1\nKeep-Alive: 5\nB: 2\ncontent-length: 0\n\n",
        );
        assert_eq!(client.head(), "HTTP/1.1 200 OK\nB: 2\nContent-Length: 0\n");
    });
}

#[test]
fn chunked_bodies_pass_both_ways_and_responses_stream() {
    with_gateway(|fixture| {
        let (mut client, mut backend) = fixture.warmed();
        client.request("POST / HTTP/1.1", "Expect: 100-continue\ntransfer-encoding: Chunked\n\n");
        client.expect_status(100);
        client.send("3;note=1\nabc\nA\n0123456789\n0\nTrailing: 1\n\n");
        assert!(backend.head().ends_with("Content-Length: 13\n"));
        backend.expect("abc0123456789");
        backend.send("HTTP/1.1 200 OK\nTransfer-Encoding: chunked\n\n2\nhi\n");
        assert_eq!(client.head(), "HTTP/1.1 200 OK\nTransfer-Encoding: chunked\n");
        client.expect("2\nhi\n");
        backend.send("0\n\n");
        client.expect("0\n\n");

        client.request("PUT / HTTP/1.0", "Connection: keep-alive\nContent-Length: 2\n\nup");
        backend.answer("HTTP/1.1 200 OK\nTransfer-Encoding: chunked\n\n2\nhi\n0\n\n");
        backend.expect("up");
        assert_eq!(client.head(), "HTTP/1.1 200 OK\nConnection: close\n");
        assert_eq!(client.rest(), "hi");
    });
}

#[test]
fn bodiless_responses_keep_a_pipeline_in_step() {
    with_gateway(|fixture| {
        let (mut client, mut backend) = fixture.warmed();
        let exchanges = [
            ("HEAD / HTTP/1.1", "HTTP/1.1 200 OK\nContent-Length: 9\n"),
            ("GET / HTTP/1.1", "HTTP/1.1 304 Not Modified\nContent-Length: 9\n"),
            ("GET / HTTP/1.1", "HTTP/1.1 204 No Content\n"),
        ];
        exchanges.iter().for_each(|(line, _)| client.request(line, "\n"));
        for (_, head) in exchanges {
            backend.answer(&format!("{head}\n"));
            assert_eq!(client.head(), head);
        }
    });
}

#[test]
fn doubtful_and_oversized_requests_never_reach_the_backend() {
    with_gateway(|fixture| {
        for (code, rest) in [
            (400, "Content-Length: 1\ncontent-length: 2\n\n"),
            (400, "Content-Length: +1\n\n"),
            (400, "Content-Length : 1\n\n"),
            (400, "Content-Length: 1\nTransfer-Encoding: chunked\n\n"),
            (400, "Host: second\n\n"),
            (400, "Transfer-Encoding: chunked\n\n\n\n"),
            (400, "Transfer-Encoding: chunked\n\n1\nab\n0\n\n"),
            (501, "Transfer-Encoding: gzip, chunked\n\n"),
            (413, "Content-Length: 17\n\n"),
            (413, "Transfer-Encoding: chunked\n\n9\n123456789\n9\n123456789\n0\n\n"),
            (431, &"Many: 1\n".repeat(101)),
        ] {
            let mut client = fixture.client();
            client.request("POST / HTTP/1.1", rest);
            assert!(client.expect_status(code).contains("Connection: close"));
            client.rest();
        }
        for token in ["sesam", "sesamee", "SESAME", ""] {
            let mut client = fixture.client();
            client.send(&format!("GET / HTTP/1.1\nHost: site\nAuthorization: Bearer {token}\n\n"));
            client.expect_status(401);
        }
        fixture.backend.set_nonblocking(true).unwrap();
        fixture.backend.accept().unwrap_err();
    });
}

#[test]
fn a_stale_connection_is_replaced_and_only_an_idempotent_request_is_repeated() {
    with_gateway(|fixture| {
        let (mut client, mut backend) = fixture.warmed();
        backend.send("HTTP/1.1 408 Request Timeout\n\n");
        drop(backend);
        client.request("POST / HTTP/1.1", "\n");
        let mut backend = fixture.serve_anew(&mut client);

        client.request("GET / HTTP/1.1", "\n");
        backend.answer("");
        drop(backend);
        let mut backend = fixture.serve_anew(&mut client);

        client.request("POST / HTTP/1.1", "\n");
        backend.answer("");
        drop(backend);
        client.expect_status(502);
    });
}

#[test]
fn a_response_that_breaks_off_never_looks_whole() {
    with_gateway(|fixture| {
        for (response, relayed) in [
            ("Content-Length: 5\n\nab", "ab"),
            ("Transfer-Encoding: chunked\n\n5\nab", "2\r\nab\r\n"),
            ("\nab", "2\r\nab\r\n0\r\n\r\n"),
        ] {
            let (mut client, mut backend) = fixture.warmed();
            client.request("GET / HTTP/1.1", "Connection: close\n\n");
            backend.answer(&format!("HTTP/1.1 200 OK\n{response}"));
            backend.0.get_ref().shutdown(Shutdown::Write).unwrap();
            client.expect_status(200);
            assert_eq!(client.rest(), relayed);
        }
    });
}

#[test]
fn a_drain_answers_a_request_that_has_only_begun() {
    with_gateway(|fixture| {
        let (mut client, mut backend) = fixture.warmed();
        client.request("POST / HTTP/1.1", "Expect: 100-continue\nContent-Length: 2\n\n");
        client.expect_status(100);
        fixture.stop.cancel();
        client.send("up");
        backend.answer(OK);
        client.expect_status(200);
        client.expect("ok");
    });
}
