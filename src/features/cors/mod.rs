//! Cross-origin requests on routes that have `cors`. A response filter adds the headers to every answer, including
//! the gateway's own refusals, so that a page can read a 429.
//!
//! A preflight is answered during routing. It belongs to the route of the method that it asks about, and it carries no
//! credentials, so no request filter or limit may stop it.

use http::header::*;
use http::{Method, StatusCode};

use crate::config::cors::{AllowedOrigin, Cors};
use crate::features::phases::{Exchange, ResponseFilter};
use crate::http::routing::Request;
use crate::http::{Response, headers};
use crate::policy::SECOND;

const GATEWAY_HEADERS: &str = "retry-after, ratelimit, ratelimit-policy, x-ratelimit-limit, x-ratelimit-remaining, \
    x-ratelimit-reset, x-request-id, proxy-status, tidegate-fallback, tidegate-dropped-parts, location, age";

pub struct CorsHeaders(pub Cors);

impl ResponseFilter for CorsHeaders {
    fn on_response(&self, exchange: &Exchange, response: &mut Response) {
        add_headers(&self.0, exchange.request, response.headers_mut());
    }
}

/// The method that a preflight asks about.
pub fn preflight_method(request: &Request) -> Option<Method> {
    if request.method != Method::OPTIONS || !request.headers.contains_key(ORIGIN) {
        return None;
    }
    Method::from_bytes(request.headers.get(ACCESS_CONTROL_REQUEST_METHOD)?.as_bytes()).ok()
}

pub fn answer_preflight(cors: &Cors, request: &Request, method: &Method) -> Response {
    let mut response = Response::default();
    *response.status_mut() = StatusCode::NO_CONTENT;
    let out = response.headers_mut();
    out.insert(VARY, HeaderValue::from_static("access-control-request-method, access-control-request-headers"));
    if (cors.methods.is_empty() || cors.methods.contains(method)) && allow_origin(cors, request, out) {
        let methods = if cors.methods.is_empty() { std::slice::from_ref(method) } else { &cors.methods };
        out.insert(ACCESS_CONTROL_ALLOW_METHODS, headers::list(methods.iter().map(Method::as_str)));
        if cors.headers.is_empty() {
            for asked in request.headers.get_all(ACCESS_CONTROL_REQUEST_HEADERS) {
                out.append(ACCESS_CONTROL_ALLOW_HEADERS, asked.clone());
            }
        } else {
            out.insert(ACCESS_CONTROL_ALLOW_HEADERS, headers::list(cors.headers.iter().map(HeaderName::as_str)));
        }
        if !cors.expose.is_empty() {
            out.insert(ACCESS_CONTROL_EXPOSE_HEADERS, headers::list(cors.expose.iter().map(HeaderName::as_str)));
        }
        out.insert(ACCESS_CONTROL_MAX_AGE, headers::number(cors.max_age / SECOND));
    }
    response
}

pub fn add_headers(cors: &Cors, request: &Request, out: &mut HeaderMap) {
    // The route's rules replace the upstream's.
    out.remove(ACCESS_CONTROL_ALLOW_ORIGIN);
    out.remove(ACCESS_CONTROL_ALLOW_CREDENTIALS);
    if allow_origin(cors, request, out) {
        let exposed = cors.expose.iter().cloned().map(HeaderValue::from);
        for names in std::iter::once(const { HeaderValue::from_static(GATEWAY_HEADERS) }).chain(exposed) {
            out.append(ACCESS_CONTROL_EXPOSE_HEADERS, names);
        }
    }
}

fn allow_origin(cors: &Cors, request: &Request, out: &mut HeaderMap) -> bool {
    // Browsers refuse `*` together with credentials.
    if cors.origins.contains(&AllowedOrigin::Any) && !cors.credentials {
        out.insert(ACCESS_CONTROL_ALLOW_ORIGIN, HeaderValue::from_static("*"));
        return true;
    }
    out.append(VARY, HeaderValue::from_static("origin"));
    let is_allowed = |origin: &str| {
        cors.origins.iter().any(|allowed| match allowed {
            AllowedOrigin::Any => true,
            AllowedOrigin::Exact(exact) => origin == exact,
            AllowedOrigin::Subdomains(scheme, domain) => origin.starts_with(scheme) && origin.ends_with(domain),
            AllowedOrigin::OneLabel(scheme, domain) => {
                let label = origin.strip_prefix(scheme).and_then(|host| host.strip_suffix(domain));
                label.is_some_and(|label| !label.contains('.'))
            }
        })
    };
    let Some(origin) = request.headers.get(ORIGIN).filter(|origin| origin.to_str().is_ok_and(is_allowed)) else {
        return false;
    };
    out.insert(ACCESS_CONTROL_ALLOW_ORIGIN, origin.clone());
    if cors.credentials {
        out.insert(ACCESS_CONTROL_ALLOW_CREDENTIALS, HeaderValue::from_static("true"));
    }
    true
}
