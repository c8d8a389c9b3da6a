//! Translates Ingresses into routes, upstreams, limits, endpoints and certificates. Each Ingress is read separately, so
//! its errors affect no other. An invalid Ingress keeps its last good annotations. If it has none, it is closed: its
//! paths answer 503, so that requests do not fall through to a route that lacks its guards.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use k8s_openapi::api::networking::v1::Ingress;
use kube::ResourceExt;

use super::annotations::{self, Annotations, Settings};
use super::certificates::{self, Certificates};
use super::claims::{self, Claim, Seniority};
use super::endpoints::{Backend, Pods};
use super::watch::{Cluster, Id, id_of};
use super::{closing, nginx};
use crate::config::matching::Match;
use crate::config::pattern::{Ending, Pattern};
use crate::config::routes::{Route, Target};
use crate::config::upstreams::{Server, Upstream};
use crate::config::{Config, Provenance};
use crate::providers::endpoints::Endpoints;
use crate::providers::ingresses::Problems;

/// Holds the state that is kept between translations.
#[derive(Default)]
pub struct Translator {
    /// By the Ingress's UID.
    last_good: HashMap<Option<String>, Annotations>,
    seniority: Seniority,
    pub certificates: Certificates,
    /// For each Service in use, the name and the Service port of each upstream that sends to it.
    upstreams: HashMap<Id, Vec<(String, String)>>,
}

struct Tenant<'a> {
    ingress: &'a Ingress,
    /// `NAMESPACE_NAME`. Kubernetes names have no underscores, so names with this prefix belong to this Ingress alone.
    name: String,
    settings: Option<Settings>,
    is_closed: bool,
    problems: Vec<String>,
}

impl Translator {
    pub fn uses_service(&self, service: &Id) -> bool {
        self.upstreams.contains_key(service)
    }

    /// The current servers of each upstream that sends to one of `services`.
    pub fn endpoints_of(&self, services: &HashSet<Id>, cluster: &Cluster) -> Vec<(String, Vec<Server>)> {
        let (pods, mut endpoints) = (Pods::of(cluster), Vec::new());
        for service in services {
            for (upstream, port) in self.upstreams.get(service).into_iter().flatten() {
                endpoints.push((upstream.clone(), pods.servers(service, port).unwrap_or_default()));
            }
        }
        endpoints
    }

    pub fn add(&mut self, cluster: &Cluster, config: &mut Config, endpoints: &Endpoints) -> Problems {
        let ingresses = cluster.ingresses();
        let uids: HashSet<_> = ingresses.iter().map(|ingress| ingress.uid()).collect();
        self.last_good.retain(|uid, _| uids.contains(uid));
        self.upstreams.clear();
        self.certificates.clear_hosts();
        let mut tenants: Vec<Tenant> = ingresses.iter().map(|ingress| self.read(ingress, config)).collect();
        let mut claims = Vec::new();
        for (place, tenant) in tenants.iter_mut().enumerate().filter(|(_, tenant)| tenant.settings.is_some()) {
            for claim in claims::of(tenant.ingress, place) {
                match claim {
                    Ok(claim) => {
                        tenant.problems.extend(claim.backend.as_ref().err().map(|why| format!("{claim}: {why}")));
                        claims.extend((claim.backend.is_ok() || tenant.has_guards()).then_some(claim));
                    }
                    Err(why) => tenant.problems.push(why),
                }
            }
        }

        let pods = Pods::of(cluster);
        let serves_tls = config.kubernetes.as_ref().is_some_and(|kubernetes| kubernetes.watched.secrets);
        let mut granted = Vec::new();
        for (claim, refusal) in self.seniority.settle(claims, config) {
            match refusal {
                Some(why) => tenants[claim.ingress].problems.push(format!("{claim} is not served: {why}")),
                None => granted.push(claim),
            }
        }
        let conditions = |(place, claim): (usize, &Claim)| {
            tenants[claim.ingress].closes(claim).then(|| closing::conditions(&granted, place, config))?
        };
        let conditions: Vec<Option<Match>> = granted.iter().enumerate().map(conditions).collect();
        for (claim, conditions) in granted.into_iter().zip(conditions) {
            let tenant = &mut tenants[claim.ingress];
            if tenant.closes(&claim) {
                close(&claim, tenant, conditions, config);
            } else {
                self.add_route(&claim, tenant, &pods, config, endpoints);
            }
            let secret = certificates::secret_for(tenant.ingress, &claim.host).filter(|_| !claim.host.is_empty());
            if secret.is_some() && !serves_tls {
                tenant.problems.push("its `tls` is not served: no listener has `tls: kubernetes`".to_owned());
            } else if let Some(name) = secret {
                let problem = self.certificates.add_host(&claim.host, (claim.namespace, name.clone()), cluster);
                tenant.problems.extend(problem.map(|why| format!("Secret {name}: {why}")));
            }
        }
        self.certificates.publish(config);
        tenants.into_iter().map(Tenant::report).collect()
    }

