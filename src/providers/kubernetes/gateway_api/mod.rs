//! The Gateway API controller. Every replica serves from its own copy of the cluster, and one of them writes status.
//!
//! Gateways, ListenerSets and policies are few, so all of them are resolved again when one changes. Routes are many, so
//! each is translated by itself, and again only when something that it depends on has changed.

mod attachment;
mod backend_tls;
mod backends;
mod class;
mod filters;
mod gateway_status;
mod lease;
mod listeners;
mod matches;
mod placement;
mod references;
pub mod report;
mod resources;
mod route_cache;
mod routes;
mod services;
mod sockets;
mod status;
mod traffic_policies;
pub mod watch;

use std::collections::HashSet;
use std::sync::{Arc, Weak};

pub use sockets::Sockets;

use super::endpoints::Pods;
use super::watch::{Change, Cluster, Id};
use crate::config::kubernetes::{GatewaySettings, Kubernetes};
use crate::config::provider::{Template, TemplateKeys};
use crate::config::tls::IngressCertificates;
use crate::config::upstreams::Server;
use crate::config::{Config, Provenance};
use crate::providers::endpoints::Endpoints;
use crate::runtime::Listeners;
use backend_tls::TlsPolicies;
use listeners::{Parents, ResolvedGateway, Resolver};
use placement::Placements;
use references::Certificates;
use resources::{Reference, RouteResource};
use route_cache::RouteCache;
use routes::Context;
use traffic_policies::TrafficPolicies;
use watch::{Key, key_of};

/// Runs `$work` on the route resource with a key, whichever kind it is.
macro_rules! with_route {
    ($cluster:expr, $key:expr, |$route:ident| $work:expr) => {
        match $key {
            ("HTTPRoute", id) => $cluster.gateway_api.http_routes.get(id).and_then(|$route| $work),
            (_, id) => $cluster.gateway_api.grpc_routes.get(id).and_then(|$route| $work),
        }
    };
}
use with_route;

pub struct GatewayApi {
    settings: GatewaySettings,
    certificates: Certificates,
    /// The oldest first.
    gateways: Vec<ResolvedGateway>,
    placements: Placements,
    parents: Parents,
    tls_policies: TlsPolicies,
    traffic_policies: TrafficPolicies,
    routes: RouteCache,
    /// Each load of the file has its own, so this tells which load the routes were translated for.
    file: Weak<IngressCertificates>,
    /// Gateways and policies must be resolved again.
    is_setup_stale: bool,
    /// The routes that must be translated again.
    stale: HashSet<Key>,
    /// The routes whose status may be out of date.
    unreported: HashSet<Key>,
}

impl GatewayApi {
    pub fn new(settings: GatewaySettings) -> Self {
        Self {
            settings,
            certificates: Certificates::default(),
            gateways: Vec::new(),
            placements: Placements::new(),
            parents: Parents::new(),
            tls_policies: TlsPolicies::default(),
            traffic_policies: TrafficPolicies::default(),
            routes: RouteCache::default(),
            file: Weak::new(),
            is_setup_stale: true,
            stale: HashSet::new(),
            unreported: HashSet::new(),
        }
    }

    pub fn uses_service(&self, service: &Id) -> bool {
        self.routes.users_of(service).next().is_some()
    }

    pub fn has_stale_routes(&self) -> bool {
        !self.stale.is_empty() || self.traffic_policies.has_stale()
    }

    /// Has the Gateways resolved again, which also tries again to open the ports that could not be opened.
    pub fn recheck(&mut self) {
        self.is_setup_stale = true;
    }

    /// Returns whether there is something to publish or to report.
    pub fn note(&mut self, change: &Change, cluster: &Cluster) -> bool {
        match change {
            Change::Listed => {
                self.is_setup_stale = true;
                self.mark_all(cluster);
            }
            Change::Service(service) => {
                self.is_setup_stale |= self.leads_to_gateway(service);
                self.stale.extend(self.routes.users_of(service).cloned());
            }
            Change::Endpoints(service) => {
                self.is_setup_stale |= self.leads_to_gateway(service);
                self.routes.note_new_pods(service);
            }
            Change::Secret(secret) => {
                self.is_setup_stale |= self.certificates.uses_secret(secret);
                self.traffic_policies.note_secret(secret);
            }
            Change::GatewayApi(change) => self.note_own(change, cluster),
            Change::Ingresses | Change::Failed(_) => {}
        }
        self.is_setup_stale || self.has_stale_routes() || !self.unreported.is_empty()
    }

    fn note_own(&mut self, change: &watch::Change, cluster: &Cluster) {
        match change {
            watch::Change::Setup => self.is_setup_stale = true,
            watch::Change::TrafficPolicy(id) => self.traffic_policies.note_change(id, cluster),
            watch::Change::ConfigMap(map) => self.is_setup_stale |= self.certificates.uses_config_map(map),
            watch::Change::Namespace(name) => {
                self.is_setup_stale = true;
                self.stale.extend(self.routes.keys().filter(|(_, (namespace, _))| namespace == name).cloned());
            }
            watch::Change::Grant(namespace) => {
                self.is_setup_stale = true;
                let names_it = |key: &&Key| {
                    with_route!(cluster, *key, |route| Some(has_backend_in(&route, namespace))) == Some(true)
                };
                self.stale.extend(self.routes.keys().filter(names_it).cloned());
            }
            watch::Change::Route(key) => {
                let is_ours = |parent: &Key| self.parents.contains_key(parent);
                let version =
                    with_route!(cluster, key, |route| has_parent(&route, is_ours).then(|| routes::version_of(&route)));
                if version.as_ref() != self.routes.get(key).map(|translated| &translated.version) {
                    self.stale.insert(key.clone());
                }
                self.unreported.insert(key.clone());
            }
        }
    }

