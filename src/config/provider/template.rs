//! Reads the route and upstream settings that users give to a provider, such as an Ingress's annotations.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use serde_json::{Value, json};

use super::values;
use crate::config::breakers::{Breaker, BreakerKeys};
use crate::config::limits::{Limit, LimitKeys};
use crate::config::provenance::Provenance;
use crate::config::routes::{self, Route};
use crate::config::scope::{Scope, shared};
use crate::config::syntax::{Field, Map, Plain, annotation_keys};
use crate::config::upstreams::Upstream;
use crate::config::{Config, Problem};

pub(super) const NO_QUEUE: &str = "a queue can be set only in the gateway's file";

/// The annotations that do more than set the key of the same name, each with its text for the reference.
pub const OWN_ANNOTATIONS: [(&str, &str); 3] = [
    ("rate-limit", "A rate for each client address, such as `100/s`, or a whole [rate limit](#rate-limit)."),
    ("rate-limits", "Names of rate limits in the gateway's file. Everything that names a limit shares its counters."),
    ("circuit-breaker", "The name of a breaker in the gateway's file, or a whole [circuit breaker](#circuit-breaker)."),
];

/// The keys that are declared with `x-annotation`, spelt with `-` for `_`.
pub struct AnnotationNames {
    pub of_route: Vec<String>,
    pub of_upstream: Vec<String>,
}

pub static ANNOTATIONS: LazyLock<AnnotationNames> = LazyLock::new(|| {
    let with_dashes = |keys: Vec<String>| keys.iter().map(|key| key.replace('_', "-")).collect();
    AnnotationNames {
        of_route: with_dashes(annotation_keys::<Route>()),
        of_upstream: with_dashes(annotation_keys::<Upstream>()),
    }
});

impl AnnotationNames {
    pub fn all(&self) -> Vec<&str> {
        let of_keys = self.of_route.iter().chain(&self.of_upstream).map(String::as_str);
        OWN_ANNOTATIONS.iter().map(|(name, _)| *name).chain(of_keys).collect()
    }
}

/// Keys and values as they would be written in the config file.
#[derive(Default)]
pub struct TemplateKeys {
    /// Without `upstream` or `respond`.
    pub route: serde_json::Map<String, Value>,
    /// Without `servers`.
    pub upstream: serde_json::Map<String, Value>,
    pub rate_limits: serde_json::Map<String, Value>,
    pub circuit_breakers: serde_json::Map<String, Value>,
}

/// The settings that all routes and upstreams of one object start from.
#[derive(Clone)]
pub struct Template {
    /// It matches every request and answers 503, until the provider gives it a path and a target.
    pub route: Route,
    /// It has no servers.
    pub upstream: Upstream,
    pub rate_limits: BTreeMap<String, Arc<Limit>>,
    pub circuit_breakers: BTreeMap<String, Arc<Breaker>>,
}

impl Template {
    /// The keys may name what `config` defines, except that the only upstreams they may name are `upstreams`. A problem's
    /// key starts with the name of a field of [`TemplateKeys`].
    pub fn read(
        mut keys: TemplateKeys,
        provenance: Provenance,
        upstreams: &[String],
        config: &Config,
    ) -> Result<Self, Vec<Problem>> {
        let mut scope = Scope::of_provider(config, upstreams);
        scope.rate_limits.extend(keys.rate_limits.keys().cloned());
        scope.circuit_breakers.extend(keys.circuit_breakers.keys().cloned());
        keys.route.insert("respond".to_owned(), json!({"status": 503}));
        // An upstream must have a server to be valid. This one is removed after reading.
        keys.upstream.insert("servers".to_owned(), json!("http://localhost"));
        let TemplateKeys { route, upstream, rate_limits, circuit_breakers } = keys;
        let tree = json!({"route": route, "upstream": upstream, "rate_limits": rate_limits, "circuit_breakers": circuit_breakers});
        values::read_with(&tree, provenance, scope, |root| Self::from_tree(root, config))
    }

    fn from_tree(root: &Field, config: &Config) -> Option<Self> {
        let rate_limits = shared(root.child("rate_limits")?.read::<Map<LimitKeys>>()?);
        let circuit_breakers = shared(root.child("circuit_breakers")?.read::<Map<BreakerKeys>>()?);
        let upstream = root.child("upstream")?.read::<Upstream>();
        let field = root.child("route")?;
        let mut route = field.read::<Plain<Route>>()?;
        // An object may narrow the networks that the file allows, but not widen them.
        if let (Some(own), Some(most)) = (&mut route.access.allow, &config.defaults.access.allow) {
            *own = own.intersection(most);
        }
        route.access.inherit(&config.defaults.access, &field);
        route.rate_limits.splice(0..0, config.defaults.rate_limits.iter().cloned());
        if !config.defaults.rate_limits.is_empty() {
            route.keep_limited_requests_from_upstreams();
        }
        let limit = |name: &str| rate_limits.get(name).or(config.rate_limits.get(name)).map(Arc::as_ref);
        for message in routes::excessive_costs(&route, |_| None, limit) {
            field.report(message);
        }
        if route.queue().is_some() {
            return field.child("fallback")?.error(NO_QUEUE);
        }
        Some(Self { route, upstream: Upstream { servers: Vec::new(), ..upstream? }, rate_limits, circuit_breakers })
    }
}
