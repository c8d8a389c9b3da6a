//! Who may have a copy.

use std::hash::Hash;

use http::header::FORWARDED;
use http::{HeaderMap, HeaderName};

use crate::http::routing::Request;
use crate::http::routing::identity::Identity;
use crate::http::{content, headers};

/// What identifies the caller besides the request's headers.
pub fn caller(request: &Request) -> impl Hash {
    let provider = request.caller.as_ref().map(|caller| &caller.provider);
    let claims = match request.identity() {
        // Nothing else tells apart the holders of tokens that have no subject.
        Some(Identity::Named { consumer: None, attributes }) => Some(attributes),
        _ => None,
    };
    (&request.peer.certificate, provider, request.consumer(), claims)
}

/// Headers that are known not to identify the caller. Any other, such as `X-Forwarded-User`, may hold a credential.
pub fn is_harmless(name: &HeaderName) -> bool {
    const EXACT: [&str; 46] = [
        "host",
        "user-agent",
        "referer",
        "cache-control",
        "pragma",
        "range",
        "priority",
        "dnt",
        "sec-gpc",
        "sec-purpose",
        // Flags often turn on during an outage, which is exactly when the copy is needed.
        "tidegate-flags",
        "upgrade-insecure-requests",
        "content-length",
        "forwarded",
        "via",
        "x-forwarded-for",
        "x-forwarded-proto",
        "x-forwarded-host",
        "x-forwarded-port",
        "x-forwarded-scheme",
        "x-forwarded-server",
        "x-real-ip",
        "true-client-ip",
        "cf-connecting-ip",
        "cf-ray",
        "cdn-loop",
        "x-request-id",
        "request-id",
        "x-correlation-id",
        "x-request-start",
        "traceparent",
        "tracestate",
        "b3",
        "uber-trace-id",
        "sentry-trace",
        "x-trace-id",
        "x-amzn-trace-id",
        "x-amz-cf-id",
        "x-cloud-trace-context",
        "x-azure-ref",
        "x-appgw-trace-id",
        "x-datadog-trace-id",
        "x-datadog-parent-id",
        "x-datadog-sampling-priority",
        "x-envoy-attempt-count",
        "x-envoy-expected-rq-timeout-ms",
    ];
    let name = name.as_str();
    EXACT.contains(&name)
        || matches!(name.split('-').next(), Some("accept" | "if"))
        || ["x-b3-", "sec-fetch-", "sec-ch-"].iter().any(|start| name.starts_with(start))
        || headers::is_hop_by_hop(name)
}

/// Headers that frameworks take for a part of the request's method or URL, without naming them in `Vary`. If they were
/// not in the key, one client could choose what everyone gets.
pub fn overrides_request(name: &HeaderName) -> bool {
    const NAMES: [&str; 12] = [
        "x-forwarded-host",
        "x-forwarded-port",
        "x-forwarded-prefix",
        "x-forwarded-proto",
        "x-forwarded-scheme",
        "x-forwarded-ssl",
        "x-host",
        "x-http-method",
        "x-http-method-override",
        "x-method-override",
        "x-original-url",
        "x-rewrite-url",
    ];
    // CGI and WSGI servers read `_` as `-`.
    let name = name.as_str();
    name.starts_with('x')
        && (NAMES.contains(&name) || (name.contains('_') && NAMES.contains(&&*name.replace('_', "-"))))
}

/// What `Forwarded` says about the host and the scheme that the client asked for.
pub fn forwarded_site(sent: &HeaderMap) -> impl Iterator<Item = &[u8]> {
    let pairs = headers::items(sent, &FORWARDED).flat_map(|element| element.split(|byte| *byte == b';'));
    let names_site = |pair: &&[u8]| {
        let name = pair.split(|byte| *byte == b'=').next().unwrap_or_default().trim_ascii();
        name.eq_ignore_ascii_case(b"host") || name.eq_ignore_ascii_case(b"proto")
    };
    pairs.filter(names_site)
}

/// The content codings that a request accepts. The empty one stands for no coding.
pub fn accepted_codings(request: &HeaderMap) -> impl Iterator<Item = &[u8]> {
    let accepted = content::weighted_codings(request).filter(|(_, weight)| *weight > 0.0);
    accepted.map(|(coding, _)| coding.as_bytes()).chain([&[][..]])
}
