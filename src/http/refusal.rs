//! Why the gateway has no upstream answer to give. One table says what each cause means to the client, to the
//! metrics and to the fallbacks.

use http::StatusCode;

use super::grpc;
use crate::config::routes::FallbackTrigger;
use crate::policy::{Micros, SECOND};
use crate::telemetry::route_metrics::Outcome;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Refusal {
    pub cause: Cause,
    pub retry_after: Option<Micros>,
}

impl From<Cause> for Refusal {
    fn from(cause: Cause) -> Self {
        let is_passing = cause.facts().status == StatusCode::SERVICE_UNAVAILABLE;
        Self { cause, retry_after: is_passing.then_some(SECOND) }
    }
}

pub struct Facts {
    pub name: &'static str,
    pub status: StatusCode,
    pub grpc_status: u8,
    pub outcome: Outcome,
    /// What `fallback_when` calls it; `None` if no fallback may hide it.
    pub trigger: Option<FallbackTrigger>,
    pub proxy_status: &'static str,
    pub title: &'static str,
    pub detail: &'static str,
    pub problem_json: &'static str,
}

const fn status(code: u16) -> StatusCode {
    match StatusCode::from_u16(code) {
        Ok(status) => status,
        Err(_) => panic!("not a status code"),
    }
}

macro_rules! causes {
    ($($cause:ident $name:literal: $status:literal $title:literal, $grpc:ident, $outcome:ident, $trigger:expr, $proxy:literal, $detail:literal;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Cause {
            $($cause,)*
        }

        impl Cause {
            pub fn facts(self) -> &'static Facts {
                use FallbackTrigger::*;
                match self {
                    $(Self::$cause => &const { Facts {
                        name: $name,
                        status: status($status),
                        grpc_status: grpc::$grpc,
                        outcome: Outcome::$outcome,
                        trigger: $trigger,
                        proxy_status: concat!("tidegate; error=", $proxy),
                        title: $title,
                        detail: $detail,
                        problem_json: concat!(r#"{"title":""#, $title, r#"","status":"#, $status, r#","detail":""#, $detail, "\"}\n"),
                    } },)*
                }
            }
        }
    };
}

causes! {
    BadHost "bad_host": 400 "Bad Request", INTERNAL, Error, None, "http_request_error",
        "Send exactly one valid Host header.";
    BadTarget "bad_target": 400 "Bad Request", INTERNAL, Error, None, "http_request_error",
        "The path or query holds a character that must be percent-encoded.";
    BadHead "bad_head": 400 "Bad Request", INTERNAL, Error, None, "http_request_error",
        "The request line or a header is not valid HTTP.";
    BadBody "bad_body": 400 "Bad Request", INTERNAL, Error, None, "http_request_error",
        "The request body was malformed or ended early.";
    AmbiguousPath "ambiguous_path": 400 "Bad Request", INTERNAL, Error, None, "http_request_error",
        "This path can be read in more than one way; send it without encoded slashes, backslashes or semicolons.";
    AmbiguousValue "ambiguous_value": 400 "Bad Request", INTERNAL, Error, None, "http_request_error",
        "A header or query parameter that picks the route is repeated with other values, or spelled another way; send it once.";
    Unauthenticated "unauthenticated": 401 "Unauthorized", UNAUTHENTICATED, Denied, None, "http_request_denied",
        "This route needs a valid credential.";
    Forbidden "forbidden": 403 "Forbidden", PERMISSION_DENIED, Denied, None, "http_request_denied",
        "This caller may not use this route.";
    UnknownClient "unknown_client": 403 "Forbidden", PERMISSION_DENIED, Denied, None, "http_request_denied",
        "This route goes by the client's address, which no trusted proxy has given in X-Forwarded-For.";
    NoRoute "no_route": 404 "Not Found", UNIMPLEMENTED, NotFound, None, "destination_not_found",
        "No route matches this host and path.";
    NoTicket "no_ticket": 404 "Not Found", UNIMPLEMENTED, NotFound, None, "destination_not_found",
        "No queued request has this address; a result is kept for a day.";
    WrongMethod "wrong_method": 405 "Method Not Allowed", UNIMPLEMENTED, NotFound, None, "http_request_error",
        "This path is served for the methods in the Allow header.";
    ClientStalled "client_stalled": 408 "Request Timeout", DEADLINE_EXCEEDED, Error, None, "http_request_error",
        "The request arrived too slowly; send it again.";
    BodyTooLarge "body_too_large": 413 "Content Too Large", RESOURCE_EXHAUSTED, Error, None, "http_request_error",
        "The request body is larger than this route accepts.";
    TargetTooLong "target_too_long": 414 "URI Too Long", RESOURCE_EXHAUSTED, Error, None, "http_request_error",
        "The path and query are longer than 65,534 bytes.";
    Misdirected "misdirected": 421 "Misdirected Request", UNAVAILABLE, NotFound, None, "http_request_error",
        "This connection was made for another host; send the request on a new one.";
    RateLimited "rate_limited": 429 "Too Many Requests", RESOURCE_EXHAUSTED, RateLimited, Some(RateLimited), "http_request_denied",
        "A rate limit was reached; wait the seconds in Retry-After.";
    HeadTooLarge "head_too_large": 431 "Request Header Fields Too Large", RESOURCE_EXHAUSTED, Error, None, "http_request_error",
        "The request's head is too large, or has too many headers.";
    ClientLeft "client_left": 499 "Client Closed Request", CANCELLED, Error, None, "http_request_error",
        "The client left before it was answered.";
    Unsupported "unsupported": 501 "Not Implemented", UNIMPLEMENTED, Error, None, "http_request_error",
        "CONNECT, a TRACE of the gateway itself, and transfer codings other than chunked are not supported.";
    NoAddress "no_address": 502 "Bad Gateway", UNAVAILABLE, Error, Some(Error), "dns_error",
        "The service's address could not be found; try again later.";
    ConnectFailed "connect_failed": 502 "Bad Gateway", UNAVAILABLE, Error, Some(Error), "connection_refused",
        "The service is not accepting connections; try again later.";
    TlsFailed "tls_failed": 502 "Bad Gateway", UNAVAILABLE, Error, Some(Error), "tls_protocol_error",
        "A secure connection to the service could not be made; tell its operator.";
    ConnectionLost "connection_lost": 502 "Bad Gateway", UNAVAILABLE, Error, Some(Error), "connection_terminated",
        "The service closed the connection without answering; it may have received the request.";
    RequestDropped "request_dropped": 502 "Bad Gateway", UNAVAILABLE, Error, Some(Error), "connection_terminated",
        "The service broke off this request; it may have been too large, too slow or malformed.";
    BadAnswer "bad_answer": 502 "Bad Gateway", UNAVAILABLE, Error, Some(Error), "http_protocol_error",
        "The service's answer was not valid HTTP; it may have acted on the request.";
    BreakerOpen "breaker_open": 503 "Service Unavailable", UNAVAILABLE, BreakerOpen, Some(BreakerOpen), "destination_unavailable",
        "The service is failing and is being given time to recover; wait the seconds in Retry-After.";
    Overloaded "overloaded": 503 "Service Unavailable", UNAVAILABLE, Overloaded, Some(Overloaded), "connection_limit_reached",
        "There is more traffic than can be served; wait the seconds in Retry-After.";
    StoreDown "store_down": 503 "Service Unavailable", UNAVAILABLE, Error, Some(RateLimited), "proxy_internal_error",
        "A rate limit cannot be checked at the moment; wait the seconds in Retry-After.";
    AuthUnavailable "auth_unavailable": 503 "Service Unavailable", UNAVAILABLE, Error, None, "proxy_internal_error",
        "Credentials cannot be checked at the moment; wait the seconds in Retry-After.";
    QueueFull "queue_full": 503 "Service Unavailable", UNAVAILABLE, Overloaded, Some(Overloaded), "proxy_internal_error",
        "The request could not be stored for later, and was not accepted; wait the seconds in Retry-After.";
    QueueAway "queue_away": 503 "Service Unavailable", UNAVAILABLE, Error, None, "destination_unavailable",
        "The gateway that holds this request is not answering; ask again after the seconds in Retry-After.";
    Degraded "degraded": 503 "Service Unavailable", UNAVAILABLE, Degraded, Some(Degraded), "destination_unavailable",
        "This feature is switched off for now; try again later.";
    Drained "drained": 503 "Service Unavailable", UNAVAILABLE, Degraded, Some(Degraded), "destination_unavailable",
        "The service's servers are out of use for maintenance; try again later.";
    NoServers "no_servers": 503 "Service Unavailable", UNAVAILABLE, Error, Some(Error), "destination_unavailable",
        "The service has no server that is ready; try again later.";
    ConnectTimeout "connect_timeout": 504 "Gateway Timeout", UNAVAILABLE, Error, Some(Timeout), "connection_timeout",
        "The service did not accept a connection in time; try again later.";
    Timeout "timeout": 504 "Gateway Timeout", DEADLINE_EXCEEDED, Error, Some(Timeout), "http_response_timeout",
        "The service did not answer in time; it may have received the request.";
    DeadlinePassed "deadline_passed": 504 "Gateway Timeout", DEADLINE_EXCEEDED, Error, None, "http_response_timeout",
        "The call's own deadline passed before it was answered.";
}

impl Cause {
    pub fn blames_upstream(self) -> bool {
        self != Self::RequestDropped
            && matches!(self.facts().trigger, Some(FallbackTrigger::Error | FallbackTrigger::Timeout))
    }
}

impl std::fmt::Display for Cause {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str(&self.facts().name.replace('_', " "))
    }
}

impl std::error::Error for Cause {}
