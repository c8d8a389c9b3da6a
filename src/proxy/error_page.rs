//! The gateway's own answer to a refusal, in the form that the client can read: problem JSON (RFC 9457), a gRPC
//! status, or a page for a browser. None of them holds anything from the request or any address.

use bytes::Bytes;
use http::header::{ACCEPT, CONTENT_TYPE, RETRY_AFTER};
use http::{HeaderName, HeaderValue, StatusCode};

use crate::http::refusal::Facts;
use crate::http::routing::Request;
use crate::http::{Refusal, Response, grpc, headers};
use crate::policy::{MILLISECOND, SECOND};

static PROXY_STATUS: HeaderName = HeaderName::from_static("proxy-status");

/// `status` is the cause's own, unless the route gives it another. A gRPC status does not change with it.
pub fn render(refusal: Refusal, status: StatusCode, request: &Request) -> Response {
    let facts = refusal.cause.facts();
    let seconds = refusal.retry_after.map(|wait| wait.div_ceil(SECOND).max(1));
    let wants_html = || request.headers.get(ACCEPT).is_some_and(|accept| accept.as_bytes().starts_with(b"text/html"));
    let (content_type, body) = if request.is_grpc {
        (const { HeaderValue::from_static("application/grpc") }, Bytes::new())
    } else if wants_html() {
        (const { HeaderValue::from_static("text/html; charset=utf-8") }, page(facts, status, seconds).into())
    } else {
        (const { HeaderValue::from_static("application/problem+json") }, problem(facts, status))
    };
    let mut response = Response::new(body.into());
    let mut out = headers::spare_map();
    out.insert(CONTENT_TYPE, content_type);
    out.insert(&PROXY_STATUS, HeaderValue::from_static(facts.proxy_status));
    if let Some(seconds) = seconds {
        out.insert(RETRY_AFTER, headers::number(seconds));
    }
    if request.is_grpc {
        out.insert(&grpc::STATUS, headers::number(facts.grpc_status.into()));
        out.insert(&grpc::MESSAGE, HeaderValue::from_static(facts.detail));
        out.extend(
            refusal.retry_after.map(|wait| (grpc::RETRY_PUSHBACK.clone(), headers::number(wait.div_ceil(MILLISECOND)))),
        );
    } else {
        *response.status_mut() = status;
    }
    *response.headers_mut() = out;
    response
}

fn title(facts: &Facts, status: StatusCode) -> &'static str {
    status.canonical_reason().filter(|_| status != facts.status).unwrap_or(facts.title)
}

fn problem(facts: &Facts, status: StatusCode) -> Bytes {
    if status == facts.status {
        return facts.problem_json.into();
    }
    let problem = serde_json::json!({"title": title(facts, status), "status": status.as_u16(), "detail": facts.detail});
    format!("{problem}\n").into()
}

fn page(facts: &Facts, status: StatusCode, retry_seconds: Option<u64>) -> String {
    let (headline, advice) = match facts.status.as_u16() {
        404 => ("Nothing is here", "Check the address for a slip."),
        429 => ("A little too fast", "You have made many requests in a short time."),
        503 => ("We will be right back", "This page is busy or switched off for the moment."),
        502 | 504 => ("This page is not answering", "The fault is on our side. Please try again shortly."),
        _ => (facts.title, facts.detail),
    };
    let when = match retry_seconds {
        None => String::new(),
        Some(..=5) => "Please try again in a moment.".to_owned(),
        Some(seconds @ ..=120) => format!("Please try again in {seconds} seconds."),
        Some(seconds @ ..=7_200) => format!("Please try again in {} minutes.", seconds.div_ceil(60)),
        Some(seconds) => format!("Please try again in {} hours.", seconds.div_ceil(3_600)),
    };
    format!(
        include_str!("error_page.html"),
        headline = headline,
        advice = advice,
        when = when,
        status = status.as_u16(),
        title = title(facts, status)
    )
}
