//! The one record of how a request ended. The request metrics and the access log are written from it alone.

use std::sync::Arc;

use http::{StatusCode, Version};
use smallvec::SmallVec;

use crate::features::phases::Exchange;
use crate::features::rate_limit::Charge;
use crate::http::Cause;
use crate::http::routing::Request;
use crate::policy::Micros;
use crate::telemetry::access_log::{AccessLog, Entry, LimitEntry, OpenLine};
use crate::telemetry::route_metrics::{Outcome, RouteMetrics};

pub struct Completion<'a, 'e> {
    pub request: &'a Request,
    /// Logged in place of the request's path, when that holds a secret.
    pub masked_path: Option<&'a str>,
    pub route: &'a RouteMetrics,
    /// `None` if the request was answered during routing.
    pub exchange: Option<&'a Exchange<'e>>,
    pub disposition: Disposition,
    pub arrived: Micros,
    /// The time until the response's head was ready.
    pub latency: Micros,
}

/// What the gateway did with a request.
#[derive(Clone, Copy)]
pub struct Disposition {
    /// For a refused gRPC call this is the refusal's status, although the response itself says 200.
    pub status: StatusCode,
    pub outcome: Outcome,
    pub cause: Option<Cause>,
}

impl From<Cause> for Disposition {
    fn from(cause: Cause) -> Self {
        Self { status: cause.facts().status, outcome: cause.facts().outcome, cause: Some(cause) }
    }
}

impl Completion<'_, '_> {
    /// Counts the request and begins its log line. The line is written when it is dropped, after the body is sent.
    pub fn record(&self, log: Option<&Arc<AccessLog>>) -> Option<Box<OpenLine>> {
        if let Some(reason) = self.reason() {
            self.route.reasons.count(reason);
        }
        self.route.record(self.disposition.status, self.disposition.outcome, self.latency);
        log.map(|log| self.begin_log_line(log))
    }

    fn begin_log_line(&self, log: &Arc<AccessLog>) -> Box<OpenLine> {
        let Self { request, exchange, disposition, arrived, .. } = *self;
        let charges = exchange.iter().flat_map(|exchange| &exchange.charges);
        let limits: SmallVec<[_; 4]> = charges.filter(|charge| charge.is_judged()).map(limit_entry).collect();
        Box::new(log.begin(&Entry {
            time: arrived,
            time_us: arrived,
            client: request.client.address,
            method: request.method.as_str(),
            host: &if request.defect.is_some() { "".into() } else { request.host_name() },
            path: self.masked_path.unwrap_or(request.target.path()),
            protocol: match request.version {
                Version::HTTP_2 => "HTTP/2",
                Version::HTTP_10 => "HTTP/1.0",
                _ => "HTTP/1.1",
            },
            route: self.route.route(),
            status: disposition.status.as_u16(),
            outcome: disposition.outcome.name(),
            error: disposition.cause.map(|cause| cause.facts().name),
            reason: request.auth_refusal(),
            consumer: request.consumer(),
            upstream: exchange.and_then(|exchange| Some(&*exchange.upstream?.name)),
            cache: exchange.and_then(|exchange| Some(exchange.cache.result?.name())),
            request_id: request.id.as_ref().and_then(|id| id.to_str().ok()),
            latency_us: if exchange.is_some() { self.latency } else { 0 },
            limits: &limits,
        }))
    }
}

fn limit_entry<'a>(charge: &Charge<'a>) -> (&'a str, LimitEntry<'a>) {
    let (tier, decision) = (charge.tier.label.as_deref(), charge.decision().name());
    (&charge.limit.name, LimitEntry { key: charge.key.0, tier, decision })
}
