//! How an upstream's latest tries went. A server that answers only 500 is reachable, so its health does not show this.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use http::StatusCode;
use parking_lot::Mutex;

use super::breaker::{effective_status, is_failure};
use crate::http::{Answer, Cause};
use crate::policy::Micros;

#[derive(Default)]
pub struct Failures {
    /// A success reads only this, and so takes no lock.
    has_last_try_failed: AtomicBool,
    record: Mutex<Option<FailureRecord>>,
}

#[derive(Clone, Copy)]
pub struct FailureRecord {
    pub total: u64,
    /// The failures since the last success.
    pub in_a_row: u64,
    /// When the first of those happened.
    pub first_at: Micros,
    pub latest_at: Micros,
    pub latest: Result<StatusCode, Cause>,
}

impl Failures {
    pub(super) fn note(&self, answer: &Answer, now: Micros) {
        match answer {
            Ok(response) if is_failure(None, response) => self.note_failure(Ok(effective_status(response)), now),
            Err(refusal) if refusal.cause.blames_upstream() => self.note_failure(Err(refusal.cause), now),
            Ok(_) if self.has_last_try_failed.load(Relaxed) => self.has_last_try_failed.store(false, Relaxed),
            _ => {}
        }
    }

    /// `None` if no try has ever failed.
    pub fn record(&self) -> Option<FailureRecord> {
        let record = (*self.record.lock())?;
        Some(if self.has_last_try_failed.load(Relaxed) { record } else { FailureRecord { in_a_row: 0, ..record } })
    }

    #[cold]
    fn note_failure(&self, latest: Result<StatusCode, Cause>, now: Micros) {
        let mut record = self.record.lock();
        let total = record.map_or(0, |record| record.total) + 1;
        let (in_a_row, first_at) = match (*record, self.has_last_try_failed.swap(true, Relaxed)) {
            (Some(earlier), true) => (earlier.in_a_row + 1, earlier.first_at),
            _ => (1, now),
        };
        *record = Some(FailureRecord { total, in_a_row, first_at, latest_at: now, latest });
    }
}
