//! One client's conversation: each request is admitted, passed on and answered within its deadline.

use std::io::{self, ErrorKind};
use std::time::Duration;

use greenlane::cancel::{self, Token};
use greenlane::sync::Semaphore;

use crate::backend::Backend;
use crate::body::{self, Relay};
use crate::common::server::{LINGER, finish_within, hang_up};
use crate::headers::put;
use crate::metrics::Counters;
use crate::options::Policy;
use crate::request::{Manner, Request};
use crate::response;
use crate::status::{Fault, Status};
use crate::transport::Transport;
use crate::wire::Wire;

/// How long a connection may go without a request, as in common servers.
const IDLE_TIMEOUT: Duration = Duration::from_secs(60);

pub(crate) struct Gateway {
    pub(crate) counters: Counters,
    policy: Policy,
    backend: Backend,
    admission: Semaphore,
}

impl Gateway {
    pub(crate) fn new(policy: Policy) -> Self {
        Self {
            counters: Counters::default(),
            backend: Backend::new(policy.backend, policy.pool),
            admission: Semaphore::new(policy.max_requests),
            policy,
        }
    }

    /// Answers a client's requests in order. The caller runs under `draining`.
    pub(crate) fn converse<S: Transport>(&self, stream: S, draining: &Token) -> io::Result<()> {
        let mut provenance = Vec::new();
        put(&mut provenance, "X-Forwarded-For", stream.socket().peer_addr()?.ip().to_string());
        put(&mut provenance, "X-Forwarded-Proto", S::SCHEME);
        let mut session =
            Session { gateway: self, client: Wire::new(stream), provenance, draining };

        while session.await_request()? {
            self.counters.count_request();
            let answer = finish_within(self.policy.deadline, || session.exchange())?;
            self.counters.count_response(answer.code);
            if !answer.keep_alive {
                break;
            }
        }
        finish_within(LINGER, || session.client.stream.finish())?;
        hang_up(session.client.stream.socket())
    }

    fn metrics(&self) -> String {
        let in_progress = self.policy.max_requests - self.admission.available_permits();
        self.counters.render(in_progress, self.backend.idle_connections())
    }
}

struct Session<'a, S> {
    gateway: &'a Gateway,
    client: Wire<S>,
    provenance: Vec<u8>,
    draining: &'a Token,
}

/// A response that has been sent in full.
struct Answer {
    code: u16,
    keep_alive: bool,
}

impl<S: Transport> Session<'_, S> {
    /// Waits for the first byte of a request. False if the client has finished.
    fn await_request(&mut self) -> io::Result<bool> {
        if self.client.has_input() {
            return Ok(true);
        }
        match cancel::with_timeout(IDLE_TIMEOUT, || self.client.fill()) {
            // The client does not know of the drain, and its next request may be on the way.
            Err(_) if self.draining.is_cancelled() => finish_within(LINGER, || self.client.fill()),
            outcome => outcome,
        }
    }

    /// Reads one request and answers it. After an error the response is incomplete.
    fn exchange(&mut self) -> io::Result<Answer> {
        let Gateway { policy, admission, .. } = self.gateway;
        let parse = |input: &[u8]| Request::parse(input, &policy.token, &self.provenance);
        let mut request = match self.client.parse(|| Ok(()), parse) {
            Ok(request) => request,
            Err(fault) => return self.refuse(fault.blame_client(), None),
        };
        if !request.is_authorized {
            return self.refuse(Status::UNAUTHORIZED, Some(&request));
        }
        if request.is_for_metrics {
            return self.reply(Status::OK, &self.gateway.metrics(), Some(&request));
        }
        let Some(admitted) = admission.try_acquire() else {
            return self.refuse(Status::OVERLOADED, Some(&request));
        };
        let answer = match request.read_body(&mut self.client, policy.max_body) {
            Ok(()) => self.pass_on(&request),
            Err(fault) => Err(fault.blame_client()),
        };
        // The client may follow the response's last byte with a request that needs this permit.
        drop(admitted);
        match answer {
            Ok(Some(answer)) => self.client.send().map(|()| answer),
            Ok(None) => Err(ErrorKind::ConnectionAborted.into()),
            Err(status) => self.refuse(status, Some(&request)),
        }
    }

    /// Relays the backend's response, all but the last write. `None` if it broke off once begun.
    fn pass_on(&mut self, request: &Request) -> Result<Option<Answer>, Status> {
        let backend = &self.gateway.backend;
        let (response, mut lease) = backend.ask(request).map_err(Fault::blame_backend)?;
        let mut manner = self.manner(request);
        let framing = response.put_head(&mut self.client.output, &mut manner);
        let mut relay = Relay { wire: &mut self.client, framing };
        if body::copy(response.framing, &mut lease.wire, &mut relay).is_err() {
            return Ok(None);
        }
        relay.finish();
        if response.keep_alive {
            backend.reuse(lease);
        }
        Ok(Some(Answer { code: response.code, keep_alive: manner.keep_alive }))
    }

    fn refuse(&mut self, status: Status, request: Option<&Request>) -> io::Result<Answer> {
        self.reply(status, &format!("{}\n", status.reason), request)
    }

    fn reply(&mut self, status: Status, text: &str, to: Option<&Request>) -> io::Result<Answer> {
        let manner = to.map(|request| self.manner(request)).unwrap_or_default();
        response::put_own(&mut self.client.output, status, text, manner);
        // This may be the news that the deadline has passed.
        finish_within(LINGER, || self.client.send())?;
        Ok(Answer { code: status.code, keep_alive: manner.keep_alive })
    }

    fn manner(&self, request: &Request) -> Manner {
        let must_close = request.has_unread_body() || self.draining.is_cancelled();
        Manner { keep_alive: request.manner.keep_alive && !must_close, ..request.manner }
    }
}
