//! The file's top level. Sections are read in the order in which they refer to each other.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;

use super::breakers::{self, Breaker};
use super::degradation::{self, StaleCache};
use super::flags::{self, Flag};
use super::fleet::{self, Fleet, Receiver};
use super::forecasting::{self, Forecasting};
use super::in_flight::{self, InFlightLimit};
use super::jwt::{self, Jwt};
use super::kubernetes::{self, Kubernetes};
use super::limits::{self, Limit};
use super::listeners::{self, Clients, Listener};
use super::reader::{Field, Section};
use super::routes::{self, Route};
use super::sources::{self, RuleSource};
use super::stores::{self, Store};
use super::tls::IngressCertificates;
use super::upstreams::{self, Upstream};
use super::values::{self, Networks, Secret, boolean, duration_or_zero, socket_address, whole};
use crate::policy::{Micros, SECOND};

#[derive(Clone)]
pub struct Config {
    pub listeners: Vec<Listener>,
    pub admin: Admin,
    pub workers: Option<usize>,
    pub state_dir: PathBuf,
    pub stale_cache: StaleCache,
    pub drain_delay: Micros,
    pub drain_timeout: Micros,
    pub clients: Clients,
    pub trusted_proxies: Networks,
    pub access_log: AccessLog,
    pub request_id: bool,
    pub rate_limit_headers: RateLimitHeaders,
    /// Empty for the system's own.
    pub dns_servers: Vec<SocketAddr>,
    pub jwt: Option<Jwt>,
    pub stores: BTreeMap<String, Store>,
    pub fleet: Option<Fleet>,
    pub rules_from: Vec<RuleSource>,
    pub kubernetes: Option<Kubernetes>,
    pub alerts: Vec<Receiver>,
    pub forecast: Option<Forecasting>,
    /// Includes those that routes write as a URL, under that URL.
    pub upstreams: BTreeMap<String, Upstream>,
    pub rate_limits: BTreeMap<String, Limit>,
    pub in_flight_limits: BTreeMap<String, InFlightLimit>,
    pub circuit_breakers: BTreeMap<String, Breaker>,
    pub flags: BTreeMap<String, Flag>,
    pub routes: BTreeMap<String, Route>,
}

