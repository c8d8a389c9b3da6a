//! Turns a request that has ended into spans, by OpenTelemetry's semantic conventions for HTTP. No span holds a query,
//! a caller's key, or any header but `Host`, `User-Agent` and `X-Request-Id`.

use http::header::USER_AGENT;
use http::uri::Authority;
use http::{Method, StatusCode, Version};

use super::otlp::{self, Span};
use crate::base::clock;
use crate::features::phases::{Exchange, Role};
use crate::http::Cause;
use crate::http::routing::Request;
use crate::policy::Micros;
use crate::telemetry::route_metrics::Outcome;
use crate::telemetry::trace_context::{self, SpanId, TraceContext};
use crate::upstream::Address;
use crate::upstream::timeline::{Reason, Try, TrySpan, Wait};

/// Other methods are all called `_OTHER`, so that a client cannot make up span names.
const KNOWN_METHODS: [&str; 10] =
    ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "TRACE", "CONNECT", "QUERY"];

pub struct Ended<'a, 'e> {
    pub request: &'a Request,
    /// The request's path, or what is shown in its place.
    pub path: &'a str,
    /// `None` if the request was answered during routing.
    pub exchange: Option<&'a Exchange<'e>>,
    pub status: StatusCode,
    pub outcome: Outcome,
    pub cause: Option<Cause>,
    pub arrived: Micros,
}

/// The request's own span first, which has no end yet. `None` unless the request is sampled.
pub fn of(ended: &Ended) -> Option<Vec<Span>> {
    let timeline = ended.request.timeline.as_ref()?;
    let context = timeline.sampled_context()?;
    let mut own = Span {
        trace_id: context.trace_id.into(),
        span_id: context.span_id.into(),
        parent_span_id: timeline.parent.map(Vec::from).unwrap_or_default(),
        kind: otlp::SERVER,
        start_time_unix_nano: nanoseconds(ended.arrived),
        ..Span::default()
    };
    describe_request(ended, &mut own);
    describe_client(ended.request, &mut own);
    describe_answer(ended, &mut own);
    if let Some(exchange) = ended.exchange {
        describe_route(exchange, &mut own);
    }
    for (key, value) in timeline.decisions.borrow().iter() {
        own.set(key, value.as_str());
    }

    let mut spans = vec![own];
    spans.extend(timeline.waits.borrow().iter().map(|wait| of_wait(&context, wait)));
    let tries = timeline.tries.borrow();
    for (index, each) in tries.iter().enumerate() {
        spans.extend(each.span.as_ref().map(|span| of_try(&context, each, span, &tries[..index], ended.path)));
    }
    Some(spans)
}

pub fn nanoseconds(time: Micros) -> u64 {
    clock::wall_time(time) * 1000
}

fn set_method(method: &Method, span: &mut Span) {
    if KNOWN_METHODS.contains(&method.as_str()) {
        span.name = method.to_string();
        span.set("http.request.method", method.as_str());
    } else {
        span.name = "HTTP".to_owned();
        span.set("http.request.method", "_OTHER");
        span.set("http.request.method_original", method.as_str());
    }
}

fn describe_request(Ended { request, path, .. }: &Ended, span: &mut Span) {
    set_method(&request.method, span);
    span.set("url.scheme", if request.peer.https { "https" } else { "http" });
    span.set("url.path", *path);
    // A request with a defect may have anything in its Host, even a password.
    let host = request.host.as_ref().filter(|_| request.defect.is_none());
    if let Some(Ok(authority)) = host.map(|host| Authority::try_from(host.as_bytes())) {
        span.set("server.address", authority.host().trim_matches(['[', ']']));
        span.set_if_some("server.port", authority.port_u16().map(u64::from));
    }
    let version = match request.version {
        Version::HTTP_2 => "2",
        Version::HTTP_10 => "1.0",
        _ => "1.1",
    };
    span.set("network.protocol.version", version);
    span.set_if_some("tidegate.request_id", request.id.as_ref().and_then(|id| id.to_str().ok()));
}

fn describe_client(request: &Request, span: &mut Span) {
    span.set("client.address", request.client.address.to_string().as_str());
    span.set("network.peer.address", request.peer.address.to_string().as_str());
    span.set_if_some("user_agent.original", request.headers.get(USER_AGENT).and_then(|agent| agent.to_str().ok()));
    span.set_if_some("tidegate.consumer", request.consumer());
    span.set_if_some("tidegate.auth_refusal", request.auth_refusal());
}

