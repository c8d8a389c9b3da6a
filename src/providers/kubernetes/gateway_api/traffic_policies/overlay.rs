//! Applies policies to a route and to its upstreams, from the Gateway's down to the rule's. Limits and access rules add
//! up. For any other key, the policy that comes last wins.

use std::sync::Arc;

use http::StatusCode;

use super::TrafficPolicies;
use super::policy::{Policy, Settings};
use crate::config::auth::{Access, NO_AUTH};
use crate::config::degradation::Step;
use crate::config::routes::{Route, Target};
use crate::providers::kubernetes::endpoints::Pods;
use crate::providers::kubernetes::gateway_api::attachment::Attachment;
use crate::providers::kubernetes::gateway_api::backends::{self, Backend, Backends};
use crate::providers::kubernetes::gateway_api::references;
use crate::providers::kubernetes::gateway_api::resources::Rule;
use crate::providers::kubernetes::gateway_api::status::{Condition, fail};
use crate::providers::kubernetes::gateway_api::watch::Key;
use crate::providers::kubernetes::watch::{Cluster, Id};

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Level {
    Gateway,
    Listener,
    Service,
    Port,
    Route,
    Rule,
}

impl Level {
    /// A limit on concurrency or a breaker at such a level belongs to the upstream, which all routes to it share.
    fn is_above_routes(self) -> bool {
        self < Self::Route
    }

    fn is_of_service(self) -> bool {
        matches!(self, Self::Service | Self::Port)
    }
}

/// Why a rule answers 503 on a Gateway.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Closure {
    pub policy: Id,
    pub gateway: Id,
    pub message: String,
}

/// The policies for the routes on some listeners of one Gateway.
#[derive(Clone, Copy)]
pub struct Overlay<'a> {
    pub policies: &'a TrafficPolicies,
    pub cluster: &'a Cluster,
    pub gateway: &'a Id,
    /// Set if these are the routes on one listener that has policies of its own.
    pub listener: Option<&'a str>,
}

type Chain<'a> = Vec<(Level, &'a Policy)>;

impl Closure {
    /// For the route's status. It stays `Accepted`, because some tools remove the DNS records of a route that is not.
    pub fn condition(&self) -> Condition {
        Condition::of("tidegate/PoliciesApplied", &fail("ClosedByPolicy", &self.message))
    }
}

impl TrafficPolicies {
    /// A group for each listener with policies of its own, and one for the others. There is always at least one.
    pub fn group<'a>(
        &self,
        gateway: &Id,
        attachments: Vec<Attachment<'a>>,
    ) -> Vec<(Option<&'a str>, Vec<Attachment<'a>>)> {
        let key = ("Gateway", gateway.clone());
        // A ListenerSet's listener may have the same name as one of its Gateway.
        let has_own = |Attachment { listener, .. }: &Attachment| {
            listener.full_name.starts_with("Gateway/") && !self.on(&key, Some(&listener.name)).is_empty()
        };
        let (special, others): (Vec<_>, Vec<_>) = attachments.into_iter().partition(has_own);
        let others = (special.is_empty() || !others.is_empty()).then_some((None, others));
        others.into_iter().chain(special.into_iter().map(|each| (Some(&*each.listener.name), vec![each]))).collect()
    }
}

