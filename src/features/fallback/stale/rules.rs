//! What HTTP's caching rules (RFC 9111, RFC 5861) allow for an answer that is kept against an outage.

use http::header::{AGE, CACHE_CONTROL, DATE, EXPIRES, FORWARDED, SET_COOKIE};
use http::{HeaderMap, HeaderName};

use crate::http::headers;
use crate::policy::{Micros, SECOND};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Terms {
    pub is_public: bool,
    /// The response's age when it arrived.
    pub age: Micros,
    /// The age up to which it may be served.
    pub oldest: Micros,
}

/// `None` if the answer must not be kept.
pub fn terms(response: &HeaderMap) -> Option<Terms> {
    let seconds = |digits: &[u8]| {
        str::from_utf8(digits).ok()?.trim_matches('"').parse().ok().map(|count: u64| count.saturating_mul(SECOND))
    };
    let (mut is_public, mut must_be_fresh) = (false, false);
    let (mut max_age, mut shared_max_age, mut stale_if_error) = (None, None, None);
    for directive in headers::items(response, &CACHE_CONTROL) {
        let mut halves = directive.splitn(2, |byte| *byte == b'=');
        let (name, length) = (halves.next()?.to_ascii_lowercase(), halves.next().and_then(seconds).or(Some(0)));
        match name.trim_ascii() {
            b"private" | b"no-store" | b"no-cache" => return None,
            b"public" => is_public = true,
            b"must-revalidate" | b"proxy-revalidate" => must_be_fresh = true,
            b"max-age" => max_age = length,
            b"s-maxage" => shared_max_age = length,
            b"stale-if-error" => stale_if_error = length,
            _ => {}
        }
    }
    let lifetime = || shared_max_age.or(max_age).or_else(|| lifetime_by_expires(response)).unwrap_or(0);
    let oldest = match stale_if_error {
        _ if must_be_fresh => lifetime(),
        Some(grace) => lifetime().saturating_add(grace),
        // `s-maxage` implies `proxy-revalidate`.
        None => shared_max_age.unwrap_or(Micros::MAX),
    };
    let age = response.get(AGE).and_then(|age| seconds(age.as_bytes())).unwrap_or(0);
    (age < oldest && !response.contains_key(SET_COOKIE)).then_some(Terms { is_public, age, oldest })
}

fn lifetime_by_expires(response: &HeaderMap) -> Option<Micros> {
    let date = |name| httpdate::parse_http_date(response.get(name)?.to_str().ok()?).ok();
    date(EXPIRES)?.duration_since(date(DATE)?).ok().map(crate::base::clock::micros)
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

/// The headers that tell the upstream which host and scheme the client asked for.
pub fn site(sent: &HeaderMap) -> impl Iterator<Item = &[u8]> {
    let values = ["x-forwarded-host", "x-forwarded-proto"].into_iter().flat_map(|name| sent.get_all(name));
    let pairs = headers::items(sent, &FORWARDED).flat_map(|element| element.split(|byte| *byte == b';'));
    let names_site = |pair: &&[u8]| {
        let name = pair.split(|byte| *byte == b'=').next().unwrap_or_default().trim_ascii();
        name.eq_ignore_ascii_case(b"host") || name.eq_ignore_ascii_case(b"proto")
    };
    values.map(|value| value.as_bytes()).chain(pairs.filter(names_site))
}

/// The content codings that a request accepts. The empty one stands for no coding.
pub fn accepted_codings(request: &HeaderMap) -> impl Iterator<Item = Vec<u8>> {
    let accepted = headers::items(request, &http::header::ACCEPT_ENCODING).take(8).filter_map(|item| {
        let text = str::from_utf8(item).ok()?.to_ascii_lowercase();
        let (coding, weight) = text.split_once(';').unwrap_or((&text, ""));
        let is_refused = weight.trim().strip_prefix("q=").is_some_and(|weight| weight.parse() == Ok(0.0));
        (!is_refused).then(|| coding.trim().into())
    });
    accepted.chain([Vec::new()])
}