    fn read<'a>(&mut self, ingress: &'a Ingress, config: &Config) -> Tenant<'a> {
        let ((namespace, name), written) = (id_of(ingress), ingress.annotations());
        let name = format!("{namespace}_{name}");
        let mut tenant = Tenant { ingress, name, settings: None, is_closed: false, problems: Vec::new() };
        if nginx::is_canary(written) {
            tenant.problems.push("a canary Ingress is not supported, and is ignored".to_owned());
            return tenant;
        }
        let read = |annotations: &Annotations| annotations::read(annotations, &tenant.name, config);
        let clash = has_name(config, &tenant.name).then(|| format!("the gateway's file uses the name {}", tenant.name));
        let lost_guard = clash.or_else(|| nginx::lost_guard(written));
        match lost_guard.clone().map_or_else(|| read(written), Err) {
            Ok(settings) => {
                tenant.settings = Some(settings);
                tenant.problems.extend(nginx::ignored(written));
                self.last_good.insert(ingress.uid(), written.clone());
            }
            Err(why) => {
                let last_good = self.last_good.get(&ingress.uid()).filter(|_| lost_guard.is_none());
                let kept = last_good.and_then(|annotations| read(annotations).ok());
                tenant.is_closed = kept.is_none();
                let outcome = if tenant.is_closed { "its paths answer 503" } else { "its last good annotations stay" };
                tenant.settings = kept.or_else(|| read(&Annotations::new()).ok());
                tenant.problems.push(format!("{outcome}: {why}"));
            }
        }
        tenant
    }

    fn add_route(
        &mut self,
        claim: &Claim,
        tenant: &mut Tenant,
        pods: &Pods,
        config: &mut Config,
        endpoints: &Endpoints,
    ) {
        let (Some(Settings { template, backends, .. }), Ok(main)) = (&tenant.settings, &claim.backend) else { return };
        let route = Route {
            target: Target::Upstream { name: main.upstream_name(&tenant.name), path: None },
            replace_prefix: template.route.replace_prefix.clone().filter(|_| claim.pattern.ending == Ending::Prefix),
            ..placed(claim, &template.route)
        };
        config.rate_limits.extend(template.rate_limits.clone());
        config.circuit_breakers.extend(template.circuit_breakers.clone());
        for backend @ Backend { service, port } in backends.iter().chain([main]) {
            let name = backend.upstream_name(&tenant.name);
            if config.upstreams.contains_key(&name) {
                continue;
            }
            let service = (claim.namespace.clone(), service.clone());
            let servers = pods.servers(&service, port);
            tenant.problems.extend(servers.as_ref().err().map(|why| format!("backend {backend}: {why}")));
            endpoints.set(&name, servers.unwrap_or_default());
            self.upstreams.entry(service).or_default().push((name.clone(), port.clone()));
            config.provenance.upstreams.insert(name.clone(), tenant.provenance());
            config.upstreams.insert(name, Arc::new(Upstream { servers: Vec::new(), ..template.upstream.clone() }));
        }
        insert_route(route, claim, tenant, config);
    }
}

fn insert_route(route: Route, claim: &Claim, tenant: &Tenant, config: &mut Config) {
    let name = route_name(&tenant.name, claim, &config.routes);
    config.provenance.routes.insert(name.clone(), tenant.provenance());
    config.routes.insert(name, Arc::new(route));
}

fn placed(claim: &Claim, template: &Route) -> Route {
    let hosts = Some(claim.host.clone()).filter(|host| !host.is_empty()).into_iter().collect();
    Route { pattern: claim.pattern.clone(), hosts, ..template.clone() }
}

/// Adds routes that answer 503: one for the path itself, and one for what else ingress-nginx might match with it.
fn close(claim: &Claim, tenant: &Tenant, conditions: Option<Match>, config: &mut Config) {
    let Ok(Settings { template, .. }) = annotations::read(&Annotations::new(), &tenant.name, config) else { return };
    let plain = Route { strict: false, ..placed(claim, &template.route) };
    let everything = Pattern { segments: Vec::new(), ending: Ending::Prefix };
    let wider = conditions.map(|conditions| Route { matching: Some(conditions), pattern: everything, ..plain.clone() });
    for route in claim.is_plain.then_some(plain).into_iter().chain(wider) {
        insert_route(route, claim, tenant, config);
    }
}

impl Tenant<'_> {
    fn provenance(&self) -> Provenance {
        Provenance::Provider { name: self.name.clone() }
    }

    /// Whether a request would bypass a rule if it fell through to another Ingress.
    fn has_guards(&self) -> bool {
        self.is_closed || self.settings.as_ref().is_some_and(|settings| settings.has_rules)
    }

    fn closes(&self, claim: &Claim) -> bool {
        self.is_closed || claim.backend.is_err()
    }

    fn report(self) -> (String, Vec<String>) {
        let ((namespace, name), mut seen) = (id_of(self.ingress), HashSet::new());
        let problems = self.problems.iter().map(|problem| problem.replace(char::is_control, " "));
        (format!("{namespace}/{name}"), problems.filter(|problem| seen.insert(problem.clone())).take(20).collect())
    }
}

fn has_name(config: &Config, name: &str) -> bool {
    let names = config.routes.keys().chain(config.upstreams.keys());
    let mut names = names.chain(config.rate_limits.keys()).chain(config.circuit_breakers.keys());
    names.any(|other| other.strip_prefix(name).is_some_and(|rest| rest.is_empty() || rest.starts_with('_')))
}

/// Made of the host and the path, so that a route keeps its name and its state when the Ingress gains another.
fn route_name(ingress: &str, claim: &Claim, taken: &BTreeMap<String, Arc<Route>>) -> String {
    let plain = claim.to_string().replace(|c: char| !c.is_ascii_alphanumeric() && !"-.".contains(c), "_");
    let name = format!("{ingress}_{}", plain[..plain.len().min(100)].trim_matches('_'));
    let candidates = std::iter::once(name.clone()).chain((2..).map(|number| format!("{name}-{number}")));
    candidates.into_iter().find(|name| !taken.contains_key(name)).unwrap_or_default()
}