impl<'a> Overlay<'a> {
    fn chain(&self, services: &[(Id, u16)], rule: Option<(&Key, Option<&str>)>) -> Chain<'a> {
        let mut chain = Chain::new();
        let mut add = |key: &Key, section: Option<&str>, [whole, part]: [Level; 2]| {
            chain.extend(self.policies.on(key, None).into_iter().map(|policy| (whole, policy)));
            if section.is_some() {
                chain.extend(self.policies.on(key, section).into_iter().map(|policy| (part, policy)));
            }
        };
        add(&("Gateway", self.gateway.clone()), self.listener, [Level::Gateway, Level::Listener]);
        for (service, port) in services {
            let port_name = Pods::port(self.cluster, service, &port.to_string()).ok().and_then(|port| port.name);
            add(&("Service", service.clone()), port_name.as_deref(), [Level::Service, Level::Port]);
        }
        if let Some((route, name)) = rule {
            add(route, name, [Level::Route, Level::Rule]);
        }
        chain
    }

    /// Returns what to add to the upstream's name, or `None` if a policy closes the Service. `has_retries` is for a rule
    /// with its own.
    pub fn apply_to_backend(&self, backend: &mut Backend, has_retries: bool) -> Option<String> {
        let mut suffix = String::new();
        if self.policies.policies.is_empty() {
            return Some(suffix);
        }
        for (level, policy) in self.chain(&[(backend.service.clone(), backend.port)], None) {
            let Settings { keys, rate_limits, breaker, .. } = policy.settings.as_ref()?;
            let before = (backend.upstream.clone(), backend.breaker.clone());
            let upstream = Arc::make_mut(&mut backend.upstream);
            if level.is_of_service() {
                upstream.rate_limits.extend_from_slice(rate_limits);
            }
            replace(&mut upstream.timeout, &keys.timeout);
            replace(&mut upstream.retries, &keys.retries.clone().filter(|_| !has_retries));
            replace(&mut upstream.balance, &keys.has_balance.then(|| keys.balance.clone()));
            replace_option(&mut upstream.concurrency, &keys.concurrency);
            replace_option(&mut upstream.health_check, &keys.health_check);
            replace_option(&mut backend.breaker, &breaker.as_ref().map(|(_, breaker)| breaker.clone()));
            // Routes on other Gateways must not get these settings, so they cannot share the upstream.
            if !level.is_of_service() && before != (backend.upstream.clone(), backend.breaker.clone()) {
                let listener = self.listener.filter(|_| level == Level::Listener).map(|name| format!("_{name}"));
                suffix = format!("_Gateway_{}_{}{}", self.gateway.0, self.gateway.1, listener.unwrap_or_default());
            }
        }
        Some(suffix)
    }

    /// If this fails, `route` answers 503.
    pub fn apply_to_rule<M: Default>(
        &self,
        route: &mut Route,
        key: &Key,
        rule: &Rule<M>,
        backends: &mut Backends,
    ) -> Result<(), Closure> {
        if self.policies.policies.is_empty() {
            return Ok(());
        }
        let named = rule.backend_refs.iter().map(|backend| &backend.reference).filter(|to| to.is_core("Service"));
        let services: Vec<(Id, u16)> =
            named.filter_map(|to| references::permitted(self.cluster, key, to).ok().zip(to.port)).collect();
        // The route must be translated again when a policy on one of them changes.
        backends.services.extend(services.iter().map(|(service, _)| service.clone()));
        let chain = self.chain(&services, Some((key, rule.name.as_deref())));
        let is_sole_service = services.iter().all(|each| *each == services[0]);
        match settings_of(&chain).and_then(|all| Ok((access(&route.access, &all, is_sole_service)?, all))) {
            Ok((access, all)) => {
                route.access = access;
                let has_default_limits = !route.rate_limits.is_empty();
                for &(level, policy, settings) in &all {
                    apply_to_route(route, level, settings);
                    if let Some(steps) = &settings.keys.fallback {
                        route.fallback =
                            steps.iter().filter_map(|step| resolved(step, policy, settings, backends)).collect();
                    }
                }
                if has_default_limits || has_limits_of_another_owner(&all) {
                    route.keep_limited_requests_from_upstreams();
                }
                Ok(())
            }
            Err((policy, why)) => {
                route.target = backends::answer(StatusCode::SERVICE_UNAVAILABLE);
                route.release.mirrors.clear();
                let ((kind, (namespace, name)), policy) = (key, policy.id.clone());
                let message = format!(
                    "a rule of {kind} {namespace}/{name} answers 503: TrafficPolicy {}/{} {why}",
                    policy.0, policy.1
                );
                Err(Closure { policy, gateway: self.gateway.clone(), message })
            }
        }
    }
}

type Valid<'a> = Vec<(Level, &'a Policy, &'a Settings)>;
/// The policy to blame, and the rest of a sentence about it.
type Refusal<'a> = (&'a Policy, &'static str);

fn settings_of<'a>(chain: &Chain<'a>) -> Result<Valid<'a>, Refusal<'a>> {
    let valid = |&(level, policy): &(Level, &'a Policy)| {
        Ok((level, policy, policy.settings.as_ref().ok_or((policy, "is not valid"))?))
    };
    chain.iter().map(valid).collect()
}

/// Whether a limit comes from another namespace than the `fallback` in force.
fn has_limits_of_another_owner(policies: &Valid) -> bool {
    let Some((_, owner, _)) = policies.iter().rfind(|(.., settings)| settings.keys.fallback.is_some()) else {
        return false;
    };
    policies.iter().any(|(_, policy, Settings { rate_limits, in_flight_limits, .. })| {
        policy.id.0 != owner.id.0 && !(rate_limits.is_empty() && in_flight_limits.is_empty())
    })
}

