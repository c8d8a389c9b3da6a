//! The top level of the config file.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use super::acme::{self, Acme, AcmeKeys};
use super::admin::Admin;
use super::auth::{self, ProviderKeys};
use super::breakers::{self, Breaker, BreakerKeys};
use super::degradation::{StaleCache, StaleCacheKeys};
use super::flags::{self, Flag, FlagKeys};
use super::fleet::{Fleet, Receiver, ReceiverKeys};
use super::forecasting::{ForecastKeys, Forecasting};
use super::in_flight::InFlightLimit;
use super::include::IncludePattern;
use super::jwt::{Jwt, JwtKeys};
use super::kubernetes::{Kubernetes, KubernetesKeys};
use super::limits::{self, Limit, LimitKeys};
use super::listeners::{Clients, ListenKeys, Listener};
use super::routes::{self, Defaults, Route};
use super::scope::Named;
use super::sources::{RuleSource, RuleSources};
use super::stores::{Store, StoreKeys};
use super::syntax::{
    As, Choice, Deserialize, Field, Group, JsonSchema, OneOf, Plain, SecretFiles, Section, Switch, Syntax,
};
use super::tracing::{Tracing, TracingSwitch};
use super::upstreams::Upstream;
use super::values::{DurationOrZero, Networks, Secret, Whole};
use crate::policy::Micros;

