//! Adds the routes, upstreams and auth providers for the paths that Ingresses were granted.

use std::sync::Arc;

use http::header::HOST;
use regex_lite::{Regex, escape};

use super::annotations::{self, Annotations, Settings};
use super::claims::{Claim, Destination};
use super::endpoints::{Backend, Pods, Supply};
use super::nginx::Canary;
use super::paths::Reading;
use super::tenant::Tenant;
use crate::config::Config;
use crate::config::auth::Provider;
use crate::config::matching::Match;
use crate::config::pattern::{Ending, Pattern};
use crate::config::routes::release::Side;
use crate::config::routes::{Condition, HttpsRules, Route, Target};
use crate::config::upstreams::{Protocol, Upstream};

/// A certificate authority must reach these paths over plain HTTP, and has no credential.
const CHALLENGE_PATHS: &str = "/.well-known/acme-challenge";

pub struct Routes<'a> {
    config: &'a mut Config,
    pods: &'a Pods<'a>,
    /// One for each upstream that was added.
    pub supplies: Vec<Supply>,
    pub problems: Vec<String>,
}

/// A canary's backend for a path.
#[derive(Clone, Copy)]
pub struct Alternative<'a> {
    pub rules: &'a Canary,
    pub backend: &'a Backend,
}

impl<'a> Routes<'a> {
    pub fn new(config: &'a mut Config, pods: &'a Pods<'a>) -> Self {
        Self { config, pods, supplies: Vec::new(), problems: Vec::new() }
    }

    /// Adds routes that answer 503: for the path itself, and for what else ingress-nginx might match with it.
    pub fn close(&mut self, claim: &Claim, tenant: &Tenant, conditions: Vec<Match>) {
        let Ok(Settings { template, .. }) = annotations::read(&Annotations::new(), &tenant.name, self.config) else {
            return;
        };
        let closed = Route { strict: false, ..template.route };
        if claim.reading == Reading::Segments || conditions.is_empty() {
            self.insert(placed(claim, None, &closed), "", claim, tenant);
        }
        for each in conditions {
            self.insert(placed(claim, Some(each), &closed), "", claim, tenant);
        }
    }

    pub fn serve(
        &mut self,
        claim: &Claim,
        tenant: &Tenant,
        conditions: Option<Match>,
        canary: Option<Alternative>,
        has_tls: bool,
    ) {
        let (Some(settings), Ok(destination)) = (&tenant.settings, &claim.target) else { return };
        let Settings { template, nginx, .. } = settings;
        let mut route = placed(claim, conditions, &template.route);
        self.config.rate_limits.extend(template.rate_limits.clone());
        self.config.circuit_breakers.extend(template.circuit_breakers.clone());
        for backend in &settings.backends {
            self.upstream(&[backend], claim, tenant, settings);
        }
        route.https.sends_hsts = nginx.sends_hsts;
        let main = match (destination, &nginx.targets.redirect) {
            (Destination::Service(main), None) => main,
            // nginx redirects before it checks the client.
            (Destination::Redirect(redirect), _) | (_, Some(redirect)) => {
                (route.target, route.access) =
                    (Target::Redirect(redirect.clone()), self.config.defaults.access.clone());
                route.replace_prefix = None;
                return self.insert(route, "", claim, tenant);
            }
        };
        if !claim.path.starts_with(CHALLENGE_PATHS) {
            let redirects = nginx.force_ssl_redirect || (nginx.ssl_redirect && has_tls);
            route.https = HttpsRules { redirects, ..route.https };
            if let Err(why) = self.add_auth(&mut route, claim, tenant, settings) {
                self.problems.push(format!("{claim}: {why}"));
                return self.close(claim, tenant, Vec::from_iter(route.matching.map(|matching| *matching)));
            }
        }
        if let Some((_, rewrite)) = nginx.targets.rewrite.as_ref().filter(|(written, _)| *written != claim.path) {
            (route.rewrite, route.replace_prefix) = (Some(rewrite.clone()), None);
        }
        route.target = self.upstream(&[main], claim, tenant, settings);
        match canary.filter(|canary| canary.backend != main) {
            Some(Alternative { rules, backend }) => {
                let canary = self.upstream(&[backend, main], claim, tenant, settings);
                self.insert_with_canary(route, canary, rules, claim, tenant);
            }
            None => self.insert(route, "", claim, tenant),
        }
    }

