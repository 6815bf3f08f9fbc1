//! The ways in which a message can fail, and the responses that the gateway makes itself.

use std::io::{self, ErrorKind};

/// A status code with its reason, and any header that must go with it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Status {
    pub(crate) code: u16,
    pub(crate) reason: &'static str,
    pub(crate) header: Option<(&'static str, &'static str)>,
}

impl Status {
    pub(crate) const OK: Self = Self::new(200, "OK");
    pub(crate) const BAD_REQUEST: Self = Self::new(400, "Bad Request");
    pub(crate) const UNAUTHORIZED: Self =
        Self::new(401, "Unauthorized").with("WWW-Authenticate", "Bearer");
    pub(crate) const REQUEST_TIMEOUT: Self = Self::new(408, "Request Timeout");
    pub(crate) const BODY_TOO_LARGE: Self = Self::new(413, "Content Too Large");
    pub(crate) const EXPECTATION_FAILED: Self = Self::new(417, "Expectation Failed");
    pub(crate) const HEAD_TOO_LARGE: Self = Self::new(431, "Request Header Fields Too Large");
    pub(crate) const NOT_IMPLEMENTED: Self = Self::new(501, "Not Implemented");
    pub(crate) const BAD_GATEWAY: Self = Self::new(502, "Bad Gateway");
    pub(crate) const OVERLOADED: Self =
        Self::new(503, "Service Unavailable").with("Retry-After", "1");
    pub(crate) const GATEWAY_TIMEOUT: Self = Self::new(504, "Gateway Timeout");

    const fn new(code: u16, reason: &'static str) -> Self {
        Self { code, reason, header: None }
    }

    const fn with(self, name: &'static str, value: &'static str) -> Self {
        Self { header: Some((name, value)), ..self }
    }
}

/// Why a message could not be read.
#[derive(Debug)]
pub(crate) enum Fault {
    /// It breaks the protocol or a limit. The status is the one that a client would deserve.
    Invalid(Status),
    Io(io::Error),
}

impl Fault {
    pub(crate) fn blame_client(self) -> Status {
        match self {
            Self::Invalid(status) => status,
            Self::Io(error) if error.kind() == ErrorKind::TimedOut => Status::REQUEST_TIMEOUT,
            Self::Io(_) => Status::BAD_REQUEST,
        }
    }

    pub(crate) fn blame_backend(self) -> Status {
        match self {
            Self::Io(error) if error.kind() == ErrorKind::TimedOut => Status::GATEWAY_TIMEOUT,
            _ => Status::BAD_GATEWAY,
        }
    }
}

impl From<Status> for Fault {
    fn from(status: Status) -> Self {
        Self::Invalid(status)
    }
}

impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Self {
        Self::Io(error)
    }
}

impl From<httparse::Error> for Fault {
    fn from(error: httparse::Error) -> Self {
        Self::Invalid(match error {
            httparse::Error::TooManyHeaders => Status::HEAD_TOO_LARGE,
            _ => Status::BAD_REQUEST,
        })
    }
}