/// # Top level
///
/// A config needs `routes`, unless it has `include`, `rules_from`, `kubernetes` or `rate_limit_service`. Keys that start with `x-`
/// are ignored here, so they are a good place for YAML anchors.
#[derive(Clone, Deserialize, JsonSchema)]
pub struct Config {
    #[serde(with = "Group::<ListenKeys>")]
    #[schemars(flatten)]
    pub listeners: Vec<Listener>,
    /// Gets and renews the certificates of listeners that have `tls: acme`.
    #[serde(with = "As::<Option<AcmeKeys>>")]
    pub acme: Option<Acme>,
    /// The port for metrics, health checks, the dashboard and the admin API.
    #[serde(with = "As::<Plain<Admin>>")]
    #[schemars(extend("default" = {}))]
    pub admin: Admin,
    /// How many threads serve requests. By default there is one for each core that the process may use. A change needs
    /// a restart.
    #[serde(with = "As::<Option<Whole<usize, 1, 1024>>>")]
    pub workers: Option<usize>,
    /// The folder for the queue, quotas, overrides, certificates, traffic history and other state that outlasts a
    /// restart. Give each gateway its own, because `--take-over` finds the running gateway through it. While a queue is
    /// open, a change needs a restart.
    #[serde(with = "As::<PathBuf>")]
    #[schemars(extend("default" = "tidegate-state"))]
    pub state_dir: PathBuf,
    /// How long the gateway keeps accepting requests after SIGTERM, so that a load balancer has time to remove it.
    /// Meanwhile `/readyz` fails, and HTTP/1 responses carry `Connection: close`.
    #[serde(with = "As::<DurationOrZero>")]
    #[schemars(extend("default" = "0s"))]
    pub drain_delay: Micros,
    /// How long the gateway then waits for requests in flight before it exits.
    #[serde(with = "As::<DurationOrZero>")]
    #[schemars(extend("default" = "25s"))]
    pub drain_timeout: Micros,
    /// Timeouts and size limits for client connections.
    #[serde(with = "As::<Plain<Clients>>")]
    #[schemars(extend("default" = {}))]
    pub clients: Clients,
    #[serde(rename = "proxies", with = "Group::<ProxyKeys>")]
    #[schemars(flatten)]
    pub trusted_proxies: Networks,
    /// Where the [access log](#the-access-log) goes. A reload reopens the file, so that you can rotate it.
    #[serde(with = "As::<AccessLog>")]
    #[schemars(extend("default" = "off"))]
    pub access_log: AccessLog,
    /// The secret of the key hashes in the access log. By default the gateway makes one, keeps it in `state_dir`, and
    /// shares it through a store. Set it if gateways have neither in common and you want to replay their logs together.
    #[serde(with = "As::<Option<Secret>>")]
    pub access_log_secret: Option<Secret>,
    /// Sends [traces](tracing.md) to an OpenTelemetry collector. `true` takes every setting from the environment.
    #[serde(with = "As::<TracingSwitch>")]
    pub tracing: Option<Tracing>,
    /// Sends `X-Request-Id` to the upstream and back to the client. If the client sent none, the gateway makes one.
    #[serde(with = "As::<bool>")]
    #[schemars(extend("default" = true))]
    pub request_id: bool,
    /// Which response headers tell clients about their rate limits: `RateLimit` and `RateLimit-Policy` (`ietf`),
    /// `X-RateLimit-*`, or none.
    #[serde(with = "As::<OneOf<RateLimitHeaders>>")]
    #[schemars(extend("default" = "ietf"))]
    pub rate_limit_headers: RateLimitHeaders,
    /// Name servers to use instead of the system's. Redis and Kubernetes always use the system's.
    #[serde(with = "As::<Vec<DnsServer>>")]
    pub dns_servers: Vec<SocketAddr>,
    /// More files with routes and other named entries, such as `teams/*.yaml`. A name may be defined only once. The
    /// gateway reloads when one of these files changes, appears or is removed.
    #[serde(with = "As::<Vec<IncludePattern>>")]
    pub include: Vec<String>,
    /// Which requests go where.
    #[serde(with = "As::<Named<Plain<Route>>>")]
    pub routes: BTreeMap<String, Arc<Route>>,
    /// Settings that every route gets.
    #[serde(with = "As::<Plain<Defaults>>")]
    #[schemars(extend("default" = {}))]
    pub defaults: Defaults,
    // After loading, this also holds each upstream that a route writes as a URL, under that URL.
    /// The services behind the gateway.
    #[serde(with = "As::<Named<Upstream>>")]
    pub upstreams: BTreeMap<String, Arc<Upstream>>,
    /// The ways in which callers prove who they are.
    #[serde(with = "As::<Named<ProviderKeys>>")]
    pub auth: BTreeMap<String, Arc<auth::Provider>>,
    /// Limits on how many requests may pass in a period of time.
    #[serde(with = "As::<Named<LimitKeys>>")]
    pub rate_limits: BTreeMap<String, Arc<Limit>>,
    /// Limits on how many requests one caller may have in progress.
    #[serde(with = "As::<Named<Plain<InFlightLimit>>>")]
    pub in_flight_limits: BTreeMap<String, Arc<InFlightLimit>>,
    /// Rules for when to stop sending requests to a failing upstream.
    #[serde(with = "As::<Named<BreakerKeys>>")]
    pub circuit_breakers: BTreeMap<String, Arc<Breaker>>,
    /// Switches that turn off routes or parts of responses.
    #[serde(with = "As::<Named<FlagKeys>>")]
    pub flags: BTreeMap<String, Arc<Flag>>,
    /// How much memory `stale` fallback steps may use.
    #[serde(with = "As::<StaleCacheKeys>")]
    #[schemars(extend("default" = {}))]
    pub stale_cache: StaleCache,
    /// How to verify JSON Web Tokens, for `jwt:CLAIM` request keys. It refuses nobody; for that, use `auth`.
    #[serde(with = "As::<Option<JwtKeys>>")]
    pub jwt: Option<Jwt>,
    /// Redis or Consul servers through which several gateways share their counters.
    #[serde(with = "As::<Named<StoreKeys>>")]
    pub stores: BTreeMap<String, Arc<Store>>,
    /// Lets several gateways share overrides and locks.
    #[serde(with = "As::<Option<Fleet>>")]
    pub fleet: Option<Fleet>,
    /// Places in Consul or Nacos that hold more rules. They are merged into this file's rules, in order.
    #[serde(with = "As::<RuleSources>")]
    pub rules_from: Vec<RuleSource>,
    /// Makes the gateway a Kubernetes controller, for Ingresses or the [Gateway API](gateway-api.md).
    #[serde(with = "As::<Option<KubernetesKeys>>")]
    pub kubernetes: Option<Kubernetes>,
    /// Where to send alerts.
    #[serde(with = "As::<Vec<ReceiverKeys>>")]
    pub alerts: Vec<Receiver>,
    /// Records the traffic of each route and predicts it. With `off`, nothing is recorded.
    #[serde(with = "As::<Switch<ForecastKeys>>")]
    #[schemars(extend("default" = true))]
    pub forecast: Option<Forecasting>,
    /// The hosts that get a certificate through `acme`.
    #[serde(skip)]
    pub acme_hosts: BTreeSet<String>,
    #[serde(skip)]
    pub secret_files: SecretFiles,
}

