//! A client's request, checked and rewritten for the backend.

use std::io::{Read, Write};
use std::mem::MaybeUninit;

use subtle::ConstantTimeEq;

use crate::body::{self, Collector, Framing};
use crate::headers::{Headers, MAX_HEADERS, append, put, put_length};
use crate::status::{Fault, Status};
use crate::wire::{Parsed, Wire};

/// The gateway consumes these or writes its own, so that a client cannot forge them.
const REPLACED: [&str; 7] = [
    "authorization",
    "expect",
    "forwarded",
    "host",
    "x-forwarded-for",
    "x-forwarded-host",
    "x-forwarded-proto",
];

/// What a response's form depends on. The default suits a request that could not be read.
#[derive(Clone, Copy, Default)]
pub(crate) struct Manner {
    pub(crate) is_head: bool,
    pub(crate) is_http_11: bool,
    pub(crate) keep_alive: bool,
}

pub(crate) struct Request {
    pub(crate) manner: Manner,
    pub(crate) is_authorized: bool,
    pub(crate) is_for_metrics: bool,
    /// Whether it may be sent twice.
    pub(crate) is_idempotent: bool,
    /// What the backend is to get. [`read_body`](Self::read_body) completes it.
    pub(crate) message: Vec<u8>,
    /// The body that the client has declared, until it has been read.
    body: Option<Framing>,
    expects_continue: bool,
}

impl Request {
    /// Parses a head. `provenance` is the header lines that tell the backend who the client is.
    pub(crate) fn parse(input: &[u8], token: &str, provenance: &[u8]) -> Parsed<Self> {
        let mut headers = [const { MaybeUninit::uninit() }; MAX_HEADERS];
        let mut head = httparse::Request::new(&mut []);
        let progress = head.parse_with_uninit_headers(input, &mut headers)?;
        let (httparse::Status::Complete(length), Some(method), Some(target), Some(version)) =
            (progress, head.method, head.path, head.version)
        else {
            return Ok(None);
        };
        let headers = Headers { all: head.headers, version };
        let (authority, path) = split_target(method, target)?;
        let host = headers.single("host")?.or((version == 0).then_some(b"".as_slice()));
        let host = host.ok_or(Status::BAD_REQUEST)?;
        let expectation = headers.single("expect")?;
        if expectation.is_some_and(|value| !value.eq_ignore_ascii_case(b"100-continue")) {
            return Err(Status::EXPECTATION_FAILED.into());
        }

        let mut message = Vec::with_capacity(2 * length + provenance.len());
        let root: &[u8] = if path.starts_with(['/', '*']) { b"" } else { b"/" };
        append(&mut message, [method.as_bytes(), b" ", root, path.as_bytes(), b" HTTP/1.1\r\n"]);
        put(&mut message, "Host", authority.map_or(host, str::as_bytes));
        headers.forward(&REPLACED, &mut message);
        put(&mut message, "Via", if version == 0 { "1.0 gateway" } else { "1.1 gateway" });
        message.extend_from_slice(provenance);

        let is_head = method == "HEAD";
        let request = Self {
            manner: Manner { is_head, is_http_11: version > 0, keep_alive: headers.keep_alive() },
            is_authorized: headers.single("authorization")?.is_some_and(|it| bears(it, token)),
            is_for_metrics: path.split('?').next() == Some("/metrics"),
            is_idempotent: matches!(
                method,
                "GET" | "HEAD" | "OPTIONS" | "TRACE" | "PUT" | "DELETE"
            ),
            message,
            body: headers.framing()?,
            expects_continue: expectation.is_some() && version > 0,
        };
        Ok(Some((request, length)))
    }

    /// If so, the connection cannot carry another request.
    pub(crate) fn has_unread_body(&self) -> bool {
        self.body.is_some_and(|framing| framing != Framing::Length(0))
    }

    /// Reads at most `limit` bytes of body into the message, which always states their length.
    pub(crate) fn read_body(
        &mut self,
        client: &mut Wire<impl Read + Write>,
        limit: usize,
    ) -> Result<(), Fault> {
        let mut collector = Collector { content: Vec::new(), limit };
        if let Some(framing) = self.body {
            if matches!(framing, Framing::Length(length) if length > limit as u64) {
                return Err(Status::BODY_TOO_LARGE.into());
            }
            if self.expects_continue {
                client.output.extend_from_slice(b"HTTP/1.1 100 Continue\r\n\r\n");
                client.send()?;
            }
            body::copy(framing, client, &mut collector)?;
            put_length(&mut self.message, collector.content.len() as u64);
            self.body = None;
        }
        append(&mut self.message, [b"\r\n", &collector.content]);
        Ok(())
    }
}

/// Parts a target into the authority, which only the absolute form has, and the rest.
fn split_target<'a>(method: &str, target: &'a str) -> Result<(Option<&'a str>, &'a str), Status> {
    if method == "CONNECT" {
        return Err(Status::NOT_IMPLEMENTED);
    }
    if target.starts_with('/') || (method, target) == ("OPTIONS", "*") {
        return Ok((None, target));
    }
    let (scheme, rest) = target.split_once("://").ok_or(Status::BAD_REQUEST)?;
    let (authority, path) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
    let is_http = ["http", "https"].iter().any(|known| scheme.eq_ignore_ascii_case(known));
    if !is_http || authority.is_empty() || authority.contains('@') {
        return Err(Status::BAD_REQUEST);
    }
    Ok((Some(authority), path))
}

/// Checks an `Authorization` value, in a time that does not show how much of the token was right.
fn bears(credentials: &[u8], token: &str) -> bool {
    const SCHEME: &[u8] = b"Bearer ";
    credentials.split_at_checked(SCHEME.len()).is_some_and(|(scheme, offered)| {
        scheme.eq_ignore_ascii_case(SCHEME) && offered.trim_ascii().ct_eq(token.as_bytes()).into()
    })
}
