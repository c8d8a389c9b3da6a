//! Forward auth: another service is asked whether a request may pass.

use std::net::SocketAddr;
use std::sync::Arc;

use bytes::Bytes;
use http::header::{ACCEPT, CACHE_CONTROL, CONTENT_LENGTH, CONTENT_TYPE, LOCATION, SET_COOKIE};
use http::{HeaderMap, HeaderValue, Method, StatusCode};
use serde_json::Value;

use super::{Reason, auth_url};
use crate::base::clock;
use crate::config::auth::Forward;
use crate::http::routing::Request;
use crate::http::routing::identity::Identity;
use crate::http::{Answer, Response, headers};
use crate::upstream::Upstream;
use crate::upstream::breaker::{Breaker, Circuit};

/// The start of its breaker's name. No breaker in the config can have a colon in its name.
pub const BREAKER_PREFIX: &str = "auth:";

pub struct AuthService {
    pub config: Forward,
    dns_servers: Vec<SocketAddr>,
    server: Arc<Upstream>,
    pub breaker: Arc<Breaker>,
    circuit: Arc<Circuit>,
}

pub enum Decision {
    /// With the headers for the upstream, and the cookies for the client.
    Admitted(Identity, HeaderMap, Vec<HeaderValue>),
    Refused(Response),
}

impl AuthService {
    pub(super) fn start(name: &str, config: &Forward, dns_servers: &[SocketAddr]) -> Self {
        let breaker = Arc::new(Breaker::new(&format!("{BREAKER_PREFIX}{name}"), &config.breaker, None));
        Self {
            config: config.clone(),
            dns_servers: dns_servers.to_vec(),
            server: Upstream::own(name, &config.server, dns_servers),
            circuit: breaker.circuit(name),
            breaker,
        }
    }

    pub(super) fn serves(&self, config: &Forward, dns_servers: &[SocketAddr]) -> bool {
        self.config == *config && self.dns_servers == dns_servers
    }

    /// `headers` are those that an upstream would get for a GET with no body.
    pub async fn ask(&self, request: &Request, mut headers: HeaderMap) -> Result<Decision, Reason> {
        let url = describe(request, &mut headers);
        let mut question = http::Request::new(Vec::new());
        (*question.uri_mut(), *question.headers_mut()) = (self.config.path.clone().into(), headers);
        if let Some(settings) = &self.config.auth_url {
            auth_url::adapt(settings, request, &mut question)?;
        }

        let started = clock::now();
        let pass = self.circuit.admit(started, "", "").map_err(|_| Reason::ServiceBreakerOpen)?;
        let fetched = self.server.fetch(question, self.config.timeout).await;
        // The body has arrived, so the breaker need not wait for it.
        let (mut answer, body): (Answer, Bytes) = match fetched.map(http::Response::into_parts) {
            Ok((head, body)) => (Ok(Response::from_parts(head, Default::default())), body),
            Err(cause) => (Err(cause.into()), Bytes::new()),
        };
        let now = clock::now();
        self.breaker.judge(pass, None, &mut answer, now - started, now);

        let response = answer.map_err(|_| Reason::ServiceFailed)?;
        match response.status().as_u16() {
            200..=299 => Ok(self.admission(response.headers())),
            _ if let Some(settings) = &self.config.auth_url => auth_url::refusal(settings, request, &response),
            300..=499 => Ok(Decision::Refused(self.refusal(request, response.map(|_| body.into()), &url))),
            _ => Err(Reason::ServiceFailed),
        }
    }

    fn admission(&self, answer: &HeaderMap) -> Decision {
        let mut copied = HeaderMap::new();
        for name in &self.config.headers {
            for value in answer.get_all(name) {
                copied.append(name, value.clone());
            }
        }
        let text = |value: &HeaderValue| String::from_utf8_lossy(value.as_bytes()).into_owned();
        let attribute = |name: &http::HeaderName| -> Value {
            if name.as_str().ends_with("groups") || name.as_str().ends_with("roles") {
                headers::items(answer, name).map(String::from_utf8_lossy).collect()
            } else {
                answer.get(name).map(text).into()
            }
        };
        let attributes = Identity::titled(copied.keys().map(|name| (name.as_str(), attribute(name))));
        let consumer = self.config.consumer.as_ref().and_then(|name| answer.get(name)).filter(|name| !name.is_empty());
        let identity = Identity::Named { consumer: consumer.map(text), attributes: Arc::new(attributes) };
        Decision::Admitted(identity, copied, answer.get_all(SET_COOKIE).iter().cloned().collect())
    }

    fn refusal(&self, request: &Request, mut response: Response, url: &str) -> Response {
        response.headers_mut().remove(CONTENT_LENGTH);
        // A script cannot follow a redirect to a sign-in page, so it keeps the 401.
        let is_page = request.method == Method::GET && headers::has_item(&request.headers, &ACCEPT, "text/html");
        if let Some(sign_in) = &self.config.sign_in
            && is_page
            && response.status() == StatusCode::UNAUTHORIZED
        {
            let back: String = form_urlencoded::byte_serialize(url.as_bytes()).collect();
            let location = format!("{sign_in}{}rd={back}", if sign_in.contains('?') { '&' } else { '?' });
            *response.status_mut() = StatusCode::FOUND;
            *response.body_mut() = Default::default();
            response.headers_mut().remove(CONTENT_TYPE);
            response.headers_mut().insert(LOCATION, headers::text(&location));
        }
        response.headers_mut().entry(CACHE_CONTROL).or_insert(HeaderValue::from_static("no-store"));
        response
    }
}

/// Tells the service what was asked for, under the names that Traefik and nginx use. Returns the request's URL.
///
/// These replace whatever the client or a proxy sent, so the service judges the same request that is routed.
fn describe(request: &Request, out: &mut HeaderMap) -> String {
    let target = request.target.path_and_query().map_or("/", |target| target.as_str());
    let host = request.host.as_ref().and_then(|host| host.to_str().ok()).unwrap_or_default();
    let scheme = if out.get("x-forwarded-proto").is_some_and(|scheme| scheme == "https") { "https" } else { "http" };
    let url = format!("{scheme}://{host}{target}");
    let (method, client) = (request.method.as_str(), request.client.address.to_string());
    for (name, value) in [
        ("x-forwarded-method", method),
        ("x-forwarded-host", host),
        ("x-forwarded-uri", target),
        ("x-original-method", method),
        ("x-original-uri", target),
        ("x-original-url", &url),
        ("x-real-ip", &client),
    ] {
        let name = http::HeaderName::from_static(name);
        crate::http::routing::keys::remove_header(out, &name);
        out.insert(name, headers::text(value));
    }
    url
}
