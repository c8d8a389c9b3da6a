//! `upstreams`.

mod health_check;
mod origin;
mod registry;
mod retries;
mod server;

use std::sync::LazyLock;

use http::HeaderValue;
use http::uri::Authority;

pub use health_check::HealthCheck;
pub use origin::Origin;
pub(super) use origin::Url;
pub use registry::{ConsulService, Registry, RegistryQuery};
pub use retries::Retries;
pub use server::Server;

use super::concurrency::{Concurrency, ConcurrencyKeys};
use super::header_edits::HeaderEdits;
use super::keys::KeyPart;
use super::routes;
use super::scope::LimitName;
use super::syntax::{As, Choice, Deserialize, Field, Group, JsonSchema, OneOf, Plain, Section, Syntax, built_in};
use super::tls::{ClientTls, ClientTlsKeys};
use super::values::Duration;
use crate::policy::Micros;
pub(super) use retries::RetryKeys;
use server::{ListedServers, ServerUrl};

/// # Upstream
///
/// You can write just a URL, or a list of servers, in place of the map.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
pub struct Upstream {
    /// The servers that share the requests. A host name stands for all of its addresses, and a registry for all the
    /// servers that it lists.
    #[serde(with = "As::<ListedServers>")]
    pub servers: Vec<Server>,
    // These are written among the `servers`.
    #[serde(skip)]
    pub registries: Vec<Registry>,
    /// How long to wait for the response headers, for all tries together. Time spent waiting for the client does not
    /// count.
    #[serde(with = "As::<Duration>")]
    #[schemars(extend("default" = "60s", "x-annotation" = true))]
    pub timeout: Micros,
    /// How long to wait for a connection. If a server cannot be reached, another is tried, and this does not count as a
    /// retry. With several servers the default is 5 s, or half of `timeout` if that is less. With one server, only
    /// `timeout` applies.
    #[serde(with = "As::<Option<Duration>>")]
    pub connect_timeout: Option<Micros>,
    /// How long a body, a stream or a WebSocket may be silent.
    #[serde(with = "As::<Duration>")]
    #[schemars(extend("default" = "5m", "x-annotation" = true))]
    pub idle_timeout: Micros,
    /// How many times to retry a failed request.
    #[serde(with = "As::<RetryKeys>")]
    #[schemars(extend("default" = 0, "x-annotation" = true))]
    pub retries: Retries,
    /// Declares that the upstream honours `Idempotency-Key`. A POST or PATCH that has this header may then be sent
    /// again.
    #[serde(with = "As::<bool>")]
    #[schemars(extend("default" = false, "x-annotation" = true))]
    pub idempotency_keys: bool,
    /// Checks each server regularly, and stops using those that fail.
    #[serde(with = "As::<Option<Plain<HealthCheck>>>")]
    #[schemars(extend("x-annotation" = true))]
    pub health_check: Option<HealthCheck>,
    /// Stops using a server that hangs, slows down or fails while the others do not. It is used again once it passes
    /// test requests.
    #[serde(with = "As::<bool>")]
    #[schemars(extend("default" = true))]
    pub outlier_detection: bool,
    #[serde(rename = "balancing", with = "Group::<BalanceKeys>")]
    #[schemars(flatten)]
    pub balance: Balance,
    /// A server that is new, or has recovered, gets its full share of requests gradually over this time.
    #[serde(with = "As::<Option<Duration>>")]
    pub slow_start: Option<Micros>,
    /// The HTTP version to use. With TLS, `auto` negotiates it (ALPN). Without TLS, `auto` uses HTTP/2 for gRPC and
    /// HTTP/1.1 for everything else.
    #[serde(with = "As::<OneOf<Protocol>>")]
    #[schemars(extend("default" = "auto", "x-annotation" = true))]
    pub protocol: Protocol,
    /// TLS settings. All servers must then be `https://`.
    #[serde(with = "As::<ClientTlsKeys>")]
    #[schemars(extend("default" = {}))]
    pub tls: ClientTls,
    /// The `Host` header to send. By default an `http://` server gets the client's, and an `https://` server gets its
    /// own name.
    #[serde(with = "As::<Option<HostHeader>>")]
    pub host: Option<HeaderValue>,
    // An `https://` server gets the client's `Host` too. Only providers set this.
    #[serde(skip)]
    pub keeps_host: bool,
    /// Changes the headers of every request to this upstream, including health checks. It is applied after the route's
    /// `request_headers`.
    #[serde(with = "As::<Plain<HeaderEdits>>")]
    #[schemars(extend("default" = {}))]
    pub request_headers: HeaderEdits,
    /// Rate limits on the requests to this upstream, whichever route they come from. Retries are not counted.
    #[serde(with = "As::<Vec<LimitName>>")]
    pub rate_limits: Vec<String>,
    /// Limits the requests in flight to this upstream.
    #[serde(with = "As::<Option<ConcurrencyKeys>>")]
    #[schemars(extend("x-annotation" = true))]
    pub concurrency: Option<Concurrency>,
}

