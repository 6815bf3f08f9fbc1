//! The header rules that requests and responses share (RFC 9110 section 7.6, RFC 9112 section 6).

use httparse::Header;

use crate::body::Framing;
use crate::status::Status;

/// Apache's default limit.
pub(crate) const MAX_HEADERS: usize = 100;

/// These describe one connection, or the framing, which the gateway chooses anew on each side.
const HOP_BY_HOP: [&str; 10] = [
    "connection",
    "content-length",
    "keep-alive",
    "proxy-authenticate",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
];

/// A message's headers, and the minor version of HTTP/1 that it speaks.
pub(crate) struct Headers<'a> {
    pub(crate) all: &'a [Header<'a>],
    pub(crate) version: u8,
}

impl<'a> Headers<'a> {
    pub(crate) fn values(&self, name: &str) -> impl Iterator<Item = &'a [u8]> {
        let named = self.all.iter().filter(move |header| header.name.eq_ignore_ascii_case(name));
        named.map(|header| header.value)
    }

    /// The value of a header that must not be repeated.
    pub(crate) fn single(&self, name: &str) -> Result<Option<&'a [u8]>, Status> {
        let mut values = self.values(name);
        let first = values.next();
        values.next().map_or(Ok(first), |_| Err(Status::BAD_REQUEST))
    }

    /// The items of a comma-separated header, over all its lines.
    fn items(&self, name: &str) -> impl Iterator<Item = &'a [u8]> {
        let items = self.values(name).flat_map(|value| value.split(|&byte| byte == b','));
        items.map(<[u8]>::trim_ascii)
    }

    /// Whether the sender will keep the connection open after this exchange.
    pub(crate) fn keep_alive(&self) -> bool {
        let lists =
            |option: &[u8]| self.items("connection").any(|it| it.eq_ignore_ascii_case(option));
        !lists(b"close") && (self.version > 0 || lists(b"keep-alive"))
    }

    /// The framing that the headers declare. Any that two parsers could read differently is refused.
    pub(crate) fn framing(&self) -> Result<Option<Framing>, Status> {
        let mut length = None;
        for item in self.items("content-length") {
            let stated = decimal(item).ok_or(Status::BAD_REQUEST)?;
            if length.replace(stated).is_some_and(|earlier| earlier != stated) {
                return Err(Status::BAD_REQUEST);
            }
        }
        match self.single("transfer-encoding")? {
            None => Ok(length.map(Framing::Length)),
            Some(_) if length.is_some() || self.version == 0 => Err(Status::BAD_REQUEST),
            Some(coding) if coding.eq_ignore_ascii_case(b"chunked") => Ok(Some(Framing::Chunked)),
            Some(_) => Err(Status::NOT_IMPLEMENTED),
        }
    }

    /// Writes the headers that are meant for the far end, other than those in `except`.
    pub(crate) fn forward(&self, except: &[&str], output: &mut Vec<u8>) {
        let mut nominated: Vec<_> =
            self.items("connection").map(<[u8]>::to_ascii_lowercase).collect();
        nominated.sort_unstable();
        for Header { name, value } in self.all {
            let lowercase = || name.bytes().map(|byte| byte.to_ascii_lowercase());
            let is_dropped =
                HOP_BY_HOP.iter().chain(except).any(|it| name.eq_ignore_ascii_case(it))
                    || nominated.binary_search_by(|it| it.iter().copied().cmp(lowercase())).is_ok();
            if !is_dropped {
                put(output, name, value);
            }
        }
    }
}

/// Writes one header line.
pub(crate) fn put(output: &mut Vec<u8>, name: &str, value: impl AsRef<[u8]>) {
    append(output, [name.as_bytes(), b": ", value.as_ref(), b"\r\n"]);
}

pub(crate) fn put_length(output: &mut Vec<u8>, length: u64) {
    put(output, "Content-Length", itoa::Buffer::new().format(length));
}

pub(crate) fn append<const N: usize>(output: &mut Vec<u8>, parts: [&[u8]; N]) {
    parts.into_iter().for_each(|part| output.extend_from_slice(part));
}

/// Reads digits, and no sign.
fn decimal(digits: &[u8]) -> Option<u64> {
    digits.first().filter(|first| first.is_ascii_digit())?;
    str::from_utf8(digits).ok()?.parse().ok()
}