    fn mark_all(&mut self, cluster: &Cluster) {
        self.stale.extend(self.routes.keys().cloned().chain(cluster.gateway_api.route_keys()));
        self.traffic_policies.mark_all(cluster);
    }

    fn leads_to_gateway(&self, service: &Id) -> bool {
        let is_of = |gateway: &ResolvedGateway| {
            gateway.object.metadata.namespace.as_ref() == Some(&service.0)
                && services::id_for(&gateway.object, &self.settings) == *service
        };
        self.settings.publish_service.as_ref() == Some(service)
            || (self.settings.services.is_some() && self.gateways.iter().any(is_of))
    }

    /// Resolves the Gateways and the policies if they have changed, and marks the routes that this affects. `open` are
    /// the sockets that are open now.
    pub fn resolve(&mut self, cluster: &Cluster, config: &Kubernetes, open: &Listeners) -> Option<Sockets> {
        if !std::mem::take(&mut self.is_setup_stale) {
            return None;
        }
        self.certificates.begin_round();
        let resources = &cluster.gateway_api;
        let class = resources.classes.get_cluster_wide(&self.settings.class);
        // An accepted class that gains a mistake does not take its Gateways down.
        let is_ours = class.is_some_and(|class| class::judge(&class, &self.settings).is_some());
        let mut objects = resources.gateways.oldest_first();
        objects.retain(|gateway| is_ours && gateway.spec.gateway_class_name == self.settings.class);
        let (mut resolver, sets) = (
            Resolver { cluster, config, certificates: &mut self.certificates },
            resources.listener_sets.oldest_first(),
        );
        self.gateways = objects.into_iter().map(|gateway| resolver.gateway(gateway, &sets)).collect();
        self.placements = placement::place(&mut self.gateways, &self.placements, &self.settings, cluster);

        let parents: Parents = self.gateways.iter().flat_map(ResolvedGateway::parents).collect();
        if parents != self.parents {
            let differs = |parent: &Key| parents.get(parent) != self.parents.get(parent);
            self.stale.extend(
                resources.http_routes.all().filter(|route| has_parent(route, differs)).map(|route| key_of(&route)),
            );
            self.stale.extend(
                resources.grpc_routes.all().filter(|route| has_parent(route, differs)).map(|route| key_of(&route)),
            );
            self.parents = parents;
        }
        let tls_policies = TlsPolicies::resolve(cluster, &mut self.certificates);
        let affected = tls_policies.differences(&self.tls_policies).flat_map(|service| self.routes.users_of(service));
        self.stale.extend(affected.cloned());
        self.tls_policies = tls_policies;
        Some(Sockets::open(&mut self.gateways, &self.placements, self.settings.proxy_protocol, open))
    }

    /// Call this before each `add`, while `config` has nothing from the cluster yet.
    pub fn read_policies(&mut self, cluster: &Cluster, config: &Config) {
        let Some(settings) = &config.kubernetes else { return };
        let file = Arc::downgrade(&settings.certificates);
        if !std::mem::replace(&mut self.file, file.clone()).ptr_eq(&file) {
            self.mark_all(cluster);
        }
        self.stale.extend(self.traffic_policies.refresh(cluster, config, &self.routes));
    }

    /// Translates the stale routes, and adds all routes to `config`.
    pub fn add(&mut self, cluster: &Cluster, config: &mut Config, endpoints: &Endpoints) {
        let Some(settings) = &config.kubernetes else { return };
        let Some(blank) = blank(config) else { return };
        let context = Context {
            cluster,
            settings,
            blank: &blank,
            parents: &self.parents,
            tls_policies: &self.tls_policies,
            traffic_policies: &self.traffic_policies,
        };
        for key in std::mem::take(&mut self.stale) {
            self.routes.replace(&key, with_route!(cluster, &key, |route| routes::translate(&route, &context)));
            self.unreported.insert(key);
        }
        self.traffic_policies.add_to(config);
        self.routes.add_to(config, endpoints, &Pods::of(cluster));
    }

    /// The servers of each upstream whose pods have changed.
    pub fn changed_endpoints(&mut self, cluster: &Cluster) -> Vec<(String, Arc<[Server]>)> {
        self.routes.refresh_servers(&Pods::of(cluster))
    }
}

/// It fails only if the file's `defaults` could pass no request.
fn blank(config: &Config) -> Option<Template> {
    let provenance = Provenance::Provider { name: resources::GROUP.to_owned() };
    let mut blank = Template::read(TemplateKeys::default(), provenance, &[], config).ok()?;
    // In the API, paths are case-sensitive, and no filter touches an answer's `Location`.
    (blank.route.strict, blank.route.rewrite_location) = (true, Some(Vec::new()));
    Some(blank)
}

fn has_parent<M: Default>(route: &RouteResource<M>, fits: impl Fn(&Key) -> bool) -> bool {
    let namespace = route.metadata.namespace.as_deref().unwrap_or_default();
    route.spec.parent_refs.iter().filter_map(|parent| attachment::parent_key(parent, namespace)).any(|key| fits(&key))
}

/// Whether one of the route's references writes that namespace.
fn has_backend_in<M: Default>(route: &RouteResource<M>, namespace: &str) -> bool {
    let is_there = |to: &Reference| to.namespace.as_deref() == Some(namespace);
    route.spec.rules.iter().any(|rule| {
        let mirrors = rule.filters.iter().filter_map(|filter| Some(&filter.request_mirror.as_ref()?.backend_ref));
        rule.backend_refs.iter().map(|backend| &backend.reference).chain(mirrors).any(is_there)
    })
}
