//! Decides who may use the admin API. With a token, that is whoever sends it. Without one, it is a program on this
//! machine that connects directly. Requests from web pages on other origins are always refused.

use std::net::{IpAddr, SocketAddr};

use axum::Extension;
use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use http::header::{ACCEPT_LANGUAGE, AUTHORIZATION, HOST, ORIGIN, WWW_AUTHENTICATE};
use http::uri::Authority;
use http::{HeaderMap, StatusCode};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use super::{Admin, Problem};
use crate::http::headers;

/// Headers that show a request to have come through a proxy, this gateway's own routes included.
const RELAY_MARKS: [&str; 6] =
    ["x-forwarded-for", "x-forwarded-proto", "x-forwarded-host", "x-real-ip", "forwarded", "via"];

#[derive(Clone, Copy)]
pub struct Caller(pub SocketAddr);

impl std::fmt::Display for Caller {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.ip().to_canonical().fmt(out)
    }
}

pub async fn refuse_foreign_origins(request: Request, next: Next) -> Response {
    if is_from_another_origin(request.headers()) {
        return Problem::new(StatusCode::FORBIDDEN, "A page from another origin cannot use the admin port.")
            .into_response();
    }
    next.run(request).await
}

pub async fn authorize(
    State(admin): State<Admin>,
    Extension(caller): Extension<Caller>,
    request: Request,
    next: Next,
) -> Response {
    let token = admin.gateway.snapshot.load().config.admin.token.clone();
    match token {
        Some(token) if !has_token(request.headers(), &token.0) => {
            let problem =
                Problem::new(StatusCode::UNAUTHORIZED, "Send the admin token as `Authorization: Bearer TOKEN`.");
            ([(WWW_AUTHENTICATE, "Bearer")], problem).into_response()
        }
        None if !is_local(caller, request.headers()) => {
            let detail = "Without `admin.token` in the config, the API answers only a direct loopback client with a loopback Host.";
            Problem::new(StatusCode::FORBIDDEN, detail).into_response()
        }
        _ => next.run(request).await,
    }
}

/// Metrics need no token, unless the scrape reaches the admin port through a proxy or through DNS rebinding.
pub async fn refuse_detours(
    State(admin): State<Admin>,
    Extension(caller): Extension<Caller>,
    request: Request,
    next: Next,
) -> Response {
    let (config, headers) = (admin.gateway.snapshot.load().config.admin.clone(), request.headers());
    let is_relayed = headers.contains_key("x-forwarded-for") && headers.contains_key("x-forwarded-host");
    // DNS rebinding works only on browsers, and every browser sends `Accept-Language`.
    let is_rebound =
        config.listen.ip().is_loopback() && headers.contains_key(ACCEPT_LANGUAGE) && !is_local(caller, headers);
    if (is_relayed || is_rebound) && !config.token.is_some_and(|token| has_token(headers, &token.0)) {
        return Problem::new(StatusCode::FORBIDDEN, "Scrape the admin port directly, or send the admin token.")
            .into_response();
    }
    next.run(request).await
}

fn is_from_another_origin(headers: &HeaderMap) -> bool {
    let text = |name| headers.get(name).map(|value: &http::HeaderValue| value.to_str().unwrap_or_default());
    let is_own = |origin: &str| {
        origin.split_once("://").zip(text(HOST)).is_some_and(|((_, site), host)| site.eq_ignore_ascii_case(host))
    };
    !text(ORIGIN).is_none_or(is_own)
}

fn has_token(headers: &HeaderMap, token: &str) -> bool {
    let sent = headers.get(AUTHORIZATION).and_then(headers::bearer_token).unwrap_or_default();
    // Comparing digests keeps the timing from revealing even the token's length.
    Sha256::digest(sent)[..].ct_eq(&Sha256::digest(token)[..]).into()
}

fn is_local(caller: Caller, headers: &HeaderMap) -> bool {
    let is_loopback = |address: IpAddr| address.to_canonical().is_loopback();
    // After DNS rebinding to 127.0.0.1, a page still sends its own name in `Host`.
    let host = headers.get(HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
    let host_is_loopback = host.is_some_and(|host| {
        host.host().eq_ignore_ascii_case("localhost")
            || host.host().trim_matches(['[', ']']).parse().is_ok_and(is_loopback)
    });
    is_loopback(caller.0.ip()) && host_is_loopback && !RELAY_MARKS.iter().any(|mark| headers.contains_key(*mark))
}
