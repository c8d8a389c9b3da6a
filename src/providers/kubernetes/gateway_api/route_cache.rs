//! The translation of each route resource, and the indexes that say what a change affects.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use super::backends::Backend;
use super::routes::Translated;
use super::watch::Key;
use crate::config::Config;
use crate::config::routes::Route;
use crate::config::upstreams::{Server, Upstream};
use crate::providers::endpoints::Endpoints;
use crate::providers::kubernetes::endpoints::Pods;
use crate::providers::kubernetes::watch::Id;

#[derive(Default)]
pub struct RouteCache {
    routes: HashMap<Key, Box<Translated>>,
    /// The routes of all resources by name, ready to be copied into a config.
    served: BTreeMap<String, Arc<Route>>,
    /// By the upstream's name.
    backends: BTreeMap<String, Used>,
    /// The Services whose pods may differ from those in `backends`.
    stale_pods: foldhash::HashSet<Id>,
    /// Most upstreams have the same settings, and share one copy of them.
    last_settings: Option<Arc<Upstream>>,
    /// The routes that name each Service.
    users: BTreeSet<(Id, Key)>,
    /// The number of routes on each listener, by its full name.
    pub attached: HashMap<String, usize>,
}

struct Used {
    backend: Arc<Backend>,
    uses: usize,
    servers: Arc<[Server]>,
}

impl RouteCache {
    pub fn get(&self, key: &Key) -> Option<&Translated> {
        self.routes.get(key).map(Box::as_ref)
    }

    pub fn keys(&self) -> impl Iterator<Item = &Key> {
        self.routes.keys()
    }

    pub fn all(&self) -> impl Iterator<Item = (&Key, &Translated)> {
        self.routes.iter().map(|(key, translated)| (key, &**translated))
    }

    pub fn users_of(&self, service: &Id) -> impl Iterator<Item = &Key> + use<'_> {
        let (first, service) = ((service.clone(), Key::default()), service.clone());
        self.users.range(first..).take_while(move |(used, _)| *used == service).map(|(_, key)| key)
    }

    pub fn gateways_of(&self, service: &Id) -> BTreeSet<Id> {
        let gateways: BTreeSet<&Id> = self.users_of(service).flat_map(|key| &self.routes[key].gateways).collect();
        gateways.into_iter().cloned().collect()
    }

    /// With `None`, the route is removed.
    pub fn replace(&mut self, key: &Key, mut new: Option<Translated>) {
        // The new uses are counted first, so that an upstream that has not changed stays the same object.
        for (name, backend) in new.iter_mut().flat_map(|new| &mut new.backends) {
            self.share_settings(backend);
            let unused = || Used { backend: backend.clone(), uses: 0, servers: Arc::default() };
            let used = self.backends.entry(name.clone()).or_insert_with(unused);
            if used.backend == *backend {
                *backend = used.backend.clone();
            }
            (used.backend, used.uses) = (backend.clone(), used.uses + 1);
            self.stale_pods.insert(backend.service.clone());
        }
        if let Some(old) = self.routes.remove(key) {
            self.forget(key, *old);
        }
        let Some(new) = new else { return };
        for service in &new.services {
            self.users.insert((service.clone(), key.clone()));
        }
        for listener in &new.listeners {
            *self.attached.entry(listener.clone()).or_default() += 1;
        }
        self.served.extend(new.routes.iter().cloned());
        self.routes.insert(key.clone(), Box::new(new));
    }

    fn share_settings(&mut self, backend: &mut Arc<Backend>) {
        let Some(Backend { upstream, .. }) = Arc::get_mut(backend) else { return };
        match &self.last_settings {
            Some(last) if last == upstream => *upstream = last.clone(),
            _ => self.last_settings = Some(upstream.clone()),
        }
    }

    fn forget(&mut self, key: &Key, old: Translated) {
        for (name, _) in &old.routes {
            self.served.remove(name);
        }
        for (name, _) in &old.backends {
            if self.backends.get_mut(name).is_some_and(|used| count_down(&mut used.uses)) {
                self.backends.remove(name);
            }
        }
        for listener in &old.listeners {
            if self.attached.get_mut(listener).is_some_and(count_down) {
                self.attached.remove(listener);
            }
        }
        for service in old.services {
            self.users.remove(&(service, key.clone()));
        }
    }

    /// The file wins if it has one of the names. This runs at every change, so it only copies what is ready.
    pub fn add_to(&mut self, config: &mut Config, endpoints: &Endpoints, pods: &Pods) {
        self.refresh_servers(pods);
        let own: Vec<_> = self.backends.iter().filter(|(name, _)| !config.upstreams.contains_key(*name)).collect();
        endpoints.extend(own.iter().map(|(name, used)| ((*name).clone(), used.servers.clone())));
        let breakers = own
            .iter()
            .filter_map(|(name, used)| used.backend.breaker.clone().map(|breaker| ((*name).clone(), breaker)));
        config.circuit_breakers.extend(breakers);
        let upstreams = own.into_iter().map(|(name, used)| (name.clone(), used.backend.upstream.clone())).collect();

        let others = std::mem::replace(&mut config.upstreams, upstreams);
        config.upstreams.extend(others);
        let others = std::mem::replace(&mut config.routes, self.served.clone());
        config.routes.extend(others);
    }

    pub fn note_new_pods(&mut self, service: &Id) {
        if self.users_of(service).next().is_some() {
            self.stale_pods.insert(service.clone());
        }
    }

    /// Returns the current servers of each upstream whose pods may have changed.
    pub fn refresh_servers(&mut self, pods: &Pods) -> Vec<(String, Arc<[Server]>)> {
        let mut refreshed = Vec::new();
        for service in std::mem::take(&mut self.stale_pods) {
            let backends = self.users_of(&service).flat_map(|key| &self.routes[key].backends);
            let names: BTreeSet<_> =
                backends.filter(|(_, backend)| backend.service == service).map(|(name, _)| name).collect();
            for name in Vec::from_iter(names.into_iter().cloned()) {
                if let Some(used) = self.backends.get_mut(&name) {
                    used.servers = servers(&used.backend, pods).into();
                    refreshed.push((name, used.servers.clone()));
                }
            }
        }
        refreshed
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
