//! `upstreams`.

use std::fmt;

use http::uri::{Authority, PathAndQuery};
use http::{HeaderValue, Uri};

use super::concurrency::{self, Concurrency};
use super::keys::{self, KeyPart};
use super::messages::{self, HeaderEdits};
use super::reader::{Field, Section};
use super::tls::{self, ClientTls};
use super::top::Scope;
use super::values::{self, boolean, duration, whole};
use crate::policy::{MILLISECOND, MINUTE, Micros, SECOND};

#[derive(Clone, Debug, PartialEq)]
pub struct Upstream {
    pub servers: Vec<Server>,
    pub timeout: Micros,
    pub connect_timeout: Option<Micros>,
    pub idle_timeout: Micros,
    pub retries: Retries,
    pub health_check: Option<HealthCheck>,
    pub outlier_detection: bool,
    pub balance: Balance,
    pub slow_start: Option<Micros>,
    pub protocol: Protocol,
    pub tls: ClientTls,
    pub host: Option<HeaderValue>,
    pub request_headers: HeaderEdits,
    pub idempotency_keys: bool,
    pub rate_limits: Vec<String>,
    pub concurrency: Option<Concurrency>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Server {
    pub origin: Origin,
    pub weight: u32,
}

/// A URL's scheme, host and port.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Origin {
    pub https: bool,
    pub authority: Authority,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Retries {
    pub count: u32,
    pub backoff: Micros,
    pub budget: f64,
    pub per_try_timeout: Option<Micros>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HealthCheck {
    pub path: PathAndQuery,
    pub interval: Micros,
    pub timeout: Micros,
    pub unhealthy_after: u32,
    pub healthy_after: u32,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Balance {
    RoundRobin,
    LeastLoaded,
    ConsistentHash(Vec<KeyPart>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    /// What ALPN agrees on; without TLS, HTTP/2 for gRPC and HTTP/1.1 for the rest.
    Auto,
    Http1,
    Http2,
}

impl Origin {
    /// Without the brackets of an IPv6 address.
    pub fn host(&self) -> &str {
        self.authority.host().trim_matches(['[', ']'])
    }

    pub fn port(&self) -> u16 {
        self.authority.port_u16().unwrap_or(if self.https { 443 } else { 80 })
    }

    pub fn of_server(url: &str) -> Result<Self, &'static str> {
        match Self::of_url(url)? {
            (origin, path) if path == "/" => Ok(origin),
            _ => Err("a server's URL has no path: requests keep their own"),
        }
    }

    /// Splits a URL. Errors do not quote it, because it may hold a password.
    pub fn of_url(url: &str) -> Result<(Self, PathAndQuery), &'static str> {
        const SHAPE: &str = "expected a URL such as http://10.0.0.1:8000";
        let parts = url.parse::<Uri>().map_err(|_| SHAPE)?.into_parts();
        let https = match parts.scheme.as_ref().map(|scheme| scheme.as_str()) {
            Some("https") => true,
            Some("http") => false,
            _ => return Err("the URL must start with http:// or https://"),
        };
        let authority = parts.authority.filter(|authority| !authority.host().is_empty()).ok_or(SHAPE)?;
        if authority.as_str().contains('@') {
            return Err("the URL cannot hold a user name or password");
        }
        if authority.as_str() != authority.host() && authority.port_u16().is_none_or(|port| port == 0) {
            return Err("the port must be a number from 1 to 65535");
        }
        Ok((Self { https, authority }, parts.path_and_query.unwrap_or(PathAndQuery::from_static("/"))))
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}://{}", if self.https { "https" } else { "http" }, self.authority)
    }
}

impl Upstream {
    /// One server, and the default for everything else.
    pub fn at(origin: Origin) -> Self {
        Self::of(vec![Server { origin, weight: 1 }])
    }

