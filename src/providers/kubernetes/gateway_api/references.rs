//! Follows references to other objects, and decides which namespaces may make them.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use kube::ResourceExt;
use kube::core::{Selector, SelectorExt};
use rustls::pki_types::CertificateDer;
use rustls::sign::CertifiedKey;

use super::resources::{AllowedNamespaces, GROUP, Reference};
use super::status::{Failure, Outcome, fail};
use super::watch::Key;
use crate::config::tls;
use crate::providers::kubernetes::certificates;
use crate::providers::kubernetes::watch::{Cluster, Id};

/// Where a ConfigMap holds its certificate authorities.
pub const CA_KEY: &str = "ca.crt";

/// The object that `from` names. One in another namespace needs a ReferenceGrant there. Call this before the object is
/// looked up, so that a status does not tell what another namespace has.
pub fn permitted(cluster: &Cluster, (kind, (namespace, _)): &Key, to: &Reference) -> Result<Id, Failure> {
    let target = to.id_from(namespace);
    let is_source =
        |from: &Reference| from.group == GROUP && from.kind == *kind && from.namespace.as_ref() == Some(namespace);
    let is_target = |listed: &Reference| {
        listed.group == to.group && listed.kind == to.kind && (listed.name.is_empty() || listed.name == to.name)
    };
    let is_granted = || {
        let mut grants = cluster.gateway_api.grants.all().filter(|grant| grant.metadata.namespace == to.namespace);
        grants.any(|grant| grant.spec.from.iter().any(is_source) && grant.spec.to.iter().any(is_target))
    };
    if target.0 == *namespace || is_granted() {
        return Ok(target);
    }
    fail("RefNotPermitted", format!("no ReferenceGrant in {} allows the use of {} {}", target.0, to.kind, to.name))
}

/// Whether `allowed`, which an object in the namespace `own` has written, includes `namespace`.
pub fn includes(cluster: &Cluster, allowed: &AllowedNamespaces, own: &str, namespace: &str) -> bool {
    match allowed.from.as_str() {
        "All" => true,
        "Same" => namespace == own,
        "Selector" => {
            let selector = allowed.selector.clone().and_then(|selector| Selector::try_from(selector).ok());
            let found = cluster.gateway_api.namespaces.get_cluster_wide(namespace);
            selector.zip(found).is_some_and(|(selector, found)| selector.matches(found.labels()))
        }
        _ => false,
    }
}

/// The Secrets and ConfigMaps that Gateways and policies use.
#[derive(Default)]
pub struct Certificates {
    /// Each version of a Secret is parsed only once.
    secrets: HashMap<Id, Parsed>,
    earlier: HashMap<Id, Parsed>,
    config_maps: HashSet<Id>,
}

struct Parsed {
    version: Option<String>,
    key: Result<Arc<CertifiedKey>, String>,
}

/// The certificate authorities behind some references, and the first of those references that is invalid.
pub struct Authorities {
    pub roots: Vec<CertificateDer<'static>>,
    pub resolved: Outcome,
}

impl Certificates {
    /// Forgets which objects are in use.
    pub fn begin_round(&mut self) {
        self.earlier = std::mem::take(&mut self.secrets);
        self.config_maps.clear();
    }

    pub fn uses_secret(&self, secret: &Id) -> bool {
        self.secrets.contains_key(secret)
    }

    pub fn uses_config_map(&self, map: &Id) -> bool {
        self.config_maps.contains(map)
    }

    /// `if_invalid` is the reason for a Secret that cannot be used.
    pub fn key_pair(
        &mut self,
        cluster: &Cluster,
        from: &Key,
        to: &Reference,
        if_invalid: &'static str,
    ) -> Result<Arc<CertifiedKey>, Failure> {
        let id = permitted(cluster, from, to)?;
        if !to.is_core("Secret") {
            return fail(if_invalid, format!("{} {}: a certificate must be in a Secret", to.kind, to.name));
        }
        let parsed = self.secrets.entry(id).or_insert_with_key(|id| {
            let secret = cluster.secrets.get(id);
            let version = secret.as_ref().and_then(|secret| secret.resource_version());
            self.earlier.remove(id).filter(|parsed| parsed.version == version).unwrap_or_else(|| {
                let secret = secret.ok_or_else(|| "there is no such Secret of type kubernetes.io/tls".to_owned());
                Parsed { version, key: secret.and_then(|secret| certificates::parse(&secret)) }
            })
        });
        parsed.key.clone().or_else(|why| fail(if_invalid, format!("Secret {}: {why}", to.name)))
    }

    /// `if_wrong_kind` is the reason for a reference to anything but a ConfigMap.
    pub fn authorities(
        &mut self,
        cluster: &Cluster,
        from: &Key,
        list: &[Reference],
        if_wrong_kind: &'static str,
    ) -> Authorities {
        let mut read = |to: &Reference| {
            let id = permitted(cluster, from, to)?;
            if !to.is_core("ConfigMap") {
                return fail(if_wrong_kind, format!("{} {}: authorities must be in a ConfigMap", to.kind, to.name));
            }
            let map = cluster.gateway_api.config_maps.get(&id);
            self.config_maps.insert(id);
            let roots = match map.as_ref().and_then(|map| map.data.as_ref()?.get(CA_KEY)) {
                Some(pem) => tls::parse_certificates(pem.as_bytes()),
                None => Err("does not exist"),
            };
            roots.or_else(|why| fail("InvalidCACertificateRef", format!("{CA_KEY} of ConfigMap {} {why}", to.name)))
        };
        let mut authorities = Authorities { roots: Vec::new(), resolved: Ok(()) };
        for to in list {
            match read(to) {
                Ok(roots) => authorities.roots.extend(roots),
                Err(failure) => authorities.resolved = authorities.resolved.and(Err(failure)),
            }
        }
        authorities
    }
}

impl Authorities {
    pub fn usable(&self) -> Outcome {
        if self.roots.is_empty() {
            fail("NoValidCACertificate", "none of `caCertificateRefs` is valid")
        } else {
            Ok(())
        }
    }
}
