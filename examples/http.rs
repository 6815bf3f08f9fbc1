//! An HTTP/1.1 server with a task per connection, written as plain blocking code.
//!
//! Run it as `http ADDR`. `/` answers at once and `/sleep/MILLISECONDS` after that long.

use std::io::{self, Read, Write};
use std::mem::MaybeUninit;
use std::process::ExitCode;
use std::time::Duration;

use greenlane::cancel;
use greenlane::net::{Shutdown, TcpListener, TcpStream};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

// The limits are of the order that common servers set by default.
const IDLE_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_HEAD_BYTES: usize = 8 * 1024;
const MAX_HEADERS: usize = 64;
const MAX_BODY_BYTES: u64 = 1024 * 1024;
const MAX_SLEEP: Duration = Duration::from_secs(3600);
/// What a browser sends fits in this; the buffer grows for a client that fills it.
const USUAL_HEAD_BYTES: usize = 1024;
/// How long a client gets to read the last reply before the connection is cut.
const LINGER: Duration = Duration::from_secs(2);
/// How long other connections get to close when descriptors have run out.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

fn main() -> ExitCode {
    let Some(address) = std::env::args().nth(1) else {
        eprintln!("usage: http ADDR, such as 127.0.0.1:8080");
        return ExitCode::from(2);
    };
    match listen(&address) {
        Ok(listener) => greenlane::run(|| serve(&listener, IDLE_TIMEOUT)),
        Err(error) => eprintln!("cannot listen on {address}: {error}"),
    }
    ExitCode::FAILURE
}

fn listen(address: &str) -> io::Result<TcpListener> {
    // The usual soft limit is 1,024 descriptors.
    let limit = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit })?;

    let listener = TcpListener::bind(address)?;
    println!("listening on http://{}", listener.local_addr()?);
    Ok(listener)
}

/// Accepts connections until cancelled.
pub(crate) fn serve(listener: &TcpListener, idle_timeout: Duration) {
    for stream in listener.incoming() {
        match stream {
            // An error on a connection concerns that client alone.
            Ok(stream) => drop(greenlane::spawn(move || converse(stream, idle_timeout))),
            Err(_) if cancel::is_cancelled() => return,
            Err(error) => {
                eprintln!("cannot accept a connection: {error}");
                greenlane::sleep(ACCEPT_PAUSE);
            }
        }
    }
}

/// Answers one client's requests in order. Those that arrive together are answered in one write.
fn converse(mut stream: TcpStream, idle_timeout: Duration) -> io::Result<()> {
    stream.set_nodelay(true)?;
    stream.set_read_timeout(Some(idle_timeout))?;
    stream.set_write_timeout(Some(idle_timeout))?;

    let mut input = vec![0; USUAL_HEAD_BYTES];
    let mut output = Vec::new();
    let mut filled = 0;
    let mut unread_body = 0;
    while let count @ 1.. = stream.read(&mut input[filled..])? {
        filled += count;
        if filled == input.len() {
            input.resize(MAX_HEAD_BYTES, 0);
        }
        let mut rest = &input[..filled];
        loop {
            let skipped = unread_body.min(rest.len());
            unread_body -= skipped;
            rest = &rest[skipped..];
            let Some(request) = Request::parse(&mut rest) else { break };

            if !request.delay.is_zero() {
                stream.write_all(&output)?;
                output.clear();
                greenlane::sleep(request.delay);
            }
            request.answer(&mut output);
            if request.connection == Connection::Close {
                stream.write_all(&output)?;
                return hang_up(stream);
            }
            unread_body = request.body_length;
        }
        let incomplete = filled - rest.len()..filled;
        filled = incomplete.len();
        input.copy_within(incomplete, 0);
        stream.write_all(&output)?;
        output.clear();
    }
    Ok(())
}

/// Closing with input unread would reset the connection, and could destroy the last reply.
fn hang_up(mut stream: TcpStream) -> io::Result<()> {
    stream.shutdown(Shutdown::Write)?;
    cancel::with_timeout(LINGER, || io::copy(&mut stream, &mut io::sink())).map(drop)
}

/// A reply's head, up to the `Connection` header, and its body.
#[derive(Clone, Copy)]
struct Reply(&'static str, &'static str);

macro_rules! refusal {
    ($status:literal) => {
        Reply(concat!("HTTP/1.1 ", $status, "\r\nContent-Length: 0\r\n"), "")
    };
}

impl Reply {
    const HELLO: Self = Self(
        "HTTP/1.1 200 OK\r\nContent-Type: text/plain\r\nContent-Length: 14\r\n",
        "Hello, world!\n",
    );
    const BAD_REQUEST: Self = refusal!("400 Bad Request");
    const NOT_FOUND: Self = refusal!("404 Not Found");
    const BAD_METHOD: Self = refusal!("405 Method Not Allowed\r\nAllow: GET, HEAD");
    const LENGTH_REQUIRED: Self = refusal!("411 Length Required");
    const BODY_TOO_LARGE: Self = refusal!("413 Content Too Large");
    const HEAD_TOO_LARGE: Self = refusal!("431 Request Header Fields Too Large");
}

