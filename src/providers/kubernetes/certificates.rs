//! Turns TLS Secrets into certificates. When a Secret becomes invalid, its last good certificate stays in use.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::api::networking::v1::{Ingress, IngressTLS};
use rustls::sign::CertifiedKey;

use super::watch::{Cluster, Id};
use crate::config::pattern::{covering, parse_host};
use crate::config::{Config, tls};

#[derive(Default)]
pub struct Certificates {
    /// Each version of a Secret is parsed only once.
    parsed: HashMap<Id, Parsed>,
    /// Each host and the Secret that an Ingress names for it. A host gets the first of its Secrets that is usable.
    hosts: Vec<(String, Id)>,
}

#[derive(Default)]
struct Parsed {
    version: Option<String>,
    key: Option<Arc<CertifiedKey>>,
    problem: Option<String>,
}

/// The entry under the Ingress's `tls` that is for one of its hosts.
pub fn tls_for<'a>(ingress: &'a Ingress, host: &str) -> Option<&'a IngressTLS> {
    let entries = || ingress.spec.iter().flat_map(|spec| spec.tls.iter().flatten());
    let lists = |hosts: &[String], name: &str| hosts.iter().any(|each| parse_host(each).is_ok_and(|each| each == name));
    let listed = covering(host)
        .take(2)
        .find_map(|name| entries().find(|tls| tls.hosts.as_ref().is_some_and(|hosts| lists(hosts, name))));
    listed.or_else(|| entries().find(|tls| tls.hosts.as_ref().is_none_or(Vec::is_empty)))
}

impl Certificates {
    pub fn clear_hosts(&mut self) {
        self.hosts.clear();
    }

    /// Returns the Secret's problem, if it has one.
    pub fn add_host(&mut self, host: &str, secret: Id, cluster: &Cluster) -> Option<&String> {
        self.hosts.push((host.to_owned(), secret.clone()));
        let parsed = self.parsed.entry(secret.clone()).or_default();
        parsed.update(&secret, cluster);
        parsed.problem.as_ref()
    }

    pub fn uses(&self, secret: &Id) -> bool {
        self.parsed.contains_key(secret)
    }

    /// Reads a Secret again. Returns whether a problem with it has appeared, changed or gone.
    pub fn refresh(&mut self, secret: &Id, cluster: &Cluster) -> bool {
        let Some(parsed) = self.parsed.get_mut(secret) else { return false };
        let before = parsed.problem.clone();
        parsed.update(secret, cluster);
        parsed.problem != before
    }

    /// Hands the certificates to the config's listeners, and forgets the Secrets that no host uses.
    pub fn publish(&mut self, config: &Config) {
        let used: HashSet<&Id> = self.hosts.iter().map(|(_, secret)| secret).collect();
        self.parsed.retain(|secret, _| used.contains(secret));
        let mut by_host = HashMap::new();
        for (host, secret) in &self.hosts {
            if let Some(key) = &self.parsed[secret].key {
                by_host.entry(host.clone()).or_insert_with(|| key.clone());
            }
        }
        if let Some(kubernetes) = &config.kubernetes {
            kubernetes.certificates.replace(by_host);
        }
    }
}

impl Parsed {
    fn update(&mut self, id: &Id, cluster: &Cluster) {
        match cluster.secrets.get(id) {
            None => {
                let problem = Some("there is no such Secret of type kubernetes.io/tls".to_owned());
                *self = Self { problem, ..Self::default() };
            }
            Some(secret) if secret.metadata.resource_version != self.version => {
                self.version.clone_from(&secret.metadata.resource_version);
                self.problem = parse(&secret).map(|key| self.key = Some(key)).err();
            }
            Some(_) => {}
        }
    }
}

pub fn parse(secret: &Secret) -> Result<Arc<CertifiedKey>, String> {
    let entry = |name| secret.data.as_ref().and_then(|data| data.get(name)).map_or(&[][..], |bytes| &bytes.0);
    let chain = tls::parse_certificates(entry("tls.crt")).map_err(|why| format!("tls.crt {why}"))?;
    tls::pair_up(chain, tls::parse_key(entry("tls.key")).map_err(|why| format!("tls.key {why}"))?)
}
