//! Responses: the backend's, rewritten for the client, and the gateway's own.

use std::mem::MaybeUninit;
use std::time::SystemTime;

use crate::body::Framing;
use crate::headers::{Headers, MAX_HEADERS, append, put, put_length};
use crate::request::Manner;
use crate::status::Status;
use crate::wire::Parsed;

/// The head of a backend's response.
pub(crate) struct Response {
    pub(crate) code: u16,
    pub(crate) framing: Framing,
    /// Whether the backend connection can carry another request after the body.
    pub(crate) keep_alive: bool,
    /// The status line and every header that does not depend on the client's connection.
    head: Vec<u8>,
}

impl Response {
    pub(crate) fn parse(input: &[u8], manner: Manner) -> Parsed<Self> {
        let mut headers = [const { MaybeUninit::uninit() }; MAX_HEADERS];
        let mut parsed = httparse::Response::new(&mut []);
        let progress = httparse::ParserConfig::default().parse_response_with_uninit_headers(
            &mut parsed,
            input,
            &mut headers,
        )?;
        let (httparse::Status::Complete(length), Some(code), Some(reason), Some(version)) =
            (progress, parsed.code, parsed.reason, parsed.version)
        else {
            return Ok(None);
        };
        // No upgrade was asked for, so 101 is as wrong as a code that HTTP does not have.
        if code == 101 || !(100..600).contains(&code) {
            return Err(Status::BAD_GATEWAY.into());
        }
        let headers = Headers { all: parsed.headers, version };
        let declared = headers.framing()?;

        let mut head = Vec::with_capacity(2 * length);
        put_status(&mut head, code, reason);
        headers.forward(&[], &mut head);
        if headers.values("date").next().is_none() {
            put_date(&mut head);
        }
        // After HEAD and in a 304 this is the length that a body would have had.
        if let Some(Framing::Length(length)) = declared.filter(|_| code != 204) {
            put_length(&mut head, length);
        }
        let is_bodiless = manner.is_head || matches!(code, ..200 | 204 | 304);
        let framing =
            if is_bodiless { Framing::Length(0) } else { declared.unwrap_or(Framing::UntilClose) };
        let keep_alive = headers.keep_alive() && framing != Framing::UntilClose;
        Ok(Some((Self { code, framing, keep_alive, head }, length)))
    }

    /// Writes the head for a client, and returns the framing that it promises.
    pub(crate) fn put_head(&self, output: &mut Vec<u8>, manner: &mut Manner) -> Framing {
        output.extend_from_slice(&self.head);
        let framing = match self.framing {
            known @ Framing::Length(_) => known,
            _ if manner.is_http_11 => {
                put(output, "Transfer-Encoding", "chunked");
                Framing::Chunked
            }
            _ => {
                manner.keep_alive = false;
                Framing::UntilClose
            }
        };
        end_head(output, *manner);
        framing
    }
}

/// Writes a whole response of the gateway's own.
pub(crate) fn put_own(output: &mut Vec<u8>, status: Status, text: &str, manner: Manner) {
    put_status(output, status.code, status.reason);
    put_date(output);
    if let Some((name, value)) = status.header {
        put(output, name, value);
    }
    put(output, "Content-Type", "text/plain; charset=utf-8");
    put_length(output, text.len() as u64);
    end_head(output, manner);
    if !manner.is_head {
        output.extend_from_slice(text.as_bytes());
    }
}

fn put_status(output: &mut Vec<u8>, code: u16, reason: &str) {
    let mut digits = itoa::Buffer::new();
    append(
        output,
        [b"HTTP/1.1 ", digits.format(code).as_bytes(), b" ", reason.as_bytes(), b"\r\n"],
    );
}

fn put_date(output: &mut Vec<u8>) {
    put(output, "Date", httpdate::fmt_http_date(SystemTime::now()));
}

fn end_head(output: &mut Vec<u8>, manner: Manner) {
    if !manner.keep_alive {
        put(output, "Connection", "close");
    } else if !manner.is_http_11 {
        put(output, "Connection", "keep-alive");
    }
    output.extend_from_slice(b"\r\n");
}
