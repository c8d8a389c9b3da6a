//! One Ingress while it is being translated: its settings, the paths that it asks for, and its problems.

use std::collections::HashSet;

use k8s_openapi::api::networking::v1::Ingress;
use kube::ResourceExt;

use super::annotations::Settings;
use super::claims::{self, Claim, Destination, Rule};
use super::credentials::Credentials;
use super::nginx::{Canary, Nginx};
use super::paths::Reading;
use super::watch::{Cluster, id_of};
use crate::config::Config;
use crate::config::auth::Basic;

pub struct Tenant<'a> {
    pub ingress: &'a Ingress,
    namespace: String,
    /// `NAMESPACE_NAME`. Kubernetes names have no underscores, so names with this prefix belong to this Ingress alone.
    pub name: String,
    /// A canary has none.
    pub settings: Option<Settings>,
    pub passwords: Option<Basic>,
    pub canary: Option<Canary>,
    pub is_closed: bool,
    pub problems: Vec<String>,
}

/// A namespace and a host, as its Ingresses write it.
type Site<'a> = (String, &'a str);

/// The claims of all Ingresses, in their order.
pub fn claims(tenants: &mut [Tenant], config: &Config) -> Vec<Claim> {
    let (mut regex_sites, mut hosts) = (HashSet::<Site>::new(), HashSet::new());
    for tenant in tenants.iter().filter(|tenant| tenant.settings.is_some()) {
        let nginx = Nginx::new(tenant.ingress.annotations(), config);
        for rule in claims::rules_of(tenant.ingress) {
            hosts.insert(rule.host.to_owned());
            if nginx.turns_on_regexes(rule.path) {
                regex_sites.insert((tenant.namespace.clone(), rule.host));
            }
        }
    }
    let mut all = Vec::new();
    for (place, tenant) in tenants.iter_mut().enumerate() {
        if tenant.settings.is_none() && tenant.canary.is_none() {
            continue;
        }
        let mut own = tenant.redirects(place, &mut hosts);
        let (redirects, nginx) = (own.len(), Nginx::new(tenant.ingress.annotations(), config));
        for rule in claims::rules_of(tenant.ingress) {
            match tenant.claim(&rule, place, regex_sites.contains(&(tenant.namespace.clone(), rule.host)), &nginx) {
                Ok(claim) if own[..redirects].iter().any(|redirect| redirect.is_same_as(&claim)) => {}
                Ok(claim) => {
                    tenant.problems.extend(claim.target.as_ref().err().map(|why| format!("{claim}: {why}")));
                    own.extend((claim.target.is_ok() || tenant.has_guards()).then_some(claim));
                }
                Err(why) => tenant.problems.push(why),
            }
        }
        all.append(&mut own);
    }
    all
}

impl<'a> Tenant<'a> {
    pub fn new(ingress: &'a Ingress) -> Self {
        let (namespace, name) = id_of(ingress);
        let name = format!("{namespace}_{name}");
        Self {
            ingress,
            namespace,
            name,
            settings: None,
            passwords: None,
            canary: None,
            is_closed: false,
            problems: Vec::new(),
        }
    }

    /// Takes on the settings, if the Secret that they name is there.
    pub fn open(
        &mut self,
        mut settings: Settings,
        credentials: &mut Credentials,
        cluster: &Cluster,
    ) -> Result<(), String> {
        if let Some(secret) = &settings.nginx.auth.passwords {
            let (basic, warning) = secret.read(&self.namespace, credentials, cluster)?;
            self.passwords = Some(basic);
            self.problems.extend(warning);
        }
        self.problems.append(&mut settings.warnings);
        self.settings = Some(settings);
        Ok(())
    }

    fn claim(&self, rule: &Rule, place: usize, site_has_regexes: bool, nginx: &Nginx) -> Result<Claim, String> {
        let settings = self.settings.as_ref();
        let reading = if settings.is_some_and(|settings| settings.template.route.replace_prefix.is_some()) {
            // Only whole segments can be replaced.
            Reading::Segments
        } else if site_has_regexes && rule.path_type == "Prefix" && !nginx.turns_on_regexes(rule.path) {
            Reading::PrefixAsRegex
        } else if site_has_regexes {
            Reading::Regex
        } else if rule.path_type == "ImplementationSpecific" && settings.is_some_and(|own| own.nginx.has_text_paths) {
            Reading::Text
        } else {
            Reading::Segments
        };
        let mut claim = Claim::new(rule, reading, self.ingress, place)?;
        let Some(Settings { template, nginx, .. }) = settings else { return Ok(claim) };
        claim.is_strict = template.route.strict;
        let needs_host = nginx.auth.service.as_ref().is_some_and(|service| service.depends_on_host());
        if needs_host && (claim.host.is_empty() || claim.host.starts_with('.')) {
            claim.target = Err("`$host` in `auth-url` needs a rule with one host, or clients could choose the service");
        }
        Ok(claim)
    }

    /// The paths that `app-root` and `from-to-www-redirect` add. A host among `taken` is not redirected.
    fn redirects(&self, place: usize, taken: &mut HashSet<String>) -> Vec<Claim> {
        let Some(targets) = self.settings.as_ref().map(|settings| &settings.nginx.targets) else { return Vec::new() };
        let (mut claims, mut seen) = (Vec::new(), HashSet::new());
        for rule in claims::rules_of(self.ingress).into_iter().filter(|rule| seen.insert(rule.host)) {
            let root = targets.app_root.clone().map(|redirect| (rule.host.to_owned(), "Exact", redirect));
            let twin = targets.www_twin(rule.host).filter(|(twin, _)| taken.insert(twin.clone()));
            for (host, path_type, redirect) in root.into_iter().chain(twin.map(|(twin, to)| (twin, "Prefix", to))) {
                let rule = Rule { host: &host, path: "/", path_type, backend: rule.backend };
                if let Ok(claim) = Claim::new(&rule, Reading::Segments, self.ingress, place) {
                    claims.push(Claim { target: Ok(Destination::Redirect(redirect)), ..claim });
                }
            }
        }
        claims
    }

    /// Whether a request would bypass a rule if it fell through to another Ingress.
    fn has_guards(&self) -> bool {
        self.is_closed || self.settings.as_ref().is_some_and(|settings| settings.has_rules)
    }

    pub fn closes(&self, claim: &Claim) -> bool {
        self.is_closed || claim.target.is_err()
    }

    pub fn report(self) -> (String, Vec<String>) {
        let ((namespace, name), mut seen) = (id_of(self.ingress), HashSet::new());
        let problems = self.problems.iter().map(|problem| problem.replace(char::is_control, " "));
        (format!("{namespace}/{name}"), problems.filter(|problem| seen.insert(problem.clone())).take(20).collect())
    }
}