    fn of(servers: Vec<Server>) -> Self {
        Self {
            servers,
            timeout: MINUTE,
            connect_timeout: None,
            idle_timeout: 5 * MINUTE,
            retries: Retries { count: 0, backoff: 25 * MILLISECOND, budget: 0.2, per_try_timeout: None },
            health_check: None,
            outlier_detection: true,
            balance: Balance::RoundRobin,
            slow_start: None,
            protocol: Protocol::Auto,
            tls: ClientTls::default(),
            host: None,
            request_headers: HeaderEdits::default(),
            idempotency_keys: false,
            rate_limits: Vec::new(),
            concurrency: None,
        }
    }
}

pub(super) fn read(field: &Field, scope: &Scope) -> Option<Upstream> {
    if !field.is_map() && !field.node.is_null() {
        return read_servers(field).map(Upstream::of);
    }
    field.section(|upstream| {
        let usual = Upstream::of(upstream.required("servers", read_servers).unwrap_or_default());
        let protocols = [("auto", Protocol::Auto), ("http1", Protocol::Http1), ("http2", Protocol::Http2)];
        let read_tls = |field: &Field| match usual.servers.iter().all(|server| server.origin.https) {
            true => field.section(tls::read_client),
            false => field.error("this has no effect on an http:// server; write https://"),
        };
        let read_host = |field: &Field| field.parse(str::parse::<Authority>)?.as_str().parse().ok();
        Some(Upstream {
            timeout: upstream.optional("timeout", duration).unwrap_or(usual.timeout),
            connect_timeout: upstream.optional("connect_timeout", duration),
            idle_timeout: upstream.optional("idle_timeout", duration).unwrap_or(usual.idle_timeout),
            retries: upstream
                .optional("retries", |retries| read_retries(retries, usual.retries))
                .unwrap_or(usual.retries),
            health_check: upstream.optional("health_check", |check| check.section(read_health_check)),
            outlier_detection: upstream.optional("outlier_detection", boolean).unwrap_or(usual.outlier_detection),
            balance: read_balance(upstream, scope).unwrap_or(Balance::RoundRobin),
            slow_start: upstream.optional("slow_start", duration),
            protocol: upstream.optional("protocol", |protocol| protocol.choice(&protocols)).unwrap_or(usual.protocol),
            tls: upstream.optional("tls", read_tls).unwrap_or_default(),
            host: upstream.optional("host", read_host),
            request_headers: upstream.optional("request_headers", messages::read_edits).unwrap_or_default(),
            idempotency_keys: upstream.optional("idempotency_keys", boolean).unwrap_or(false),
            rate_limits: upstream.list("rate_limits", |name| name.reference("rate limit", &scope.rate_limits)),
            concurrency: upstream.optional("concurrency", |field| concurrency::read(field, scope)),
            servers: usual.servers,
        })
    })
}

/// The name of the upstream that `field` names, or of the one that it defines by being a URL.
pub(super) fn read_reference(field: &Field, scope: &mut Scope) -> Option<String> {
    if !field.text()?.contains(':') {
        return field.reference("upstream", &scope.upstreams);
    }
    let origin = read_origin(field)?;
    let name = origin.to_string();
    scope.upstreams.insert(name.clone(), Some(Upstream::at(origin)));
    Some(name)
}

fn read_origin(field: &Field) -> Option<Origin> {
    field.parse_secret(Origin::of_server)
}

fn read_servers(field: &Field) -> Option<Vec<Server>> {
    if field.items().is_empty() {
        return field.error("at least one server is needed");
    }
    Some(field.list(|server| match server.is_map() {
        false => Some(Server { origin: read_origin(server)?, weight: 1 }),
        true => server.section(|server| {
            let weight = server.optional("weight", whole(1..=1_000)).unwrap_or(1);
            Some(Server { origin: server.required("url", read_origin)?, weight })
        }),
    }))
}

fn read_retries(field: &Field, usual: Retries) -> Option<Retries> {
    let count = whole(0..=10);
    if !field.is_map() {
        return Some(Retries { count: count(field)?, ..usual });
    }
    field.section(|retries| {
        let backoff = retries.optional("backoff", duration).unwrap_or(usual.backoff);
        let budget = retries.optional("budget", values::share).unwrap_or(usual.budget);
        let per_try_timeout = retries.optional("per_try_timeout", duration);
        // A bound on one try makes sense only if another can follow.
        let count = if per_try_timeout.is_some() {
            retries.optional("count", count).unwrap_or(1)
        } else {
            retries.required("count", count)?
        };
        Some(Retries { count, backoff, budget, per_try_timeout })
    })
}

fn read_health_check(check: &Section) -> Option<HealthCheck> {
    let path =
        |text: &str| text.parse().ok().filter(|_| text.starts_with('/')).ok_or("expected a path such as /healthz");
    let interval = check.optional("interval", duration).unwrap_or(5 * SECOND);
    let timeout = check.optional("timeout", duration).unwrap_or(2 * SECOND);
    let unhealthy_after = check.optional("unhealthy_after", whole(1..=100)).unwrap_or(2);
    let healthy_after = check.optional("healthy_after", whole(1..=100)).unwrap_or(2);
    Some(HealthCheck {
        path: check.required("path", |field| field.parse(path))?,
        interval,
        timeout,
        unhealthy_after,
        healthy_after,
    })
}

fn read_balance(upstream: &Section, scope: &Scope) -> Option<Balance> {
    let by_address = Balance::ConsistentHash(vec![KeyPart::Ip]);
    let kinds = [
        ("round_robin", &Balance::RoundRobin),
        ("least_loaded", &Balance::LeastLoaded),
        ("consistent_hash", &by_address),
    ];
    let balance = upstream.optional("balance", |field| field.choice(&kinds));
    match (balance, upstream.field("hash_by")) {
        (_, None) => balance.cloned(),
        (None | Some(Balance::ConsistentHash(_)), Some(key)) => {
            Some(Balance::ConsistentHash(key.list(|part| keys::read_part(part, scope))))
        }
        (Some(_), Some(key)) => key.error("this needs `balance: consistent_hash`"),
    }
}
