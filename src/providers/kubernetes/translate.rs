//! Translates Ingresses into routes, upstreams, limits, endpoints and certificates. Each Ingress is read separately, so
//! its errors affect no other. An invalid Ingress keeps its last good annotations. If it has none, it is closed: its
//! paths answer 503, so that requests do not fall through to a route that lacks its guards.

use std::collections::{HashMap, HashSet};

use k8s_openapi::api::networking::v1::Ingress;
use kube::ResourceExt;

use super::annotations::{self, Annotations};
use super::certificates::{self, Certificates};
use super::claims::{Claim, Destination, Seniority};
use super::credentials::Credentials;
use super::endpoints::{Pods, Supply};
use super::ingress_routes::{Alternative, Routes};
use super::nginx::Nginx;
use super::paths;
use super::tenant::{self, Tenant};
use super::watch::{Cluster, Id};
use crate::config::Config;
use crate::config::upstreams::Server;
use crate::providers::endpoints::Endpoints;
use crate::providers::ingresses::Problems;

/// Holds the state that is kept between translations.
#[derive(Default)]
pub struct Translator {
    /// By the Ingress's UID.
    last_good: HashMap<Option<String>, Annotations>,
    seniority: Seniority,
    pub certificates: Certificates,
    pub credentials: Credentials,
    /// For each Service in use, the upstreams that may send to it.
    upstreams: HashMap<Id, Vec<Supply>>,
}

impl Translator {
    pub fn uses_service(&self, service: &Id) -> bool {
        self.upstreams.contains_key(service)
    }

    /// The current servers of each upstream that sends to one of `services`.
    pub fn endpoints_of(&self, services: &HashSet<Id>, cluster: &Cluster) -> Vec<(String, Vec<Server>)> {
        let supplies = services.iter().filter_map(|service| self.upstreams.get(service)).flatten();
        let pods = Pods::of(cluster);
        supplies.map(|supply| (supply.upstream.clone(), supply.servers(&pods))).collect()
    }

    pub fn add(&mut self, cluster: &Cluster, config: &mut Config, endpoints: &Endpoints) -> Problems {
        let ingresses = cluster.ingresses();
        let uids: HashSet<_> = ingresses.iter().map(|ingress| ingress.uid()).collect();
        self.last_good.retain(|uid, _| uids.contains(uid));
        self.upstreams.clear();
        self.certificates.clear_hosts();
        self.credentials.clear();
        let mut tenants: Vec<Tenant> = ingresses.iter().map(|ingress| self.read(ingress, cluster, config)).collect();
        let (canaries, claims): (Vec<_>, _) =
            tenant::claims(&mut tenants, config).into_iter().partition(|claim| tenants[claim.ingress].canary.is_some());
        let mut granted = Vec::new();
        for (claim, refusal) in self.seniority.settle(claims, config) {
            match refusal {
                Some(why) => tenants[claim.ingress].problems.push(format!("{claim} is not served: {why}")),
                None => granted.push(claim),
            }
        }
        let tls_hosts = self.add_certificates(&granted, &mut tenants, cluster, config);
        let canaries = pair_canaries(&canaries, &granted, &mut tenants);
        let conditions = paths::conditions(&granted, |claim| tenants[claim.ingress].closes(claim), config);

        let pods = Pods::of(cluster);
        let mut routes = Routes::new(config, &pods);
        for (place, (claim, conditions)) in granted.iter().zip(conditions).enumerate() {
            let tenant = &tenants[claim.ingress];
            let alternative =
                canaries.get(&place).and_then(|other| match (&tenants[other.ingress].canary, &other.target) {
                    (Some(rules), Ok(Destination::Service(backend))) => Some(Alternative { rules, backend }),
                    _ => None,
                });
            let wildcard = claim.host.find('.').map_or("", |dot| &claim.host[dot..]);
            let has_tls = [&claim.host, wildcard].iter().any(|host| tls_hosts.contains(&(&*claim.namespace, *host)));
            match conditions {
                Ok(conditions) if tenant.closes(claim) => routes.close(claim, tenant, conditions),
                Ok(conditions) if conditions.is_empty() => routes.serve(claim, tenant, None, alternative, has_tls),
                Ok(conditions) => {
                    for each in conditions {
                        routes.serve(claim, tenant, Some(each), alternative, has_tls);
                    }
                }
                Err(why) => {
                    routes.close(claim, tenant, Vec::new());
                    routes.problems.push(format!("{claim}: {why}"));
                }
            }
            tenants[claim.ingress].problems.append(&mut routes.problems);
        }
        for supply in routes.supplies {
            endpoints.set(&supply.upstream, supply.servers(&pods));
            for backend in &supply.backends {
                let service = (supply.namespace.clone(), backend.service.clone());
                self.upstreams.entry(service).or_default().push(supply.clone());
            }
        }
        self.certificates.publish(config);
        tenants.into_iter().map(Tenant::report).collect()
    }

