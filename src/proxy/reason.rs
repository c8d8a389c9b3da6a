//! Sorts a finished request by how it went for its client.

use super::completion::{Completion, Disposition};
use crate::features::phases::{CacheResult, Exchange};
use crate::http::Cause;
use crate::policy::{Micros, SECOND};
use crate::telemetry::reasons::{Group, Reason};
use crate::telemetry::route_metrics::Outcome;

/// A client that leaves after waiting this long was let down. One that leaves sooner has changed its mind.
const PATIENCE: Micros = SECOND;

impl Completion<'_, '_> {
    /// `None` for a request that was simply answered.
    pub(super) fn reason(&self) -> Option<Reason> {
        let Disposition { status, outcome, cause } = self.disposition;
        let (group, name) = match (cause, self.exchange) {
            (Some(Cause::ClientLeft), _) if self.latency >= PATIENCE => (Group::Failed, Reason::CLIENT_GAVE_UP),
            (Some(cause), _) => {
                let why_denied = self.request.auth_refusal().filter(|_| outcome == Outcome::Denied);
                (group_of(cause), why_denied.unwrap_or(cause.facts().name))
            }
            (None, None) => return None,
            (None, Some(_)) if outcome == Outcome::Denied => (Group::Rejected, self.request.auth_refusal()?),
            (None, Some(_)) if outcome == Outcome::Fallback => (Group::Degraded, Reason::FALLBACK),
            (None, Some(exchange)) if exchange.is_incomplete => (Group::Degraded, Reason::PART_MISSING),
            (None, Some(exchange)) if is_from_cache(exchange) => (Group::Passed, Reason::FROM_CACHE),
            (None, Some(_)) if status.as_u16() < 400 => return None,
            (None, Some(exchange)) if exchange.upstream.is_none() => (Group::Rejected, Reason::FIXED_ANSWER),
            (None, Some(_)) if status.is_server_error() => (Group::Failed, Reason::UPSTREAM_ERROR),
            (None, Some(_)) => return None,
        };
        Some(Reason { group, status: Some(status).filter(|status| status.as_u16() >= 400), name })
    }
}

fn is_from_cache(exchange: &Exchange) -> bool {
    matches!(exchange.cache.result, Some(CacheResult::Hit | CacheResult::Updating | CacheResult::Collapsed))
}

fn group_of(cause: Cause) -> Group {
    match cause.facts().outcome {
        Outcome::RateLimited | Outcome::BreakerOpen | Outcome::Overloaded | Outcome::Degraded => Group::Refused,
        _ if cause == Cause::Unsupported || !cause.facts().status.is_server_error() => Group::Rejected,
        _ => Group::Failed,
    }
}