/// A caller meets one `auth` only, so a later one replaces an earlier one. If the earlier one is required, its owner
/// must be the one who replaces it. A Service cannot replace it for the other Services of a rule.
fn access<'a>(of_file: &Access, policies: &Valid<'a>, is_sole_service: bool) -> Result<Access, Refusal<'a>> {
    let (mut access, mut owner) = (of_file.clone(), None::<(Level, &Policy)>);
    // Those that go with the `auth` in force, and those of policies that have no `auth`.
    let (mut of_auth, mut added) = (std::mem::take(&mut access.requirements), Vec::new());
    let mut last_to_require = None;
    for &(level, policy, Settings { keys, providers, .. }) in policies {
        if let Some(own) = &keys.allow {
            access.allow = Some(access.allow.map_or_else(|| own.clone(), |most| own.intersection(&most)));
        }
        access.deny.extend(keys.deny.clone());
        last_to_require = (!keys.require.is_empty()).then_some(policy).or(last_to_require);
        let Some(providers) = providers else {
            added.extend_from_slice(&keys.require);
            continue;
        };
        let may_replace = |(earlier, other): (Level, &Policy)| {
            let is_exception = earlier < level && !earlier.is_of_service() && other.id.0 == policy.id.0;
            (is_exception && (is_sole_service || !level.is_of_service())) || other.id == policy.id
        };
        let is_required = !access.providers.is_empty() && !access.admits_anonymous;
        if is_required && !owner.is_some_and(may_replace) {
            return Err((policy, "cannot replace the `auth` that another policy or the gateway's file requires there"));
        }
        access.admits_anonymous = providers.iter().any(|name| name == NO_AUTH);
        access.providers = providers.iter().filter(|name| *name != NO_AUTH).cloned().collect();
        (of_auth, owner) = (keys.require.clone(), Some((level, policy)));
    }
    access.requirements = [of_auth, added].concat();
    let is_optional = access.providers.is_empty() || access.admits_anonymous;
    match last_to_require.filter(|_| is_optional && !access.requirements.is_empty()) {
        Some(policy) => Err((policy, "has `require`, which needs an `auth` without `none`")),
        None => Ok(access),
    }
}

fn apply_to_route(route: &mut Route, level: Level, settings: &Settings) {
    let Settings { keys, rate_limits, in_flight_limits, breaker, .. } = settings;
    if !level.is_of_service() {
        route.rate_limits.extend_from_slice(rate_limits);
    }
    if !level.is_above_routes() {
        replace_option(&mut route.concurrency, &keys.concurrency.clone().map(Box::new));
        replace_option(&mut route.circuit_breaker, &breaker.as_ref().map(|(name, _)| name.clone()));
    }
    route.in_flight_limits.extend_from_slice(in_flight_limits);
    route.degrade_on.extend_from_slice(&keys.degrade_on);
    replace(&mut route.cost, &keys.cost);
    replace(&mut route.priority, &keys.priority);
    replace(&mut route.fair_by, &keys.fair_by);
    replace(&mut route.fallback_when, &keys.fallback_when);
    replace(&mut route.compress, &keys.compress);
    replace_option(&mut route.rate_limited_status, &keys.rate_limited_status);
    replace_option(&mut route.max_body_size, &keys.max_body_size);
    replace_option(&mut route.cache, &keys.cache);
}

/// `None` for a step whose Service cannot be used.
fn resolved(step: &Step, policy: &Policy, settings: &Settings, backends: &mut Backends) -> Option<Step> {
    let Step::Target(Target::Upstream { name, path }) = step else { return Some(step.clone()) };
    let (_, backend) = settings.fallbacks.iter().find(|(written, _)| written == name)?;
    let name = backends.fallback((policy.id.0.clone(), backend.service.clone()), backend.port.parse().ok()?)?;
    Some(Step::Target(Target::Upstream { name, path: path.clone() }))
}

fn replace<T: Clone>(setting: &mut T, own: &Option<T>) {
    if let Some(own) = own {
        setting.clone_from(own);
    }
}

fn replace_option<T: Clone>(setting: &mut Option<T>, own: &Option<T>) {
    if own.is_some() {
        setting.clone_from(own);
    }
}
