//! Reads one TrafficPolicy. If what it says about protection has a mistake, it closes its targets. Any other mistake
//! leaves its protections in force, and the rest out.

use std::collections::BTreeMap;
use std::sync::Arc;

use k8s_openapi::NamespaceResourceScope;
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::config::auth::{ApiKeys, Basic, Provider};
use crate::config::breakers::Breaker;
use crate::config::in_flight::InFlightLimit;
use crate::config::jwt::Keys;
use crate::config::limits::Limit;
use crate::config::provider::{Entry, PolicyKeys, PolicyProvider, UPSTREAM_KEYS, crd};
use crate::config::{Config, Problem, Secret};
use crate::providers::kubernetes::credentials::Credentials;
use crate::providers::kubernetes::endpoints::{Backend, Pods};
use crate::providers::kubernetes::gateway_api::resources::{Custom, RawFields, Reference, Spec};
use crate::providers::kubernetes::gateway_api::status::{Outcome, fail};
use crate::providers::kubernetes::gateway_api::watch::Key;
use crate::providers::kubernetes::watch::{Cluster, Id, id_of};

/// With `UPSTREAM_KEYS`, the keys that protect nothing. An unknown key may be a misspelt protection.
const COMFORTS: [&str; 7] =
    ["priority", "fair_by", "fallback", "fallback_when", "cache", "compress", "rate_limited_status"];
const TARGET_KINDS: [&str; 4] = ["Gateway", "HTTPRoute", "GRPCRoute", "Service"];
const MAX_PROBLEMS: usize = 5;

pub type TrafficPolicy = Custom<TrafficPolicySpec>;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(from = "RawFields")]
pub struct TrafficPolicySpec {
    target_refs: Vec<Reference>,
    keys: Map<String, Value>,
    /// A key that is not among `keys`, and why. The API server stores what is nested too deeply for a tree.
    unreadable: Option<String>,
}

impl From<RawFields> for TrafficPolicySpec {
    fn from(fields: RawFields) -> Self {
        let mut spec = Self::default();
        for (key, text) in fields {
            let read = match &*key {
                "targetRefs" => serde_json::from_str(text.get()).map(|targets| spec.target_refs = targets),
                _ => serde_json::from_str(text.get()).map(|value| _ = spec.keys.insert(key.clone(), value)),
            };
            if let Err(why) = read {
                spec.unreadable = Some(format!("{key}: {why}"));
            }
        }
        spec
    }
}

impl Spec for TrafficPolicySpec {
    type Scope = NamespaceResourceScope;
    const KIND: &str = crd::KIND;
    const PLURAL: &str = crd::PLURAL;
    const GROUP: &str = crd::GROUP;
    const VERSION: &str = crd::VERSION;
}

pub struct Policy {
    pub object: Arc<TrafficPolicy>,
    pub id: Id,
    pub targets: Vec<Target>,
    /// `None` if it closes its targets.
    pub settings: Option<Settings>,
    pub accepted: Outcome,
    pub credentials: Credentials,
    /// The first row of a Secret that cannot be used.
    bad_row: Option<String>,
}

pub struct Target {
    pub key: Key,
    pub section: Option<String>,
}

/// The keys, with a name for each thing that they define.
pub struct Settings {
    pub keys: PolicyKeys,
    pub rate_limits: Vec<String>,
    pub in_flight_limits: Vec<String>,
    pub breaker: Option<(String, Arc<Breaker>)>,
    /// `none` may be among them.
    pub providers: Option<Vec<String>>,
    /// The Services that fallback steps name, each with the name that its step has for it.
    pub fallbacks: Vec<(String, Backend)>,
    pub definitions: Definitions,
}

#[derive(Default)]
pub struct Definitions {
    rate_limits: BTreeMap<String, Arc<Limit>>,
    in_flight_limits: BTreeMap<String, Arc<InFlightLimit>>,
    circuit_breakers: BTreeMap<String, Arc<Breaker>>,
    auth: BTreeMap<String, Arc<Provider>>,
}

impl Definitions {
    pub fn add_to(&self, config: &mut Config) {
        config.rate_limits.extend(self.rate_limits.clone());
        config.in_flight_limits.extend(self.in_flight_limits.clone());
        config.circuit_breakers.extend(self.circuit_breakers.clone());
        config.auth.extend(self.auth.clone());
    }
}

impl Policy {
    pub fn read(object: Arc<TrafficPolicy>, cluster: &Cluster, config: &Config) -> Self {
        let id = id_of(&*object);
        let target = |to: &Reference| {
            let kind = TARGET_KINDS.into_iter().find(|kind| *kind == to.kind)?;
            Some(Target { key: (kind, (id.0.clone(), to.name.clone())), section: to.section_name.clone() })
        };
        let (targets, mut keys) =
            (object.spec.target_refs.iter().filter_map(target).collect(), object.spec.keys.clone());
        let mut policy = Self {
            object,
            id,
            targets,
            settings: None,
            accepted: Ok(()),
            credentials: Credentials::default(),
            bad_row: None,
        };
        let why = match policy.settings_of(keys.clone(), cluster, config) {
            Ok(settings) => return Self { settings: Some(settings), ..policy },
            Err(why) => why,
        };
        keys.retain(|key, _| !COMFORTS.contains(&&**key) && !UPSTREAM_KEYS.contains(&&**key));
        match policy.settings_of(keys, cluster, config) {
            Ok(settings) => {
                let accepted = fail("Invalid", format!("only its limits, breaker and access rules apply: {why}"));
                Self { settings: Some(settings), accepted, ..policy }
            }
            Err(why) => Self { accepted: fail("Invalid", format!("its targets answer 503: {why}")), ..policy },
        }
    }