    fn add_auth(
        &mut self,
        route: &mut Route,
        claim: &Claim,
        tenant: &Tenant,
        settings: &Settings,
    ) -> Result<(), String> {
        let mut providers = Vec::new();
        if let Some(basic) = &tenant.passwords {
            providers.push((format!("{}_auth-secret", tenant.name), Provider::Basic(basic.clone())));
        }
        if let Some(service) = &settings.nginx.auth.service {
            let host = if service.depends_on_host() { format!("_{}", claim.host) } else { String::new() };
            providers
                .push((format!("{}_auth-url{host}", tenant.name), Provider::Forward(service.for_host(&claim.host)?)));
        }
        if !providers.is_empty() {
            route.access.providers = providers.iter().map(|(name, _)| name.clone()).collect();
            route.access.admits_anonymous = false;
            if settings.nginx.auth.exempts_allowed {
                route.access.exempt =
                    std::mem::replace(&mut route.access.allow, self.config.defaults.access.allow.clone());
            }
            self.config.auth.extend(providers.into_iter().map(|(name, provider)| (name, Arc::new(provider))));
        }
        Ok(())
    }

    /// Adds a route for each header or cookie that picks a side, and then one that goes by the weights.
    fn insert_with_canary(&mut self, mut route: Route, canary: Target, rules: &Canary, claim: &Claim, tenant: &Tenant) {
        for choice in &rules.choices {
            let mut chosen = route.clone();
            chosen.conditions.headers.push(choice.condition.clone());
            if choice.picks_canary {
                chosen.target = canary.clone();
            }
            self.insert(chosen, choice.name, claim, tenant);
            route.conditions.order += 1;
            if let Some(matching) = &mut route.matching {
                matching.order += 1;
            }
        }
        if rules.weight > 0 {
            let stable = Side { target: route.target, weight: rules.total - rules.weight };
            route.target = Target::Split(vec![stable, Side { target: canary, weight: rules.weight }]);
        }
        self.insert(route, "", claim, tenant);
    }

    /// An upstream for the first of `backends` that has a pod.
    fn upstream(&mut self, backends: &[&Backend], claim: &Claim, tenant: &Tenant, settings: &Settings) -> Target {
        let name = backends.iter().fold(tenant.name.clone(), |start, backend| backend.upstream_name(&start));
        if !self.config.upstreams.contains_key(&name) {
            let backend @ Backend { service, port } = backends[0];
            let service = (claim.namespace.clone(), service.clone());
            self.problems
                .extend(self.pods.servers(&service, port).err().map(|why| format!("backend {backend}: {why}")));
            let mut upstream = Upstream { servers: Vec::new(), ..settings.template.upstream.clone() };
            if upstream.protocol == Protocol::Auto && self.pods.port_speaks_h2c(&service, port) {
                upstream.protocol = Protocol::Http2;
            }
            self.supplies.push(Supply {
                upstream: name.clone(),
                namespace: service.0,
                backends: backends.iter().copied().cloned().collect(),
                uses_tls: settings.nginx.pods_use_tls,
            });
            self.config.upstreams.insert(name.clone(), Arc::new(upstream));
        }
        Target::Upstream { name, path: None }
    }

    /// The name is made of the host and the path, so that a route keeps its name and its state when the Ingress gains
    /// another.
    fn insert(&mut self, route: Route, suffix: &str, claim: &Claim, tenant: &Tenant) {
        let plain = claim.to_string().replace(|c: char| !c.is_ascii_alphanumeric() && !"-.".contains(c), "_");
        let separator = if suffix.is_empty() { "" } else { "_" };
        let name = format!("{}_{}{separator}{suffix}", tenant.name, plain[..plain.len().min(100)].trim_matches('_'));
        let mut candidates = std::iter::once(name.clone()).chain((2..).map(|number| format!("{name}-{number}")));
        let name = candidates.find(|name| !self.config.routes.contains_key(name)).unwrap_or_default();
        self.config.routes.insert(name, Arc::new(route));
    }
}

fn placed(claim: &Claim, matching: Option<Match>, template: &Route) -> Route {
    let everything = Pattern { segments: Vec::new(), ending: Ending::Prefix };
    let mut route = Route {
        hosts: Some(claim.host.clone()).filter(|host| !host.is_empty()).into_iter().collect(),
        pattern: if matching.is_some() { everything } else { claim.pattern.clone() },
        replace_prefix: template.replace_prefix.clone().filter(|_| !claim.is_exact()),
        matching: matching.map(Box::new),
        ..template.clone()
    };
    // The router's wildcard stands for any number of labels, and an Ingress's for one.
    if claim.host.starts_with('.')
        && let Ok(one_label) = Regex::new(&format!(r"(?i)^[^.]+{}\.*(?::|$)", escape(&claim.host)))
    {
        route.conditions.headers.push((HOST, Condition::Regex(one_label)));
    }
    route
}