impl Section for Upstream {
    type Value = Self;
    const SHORT_FOR: Option<&str> = Some("servers");

    fn validate(mut self, field: &Field) -> Option<Self::Value> {
        let servers = if field.is_map() { field.child("servers") } else { Some(field.clone()) };
        self.registries = servers.as_ref().map(server::registries).unwrap_or_default();
        if !self.uses_tls().all(|https| https) {
            field.forbid(&["tls"], "this has no effect on an http:// server; write https://");
        }
        routes::check_upstream_variables(field);
        Some(self)
    }
}

impl Upstream {
    /// For each server and each registry.
    pub fn uses_tls(&self) -> impl Iterator<Item = bool> {
        let of_registries = self.registries.iter().map(|registry| registry.https);
        self.servers.iter().map(|server| server.origin.https).chain(of_registries)
    }

    pub fn has_base_path(&self) -> bool {
        self.servers.iter().any(|server| !server.base_path.is_empty())
    }

    /// One server, and the default for everything else.
    pub fn at(origin: Origin) -> Self {
        Self::of(vec![Server::at(origin)])
    }

    /// These servers, and the default for everything else.
    pub fn of(servers: Vec<Server>) -> Self {
        static DEFAULTS: LazyLock<Upstream> = LazyLock::new(|| built_in::<Upstream>("http://localhost".into()));
        Self { servers, ..DEFAULTS.clone() }
    }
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

impl Choice for Protocol {
    fn choices() -> Vec<(&'static str, Self)> {
        vec![("auto", Self::Auto), ("http1", Self::Http1), ("http2", Self::Http2)]
    }
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct BalanceKeys {
    /// How to pick a server for each request.
    #[serde(with = "As::<OneOf<BalanceMethod>>")]
    #[schemars(extend("default" = "round_robin", "x-annotation" = true))]
    balance: BalanceMethod,
    /// What `consistent_hash` hashes, so that requests with the same value go to the same server. Writing this key
    /// selects `consistent_hash`.
    #[serde(with = "As::<Vec<KeyPart>>")]
    #[schemars(extend("default" = "ip", "x-annotation" = true))]
    hash_by: Vec<KeyPart>,
}

impl Section for BalanceKeys {
    type Value = Balance;

    fn validate(self, field: &Field) -> Option<Self::Value> {
        let method =
            if field.has("hash_by") && !field.has("balance") { BalanceMethod::ConsistentHash } else { self.balance };
        let balance = match method {
            BalanceMethod::ConsistentHash => return Some(Balance::ConsistentHash(self.hash_by)),
            BalanceMethod::RoundRobin => Balance::RoundRobin,
            BalanceMethod::LeastLoaded => Balance::LeastLoaded,
        };
        // A misspelt `balance` has already been reported.
        if field.child("balance").is_some_and(|written| written.read::<OneOf<BalanceMethod>>().is_some()) {
            field.forbid(&["hash_by"], "this needs `balance: consistent_hash`");
        }
        Some(balance)
    }
}

#[derive(Clone, Copy)]
enum BalanceMethod {
    RoundRobin,
    LeastLoaded,
    ConsistentHash,
}

impl Choice for BalanceMethod {
    fn choices() -> Vec<(&'static str, Self)> {
        vec![
            ("round_robin", Self::RoundRobin),
            ("least_loaded", Self::LeastLoaded),
            ("consistent_hash", Self::ConsistentHash),
        ]
    }
}

pub(super) struct HostHeader;

impl Syntax for HostHeader {
    type Value = HeaderValue;
    const NAME: &str = "host";

    fn read(field: &Field) -> Option<Self::Value> {
        field.parse(str::parse::<Authority>)?.as_str().parse().ok()
    }
}

/// The name of an upstream. A URL defines an upstream with one server, whose name is that URL.
pub(super) struct UpstreamName;

impl Syntax for UpstreamName {
    type Value = String;
    const NAME: &str = "name or URL";

    fn read(field: &Field) -> Option<Self::Value> {
        if !field.text()?.contains(':') {
            return field.reference("upstream", &field.scope().upstreams);
        }
        let server = field.read::<ServerUrl>()?;
        // URLs that differ only in their secrets must not share a name.
        let name = if server.has_secret_path { format!("{server}#{}", field.path()) } else { server.to_string() };
        field.scope().url_upstreams.borrow_mut().entry(name.clone()).or_insert(server);
        Some(name)
    }
}
