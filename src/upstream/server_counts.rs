//! How the tries at one server have ended. The metrics read these when they are scraped.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::http::{Answer, Cause};
use crate::policy::Micros;

#[derive(Default)]
pub struct ServerCounts {
    answered: AtomicU64,
    server_errors: AtomicU64,
    failed: AtomicU64,
    time: AtomicU64,
}

impl ServerCounts {
    pub(super) fn record(&self, answer: &Answer, latency: Micros) {
        let count = match answer {
            Ok(response) if response.status().is_server_error() => &self.server_errors,
            Ok(_) => &self.answered,
            Err(refusal) if refusal.cause.blames_upstream() || refusal.cause == Cause::RequestDropped => &self.failed,
            // The client or the gateway ended the try.
            Err(_) => return,
        };
        count.fetch_add(1, Relaxed);
        self.time.fetch_add(latency, Relaxed);
    }

    pub fn by_result(&self) -> [(&'static str, u64); 3] {
        [("answered", &self.answered), ("server_error", &self.server_errors), ("failed", &self.failed)]
            .map(|(result, count)| (result, count.load(Relaxed)))
    }

    pub fn errors(&self) -> u64 {
        self.server_errors.load(Relaxed) + self.failed.load(Relaxed)
    }

    /// The sum of the times until a response head or a failure.
    pub fn time(&self) -> Micros {
        self.time.load(Relaxed)
    }
}
