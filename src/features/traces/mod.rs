//! OpenTelemetry traces. Each request is given its place in a trace when it arrives. If it is sampled, its spans are
//! made from its timeline when it ends.

mod exporter;
mod otlp;
mod spans;

use std::net::SocketAddr;
use std::sync::Arc;

pub use spans::Ended;

use crate::base::clock;
use crate::config::tracing::{Sampling, Tracing};
use crate::http::routing::Request;
use crate::http::{Cause, headers};
use crate::policy::sampling::Sampler;
use crate::policy::{Micros, SECOND};
use crate::telemetry::trace_context::{TRACEPARENT, TRACESTATE, TraceContext};
use crate::upstream::timeline::Timeline;
use exporter::Exporter;
use otlp::Span;

/// The longest that the collector can hold up the gateway's exit.
const LAST_FLUSH: Micros = 2 * SECOND;

pub struct Tracer {
    sampler: Sampler,
    exporter: Arc<Exporter>,
}

/// A request's spans, which are sent when this is dropped. The first is the request's own, and ends then.
pub struct OpenTrace {
    exporter: Arc<Exporter>,
    spans: Vec<Span>,
}

impl Tracer {
    /// Call this on a local runtime.
    pub fn start(config: &Tracing, dns_servers: &[SocketAddr], previous: Option<&Arc<Self>>) -> Arc<Self> {
        let is_same =
            |tracer: &&Arc<Self>| tracer.exporter.config == *config && tracer.exporter.dns_servers == dns_servers;
        if let Some(same) = previous.filter(is_same) {
            return same.clone();
        }
        let Sampling { share, is_parent_based, max_parent_sampled } = config.sampling;
        let sampler = Sampler::new(share, is_parent_based.then_some(max_parent_sampled));
        Arc::new(Self { sampler, exporter: Exporter::start(config, dns_servers) })
    }

    /// Decides whether a client's request is sampled. It gets a timeline if it is, or if it `is_logged`.
    pub fn begin(&self, request: &mut Request, is_logged: bool, now: Micros) {
        let parent = TraceContext::of(&request.headers);
        let is_sampled = self.sampler.samples(parent.map(|parent| parent.is_sampled), fastrand::f64(), now);
        join(request, parent, is_sampled, is_logged);
    }

    /// A queued request keeps the trace, and the sampling decision, that it was given when it arrived.
    pub fn begin_redelivery(&self, request: &mut Request) {
        if let Some(parent) = TraceContext::of(&request.headers).filter(|parent| parent.is_sampled) {
            join(request, Some(parent), true, false);
        }
    }

    /// `None` unless the request is sampled.
    pub fn finish(&self, ended: &Ended) -> Option<OpenTrace> {
        Some(OpenTrace { spans: spans::of(ended)?, exporter: self.exporter.clone() })
    }

    pub async fn flush(&self) {
        clock::within(LAST_FLUSH, self.exporter.flush()).await;
    }
}

/// Puts the gateway's span in the request's `traceparent`. Every call that is made for the request then passes it on.
fn join(request: &mut Request, parent: Option<TraceContext>, is_sampled: bool, is_logged: bool) {
    let context = TraceContext::under(parent.as_ref(), is_sampled);
    request.headers.insert(&TRACEPARENT, headers::value(|text| text.extend_from_slice(&context.traceparent())));
    if parent.is_none() {
        request.headers.remove(&TRACESTATE);
    }
    if is_sampled || is_logged {
        let parent = parent.map(|parent| parent.span_id);
        request.timeline = Some(Box::new(Timeline { context: Some(context), parent, ..Timeline::default() }));
    }
}

impl OpenTrace {
    /// `error` is why the body was cut short, if it was.
    pub fn end_body(&mut self, bytes_sent: u64, error: Option<Cause>) {
        self.spans[0].set("http.response.body.size", bytes_sent);
        if let Some(cause) = error {
            self.spans[0].fail(cause.facts().name);
        }
    }
}

impl Drop for OpenTrace {
    fn drop(&mut self) {
        self.spans[0].end_time_unix_nano = spans::nanoseconds(clock::now());
        self.exporter.push(&self.spans);
    }
}
