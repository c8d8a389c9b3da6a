//! Two answers that come before any route: to an ACME authority's challenge, and the redirect to HTTPS. An
//! Ingress's route may also redirect by itself, and send HSTS.

use bytes::Bytes;
use http::header::{CACHE_CONTROL, CONTENT_TYPE, LOCATION, STRICT_TRANSPORT_SECURITY};
use http::{HeaderValue, Method, StatusCode};

use crate::config::listeners::USUAL_HTTPS_PORT;
use crate::config::tls::acme;
use crate::features::phases::{Exchange, Filtering, Flow, RequestFilter, ResponseFilter};
use crate::http::request_body::RequestBody;
use crate::http::routing::Request;
use crate::http::{Answer, Cause, Response};

const CHALLENGE_PATH: &str = "/.well-known/acme-challenge/";

/// `None` unless the token is that of an open challenge. Another token may be for an upstream's own ACME client.
pub fn answer_challenge(request: &Request) -> Option<Response> {
    let token = request.target.path().strip_prefix(CHALLENGE_PATH).filter(|_| request.method == Method::GET)?;
    let mut response = Response::new(Bytes::from(acme::key_authorization(token)?).into());
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/octet-stream"));
    response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    Some(response)
}

/// `None` unless the request came over plain HTTP to a listener with `redirect_to_https`.
#[inline]
pub fn redirect(request: &Request) -> Option<Answer> {
    let port = request.peer.redirect_port?;
    // If a trusted load balancer has ended the TLS, a redirect would loop.
    (request.scheme() == "http").then(|| redirect_to(port, request))
}

fn redirect_to(port: u16, request: &Request) -> Answer {
    let host = request.host_name();
    if host.is_empty() {
        return Err(Cause::BadHost.into());
    }
    let port = if port == USUAL_HTTPS_PORT { String::new() } else { format!(":{port}") };
    let location = HeaderValue::try_from(format!("https://{host}{port}{}", request.target));
    let mut response = Response::default();
    *response.status_mut() = StatusCode::PERMANENT_REDIRECT;
    response.headers_mut().insert(LOCATION, location.map_err(|_| Cause::BadTarget)?);
    Ok(response)
}

/// Redirects to the usual port, because a Service maps that to the listener's own.
pub struct RedirectToHttps;

impl RequestFilter for RedirectToHttps {
    fn on_request<'a>(&'a self, request: &'a mut Request, _: &'a RequestBody) -> Filtering<'a> {
        let is_plain = request.scheme() == "http";
        Filtering::Done(if is_plain { Flow::Break(redirect_to(USUAL_HTTPS_PORT, request)) } else { Flow::Continue(()) })
    }
}

pub struct Hsts;

impl ResponseFilter for Hsts {
    fn on_response(&self, exchange: &Exchange, response: &mut Response) {
        if exchange.request.peer.https {
            let for_a_year = HeaderValue::from_static("max-age=31536000; includeSubDomains");
            response.headers_mut().insert(STRICT_TRANSPORT_SECURITY, for_a_year);
        }
    }
}