fn describe_answer(Ended { status, outcome, cause, .. }: &Ended, span: &mut Span) {
    let error = cause.map(|cause| cause.facts().name);
    span.set("tidegate.outcome", outcome.name());
    span.set_if_some("tidegate.error", error);
    if *cause != Some(Cause::ClientLeft) {
        span.set("http.response.status_code", u64::from(status.as_u16()));
    }
    // For a server, a 4xx is not an error.
    if status.is_server_error() {
        span.fail(error.unwrap_or(status.as_str()));
    }
}

fn describe_route(exchange: &Exchange, span: &mut Span) {
    let template = exchange.route.config.pattern.template();
    span.name = format!("{} {template}", span.name);
    if matches!(exchange.role, Role::Redelivery(_)) {
        (span.name, span.kind) = (format!("deliver {}", span.name), otlp::CONSUMER);
    }
    span.set("http.route", template.as_str());
    span.set("tidegate.route", exchange.route.name());
    span.set_if_some("tidegate.cache", exchange.cache.result.map(|result| result.name()));
    for charge in &exchange.charges {
        let key = format!("tidegate.rate_limit.{}", charge.limit.name);
        if charge.is_judged() {
            span.set(&key, charge.decision().name());
        } else if charge.stops_request() {
            span.set(&key, Cause::StoreDown.facts().name);
        }
    }
}

fn child(parent: &TraceContext, id: SpanId, kind: i32, start: Micros, end: Micros) -> Span {
    Span {
        trace_id: parent.trace_id.into(),
        span_id: id.into(),
        parent_span_id: parent.span_id.into(),
        kind,
        start_time_unix_nano: nanoseconds(start),
        end_time_unix_nano: nanoseconds(end),
        ..Span::default()
    }
}

fn of_wait(parent: &TraceContext, wait: &Wait) -> Span {
    let mut span = child(parent, trace_context::new_span_id(), otlp::INTERNAL, wait.start, wait.end);
    let reason = match wait.reason {
        Reason::RequestFilters => "request filters",
        Reason::Cache => "cache",
        Reason::Store => "store",
        Reason::RateLimit => "rate limit",
        Reason::Concurrency => "concurrency",
        Reason::RetryBackoff => "retry backoff",
        Reason::Parts => "parts",
    };
    span.name = format!("wait for {reason} {}", wait.name).trim_end().to_owned();
    span.set("tidegate.wait_us", wait.end - wait.start);
    span.set_if_some("tidegate.part", wait.is_for_part.then_some(true));
    span
}

fn of_try(parent: &TraceContext, this: &Try, sent: &TrySpan, earlier: &[Try], client_path: &str) -> Span {
    let mut span = child(parent, sent.id, otlp::CLIENT, this.start, this.end);
    set_method(&sent.method, &mut span);
    describe_server(this, sent, client_path, &mut span);
    span.set("tidegate.upstream", &*this.upstream);
    span.set("tidegate.connect_us", this.connecting);
    if this.is_for_part {
        span.set("tidegate.part", true);
    } else {
        let main_tries = || earlier.iter().filter(|other| !other.is_for_part);
        span.set_if_some("http.request.resend_count", Some(main_tries().count() as u64).filter(|count| *count > 0));
        span.set_if_some("tidegate.hedge", main_tries().any(|other| other.end > this.start).then_some(true));
    }
    match this.result {
        Some(Ok(status)) => {
            span.set("http.response.status_code", u64::from(status.as_u16()));
            if status.is_client_error() || status.is_server_error() {
                span.fail(status.as_str());
            }
        }
        Some(Err(cause)) => span.fail(cause.facts().name),
        None => span.set("tidegate.cancelled", true),
    }
    span
}

fn describe_server(Try { server, .. }: &Try, sent: &TrySpan, client_path: &str, span: &mut Span) {
    // A path that the config has added to may hold a token.
    let path = if client_path.ends_with(&sent.path) { &sent.path } else { "" };
    match &server.address {
        Address::Tcp(address) => {
            span.set("url.full", format!("{}{path}", server.origin).as_str());
            span.set("server.address", server.origin.host());
            span.set("server.port", u64::from(server.origin.port()));
            span.set("network.peer.address", address.ip().to_string().as_str());
            span.set("network.peer.port", u64::from(address.port()));
        }
        Address::Unix(socket) => {
            span.set("url.full", format!("http://localhost{path}").as_str());
            span.set("server.address", &*socket.to_string_lossy());
            span.set("network.transport", "unix");
        }
    }
}
