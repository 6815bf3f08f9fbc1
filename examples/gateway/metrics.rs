//! Counters, and their text in Prometheus's format.

use std::fmt;
use std::sync::atomic::AtomicU64;
// Each counter stands alone and orders nothing else.
use std::sync::atomic::Ordering::Relaxed;

use greenlane::Handle;

#[derive(Default)]
pub(crate) struct Counters {
    requests: AtomicU64,
    /// Responses that were sent in full: 2xx, 3xx, 4xx and 5xx.
    responses: [AtomicU64; 4],
}

impl Counters {
    pub(crate) fn count_request(&self) {
        self.requests.fetch_add(1, Relaxed);
    }

    pub(crate) fn count_response(&self, code: u16) {
        self.responses[usize::from(code / 100 - 2)].fetch_add(1, Relaxed);
    }

    pub(crate) fn render(&self, in_progress: usize, idle_connections: usize) -> String {
        let runtime = Handle::current().metrics();
        let mut text = String::new();
        for (name, kind, value) in [
            ("greenlane_tasks", "gauge", runtime.tasks as u64),
            ("greenlane_threads", "gauge", runtime.threads as u64),
            ("greenlane_steals_total", "counter", runtime.steals),
            ("greenlane_hand_offs_total", "counter", runtime.hand_offs),
            ("gateway_requests_in_progress", "gauge", in_progress as u64),
            ("gateway_idle_backend_connections", "gauge", idle_connections as u64),
            ("gateway_requests_total", "counter", self.requests.load(Relaxed)),
        ] {
            text += &format!("# TYPE {name} {kind}\n{name} {value}\n");
        }
        text += "# TYPE gateway_responses_total counter\n";
        for (class, count) in (2..).zip(&self.responses) {
            let count = count.load(Relaxed);
            text += &format!("gateway_responses_total{{class=\"{class}xx\"}} {count}\n");
        }
        text
    }
}

impl fmt::Display for Counters {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let responses: u64 = self.responses.iter().map(|count| count.load(Relaxed)).sum();
        write!(f, "{} requests, {responses} responses", self.requests.load(Relaxed))
    }
}
