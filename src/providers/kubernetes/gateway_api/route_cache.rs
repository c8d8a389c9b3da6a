//! The translation of each route resource, and the indexes that say what a change affects.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use super::backends::Backend;
use super::routes::Translated;
use super::watch::Key;
use crate::config::upstreams::Server;
use crate::config::{Config, Provenance};
use crate::providers::endpoints::Endpoints;
use crate::providers::kubernetes::endpoints::Pods;
use crate::providers::kubernetes::watch::Id;

#[derive(Default)]
pub struct RouteCache {
    routes: HashMap<Key, Translated>,
    /// By the upstream's name, with the number of its uses.
    backends: HashMap<String, (Arc<Backend>, usize)>,
    /// The routes that name each Service.
    users: HashMap<Id, HashSet<Key>>,
    /// The number of routes on each listener, by its full name.
    pub attached: HashMap<String, usize>,
}

impl RouteCache {
    pub fn get(&self, key: &Key) -> Option<&Translated> {
        self.routes.get(key)
    }

    pub fn keys(&self) -> impl Iterator<Item = &Key> {
        self.routes.keys()
    }

    pub fn all(&self) -> impl Iterator<Item = (&Key, &Translated)> {
        self.routes.iter()
    }

    pub fn users_of(&self, service: &Id) -> impl Iterator<Item = &Key> + use<'_> {
        self.users.get(service).into_iter().flatten()
    }

    pub fn gateways_of(&self, service: &Id) -> BTreeSet<Id> {
        let gateways: BTreeSet<&Id> = self.users_of(service).flat_map(|key| &self.routes[key].gateways).collect();
        gateways.into_iter().cloned().collect()
    }

    /// With `None`, the route is removed.
    pub fn replace(&mut self, key: &Key, mut new: Option<Translated>) {
        // The new uses are counted first, so that an upstream that has not changed stays the same object.
        for (name, backend) in new.iter_mut().flat_map(|new| &mut new.backends) {
            let (known, uses) = self.backends.entry(name.clone()).or_insert_with(|| (backend.clone(), 0));
            if known == backend {
                *backend = known.clone();
            }
            (*known, *uses) = (backend.clone(), *uses + 1);
        }
        if let Some(old) = self.routes.remove(key) {
            self.forget(key, old);
        }
        let Some(new) = new else { return };
        for service in &new.services {
            self.users.entry(service.clone()).or_default().insert(key.clone());
        }
        for listener in &new.listeners {
            *self.attached.entry(listener.clone()).or_default() += 1;
        }
        self.routes.insert(key.clone(), new);
    }

    fn forget(&mut self, key: &Key, old: Translated) {
        for (name, _) in &old.backends {
            if self.backends.get_mut(name).is_some_and(|(_, uses)| count_down(uses)) {
                self.backends.remove(name);
            }
        }
        for listener in &old.listeners {
            if self.attached.get_mut(listener).is_some_and(count_down) {
                self.attached.remove(listener);
            }
        }
        for service in &old.services {
            if self.users.get_mut(service).is_some_and(|users| users.remove(key) && users.is_empty()) {
                self.users.remove(service);
            }
        }
    }

    /// The file wins if it has one of the names.
    pub fn add_to(&self, config: &mut Config, endpoints: &Endpoints, pods: &Pods) {
        for (name, (backend, _)) in &self.backends {
            if !config.upstreams.contains_key(name) {
                let (namespace, service) = &backend.service;
                endpoints.set(name, servers(backend, pods));
                config
                    .provenance
                    .upstreams
                    .insert(name.clone(), Provenance::Provider { name: format!("{namespace}_{service}") });
                config.upstreams.insert(name.clone(), backend.upstream.clone());
                config.circuit_breakers.extend(backend.breaker.clone().map(|breaker| (name.clone(), breaker)));
            }
        }
        for ((_, (namespace, resource)), translated) in &self.routes {
            for (name, route) in &translated.routes {
                if !config.routes.contains_key(name) {
                    config
                        .provenance
                        .routes
                        .insert(name.clone(), Provenance::Provider { name: format!("{namespace}_{resource}") });
                    config.routes.insert(name.clone(), route.clone());
                }
            }
        }
    }

    /// The current servers of each upstream that sends to one of `services`.
    pub fn endpoints_of(&self, services: &HashSet<Id>, pods: &Pods) -> Vec<(String, Vec<Server>)> {
        let changed = self.backends.iter().filter(|(_, (backend, _))| services.contains(&backend.service));
        changed.map(|(name, (backend, _))| (name.clone(), servers(backend, pods))).collect()
    }
}

/// Returns whether it has reached zero.
fn count_down(count: &mut usize) -> bool {
    *count -= 1;
    *count == 0
}

fn servers(backend: &Backend, pods: &Pods) -> Vec<Server> {
    let mut servers = pods.servers(&backend.service, &backend.port.to_string()).unwrap_or_default();
    for server in &mut servers {
        server.origin.https = backend.uses_tls;
    }
    servers
}