#[derive(Clone)]
pub struct Admin {
    pub listen: SocketAddr,
    pub token: Option<Secret>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum AccessLog {
    Off,
    Stdout,
    File(PathBuf),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RateLimitHeaders {
    Ietf,
    XRateLimit,
    Off,
}

/// The named things of one section. One that has errors is `None`: its name still counts as defined, so that a
/// mistake is reported once and not again wherever the name is used.
pub(super) type Named<T> = BTreeMap<String, Option<T>>;

/// What later sections may refer to.
#[derive(Default)]
pub(super) struct Scope {
    pub has_jwt: bool,
    pub has_state_dir: bool,
    pub has_fleet: bool,
    pub stores: Named<Store>,
    pub rate_limits: Named<Limit>,
    pub in_flight_limits: Named<InFlightLimit>,
    pub upstreams: Named<Upstream>,
    pub circuit_breakers: Named<Breaker>,
    pub flags: Named<Flag>,
}

pub(super) fn read(file: &Section) -> Option<Config> {
    let mut trusted_proxies = file.optional("trusted_proxies", values::networks).unwrap_or_default();
    trusted_proxies.hops = file.optional("trusted_hops", whole(0..=100));
    let admin = read_admin(file);
    let kubernetes = file.field("kubernetes");
    let certificates = Arc::new(IngressCertificates::default());
    let listeners = listeners::read(file, &trusted_proxies, admin.listen, kubernetes.as_ref().map(|_| &certificates));

    let state_dir = file.optional("state_dir", Field::file_path);
    let mut scope = Scope {
        has_jwt: file.field("jwt").is_some(),
        has_state_dir: state_dir.is_some(),
        has_fleet: file.field("fleet").is_some(),
        ..Scope::default()
    };
    scope.stores = named(file, "stores", |store| store.section(stores::read));
    scope.rate_limits = named(file, "rate_limits", |limit| limits::read(limit, &scope));
    scope.in_flight_limits =
        named(file, "in_flight_limits", |limit| limit.section(|limit| in_flight::read(limit, &scope)));
    scope.upstreams = named(file, "upstreams", |upstream| upstreams::read(upstream, &scope));
    scope.circuit_breakers =
        named(file, "circuit_breakers", |breaker| breaker.section(|breaker| breakers::read(breaker, &scope)));
    scope.flags = named(file, "flags", |flag| flag.section(|flag| flags::read(flag, &scope)));
    let routes = routes::read_all(file, &mut scope);
    flags::check_triggers(file, &scope, &routes);
    // Ingresses may yet name what the file leaves unused.
    if routes.values().all(Option::is_some) && kubernetes.is_none() {
        breakers::check_use(file, &scope, &routes);
        limits::check_use(file, &scope, &routes);
    }

    let styles = [
        ("ietf", RateLimitHeaders::Ietf),
        ("x-ratelimit", RateLimitHeaders::XRateLimit),
        ("off", RateLimitHeaders::Off),
    ];
    Some(Config {
        listeners,
        admin,
        workers: file.optional("workers", whole(1..=1024)),
        state_dir: state_dir.unwrap_or_else(|| file.field.reader.folder.join("tidegate-state")),
        stale_cache: file
            .optional("stale_cache", |cache| cache.section(degradation::read_stale_cache))
            .unwrap_or_default(),
        drain_delay: file.optional("drain_delay", duration_or_zero).unwrap_or(0),
        drain_timeout: file.optional("drain_timeout", duration_or_zero).unwrap_or(25 * SECOND),
        clients: file.optional("clients", |clients| clients.section(listeners::read_clients)).unwrap_or_default(),
        trusted_proxies,
        access_log: file.optional("access_log", read_access_log).unwrap_or(AccessLog::Off),
        request_id: file.optional("request_id", boolean).unwrap_or(true),
        rate_limit_headers: file
            .optional("rate_limit_headers", |style| style.choice(&styles))
            .unwrap_or(RateLimitHeaders::Ietf),
        dns_servers: file.list("dns_servers", read_dns_server),
        jwt: file.optional("jwt", |jwt| jwt.section(jwt::read)),
        fleet: file.optional("fleet", |fleet| fleet.section(|fleet| fleet::read(fleet, &scope))),
        forecast: file.field("forecast").map_or(Some(forecasting::USUAL), |field| forecasting::read(&field)),
        rules_from: sources::read_all(file),
        kubernetes: kubernetes.and_then(|field| kubernetes::read(&field, file, certificates)),
        alerts: file.list("alerts", |receiver| receiver.section(fleet::read_receiver)),
        stores: complete(scope.stores),
        upstreams: complete(scope.upstreams),
        rate_limits: complete(scope.rate_limits),
        in_flight_limits: complete(scope.in_flight_limits),
        circuit_breakers: complete(scope.circuit_breakers),
        flags: complete(scope.flags),
        routes: complete(routes),
    })
}

pub(super) fn named<T>(file: &Section, key: &'static str, mut read: impl FnMut(&Field) -> Option<T>) -> Named<T> {
    let entries = file.field(key).map(|section| section.entries()).unwrap_or_default();
    let read_entry = |(name, field): (&str, Field)| {
        // Names go into headers, URLs and store keys as they are.
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
        if name.is_empty() || name.len() > 200 || !name.chars().all(is_plain) {
            field.error::<()>("a name is up to 200 ASCII letters, digits, `-`, `_` and `.`");
        }
        (name.to_owned(), read(&field))
    };
    entries.into_iter().map(read_entry).collect()
}

fn complete<T>(named: Named<T>) -> BTreeMap<String, T> {
    named.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
}

fn read_admin(file: &Section) -> Admin {
    let read =
        |admin: &Section| Some((admin.optional("listen", socket_address), admin.optional("token", values::secret)));
    let (listen, token) = file.optional("admin", |admin| admin.section(read)).unwrap_or_default();
    Admin { listen: listen.unwrap_or((Ipv4Addr::LOCALHOST, 9901).into()), token }
}

fn read_access_log(field: &Field) -> Option<AccessLog> {
    Some(match &*field.text()?.to_ascii_lowercase() {
        "off" | "false" | "no" | "" => AccessLog::Off,
        "stdout" | "on" | "true" | "yes" => AccessLog::Stdout,
        _ => AccessLog::File(field.file_path()?),
    })
}

fn read_dns_server(field: &Field) -> Option<SocketAddr> {
    field.parse(|text| {
        let address = text.parse().or_else(|_| text.parse().map(|ip| SocketAddr::new(ip, 53)));
        address.map_err(|_| "expected an IP address, with or without a port")
    })
}