impl Section for Config {
    type Value = Self;

    fn validate(mut self, field: &Field) -> Option<Self::Value> {
        routes::complete(&mut self, field);
        acme::complete(&mut self, field);
        self.secret_files = field.reader.secret_files.borrow().clone();
        for (name, server) in field.scope().url_upstreams.take() {
            self.upstreams.insert(name, Arc::new(Upstream::of(vec![server])));
        }
        if let Some(kubernetes) = &mut self.kubernetes {
            kubernetes.watched.secrets = field.scope().uses_ingress_certificates.get();
        }
        flags::check_shedding_triggers(&self, field);
        // A limit that looks unused may be named by a route that has a mistake, or by an Ingress.
        if self.routes.len() == field.entries_of("routes").len() && !field.scope().has_kubernetes {
            auth::check_use(&self, field);
            breakers::check_use(&self, field);
            limits::check_use(&self, field);
        }
        Some(self)
    }
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct ProxyKeys {
    /// The load balancers and proxies in front of the gateway. Only their `X-Forwarded-*` and PROXY protocol headers
    /// are believed. This is like `set_real_ip_from` in nginx.
    #[serde(with = "As::<Networks>")]
    trusted_proxies: Networks,
    /// The most addresses at the end of `X-Forwarded-For` that are believed. By default there is no limit.
    #[serde(with = "As::<Option<Whole<usize, 0, 100>>>")]
    trusted_hops: Option<usize>,
}

impl Section for ProxyKeys {
    type Value = Networks;

    fn validate(mut self, _: &Field) -> Option<Self::Value> {
        self.trusted_proxies.hops = self.trusted_hops;
        Some(self.trusted_proxies)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum AccessLog {
    Off,
    Stdout,
    File(PathBuf),
}

impl Syntax for AccessLog {
    type Value = Self;
    const NAME: &str = "`off`, `stdout` or a file path";

    fn read(field: &Field) -> Option<Self> {
        Some(match &*field.text()?.to_ascii_lowercase() {
            "off" | "false" | "no" | "" => Self::Off,
            "stdout" | "on" | "true" | "yes" => Self::Stdout,
            _ => Self::File(field.file_path()?),
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RateLimitHeaders {
    Ietf,
    XRateLimit,
    Off,
}

impl Choice for RateLimitHeaders {
    fn choices() -> Vec<(&'static str, Self)> {
        vec![("ietf", Self::Ietf), ("x-ratelimit", Self::XRateLimit), ("off", Self::Off)]
    }
}

pub(super) struct DnsServer;

impl Syntax for DnsServer {
    type Value = SocketAddr;
    const NAME: &str = "IP address, with or without a port";

    fn read(field: &Field) -> Option<Self::Value> {
        field.parse(|text| {
            let address = text.parse().or_else(|_| text.parse().map(|ip| SocketAddr::new(ip, 53)));
            address.map_err(|_| "expected an IP address, with or without a port")
        })
    }
}
