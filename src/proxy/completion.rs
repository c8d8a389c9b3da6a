//! The one record of how a request ended. The request metrics, the access log and the trace are written from it alone.

use std::sync::Arc;

use http::{StatusCode, Version};
use smallvec::SmallVec;

use crate::features::phases::Exchange;
use crate::features::rate_limit::Charge;
use crate::features::traces::{Ended, OpenTrace, Tracer};
use crate::http::Cause;
use crate::http::routing::Request;
use crate::policy::Micros;
use crate::telemetry::access_log::{AccessLog, Entry, LimitEntry, OpenLine};
use crate::telemetry::key_hash;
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

/// A request's log line and trace. They are written when this is dropped, after the body has been sent.
pub struct OpenRecord {
    log_line: Option<OpenLine>,
    trace: Option<OpenTrace>,
    pub bytes_sent: u64,
    /// Why the body was cut short.
    pub body_error: Option<Cause>,
}

impl Drop for OpenRecord {
    fn drop(&mut self) {
        if let Some(line) = &mut self.log_line {
            (line.bytes_sent, line.body_error) = (self.bytes_sent, self.body_error.map(|cause| cause.facts().name));
        }
        if let Some(trace) = &mut self.trace {
            trace.end_body(self.bytes_sent, self.body_error);
        }
    }
}

impl Completion<'_, '_> {
    /// Counts the request, and begins its log line and its trace if it has those.
    pub fn record(&self, log: Option<&Arc<AccessLog>>, tracer: Option<&Tracer>) -> Option<Box<OpenRecord>> {
        if let Some(reason) = self.reason() {
            self.route.reasons.count(reason);
        }
        self.route.record(self.disposition.status, self.disposition.outcome, self.latency);
        if log.is_none() && self.request.timeline.is_none() {
            return None;
        }
        let (log_line, trace) =
            (log.map(|log| self.begin_log_line(log)), tracer.and_then(|tracer| self.begin_trace(tracer)));
        Some(Box::new(OpenRecord { log_line, trace, bytes_sent: 0, body_error: None }))
    }

    pub fn begin_trace(&self, tracer: &Tracer) -> Option<OpenTrace> {
        let Self { request, exchange, disposition: Disposition { status, outcome, cause }, arrived, .. } = *self;
        tracer.finish(&Ended { request, path: self.path(), exchange, status, outcome, cause, arrived })
    }

    fn path(&self) -> &str {
        self.masked_path.unwrap_or(self.request.target.path())
    }

    fn begin_log_line(&self, log: &Arc<AccessLog>) -> OpenLine {
        let Self { request, exchange, disposition, arrived, .. } = *self;
        let limits = exchange.map(limit_entries).unwrap_or_default();
        let timeline = request.timeline.as_deref();
        let answered = disposition.cause.map_or(Ok(disposition.status), Err);
        let summary = timeline.map(|timeline| timeline.summary(answered)).unwrap_or_default();
        let (upstream, server) = summary.source.unzip();
        let mut line = log.begin(&Entry {
            time: arrived,
            client: request.client.address,
            method: request.method.as_str(),
            host: &if request.defect.is_some() { "".into() } else { request.host_name() },
            path: self.path(),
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
            upstream: upstream.as_deref().or(exchange.and_then(|exchange| Some(&*exchange.upstream?.name))),
            cache: exchange.and_then(|exchange| Some(exchange.cache.result?.name())),
            request_id: request.id.as_ref().and_then(|id| id.to_str().ok()),
            latency_us: if exchange.is_some() { self.latency } else { 0 },
            limits: &limits,
            server: server.as_ref().map(|server| &*server.name),
            tries: summary.tries,
            wait_us: summary.waiting,
            connect_us: summary.connecting,
            upstream_us: summary.on_upstream,
            trace: timeline.and_then(|timeline| timeline.context),
        });
        line.costs = exchange.and_then(|exchange| exchange.settled_costs.clone());
        line
    }
}

fn limit_entries<'a>(exchange: &Exchange<'a>) -> SmallVec<[(&'a str, LimitEntry<'a>); 4]> {
    let entry = |charge: &Charge<'a>| {
        let key = key_hash::of(&exchange.key(&charge.limit.config.key));
        let (tier, decision) = (charge.tier.label.as_deref(), charge.decision().name());
        (&*charge.limit.name, LimitEntry { key, tier, decision })
    };
    exchange.charges.iter().filter(|charge| charge.is_judged()).map(entry).collect()
}