/// What becomes of the connection after a reply.
#[derive(Clone, Copy, PartialEq)]
enum Connection {
    /// It stays open, as is the default in HTTP/1.1.
    Open,
    /// It stays open because an HTTP/1.0 client asked, and the reply must say so.
    KeptAlive,
    Close,
}

/// All that matters of a request.
struct Request {
    reply: Reply,
    delay: Duration,
    body_length: usize,
    connection: Connection,
}

impl Request {
    /// Takes a request's head off the front of `input`, or gives `None` if more must be read.
    fn parse(input: &mut &[u8]) -> Option<Self> {
        if input.is_empty() {
            return None;
        }
        let mut headers = [const { MaybeUninit::uninit() }; MAX_HEADERS];
        let mut head = httparse::Request::new(&mut []);
        let request = match head.parse_with_uninit_headers(input, &mut headers) {
            Ok(httparse::Status::Complete(length)) => {
                *input = &input[length..];
                Self::interpret(&head)
            }
            Ok(httparse::Status::Partial) if input.len() < MAX_HEAD_BYTES => return None,
            Ok(_) | Err(httparse::Error::TooManyHeaders) => Err(Reply::HEAD_TOO_LARGE),
            Err(_) => Err(Reply::BAD_REQUEST),
        };
        // After any of these errors there is no telling where the next request starts.
        let last = |reply| Self {
            reply,
            delay: Duration::ZERO,
            body_length: 0,
            connection: Connection::Close,
        };
        Some(request.unwrap_or_else(last))
    }

    fn interpret(head: &httparse::Request<'_, '_>) -> Result<Self, Reply> {
        let (mut close, mut keep_alive, mut body_length) = (false, false, None);
        for header in &*head.headers {
            let is = |name: &str| header.name.eq_ignore_ascii_case(name);
            if is("connection") {
                close |= lists(header.value, "close");
                keep_alive |= lists(header.value, "keep-alive");
            } else if is("content-length") {
                let length = number(header.value).ok_or(Reply::BAD_REQUEST)?;
                if body_length.replace(length).is_some_and(|earlier| earlier != length) {
                    return Err(Reply::BAD_REQUEST);
                }
            } else if is("transfer-encoding") {
                return Err(Reply::LENGTH_REQUIRED);
            } else if is("expect") {
                // Having its reply, the client may or may not send the body.
                close = true;
            }
        }
        let body_length = match body_length.unwrap_or(0) {
            length @ ..=MAX_BODY_BYTES => length as usize,
            _ => return Err(Reply::BODY_TOO_LARGE),
        };
        let connection = match head.version {
            Some(1) if !close => Connection::Open,
            _ if keep_alive && !close => Connection::KeptAlive,
            _ => Connection::Close,
        };
        let (reply, delay) = match (head.method, route(head.path.unwrap_or_default())) {
            (Some("GET"), Ok(delay)) => (Reply::HELLO, delay),
            (Some("HEAD"), Ok(delay)) => (Reply(Reply::HELLO.0, ""), delay),
            (_, Ok(_)) => (Reply::BAD_METHOD, Duration::ZERO),
            (_, Err(refusal)) => (refusal, Duration::ZERO),
        };
        Ok(Self { reply, delay, body_length, connection })
    }

    fn answer(&self, output: &mut Vec<u8>) {
        let Reply(head, body) = self.reply;
        let end_of_head = match self.connection {
            Connection::Open => "\r\n",
            Connection::KeptAlive => "Connection: keep-alive\r\n\r\n",
            Connection::Close => "Connection: close\r\n\r\n",
        };
        for part in [head, end_of_head, body] {
            output.extend_from_slice(part.as_bytes());
        }
    }
}

/// How long to wait before answering `target`.
fn route(target: &str) -> Result<Duration, Reply> {
    let path = target.split_once('?').map_or(target, |(path, _query)| path);
    if path == "/" {
        return Ok(Duration::ZERO);
    }
    let milliseconds = path.strip_prefix("/sleep/").ok_or(Reply::NOT_FOUND)?;
    let delay = number(milliseconds.as_bytes()).map(Duration::from_millis);
    delay.filter(|&delay| delay <= MAX_SLEEP).ok_or(Reply::BAD_REQUEST)
}

/// Reads decimal digits, and no sign.
fn number(digits: &[u8]) -> Option<u64> {
    digits.first().filter(|first| first.is_ascii_digit())?;
    str::from_utf8(digits).ok()?.parse().ok()
}

/// Whether a comma-separated header holds `token`.
fn lists(value: &[u8], token: &str) -> bool {
    let mut items = value.split(|&byte| byte == b',');
    items.any(|item| item.trim_ascii().eq_ignore_ascii_case(token.as_bytes()))
}
