//! All TrafficPolicies: which have changed, which apply where, and their status.

mod overlay;
mod policy;

use std::collections::{BTreeSet, HashMap, HashSet};

use kube::ResourceExt;

pub use overlay::{Closure, Overlay};
pub use policy::TrafficPolicy;

use super::listeners::Parents;
use super::route_cache::RouteCache;
use super::status::{Condition, Outcome, Update, ancestor_ref, fail};
use super::watch::Key;
use super::with_route;
use crate::config::Config;
use crate::providers::kubernetes::watch::{Cluster, Id};
use policy::{Policy, Target};

#[derive(Default)]
pub struct TrafficPolicies {
    policies: HashMap<Id, Policy>,
    /// The policies on each object, the newest first.
    by_target: HashMap<Key, Vec<Id>>,
    /// Those that must be read again.
    stale: HashSet<Id>,
}

impl TrafficPolicies {
    pub fn has_stale(&self) -> bool {
        !self.stale.is_empty()
    }

    /// A write to a policy's status changes nothing here.
    pub fn note_change(&mut self, id: &Id, cluster: &Cluster) {
        let version = |object: &TrafficPolicy| (object.uid(), object.metadata.generation);
        let known = self.policies.get(id).map(|policy| version(&policy.object));
        if known != cluster.gateway_api.traffic_policies.get(id).as_deref().map(version) {
            self.stale.insert(id.clone());
        }
    }

    pub fn note_secret(&mut self, secret: &Id) {
        let users = self.policies.iter().filter(|(_, policy)| policy.credentials.uses(secret));
        self.stale.extend(users.map(|(id, _)| id.clone()));
    }

    pub fn mark_all(&mut self, cluster: &Cluster) {
        let listed = cluster.gateway_api.traffic_policies.all().map(|object| super::watch::key_of(&object).1);
        self.stale.extend(self.policies.keys().cloned().chain(listed));
    }

    /// Reads the stale policies, and returns the routes that must be translated again. `config` must hold nothing that
    /// another Kubernetes object defines, or a policy could name it.
    pub fn refresh(&mut self, cluster: &Cluster, config: &Config, routes: &RouteCache) -> Vec<Key> {
        let mut targets = HashSet::new();
        for id in std::mem::take(&mut self.stale) {
            let new = cluster.gateway_api.traffic_policies.get(&id).map(|object| Policy::read(object, cluster, config));
            let old = self.policies.remove(&id);
            targets.extend(old.iter().chain(&new).flat_map(|policy| &policy.targets).map(|target| target.key.clone()));
            self.policies.extend(new.map(|new| (id, new)));
        }
        if targets.is_empty() {
            return Vec::new();
        }
        let mut by_age: Vec<_> = self.policies.iter().collect();
        by_age.sort_by_cached_key(|(id, policy)| (policy.object.creation_timestamp(), *id));
        self.by_target.clear();
        for (id, policy) in by_age.into_iter().rev() {
            for key in policy.targets.iter().map(|target| &target.key).collect::<HashSet<_>>() {
                self.by_target.entry(key.clone()).or_default().push(id.clone());
            }
        }
        targets.iter().flat_map(|target| routes_under(target, routes)).cloned().collect()
    }

    /// Adds the limits, breakers and auth providers that the policies define.
    pub fn add_to(&self, config: &mut Config) {
        for settings in self.policies.values().filter_map(|policy| policy.settings.as_ref()) {
            settings.definitions.add_to(config);
        }
    }