    fn read<'a>(&mut self, ingress: &'a Ingress, cluster: &Cluster, config: &Config) -> Tenant<'a> {
        let (mut tenant, written) = (Tenant::new(ingress), ingress.annotations());
        let nginx = Nginx::new(written, config);
        if nginx.is_canary() {
            match nginx.into_canary() {
                Ok((canary, warnings)) => (tenant.canary, tenant.problems) = (Some(canary), warnings),
                Err(why) => tenant.problems.push(format!("the canary is ignored: {why}")),
            }
            return tenant;
        }
        let name = tenant.name.clone();
        let read = |annotations: &Annotations| annotations::read(annotations, &name, config);
        let clash = has_name(config, &name).then(|| format!("the gateway's file uses the name {name}"));
        let lost_guard = clash.or_else(|| nginx.lost_guard());
        let settings = match lost_guard.clone().map_or_else(|| read(written), Err) {
            Ok(settings) => {
                self.last_good.insert(ingress.uid(), written.clone());
                Ok(settings)
            }
            Err(why) => {
                let last_good = self.last_good.get(&ingress.uid()).filter(|_| lost_guard.is_none());
                match last_good.and_then(|last_good| read(&annotations::with_last_good(written, last_good)).ok()) {
                    Some(kept) => {
                        tenant.problems.push(format!("its last good annotations stay: {why}"));
                        Ok(kept)
                    }
                    None => Err(why),
                }
            }
        };
        if let Err(why) = settings.and_then(|settings| tenant.open(settings, &mut self.credentials, cluster)) {
            tenant.problems.push(format!("its paths answer 503: {why}"));
            (tenant.is_closed, tenant.settings) = (true, read(&Annotations::new()).ok());
        }
        tenant
    }

    /// Returns the hosts that are served over TLS, each with its namespace.
    fn add_certificates<'a>(
        &mut self,
        granted: &'a [Claim],
        tenants: &mut [Tenant],
        cluster: &Cluster,
        config: &Config,
    ) -> HashSet<(&'a str, &'a str)> {
        let serves_tls = config.kubernetes.as_ref().is_some_and(|kubernetes| kubernetes.watched.secrets);
        let mut hosts = HashSet::new();
        for claim in granted.iter().filter(|claim| !claim.host.is_empty()) {
            let tenant = &mut tenants[claim.ingress];
            let Some(tls) = certificates::tls_for(tenant.ingress, &claim.host) else { continue };
            if serves_tls {
                hosts.insert((&*claim.namespace, &*claim.host));
            }
            // Without a Secret, the host gets the listener's own certificate.
            let Some(name) = &tls.secret_name else { continue };
            if serves_tls {
                let problem = self.certificates.add_host(&claim.host, (claim.namespace.clone(), name.clone()), cluster);
                tenant.problems.extend(problem.map(|why| format!("Secret {name}: {why}")));
            } else {
                tenant.problems.push("its `tls` is not served: no listener has `tls: kubernetes`".to_owned());
            }
        }
        hosts
    }
}

/// Finds the path that each canary repeats. The result is by that path's index in `granted`.
fn pair_canaries<'a>(canaries: &'a [Claim], granted: &[Claim], tenants: &mut [Tenant]) -> HashMap<usize, &'a Claim> {
    let mut pairs = HashMap::new();
    for canary in canaries {
        let is_main = |main: &Claim| {
            (&main.host, &main.path, &main.namespace) == (&canary.host, &canary.path, &canary.namespace)
                && main.is_exact() == canary.is_exact()
                && matches!(main.target, Ok(Destination::Service(_)))
        };
        let why = match granted.iter().position(is_main) {
            None => "no Ingress in this namespace serves the same host and path",
            Some(main) if pairs.contains_key(&main) => "an older canary has this path",
            Some(main) => {
                pairs.insert(main, canary);
                continue;
            }
        };
        tenants[canary.ingress].problems.push(format!("the canary for {canary} is ignored: {why}"));
    }
    pairs
}

fn has_name(config: &Config, name: &str) -> bool {
    let names = config.routes.keys().chain(config.upstreams.keys()).chain(config.auth.keys());
    let mut names = names.chain(config.rate_limits.keys()).chain(config.circuit_breakers.keys());
    names.any(|other| other.strip_prefix(name).is_some_and(|rest| rest.is_empty() || rest.starts_with('_')))
}