    /// Kubernetes names have no capitals and no underscores, so no other object can make a name that starts with this.
    fn name(&self) -> String {
        format!("{}_{}_{}", crd::KIND, self.id.0, self.id.1)
    }

    fn settings_of(
        &mut self,
        mut keys: Map<String, Value>,
        cluster: &Cluster,
        config: &Config,
    ) -> Result<Settings, String> {
        if let Some(why) = &self.object.spec.unreadable {
            return Err(why.clone());
        }
        let (name, is_on_route) = (self.name(), self.targets.iter().any(|target| target.key.0.ends_with("Route")));
        if let Some(key) = UPSTREAM_KEYS.iter().find(|key| is_on_route && keys.contains_key(**key)) {
            return Err(format!("{key}: this is for a Gateway or a Service, not a route"));
        }
        let backends = keys.get_mut("fallback").map_or(Ok(Vec::new()), |steps| Backend::name_in_steps(steps, &name));
        let backends = backends.map_err(|why| format!("fallback: {why}"))?;
        if backends.iter().any(|backend| backend.port.parse::<u16>().is_err()) {
            return Err("fallback: give the number of the Service's port".to_owned());
        }
        let upstreams: Vec<String> = backends.iter().map(|backend| backend.upstream_name(&name)).collect();
        let keys = PolicyKeys::read(&keys.into(), &name, &upstreams, config).map_err(describe)?;

        let mut definitions = Definitions::default();
        let rate_limits = define(&keys.rate_limits, &format!("{name}_limit"), &mut definitions.rate_limits);
        let in_flight_limits =
            define(&keys.in_flight_limits, &format!("{name}_in_flight"), &mut definitions.in_flight_limits);
        let breaker = keys.circuit_breaker.as_ref().map(|entry| match entry {
            Entry::Named(name) => (name.clone(), config.circuit_breakers[name].clone()),
            Entry::Own(breaker) => (name.clone(), breaker.clone()),
        });
        // On a Gateway or a Service, each upstream gets the breaker under its own name.
        definitions.circuit_breakers.extend(breaker.clone().filter(|_| is_on_route));
        let mut own_providers = BTreeMap::new();
        let providers = keys.auth.as_ref().map(|entries| define(entries, &format!("{name}_auth"), &mut own_providers));
        for (name, provider) in own_providers {
            let provider = self.provider(&provider, cluster).map_err(|why| format!("auth: {why}"))?;
            definitions.auth.insert(name, Arc::new(provider));
        }
        for name in &rate_limits {
            let limit = definitions.rate_limits.get(name).or(config.rate_limits.get(name));
            if let Some((cost, most)) =
                keys.cost.zip(limit.map(|limit| limit.capacity())).filter(|(cost, most)| cost > most)
            {
                return Err(format!("cost: {cost} could never pass a limit that admits {most} at once"));
            }
        }
        let fallbacks = upstreams.into_iter().zip(backends).collect();
        Ok(Settings { keys, rate_limits, in_flight_limits, breaker, providers, fallbacks, definitions })
    }

    fn provider(&mut self, written: &PolicyProvider, cluster: &Cluster) -> Result<Provider, String> {
        let secret = |name: &str| (self.id.0.clone(), name.to_owned());
        let mut note = |name: &str, row: Option<String>| {
            self.bad_row = self.bad_row.take().or(row.map(|row| format!("Secret {name}: {row}")));
        };
        Ok(match written {
            PolicyProvider::Forward(forward) => Provider::Forward(forward.clone()),
            PolicyProvider::ApiKeys(keys) => {
                let (file, bad_row) = self.credentials.api_keys(secret(&keys.secret), cluster)?;
                note(&keys.secret, bad_row);
                Provider::ApiKeys(ApiKeys { file, from: keys.from.clone() })
            }
            PolicyProvider::Basic(basic) => {
                let (file, bad_row) = self.credentials.passwords(secret(&basic.secret), cluster)?;
                note(&basic.secret, bad_row);
                Provider::Basic(Basic {
                    file,
                    realm: Some(String::from_utf8_lossy(basic.realm.as_bytes()).into_owned()),
                })
            }
            PolicyProvider::Jwt(jwt) => {
                let mut jwt = jwt.clone();
                if let Keys::Secrets(secrets) = &mut jwt.keys {
                    for Secret(text) in secrets {
                        *text = self.credentials.jwt_secret(secret(text), cluster)?;
                    }
                }
                Provider::Jwt(jwt)
            }
        })
    }

    /// What is wrong with the things that it names, and does not close its targets.
    pub fn resolved(&self, cluster: &Cluster) -> Outcome {
        if let Some(row) = &self.bad_row {
            return fail("InvalidSecret", row);
        }
        for (_, backend) in self.settings.iter().flat_map(|settings| &settings.fallbacks) {
            if let Err(why) = Pods::port(cluster, &(self.id.0.clone(), backend.service.clone()), &backend.port) {
                return fail("BackendNotFound", format!("the fallback to {backend} is left out: {why}"));
            }
        }
        Ok(())
    }
}

/// Returns the name of each entry. Those that the policy defines itself are numbered by their place.
fn define<T>(entries: &[Entry<T>], prefix: &str, defined: &mut BTreeMap<String, Arc<T>>) -> Vec<String> {
    let mut names = Vec::new();
    for (index, entry) in entries.iter().enumerate() {
        names.push(match entry {
            Entry::Named(name) => name.clone(),
            Entry::Own(own) => {
                defined.insert(format!("{prefix}{index}"), own.clone());
                format!("{prefix}{index}")
            }
        });
    }
    names
}

fn describe(problems: Vec<Problem>) -> String {
    let each = problems.iter().take(MAX_PROBLEMS).map(|Problem { key, message, .. }| format!("{key}: {message}"));
    each.collect::<Vec<_>>().join("; ")
}