    /// The policies on the whole of an object if `section` is `None`, and otherwise those on that section.
    fn on<'a>(&'a self, key: &Key, section: Option<&str>) -> Vec<&'a Policy> {
        let policies = self.by_target.get(key).into_iter().flatten().map(|id| &self.policies[id]);
        let is_here = |target: &Target| target.key == *key && target.section.as_deref() == section;
        policies.filter(|policy| policy.targets.iter().any(is_here)).collect()
    }

    pub fn updates(&self, cluster: &Cluster, parents: &Parents, routes: &RouteCache, controller: &str) -> Vec<Update> {
        if self.policies.is_empty() {
            return Vec::new();
        }
        let closures: Vec<&Closure> = routes.all().flat_map(|(_, translated)| &translated.closures).collect();
        let update = |(id, policy): (&Id, &Policy)| {
            // The latest object has the status that is shown now.
            let object = cluster.gateway_api.traffic_policies.get(id)?;
            if object.metadata.generation != policy.object.metadata.generation || self.stale.contains(id) {
                return None;
            }
            let found = policy.targets.iter().try_for_each(|target| find(target, cluster));
            let accepted = policy.accepted.clone().and(found);
            let resolved = Condition::of("ResolvedRefs", &policy.resolved(cluster));
            let ancestor = |gateway: &Id| {
                let closure = closures.iter().filter(|each| each.policy == *id && each.gateway == *gateway).min();
                let conflict = closure.map_or(Ok(()), |closure| fail("Conflicted", closure.message.clone()));
                (
                    ancestor_ref("Gateway", gateway),
                    vec![Condition::of("Accepted", &accepted.clone().and(conflict)), resolved.clone()],
                )
            };
            let mut ancestors: Vec<_> = gateways_of(policy, parents, routes).into_iter().map(ancestor).collect();
            // A mistake must show also while the policy reaches no Gateway.
            if let Some(Target { key: (kind, target), .. }) = policy.targets.first()
                && ancestors.is_empty()
                && accepted.is_err()
            {
                ancestors.push((ancestor_ref(kind, target), vec![Condition::of("Accepted", &accepted), resolved]));
            }
            Update::of_policy(&object, ancestors, controller)
        };
        self.policies.iter().filter_map(update).collect()
    }
}

fn routes_under<'a>(target @ (kind, id): &'a Key, routes: &'a RouteCache) -> Vec<&'a Key> {
    match *kind {
        "Gateway" => routes.all().filter(|(_, route)| route.gateways.contains(id)).map(|(key, _)| key).collect(),
        "Service" => routes.users_of(id).collect(),
        _ => routes.get(target).map(|_| target).into_iter().collect(),
    }
}

fn gateways_of<'a>(policy: &'a Policy, parents: &Parents, routes: &'a RouteCache) -> BTreeSet<&'a Id> {
    let mut gateways = BTreeSet::new();
    for Target { key, .. } in &policy.targets {
        if key.0 == "Gateway" {
            gateways.extend(parents.contains_key(key).then_some(&key.1));
        } else {
            let translated = routes_under(key, routes).into_iter().filter_map(|route| routes.get(route));
            gateways.extend(translated.flat_map(|route| &route.gateways));
        }
    }
    gateways
}

fn find(Target { key, section }: &Target, cluster: &Cluster) -> Outcome {
    let (kind, id) = key;
    let sections: Option<Vec<String>> = match *kind {
        "Gateway" => {
            let gateway = cluster.gateway_api.gateways.get(id);
            gateway.map(|gateway| gateway.spec.listeners.iter().map(|listener| listener.name.clone()).collect())
        }
        "Service" => cluster.services.get(id).map(|service| {
            let ports = service.spec.iter().filter_map(|spec| spec.ports.as_ref()).flatten();
            ports.filter_map(|port| port.name.clone()).collect()
        }),
        _ => with_route!(cluster, key, |route| Some(
            route.spec.rules.iter().filter_map(|rule| rule.name.clone()).collect()
        )),
    };
    match (sections, section) {
        (None, _) => fail("TargetNotFound", format!("this namespace has no {kind} {}", id.1)),
        (Some(sections), Some(section)) if !sections.contains(section) => {
            fail("TargetNotFound", format!("{kind} {} has no section {section}", id.1))
        }
        _ => Ok(()),
    }
}
