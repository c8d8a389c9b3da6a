//! The names that a config defines, and the keys that refer to them.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::marker::PhantomData;
use std::rc::Rc;
use std::sync::Arc;

use super::acme::AcmeListener;
use super::syntax::yaml::{Node, Value};
use super::syntax::{Field, Map, Schema, SchemaGenerator, Syntax};
use super::tls::IngressCertificates;
use super::upstreams::Server;
use super::{Config, auth};

/// What one section needs to know about the others. It is filled before any of them is read, so their order does not
/// matter. An entry with a mistake still counts as defined, so that the mistake is reported only once.
#[derive(Default)]
pub struct Scope {
    pub has_jwt: bool,
    pub has_state_dir: bool,
    pub has_fleet: bool,
    pub has_acme: bool,
    pub has_trusted_proxies: bool,
    pub listeners: BTreeSet<String>,
    pub auth: BTreeSet<String>,
    pub stores: BTreeSet<String>,
    pub rate_limits: BTreeSet<String>,
    pub in_flight_limits: BTreeSet<String>,
    pub upstreams: BTreeSet<String>,
    pub circuit_breakers: BTreeSet<String>,
    pub flags: BTreeSet<String>,
    pub has_kubernetes: bool,
    /// What is being read is an object that a provider watches.
    pub is_of_provider: bool,
    /// Shared by the Ingress controller and the listeners that have `tls: kubernetes`.
    pub ingress_certificates: Arc<IngressCertificates>,
    /// Set while reading, if there is such a listener.
    pub uses_ingress_certificates: Cell<bool>,
    /// Filled while reading.
    pub acme_listeners: RefCell<Vec<AcmeListener>>,
    /// Filled while reading: the upstreams that routes write as a URL.
    pub url_upstreams: RefCell<BTreeMap<String, Server>>,
}

impl Scope {
    /// For an object that a provider watches. It may name what `config` defines, but no upstreams other than `upstreams`.
    pub fn of_provider(config: &Config, upstreams: &[String]) -> Self {
        Self {
            has_jwt: config.jwt.is_some() || config.auth.values().any(|each| matches!(**each, auth::Provider::Jwt(_))),
            auth: config.auth.keys().cloned().collect(),
            // A queue is refused later, with a clearer message.
            has_state_dir: true,
            has_fleet: config.fleet.is_some(),
            stores: config.stores.keys().cloned().collect(),
            rate_limits: config.rate_limits.keys().cloned().collect(),
            in_flight_limits: config.in_flight_limits.keys().cloned().collect(),
            upstreams: upstreams.iter().cloned().collect(),
            circuit_breakers: config.circuit_breakers.keys().cloned().collect(),
            flags: config.flags.keys().cloned().collect(),
            is_of_provider: true,
            ..Self::default()
        }
    }

    pub fn of_file(root: &Node) -> Self {
        let value = |key| root.entry(key).map(|entry| &entry.node).filter(|node| !node.is_null());
        let names = |key| value(key).iter().flat_map(|map| map.entries()).map(|entry| entry.key.to_string()).collect();
        let providers = value("auth").map_or(&[][..], |auth| auth.entries());
        let is_empty_list = |node: &Node| matches!(&node.value, Value::List(items) if items.is_empty());
        Self {
            has_jwt: value("jwt").is_some() || providers.iter().any(|provider| provider.node.entry("jwt").is_some()),
            auth: names("auth"),
            has_state_dir: value("state_dir").is_some(),
            has_acme: value("acme").is_some(),
            has_fleet: value("fleet").is_some(),
            has_trusted_proxies: value("trusted_proxies").is_some_and(|node| !is_empty_list(node)),
            has_kubernetes: value("kubernetes").is_some(),
            listeners: value("listen").map(listener_names).unwrap_or_default(),
            stores: names("stores"),
            rate_limits: names("rate_limits"),
            in_flight_limits: names("in_flight_limits"),
            upstreams: names("upstreams"),
            circuit_breakers: names("circuit_breakers"),
            flags: names("flags"),
            ..Self::default()
        }
    }
}

fn listener_names(listen: &Rc<Node>) -> BTreeSet<String> {
    let listeners = if let Value::List(items) = &listen.value { items } else { std::slice::from_ref(listen) };
    let name_of = |listener: &Rc<Node>| match &listener.entry("name")?.node.value {
        Value::Scalar { text, .. } => Some(text.trim().to_owned()),
        _ => None,
    };
    listeners.iter().filter_map(name_of).collect()
}

/// A top-level section, such as `rate_limits`, that gives each of its entries a name. Entries are shared, so that a
/// provider can add to a config without copying them.
pub(super) struct Named<S>(PhantomData<S>);

pub(super) fn shared<T>(entries: Vec<(String, T)>) -> BTreeMap<String, Arc<T>> {
    entries.into_iter().map(|(name, value)| (name, Arc::new(value))).collect()
}

impl<S: Syntax> Syntax for Named<S> {
    type Value = BTreeMap<String, Arc<S::Value>>;
    const IS_REQUIRED: bool = false;

    fn read(field: &Field) -> Option<Self::Value> {
        for (name, entry) in field.entries() {
            // Names go into headers, URLs and store keys without escaping.
            let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
            if name.is_empty() || name.len() > 200 || !name.chars().all(is_plain) {
                entry.report("a name is up to 200 ASCII letters, digits, `-`, `_` and `.`");
            }
        }
        field.read::<Map<S>>().map(shared)
    }

    fn absent() -> Option<Self::Value> {
        Some(BTreeMap::new())
    }

    fn schema(generator: &mut SchemaGenerator) -> Schema {
        Map::<S>::schema(generator)
    }
}

pub(super) struct StoreName;

impl Syntax for StoreName {
    type Value = String;
    const NAME: &str = "name";

    fn read(field: &Field) -> Option<Self::Value> {
        field.reference("store", &field.scope().stores)
    }
}

pub(super) struct LimitName;

impl Syntax for LimitName {
    type Value = String;
    const NAME: &str = "name";

    fn read(field: &Field) -> Option<Self::Value> {
        field.reference("rate limit", &field.scope().rate_limits)
    }
}

pub(super) struct InFlightLimitName;

impl Syntax for InFlightLimitName {
    type Value = String;
    const NAME: &str = "name";

    fn read(field: &Field) -> Option<Self::Value> {
        field.reference("in-flight limit", &field.scope().in_flight_limits)
    }
}

pub(super) struct BreakerName;

impl Syntax for BreakerName {
    type Value = String;
    const NAME: &str = "name";

    fn read(field: &Field) -> Option<Self::Value> {
        field.reference("circuit breaker", &field.scope().circuit_breakers)
    }
}

pub(super) struct FlagName;

impl Syntax for FlagName {
    type Value = String;
    const NAME: &str = "name";

    fn read(field: &Field) -> Option<Self::Value> {
        field.reference("flag", &field.scope().flags)
    }
}
